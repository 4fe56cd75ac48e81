"""The plainest agent: ask, run the tools, ask again."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from inspect_ai.model import ChatMessageAssistant, ChatMessageTool, ChatMessageUser
from inspect_ai.tool import ToolCall

from ctxfold.bench.arms import Arm, open_arm
from ctxfold.bench.hosts.agent import Agent, Assignment
from ctxfold.bench.meter import Overflow


@asynccontextmanager
async def open_agent(assignment: Assignment) -> AsyncIterator[Agent]:
    schemas = [tool.schema for tool in assignment.tools]
    with open_arm(assignment.arm, assignment.meter, assignment.system, schemas) as arm:
        assignment.history.append(arm.system)
        yield LoopAgent(arm, assignment)


class LoopAgent:
    def __init__(self, arm: Arm, assignment: Assignment) -> None:
        self._arm = arm
        self._meter = assignment.meter
        self._history = assignment.history
        self._tools = {tool.name: tool for tool in assignment.tools}

    async def say(self, prompt: str) -> None:
        self._history.append(ChatMessageUser(content=prompt))
        while True:
            reply = await self._ask()
            self._history.append(reply)
            if not reply.tool_calls:
                return
            for call in reply.tool_calls:
                text = await self._run(call)
                result = ChatMessageTool(content=text, tool_call_id=call.id, function=call.function)
                self._history.append(result)

    async def cut(self) -> None:
        await self._arm.cut(self._history)

    async def _ask(self) -> ChatMessageAssistant:
        view = await self._arm.view(self._history)
        try:
            output = await self._meter.generate(view, self._arm.tools)
        except Overflow as error:
            view = await self._arm.shrink(self._history, error)
            output = await self._meter.generate(view, self._arm.tools)
        await self._arm.record(view, output)
        return output.message

    async def _run(self, call: ToolCall) -> str:
        if call.parse_error:
            return f"Error: {call.parse_error}"
        if call.function in self._tools:
            return await self._tools[call.function].call(call.arguments)
        if (text := self._arm.run_tool(call.function, call.arguments)) is not None:
            return text
        names = ", ".join(tool.name for tool in self._arm.tools)
        return f"Error: there is no tool called {call.function}. The tools are {names}."
