"""A trial in the real dsh, with the arm as its ctxfold plugin or as its own compaction."""

from __future__ import annotations

import contextvars
import shutil
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, asynccontextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from anyio import CancelScope, to_thread
from anyio.from_thread import BlockingPortal
from deepseek_harness import DeepSeekHarness, Notification
from inspect_ai.model import ChatMessageTool, ChatMessageUser

from ctxfold.bench.arms.rival import log_edit
from ctxfold.bench.design import DSH_NATIVE, Design, arm_kind, arm_settings
from ctxfold.bench.hosts.loop import Assignment
from ctxfold.bench.hosts.relay import TOOL_SERVER, ModelRelay
from ctxfold.bench.hosts.toolserver import serve_tools
from ctxfold.bench.meter import SetupFailure
from ctxfold.core.errors import ContextError
from ctxfold.core.items import Json
from ctxfold.hosts.dsh.launch import NO_NATIVE_COMPACTION, isolated
from ctxfold.hosts.dsh.logs import find_logs, read_log
from ctxfold.hosts.dsh.messages import read_note
from ctxfold.scripted import HttpError, ScriptedModel

T = TypeVar("T")
Call = Callable[..., Any]

_SESSION = "trial"
_ENDED = "The trial has ended."
# dsh's retries would blur the arms, and its tools are not confined.
_SWITCHED_OFF = (
    "image-offload llm-retry mcp-resources persistent-bash persistent-pwsh "
    "plugin-package-inventory-deepseek tool-fs tool-working-directory"
).split()


@asynccontextmanager
async def open_agent(assignment: Assignment) -> AsyncIterator[DshAgent]:
    relay = ModelRelay(assignment.meter, [tool.name for tool in assignment.tools])
    stack, failure = ExitStack(), None
    async with BlockingPortal() as portal:
        call = partial(_call_in_trial, portal, contextvars.copy_context())
        try:
            host = await to_thread.run_sync(_start, stack, assignment, relay, call)
            yield DshAgent(host, relay, assignment)
        except Exception as error:
            failure = error  # Raised inside the portal, it would come out as a group.
        finally:
            with CancelScope(shield=True):
                await portal.stop(cancel_remaining=True)
                await to_thread.run_sync(stack.close)
    if failure:
        raise failure
    for log in assignment.host_logs.glob("*"):
        for cause in _causes(log):
            log_edit(cause)


class DshAgent:
    def __init__(self, host: DeepSeekHarness, relay: ModelRelay, assignment: Assignment) -> None:
        self._host = host
        self._relay = relay
        self._arm = arm_kind(assignment.arm)
        self._history = assignment.history
        self._owes_cut = False
        self._missed_cut = False

    async def say(self, prompt: str) -> None:
        self._history.append(ChatMessageUser(content=prompt))
        result = await self._run(prompt)
        if result.finish_reason not in ("completed", "max-tokens"):
            raise self._relay.refusal or SetupFailure(f"dsh ended a turn with {result.events[-1:]}")
        # The plugin lets an agent go on uncut, which here would pass for a perfect memory.
        if self._missed_cut and self._arm == "summary" and self._relay.made_side_request:
            raise ContextError("summary_failed", "the plugin accepted no summary")
        if self._missed_cut:
            raise SetupFailure("the ctxfold plugin did not make the cut that it was asked for")

    async def cut(self) -> None:
        """The plugin makes the cut just before the next prompt's request, and leaves that out."""
        if self._arm not in ("off", "dcp"):
            self._owes_cut = self._arm != "auto"
            await self._run("/dcp window")

    async def _run(self, prompt: str) -> Any:
        run = partial(self._host.run, prompt, session_id=_SESSION, on_notification=self._mirror)
        return await to_thread.run_sync(run, abandon_on_cancel=True)

    def _mirror(self, notification: Notification) -> None:
        """Copy what dsh appends to its log into the trial's history, and none of its edits."""
        event: Any = notification.payload.get("event") or {}
        if isinstance(event.get("surfaceOp"), dict):
            self._owes_cut = False
        elif event.get("type") in ("assistant/message", "tool/result"):
            self._append(event["data"]["message"])

    def _append(self, message: Json) -> None:
        text = "".join(block["text"] for block in message["content"] if block["type"] == "text")
        calls = [block["id"] for block in message["content"] if block["type"] == "tool-call"]
        if message["role"] == "tool":
            copy: Any = ChatMessageTool(content=text, tool_call_id=message["toolCallId"])
        else:
            copy = self._relay.claim(calls, text)
        self._missed_cut |= self._owes_cut
        if copy and not self._missed_cut:
            self._history.append(copy)


