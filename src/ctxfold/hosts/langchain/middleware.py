"""The middleware. It changes each request, and leaves the agent's state whole."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Unpack
from uuid import uuid4

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain.tools import ToolRuntime
from langchain_core.messages import AIMessage, AnyMessage, SystemMessage, ToolMessage
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.runtime import ExecutionInfo
from langgraph.types import Command

from ctxfold.core.errors import invalid
from ctxfold.core.items import Json
from ctxfold.hosts.langchain import models
from ctxfold.hosts.langchain.messages import History, LiveMessages, usage_of
from ctxfold.hosts.shared import AdapterOptions, Conversations, Recent, Step, may_copy_placeholder
from ctxfold.store import Database, Location

ToolResult = ToolMessage | Command[Any]
_MARK = "ctxfold"
"""The key in a reply's `response_metadata` that says where its tool calls belong."""


class ContextMiddleware(AgentMiddleware[Any, Any, Any]):
    """Manages the context of every conversation of an agent. List it after other middleware.

    Args:
        store: A SQLite path, ":memory:" or a postgresql:// URL.
        **options: Those of `Context`, and `keep_open`. The model, the summariser and the
            session are the agent's own model and thread unless given.
    """

    def __init__(self, store: Location | Database, **options: Unpack[AdapterOptions]) -> None:
        super().__init__()
        self.conversations = Conversations(store, LiveMessages(), options)
        self.tools = [self._tool(schema) for schema in self.conversations.tools]
        self._schemas = models.Schemas()
        self._awaiting_tools: Recent[Step] = Recent(self.conversations.keep_open)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        request = self._guided(request)
        step = self._step(request)
        step.summarize = models.Summariser(request).ask
        sent = step.prepare()
        while True:
            try:
                response = handler(request.override(messages=sent))
            except Exception as error:
                sent = step.recover(error)
            else:
                step.finish(*self._outcome(step, request, response))
                return response

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        request = self._guided(request)
        step = self._step(request)
        step.summarize = models.Summariser(request).aask
        sent = await step.aprepare()
        while True:
            try:
                response = await handler(request.override(messages=sent))
            except Exception as error:
                sent = await step.arecover(error)
            else:
                await step.afinish(*self._outcome(step, request, response))
                return response

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], ToolResult]
    ) -> ToolResult:
        suspect = may_copy_placeholder(request.tool_call["args"])
        return (self._refusal(request) if suspect else None) or handler(request)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[ToolResult]]
    ) -> ToolResult:
        suspect = may_copy_placeholder(request.tool_call["args"])
        refusal = await asyncio.to_thread(self._refusal, request) if suspect else None
        return refusal or await handler(request)

    def _guided(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        if not (guidance := self.conversations.with_guidance(None)):
            return request
        system = request.system_message or SystemMessage("")
        content: Any = system.content
        if isinstance(content, str):
            content = self.conversations.with_guidance(content)
        else:
            content = [*content, {"type": "text", "text": guidance}]
        return request.override(system_message=system.model_copy(update={"content": content}))

    def _step(self, request: ModelRequest[Any]) -> Step:
        if getattr(request.model, "use_previous_response_id", False):
            raise invalid(
                "With use_previous_response_id the provider holds the history, where ctxfold "
                "cannot change it. Turn that setting off."
            )
        ours = set(map(id, self.tools))
        self.conversations.require_own_names(
            {t.name for t in request.tools if isinstance(t, BaseTool) and id(t) not in ours}
        )
        history, mark = History(request.messages), _last_mark(request.messages)[1]
        self._awaiting_tools.pop(mark.get("step"))
        return Step(
            self.conversations,
            self._name(request.runtime.execution_info) or mark.get("session") or uuid4().hex,
            self.conversations.profile(*models.name_and_window(request.model)),
            history.views,
            history.natives,
            tools=self._schemas.of(request.tools),
            system=request.system_message.content if request.system_message else "",
            max_output=models.output_limit(request),
        )

    def _name(self, run: ExecutionInfo | None) -> str | None:
        """Name a conversation by its thread, and a nested agent's by its place in the graph too."""
        if (chosen := self.conversations.chosen_name()) or run is None or run.thread_id is None:
            return chosen
        parents = [task.partition(":")[0] for task in run.checkpoint_ns.split("|")[:-1]]
        return "/".join([str(run.thread_id), *parents])

    def _outcome(
        self, step: Step, request: ModelRequest[Any], response: ModelResponse[Any]
    ) -> tuple[Any, list[Json]]:
        """Return the usage and the final answer, if it is one. Leave the step for our tools."""
        reply = next((m for m in response.result if isinstance(m, AIMessage)), None)
        if reply is None:
            return None, []
        mark: Json = {"session": step.session}
        if any(
            call["name"] in self.conversations.tool_names or may_copy_placeholder(call["args"])
            for call in reply.tool_calls
        ):
            mark |= {"step": uuid4().hex, "model": [*models.name_and_window(request.model)]}
            self._awaiting_tools.put(mark["step"], step, len(step.history))
        if "step" in mark or self._name(request.runtime.execution_info) is None:
            reply.response_metadata = {**reply.response_metadata, _MARK: mark}
        is_final = not reply.tool_calls or response.structured_response is not None
        return usage_of(reply), History(response.result).views if is_final else []

    def _tool(self, schema: Json) -> BaseTool:
        def run(runtime: ToolRuntime[Any, Any], **arguments: Any) -> str:
            return self._step_of(runtime).run_tool(schema["name"], arguments)

        return StructuredTool(
            name=schema["name"],
            description=schema["description"],
            args_schema=schema["parameters"],
            func=run,
        )

    def _refusal(self, request: ToolCallRequest) -> ToolMessage | None:
        call = request.tool_call
        text = self._step_of(request.runtime).check_call(call["name"], call["args"])
        if text is None:
            return None
        return ToolMessage(text, tool_call_id=call["id"], name=call["name"], status="error")

    def _step_of(self, runtime: ToolRuntime[Any, Any]) -> Step:
        """Return the step that led to a tool call, or its like if another worker made it."""
        messages = runtime.state["messages"]
        position, mark = _last_mark(messages)
        return self._awaiting_tools.get(mark.get("step")) or Step(
            self.conversations,
            self._name(runtime.execution_info) or mark.get("session") or uuid4().hex,
            self.conversations.profile(*mark.get("model", ())),
            History(messages[:position]).views,
        )


def _last_mark(messages: Sequence[AnyMessage]) -> tuple[int, Json]:
    """Return the position of the newest reply, and the mark that we left on it."""
    for position in range(len(messages) - 1, -1, -1):
        if isinstance(reply := messages[position], AIMessage):
            return position, reply.response_metadata.get(_MARK) or {}
    return len(messages), {}
