"""One trial, from the first prompt to its grade."""

from __future__ import annotations

from contextlib import AbstractAsyncContextManager
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio
from inspect_ai.model import ChatMessage

from ctxfold.bench.digests import digest
from ctxfold.bench.hosts import loop
from ctxfold.bench.hosts.agent import Agent, Assignment
from ctxfold.bench.meter import Meter, SetupFailure
from ctxfold.bench.pawbench.workspace import save_workspace
from ctxfold.bench.schedule import Trial
from ctxfold.bench.task import Grade, Stage, Task
from ctxfold.core.errors import ContextError
from ctxfold.core.items import Json


@dataclass(frozen=True, slots=True)
class Ending:
    """Why a trial stopped before the agent had finished."""

    kind: str
    detail: str


@dataclass(frozen=True, slots=True)
class Outcome:
    history: list[ChatMessage]
    grade: Grade
    ending: Ending | None

    @property
    def record(self) -> Json:
        """What the trace keeps beside the score."""
        ending = asdict(self.ending) if self.ending else None
        return {"failure": self.grade.failure, "checks": dict(self.grade.checks), "ending": ending}


async def play(trial: Trial, task: Task, meter: Meter, keep: Path) -> Outcome:
    """Play and grade one trial. Any files that it leaves are copied to `keep`."""
    history: list[ChatMessage] = []
    # The workspace is far from the results folder, whose traces hold other trials' answers.
    with TemporaryDirectory(prefix="ctxfold-trial-") as folder:
        workspace = Path(folder)
        stage = task.stage(workspace)
        # A label of its own keeps a trial from being served out of its partner's cache.
        system = f"Session {digest(trial.id)[:8]}. {task.system}"
        assignment = Assignment(trial.arm, system, stage.tools, meter, history)
        ending = await _attempt(assignment, task, stage)
        save_workspace(workspace, keep)
        return Outcome(history, await task.grade(history, workspace), ending)


async def _attempt(assignment: Assignment, task: Task, stage: Stage) -> Ending | None:
    meter = assignment.meter
    async with _open_agent(assignment) as agent:
        try:
            with anyio.move_on_after(meter.limits.seconds) as clock:
                try:
                    await _converse(agent, task, stage, meter)
                finally:
                    meter.raise_if_stopped()
        except ContextError as error:
            if error.code in ("invalid_input", "storage_failed"):
                raise SetupFailure(str(error)) from error
            return Ending(error.code, str(error))
    if meter.last_output is None:
        raise SetupFailure(f"the model gave no reply in {meter.limits.seconds} seconds")
    if clock.cancelled_caught:
        return Ending("time_limit", f"the trial ran past its {meter.limits.seconds} seconds")
    if meter.last_output.stop_reason == "max_tokens":
        return Ending("output_limit", f"the last reply ran past {meter.design.output} tokens")
    return None


async def _converse(agent: Agent, task: Task, stage: Stage, meter: Meter) -> None:
    for phase, prompt in enumerate(task.prompts):
        # The cut comes before the prompt, so that no summary is written knowing the question.
        if phase and meter.design.forces_cuts:
            await agent.cut()
        stage.begin(phase)
        await agent.say(prompt)


def _open_agent(assignment: Assignment) -> AbstractAsyncContextManager[Agent]:
    if assignment.meter.design.host == "dsh":
        from ctxfold.bench.hosts import dsh

        return dsh.open_agent(assignment)
    return loop.open_agent(assignment)
