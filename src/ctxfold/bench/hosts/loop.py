"""What a host is given for a trial, and the plainest host: ask, run the tools, ask again."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from inspect_ai.model import ChatMessage, ChatMessageTool, ChatMessageUser
from inspect_ai.tool import ToolCall, ToolInfo

from ctxfold.bench.arms import open_arm
from ctxfold.bench.meter import MeteredModel
from ctxfold.bench.task import TaskTool
from ctxfold.core.errors import ContextError


@dataclass(frozen=True, slots=True)
class Assignment:
    arm: str
    system: str
    tools: Sequence[TaskTool]
    meter: MeteredModel
    history: list[ChatMessage]
    """The host appends the whole conversation here, whatever the arm hides from the model."""
    host_logs: Path
    """Where the host's own session logs are to be kept, if it writes any."""


class LoopAgent:
    def __init__(self, assignment: Assignment) -> None:
        self._arm = open_arm(assignment.arm, assignment.meter)
        self._history = assignment.history
        self._tools = {tool.name: tool for tool in assignment.tools}
        self._schemas = [ToolInfo.model_validate(tool.schema) for tool in assignment.tools]

    async def say(self, prompt: str) -> None:
        """Send a user message and let the model work until it stops calling tools."""
        self._history.append(ChatMessageUser(content=prompt))
        while True:
            output = await self._arm.generate(self._history, self._schemas)
            if output.stop_reason == "model_length":
                raise ContextError("context_exhausted", output.completion)
            self._history.append(output.message)
            if not output.message.tool_calls:
                return
            for call in output.message.tool_calls:
                text = await self._run(call)
                result = ChatMessageTool(content=text, tool_call_id=call.id, function=call.function)
                self._history.append(result)

    async def cut(self) -> None:
        await self._arm.new_window(self._history, self._schemas)

    async def _run(self, call: ToolCall) -> str:
        if call.parse_error:
            return f"Error: {call.parse_error}"
        if call.function in self._tools:
            return await self._tools[call.function].call(call.arguments)
        names = ", ".join(self._tools)
        return f"Error: there is no tool called {call.function}. The tools are {names}."
