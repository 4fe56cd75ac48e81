"""One trial, from the first prompt to its grade."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import anyio
from inspect_ai.model import ChatMessage, ChatMessageSystem

from ctxfold.bench.hosts.loop import Assignment, LoopAgent
from ctxfold.bench.meter import MeteredModel, SetupFailure
from ctxfold.bench.schedule import PlannedTrial
from ctxfold.bench.task import BenchTask, Ending, Grade
from ctxfold.bench.workspace.files import save_workspace
from ctxfold.core.errors import ContextError

if TYPE_CHECKING:
    from ctxfold.bench.hosts.dsh import DshAgent

WORKSPACES, HOST_LOGS = "workspaces", "sessions"
"""The results' folders for what each trial left, and for what its host logged."""


async def play(
    trial: PlannedTrial,
    task: BenchTask,
    meter: MeteredModel,
    history: list[ChatMessage],
    results: Path,
) -> tuple[Grade, Ending | None]:
    """Play and grade one trial, and append its whole conversation to `history`."""
    # The workspace is far from the results folder, whose traces hold other trials' answers.
    with TemporaryDirectory(prefix="ctxfold-trial-") as folder:
        workspace = Path(folder)
        stage = task.stage(workspace)
        history.append(ChatMessageSystem(content=task.system))
        host_logs = results / HOST_LOGS / trial.id
        assignment = Assignment(trial.arm, task.system, stage.tools, meter, history, host_logs)
        async with _open_agent(assignment) as agent:

            async def converse() -> None:
                for phase, prompt in enumerate(task.prompts):
                    # The cut comes first, so that no summary is written knowing the question.
                    if phase and meter.design.forces_cuts:
                        await agent.cut()
                    stage.begin(phase)
                    await agent.say(prompt)

            ending = await within_limits(meter, converse)
        save_workspace(workspace, results / WORKSPACES / trial.id)
        return await task.grade(history, workspace), ending


async def within_limits(meter: MeteredModel, work: Callable[[], Awaitable[None]]) -> Ending | None:
    """Run an agent, and return what ended it early. A fault that is no arm's doing is raised."""
    try:
        with anyio.move_on_after(meter.limits.seconds) as clock:
            try:
                await work()
            finally:
                meter.raise_if_stopped()
    except ContextError as error:
        if error.code in ("invalid_input", "storage_failed"):
            raise SetupFailure(str(error)) from error
        return Ending(error.code, str(error))
    if meter.last_output is None:
        if not clock.cancelled_caught:
            raise SetupFailure("the task ended without asking the model that --model names")
        raise SetupFailure(f"the model gave no reply in {meter.limits.seconds} seconds")
    if clock.cancelled_caught:
        return Ending("time_limit", f"the trial ran past its {meter.limits.seconds} seconds")
    if meter.last_output.stop_reason == "max_tokens":
        return Ending("output_limit", f"the last reply ran past {meter.design.output} tokens")
    return None


def _open_agent(assignment: Assignment) -> AbstractAsyncContextManager[LoopAgent | DshAgent]:
    if assignment.meter.design.host == "dsh":
        from ctxfold.bench.hosts import dsh

        return dsh.open_agent(assignment)
    return nullcontext(LoopAgent(assignment))
