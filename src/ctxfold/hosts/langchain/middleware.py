"""The middleware. It changes each request, and leaves the agent's state whole."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Unpack
from uuid import uuid4

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain.tools import ToolRuntime
from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage, AnyMessage, SystemMessage, ToolMessage
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.prebuilt.tool_node import ToolCallRequest, ToolNode
from langgraph.runtime import ExecutionInfo
from langgraph.types import Command

from ctxfold.core.errors import invalid
from ctxfold.core.items import Json
from ctxfold.core.usage import Usage
from ctxfold.hosts.langchain import graphs, models
from ctxfold.hosts.langchain.marks import LangChainMarks
from ctxfold.hosts.langchain.messages import LiveMessages, MessageViews, usage_of
from ctxfold.hosts.shared import (
    AdapterOptions,
    AgentStep,
    Conversations,
    Recent,
    may_copy_placeholder,
)
from ctxfold.store import Database, Location

ToolResult = ToolMessage | Command[Any]
_TAG = "ctxfold"
"""The key in a reply's `response_metadata` that says where its tool calls belong."""


class _OwnLangChainTool(StructuredTool):
    """One of ctxfold's tools. Other middleware may hand on a copy, which keeps this class."""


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
        self._schemas, self._adds_marks = models.Schemas(), self.conversations.adds_marks
        self._awaiting_tools: Recent[AgentStep] = Recent(self.conversations.keep_open)

    def bind_tools(
        self, model: BaseChatModel, tools: Sequence[Any] = (), **settings: Any
    ) -> Runnable[LanguageModelInput, AIMessage]:
        """In a graph that is built by hand, use this in place of `model.bind_tools(tools)`."""
        return graphs.managed_model(self, model, tools, settings)

    def tool_node(self, tools: Sequence[Any] = (), **settings: Any) -> ToolNode:
        """In a graph that is built by hand, use this in place of `ToolNode(tools)`."""
        return ToolNode(
            [*self.tools, *tools],
            wrap_tool_call=self.wrap_tool_call,
            awrap_tool_call=self.awrap_tool_call,
            **settings,
        )

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        if not (guided := self._guided(request)):
            return handler(request)
        step, sending = self._step(guided)
        with step:
            step.summarize = models.ChatSummariser(sending).ask
            response = step.send(lambda sent: handler(sending(sent)))
            step.finish(*self._outcome(step, guided, response))
            return response

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        if not (guided := self._guided(request)):
            return await handler(request)
        step, sending = self._step(guided)
        async with step:
            step.summarize = models.ChatSummariser(sending).aask
            response = await step.asend(lambda sent: handler(sending(sent)))
            await step.afinish(*self._outcome(step, guided, response))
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

    def _guided(self, request: ModelRequest[Any]) -> ModelRequest[Any] | None:
        """Return the request with our tools and guidance, or None if it is to be left alone."""
        if getattr(request.model, "use_previous_response_id", False):
            if self.conversations.only_watches:
                return None
            raise invalid(
                "With use_previous_response_id the provider holds the history, where ctxfold "
                "cannot change it. Turn that setting off."
            )
        if not (guidance := self.conversations.with_guidance(None)):
            return request
        system = request.system_message or SystemMessage("")
        content: Any = system.content
        if isinstance(content, str):
            content = self.conversations.with_guidance(content)
        else:
            content = [*content, {"type": "text", "text": guidance}]
        system = system.model_copy(update={"content": content})
        return request.override(system_message=system, tools=self._with_own(request.tools))

    def _with_own(self, tools: list[Any]) -> list[Any]:
        """Put back those of our tools that a selector has left out, since our notes name them."""
        ours = {tool.name for tool in tools if isinstance(tool, _OwnLangChainTool)}
        theirs = (tool for tool in tools if not isinstance(tool, _OwnLangChainTool))
        self.conversations.require_own_names(set(map(models.tool_name, theirs)))
        return [*(tool for tool in self.tools if tool.name not in ours), *tools]

    def _step(self, request: ModelRequest[Any]) -> tuple[AgentStep, models.Sending]:
        """Return the step for a request, and what makes a request of the messages to send."""
        history, tag = MessageViews(request.messages), _last_tag(request.messages)[1]
        self._awaiting_tools.pop(tag.get("step"))
        profile = self.conversations.profile(*models.name_and_window(request.model))
        marks = LangChainMarks(request, profile, adds_marks=self._adds_marks)
        step = AgentStep(
            self.conversations,
            self._name(request.runtime.execution_info) or tag.get("session") or uuid4().hex,
            marks.profile,
            history.views,
            history.natives,
            tools=self._schemas.of(request.tools),
            system=request.system_message.content if request.system_message else "",
            max_output=models.output_limit(request),
            other_marks=marks.others(),
        )
        return step, marks.sending

    def _name(self, run: ExecutionInfo | None) -> str | None:
        """Name a conversation by its thread, and a nested agent's by its place in the graph too."""
        if (chosen := self.conversations.chosen_name()) or run is None or run.thread_id is None:
            return chosen
        parents = map(self._name_of_parent, run.checkpoint_ns.split("|")[:-1])
        return "/".join([str(run.thread_id), *parents])

    def _name_of_parent(self, task: str) -> str:
        """`task` is a node's name and the id of one visit. A later visit goes on from this one."""
        return task.partition(":")[0]

    def _outcome(
        self, step: AgentStep, request: ModelRequest[Any], response: ModelResponse[Any]
    ) -> tuple[Usage | None, list[Json]]:
        """Return the usage and the final answer, if it is one. Leave the step for our tools."""
        reply = next((m for m in response.result if isinstance(m, AIMessage)), None)
        if reply is None:
            return None, []
        tag: Json = {"session": step.session}
        if any(
            call["name"] in self.conversations.tool_names or may_copy_placeholder(call["args"])
            for call in reply.tool_calls
        ):
            tag["step"] = uuid4().hex
            self._awaiting_tools.put(tag["step"], step, len(step.history))
        if "step" in tag or self._name(request.runtime.execution_info) is None:
            reply.response_metadata = {**reply.response_metadata, _TAG: tag}
        is_final = not reply.tool_calls or response.structured_response is not None
        return usage_of(reply), MessageViews(response.result).views if is_final else []

    def _tool(self, schema: Json) -> BaseTool:
        def run(runtime: ToolRuntime[Any, Any], **arguments: Any) -> str:
            return self._step_of(runtime).run_tool(schema["name"], arguments)

        return _OwnLangChainTool(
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

    def _step_of(self, runtime: ToolRuntime[Any, Any]) -> AgentStep:
        """Return the step that led to a tool call, or its like if another worker made it."""
        messages = graphs.messages_in(runtime.state, runtime.tool_call_id)
        position, tag = _last_tag(messages)
        return self._awaiting_tools.get(tag.get("step")) or AgentStep(
            self.conversations,
            self._name(runtime.execution_info) or tag.get("session") or uuid4().hex,
            None,
            MessageViews(messages[:position]).views,
        )


def _last_tag(messages: Sequence[AnyMessage]) -> tuple[int, Json]:
    """Return the position of the newest reply, and the tag that we left on it."""
    for position in range(len(messages) - 1, -1, -1):
        if isinstance(reply := messages[position], AIMessage):
            return position, reply.response_metadata.get(_TAG) or {}
    return len(messages), {}
