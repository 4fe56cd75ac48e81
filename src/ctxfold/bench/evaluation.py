"""Runs trials as the samples of Inspect evaluations."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import asdict, dataclass
from pathlib import Path

import inspect_ai
from inspect_ai.dataset import Sample
from inspect_ai.log import read_eval_log_sample_summaries
from inspect_ai.model import ChatMessage, Model
from inspect_ai.scorer import SampleScore, Score, grouped, mean
from inspect_ai.solver import Generate, Solver, TaskState, solver

from ctxfold.bench.evals import EvalCase, TrialAPI, grade_of, under_arm
from ctxfold.bench.experiment import Experiment
from ctxfold.bench.gate import Gate, GateHook, SampleKey
from ctxfold.bench.meter import MeteredModel, SetupFailure
from ctxfold.bench.schedule import PlannedTrial
from ctxfold.bench.task import BenchTask, Schedulable, failure_kind, final_answer
from ctxfold.bench.traces import ENDING_KEY, GRADE_KEY, LOGS, TRIAL_KEY
from ctxfold.bench.trial import play, within_limits
from ctxfold.core.errors import ContextError


@dataclass(slots=True)
class Evaluation:
    protocol: Experiment
    folder: Path
    model: Model
    gate: Gate
    trials: Sequence[PlannedTrial]
    say: Callable[[str], None]
    _done: int = 0

    def run(self, tasks: Sequence[Schedulable], concurrency: int) -> None:
        """Our own tasks are one evaluation. An eval runs once for each arm, side by side."""
        design, model = self.protocol.design, self.model
        if cases := {task.id: task for task in tasks if isinstance(task, EvalCase)}:
            arms = dict.fromkeys(trial.arm for trial in self.trials)
            runs = [self._eval_under(arm, cases) for arm in arms]
            model = Model(TrialAPI(model), model.config)
        else:
            runs = [self._own({task.id: task for task in tasks if isinstance(task, BenchTask)})]
        logs = inspect_ai.eval(
            runs,
            model=model,
            metadata={"hashes": self.protocol.hashes},
            log_dir=str(self.folder / LOGS),
            log_format="eval",
            log_buffer=1,  # A finished trial must survive a kill, or it would be run twice.
            log_model_api=False,
            log_realtime=False,
            max_tasks=min(len(runs), concurrency),
            max_samples=max(1, concurrency // len(runs)),
            epochs=inspect_ai.Epochs(design.repeats if cases else 1, "mean"),
            fail_on_error=False,
            display="none",
            log_level="error",
            ctl_server=False,
        )
        for log in logs:
            errors = (s.error for s in read_eval_log_sample_summaries(log.location) if s.error)
            if error := log.error.message if log.error else next(errors, None):
                self.gate.halt(error)

    def _own(self, tasks: dict[str, BenchTask]) -> inspect_ai.Task:
        own = self.trials
        trials: dict[SampleKey, PlannedTrial] = {(t.id, 1): t for t in own}

        async def solve(state: TaskState, generate: Generate) -> TaskState:
            trial, history = trials[state.sample_id, 1], list[ChatMessage]()
            with self._metered(trial, state, halts_on=Exception) as meter:
                grade, ending = await play(trial, tasks[trial.task], meter, history, self.folder)
            state.messages = history
            state.store.set(ENDING_KEY, ending and asdict(ending))
            state.store.set(GRADE_KEY, asdict(grade))
            state.scores = {"grade": Score(value=grade.score, answer=final_answer(history))}
            self._report(trial, failure_kind(grade, ending))
            return state

        return inspect_ai.Task(
            name="ctxfold-bench",
            dataset=[Sample(tasks[t.task].prompts[0], id=t.id, metadata=asdict(t)) for t in own],
            solver=_named(solve),
            metrics=[grouped(mean(), "arm")],
            early_stopping=GateHook(self.gate, trials, lambda trial, scores: None),
        )

    def _eval_under(self, arm: str, cases: dict[str, EvalCase]) -> inspect_ai.Task:
        """Samples keep their ids, since scorers and sandboxes go by them."""
        own = [trial for trial in self.trials if trial.arm == arm]
        trials = {(cases[trial.task].sample.id, trial.repeat): trial for trial in own}
        source = cases[own[0].task].source

        async def solve(state: TaskState, generate: Generate) -> TaskState:
            async def work() -> None:
                nonlocal state
                with under_arm(arm, meter):
                    state = await source.solver(state, generate)
                if not state.output.empty and state.output.stop_reason == "model_length":
                    raise ContextError("context_exhausted", state.output.completion)

            with self._metered(trials[state.sample_id, state.epoch], state, SetupFailure) as meter:
                ending = await within_limits(meter, work)
            state.store.set(ENDING_KEY, ending and asdict(ending))
            return state

        return inspect_ai.task_with(
            copy(source),
            name=f"{source.name} {arm}",
            dataset=[cases[task].sample for task in dict.fromkeys(trial.task for trial in own)],
            solver=_named(solve),
            early_stopping=GateHook(self.gate, trials, self._report_scores),
        )

    @contextmanager
    def _metered(
        self, trial: PlannedTrial, state: TaskState, halts_on: type[Exception]
    ) -> Iterator[MeteredModel]:
        meter = MeteredModel(self.model, self.protocol.design, trial.limits)
        state.store.set(TRIAL_KEY, trial.id)
        try:
            yield meter
        except halts_on as error:
            self.gate.halt(f"{trial.id}: {error or repr(error)}")
            raise
        finally:
            self.gate.spent += meter.dollars

    def _report_scores(self, trial: PlannedTrial, scores: dict[str, SampleScore]) -> None:
        try:
            given = {name: entry.score for name, entry in scores.items()}
            self._report(trial, grade_of(given, self.protocol.design, "").failure)
        except ContextError as error:
            self.gate.halt(str(error))

    def _report(self, trial: PlannedTrial, failure: str | None) -> None:
        self._done += 1
        self.say(f"[{self._done}/{len(self.trials)}] {trial.id}: {failure or 'solved'}")


@solver(name="trial")
def _named(solve: Solver) -> Solver:
    """Inspect runs only solvers that it has in its registry."""
    return solve