def _start(
    stack: ExitStack, assignment: Assignment, relay: ModelRelay, call: Call
) -> DeepSeekHarness:
    design, arm = assignment.meter.design, assignment.arm
    folder = Path(stack.enter_context(TemporaryDirectory(prefix="ctxfold-dsh-")))
    stack.callback(_keep_logs, folder / "home", assignment.host_logs)
    answer = partial(call, HttpError(400, _ENDED), relay.answer)
    model = stack.enter_context(ScriptedModel(answer, cache=False))
    tools = stack.enter_context(
        serve_tools(assignment.tools, lambda tool, arguments: call(_ENDED, tool.call, arguments))
    )
    patches, plugin = _patches(assignment.system, tools), None
    if arm_kind(arm) == DSH_NATIVE:
        patches += _native_compaction(design, arm)
    else:
        patches.append(NO_NATIVE_COMPACTION)
        plugin = {"strategy": arm_kind(arm), "model": asdict(design.profile)}
        plugin |= design.context_config(arm)
    host = isolated(
        folder / "home",
        folder / "empty",
        model.base_url,
        plugin=plugin,
        window=design.window,
        patches=patches,
        profile="sdk-minimal",
        max_tokens=design.output,
    )
    stack.callback(host.close)
    host.start()
    return host


def _patches(system: str, tools_url: str) -> list[Json]:
    server = {"serverName": TOOL_SERVER, "transport": "streamable-http", "url": tools_url}
    client = {"id": "bench-tools", "name": "@deepseek-ai/dsh-mcp-client"}
    prompt = {"includeHarnessIdentity": False, "includeRuntimeContext": False}
    return [
        *({"id": name, "disabled": True} for name in _SWITCHED_OFF),
        {"id": "system-prompt", "config": prompt | {"personaPrefix": system}},
        {"insert": [client | {"config": server | {"failOnStartupError": True}}]},
    ]


def _native_compaction(design: Design, arm: str) -> list[Json]:
    """Compact as dsh's full profiles do, but with the threshold and summary length of every arm."""
    defaults = {
        "thresholdRatio": design.trigger / design.window,
        "headroomTokens": 1,
        "retainTokens": design.trigger // 5,  # dsh's own proportion: 0.16 of the window to 0.8.
        "maxTokens": design.output,
    }
    pruner = {"id": "pruner", "name": "@deepseek-ai/dsh-compaction-tool-result-pruner"}
    return [{"insert": [pruner]}, {"id": "compaction-basic", "config": arm_settings(arm, defaults)}]


def _keep_logs(home: Path, destination: Path) -> None:
    shutil.rmtree(destination, ignore_errors=True)
    for log in find_logs(home):
        destination.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(log, destination / log.name)


def _causes(log: Path) -> Iterator[str]:
    """Yield the cause of each edit, whether ctxfold made it or dsh."""
    masks: Json = {}
    for event in read_log(log):
        kind, replaces = event.get("type", ""), isinstance(event.get("surfaceOp"), dict)
        if kind.endswith("masks"):
            masks = event["data"]["causes"]
        elif kind.endswith("/original"):  # The result was shortened before dsh logged it.
            yield "repeat"
        elif replaces and kind == "tool/result":
            yield masks.get(str(event["seq"]), "clear")
        elif replaces and kind == "user/message":
            yield note[1] if (note := read_note(event["data"], "")) else "summary"


def _call_in_trial(
    portal: BlockingPortal,
    trial: contextvars.Context,
    if_ended: T,
    work: Callable[..., Awaitable[T]],
    *args: Any,
) -> T:
    """Run `work` from a server's thread. Inspect finds the trial's trace through the context."""
    try:
        future = trial.copy().run(lambda: portal.start_task_soon(work, *args))
    except RuntimeError:  # The portal has stopped.
        return if_ended
    try:
        return future.result()
    except CancelledError:
        return if_ended
