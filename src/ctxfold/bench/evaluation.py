"""Runs trials as the samples of one Inspect evaluation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import inspect_ai
from inspect_ai.dataset import Sample
from inspect_ai.scorer import Score, Scorer, Target, grouped, mean, scorer
from inspect_ai.solver import Generate, Solver, TaskState, solver

from ctxfold.bench.gate import Gate
from ctxfold.bench.meter import Meter
from ctxfold.bench.models import Models
from ctxfold.bench.protocol import Protocol
from ctxfold.bench.schedule import Trial
from ctxfold.bench.task import Task, final_answer
from ctxfold.bench.traces import LOGS, WORKSPACES
from ctxfold.bench.trial import Outcome, play


@dataclass(frozen=True, slots=True, kw_only=True)
class Evaluation:
    protocol: Protocol
    tasks: Sequence[Task]
    folder: Path
    models: Models
    gate: Gate
    on_outcome: Callable[[Trial, Outcome], None]

    def run(self, trials: Sequence[Trial], concurrency: int) -> None:
        tasks = {task.id: task for task in self.tasks}
        by_id = {trial.id: trial for trial in trials}

        @solver(name="trial")
        def play_trial() -> Solver:
            async def solve(state: TaskState, generate: Generate) -> TaskState:
                trial = by_id[str(state.sample_id)]
                outcome = await self._play(trial, tasks[trial.task])
                state.messages = outcome.history
                state.store.set("score", outcome.grade.score)
                state.store.set("record", outcome.record)
                return state

            return solve

        task = inspect_ai.Task(
            name="ctxfold-bench",
            dataset=[_sample(trial, tasks[trial.task]) for trial in trials],
            solver=play_trial(),
            scorer=_grade(),
            early_stopping=self.gate,
        )
        logs = inspect_ai.eval(
            task,
            model=self.models.shared,
            metadata={"hashes": self.protocol.hashes},
            log_dir=str(self.folder / LOGS),
            log_format="eval",
            log_buffer=1,  # A finished trial must survive a kill, or it would be run twice.
            log_model_api=False,
            max_samples=concurrency,
            fail_on_error=False,
            display="none",
            log_level="error",
            ctl_server=False,
        )
        for log in logs:
            if log.error:
                self.gate.halt(log.error.message)

    async def _play(self, trial: Trial, task: Task) -> Outcome:
        design, meter = self.protocol.design, None
        try:
            async with self.models.for_trial() as model:
                meter = Meter(model, design, trial.limits)
                outcome = await play(trial, task, meter, self.folder / WORKSPACES / trial.id)
        except Exception as error:
            self.gate.halt(f"{trial.id}: {error or repr(error)}")
            raise
        finally:
            self.gate.settle(trial.id, design.profile.dollars(meter.usage) if meter else 0)
        self.on_outcome(trial, outcome)
        return outcome


def _sample(trial: Trial, task: Task) -> Sample:
    metadata = {"task": trial.task, "family": trial.family, "arm": trial.arm}
    return Sample(task.prompts[0], id=trial.id, metadata=metadata)


@scorer(metrics=[grouped(mean(), "arm")], name="grade")
def _grade() -> Scorer:
    """Hand Inspect the grade that was given while the trial's workspace still existed."""

    async def score(state: TaskState, target: Target) -> Score:
        record, answer = state.store.get("record"), final_answer(state.messages)
        return Score(value=state.store.get("score"), answer=answer, metadata=record)

    return score
