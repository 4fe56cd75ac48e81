"""The capability. It changes each request, and leaves the run's history whole."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, Unpack
from uuid import uuid4

from pydantic_ai import FunctionToolset, RetryModelRequest, RunContext, Tool
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, WrapModelRequestHandler
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.messages import ModelMessage, ModelResponse, ToolCallPart
from pydantic_ai.models import Model, ModelRequestContext, ModelRequestParameters
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.tools import ToolDefinition

from ctxfold.context import SummaryRequest
from ctxfold.core.items import Json
from ctxfold.core.profile import Profile
from ctxfold.core.usage import Usage
from ctxfold.engine.effects import Summary
from ctxfold.hosts.pydantic_ai.marks import PydanticMarks
from ctxfold.hosts.pydantic_ai.parts import LiveParts, PartViews
from ctxfold.hosts.shared import AdapterOptions, AgentStep, Conversations, may_copy_placeholder
from ctxfold.store import Database, Location


@dataclass
class _RunState:
    """Where one run stands between two hooks."""

    step: AgentStep | None = None
    model: Model | None = None
    sending: Callable[[ModelRequestContext], ModelRequestContext] | None = None
    """Puts the step's current request into the framework's."""
    had_marks: bool = True
    """Whether the last request had cache marks. A summary request follows its example."""
    is_recovered: bool = False
    """`model` has refused a request, and the step holds another for the next attempt."""


class ContextCapability(AbstractCapability[Any]):
    """Manages the context of every conversation of an agent.

    Args:
        store: A SQLite path, ":memory:" or a postgresql:// URL.
        **options: Those of `Context`, and `keep_open`. The model, the summariser and the
            session are the run's own model and `conversation_id` unless given.
    """

    def __init__(self, store: Location | Database, **options: Unpack[AdapterOptions]) -> None:
        super().__init__()
        self.conversations = Conversations(store, LiveParts(), options)
        self._run = _RunState()

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")  # what others add must be counted

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        own = copy(self)
        own._run = _RunState()
        return own

    def get_instructions(self) -> str | None:
        return self.conversations.with_guidance(None)

    def get_toolset(self) -> FunctionToolset[Any]:
        return FunctionToolset([self._tool(schema) for schema in self.conversations.tools])

    async def wrap_model_request(
        self,
        ctx: RunContext[Any],
        *,
        request_context: ModelRequestContext,
        handler: WrapModelRequestHandler,
    ) -> ModelResponse:
        try:
            return await handler(request_context)
        finally:  # no other hook runs when a call is cancelled
            self._run.is_recovered = False
            if step := self._run.step:
                await step.afinish(None)

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        run, request = self._run, request_context
        is_retry, run.is_recovered = run.is_recovered and run.model is request.model, False
        if run.step and not is_retry:  # another capability may have asked for this attempt
            await run.step.afinish(None)
        if is_retry and run.sending:
            return run.sending(request)
        history = PartViews(request.messages)
        step, parameters = self._step(ctx, request.model, history), request.model_request_parameters
        assert step.profile
        marks = PydanticMarks(request.model, _settings(request), step.profile)
        run.step, run.model = step, request.model
        run.sending = partial(self._sending, step, history, marks)
        self._check_offered(parameters)
        step.tools, step.other_marks = _schemas(parameters), marks.others()
        step.system = "\n\n".join(part.content for part in parameters.instruction_parts or ())
        step.max_output = _settings(request).get("max_tokens")
        caching = marks.settings() if self.conversations.adds_marks and run.had_marks else {}
        step.summarize = partial(_summarize, ctx, _with_settings(request, caching))
        await step.aprepare()
        return run.sending(request)

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        if step := self._run.step:
            answer = [] if response.tool_calls else PartViews([response]).views
            await step.afinish(_usage(request_context.model, response), answer)
        return response

    async def on_model_request_error(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, error: Exception
    ) -> ModelResponse:
        if not (step := self._run.step):
            raise error
        await step.arecover(error)
        self._run.is_recovered = True
        raise RetryModelRequest

    async def before_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: Any
    ) -> Any:
        if may_copy_placeholder(call.args):
            check = self._step_of(ctx).check_call
            if refusal := await asyncio.to_thread(check, call.tool_name, call.args or {}):
                raise ToolFailed(refusal)
        return args

    def _sending(
        self,
        step: AgentStep,
        history: PartViews,
        marks: PydanticMarks,
        request: ModelRequestContext,
    ) -> ModelRequestContext:
        if self.conversations.only_watches or not (ours := step.request):
            return request
        points = marks.points(ours.marks, ours.messages)
        self._run.had_marks = self.conversations.adds_marks and bool(ours.marks)
        request = _with_settings(request, marks.settings() if self._run.had_marks else {})
        return replace(request, messages=history.natives(ours.messages, ours.positions, points))

    def _check_offered(self, parameters: ModelRequestParameters) -> None:
        offered = {tool.name for tool in parameters.function_tools}
        if missing := sorted(self.conversations.tool_names - offered):
            self.conversations.warn_once(
                f"Another capability hides or renames ctxfold's tools ({', '.join(missing)}), so "
                "the model may not get folded text back. Let them through, and rename them only "
                'with config={"tools": {"prefix": ...}}.'
            )

    def _tool(self, schema: Json) -> Tool[Any]:
        async def run(ctx: RunContext[Any], /, **arguments: Any) -> str:
            return await asyncio.to_thread(self._step_of(ctx).run_tool, schema["name"], arguments)

        name, description = schema["name"], schema["description"]
        tool = Tool.from_schema(run, name, description, schema["parameters"], takes_ctx=True)
        tool.strict = False  # a strict schema allows no optional argument
        return tool

    def _step(self, ctx: RunContext[Any], model: Any, history: PartViews) -> AgentStep:
        conversations = self.conversations
        name = conversations.chosen_name() or ctx.conversation_id or uuid4().hex
        return AgentStep(conversations, name, self._profile(model), history.views, history.natives)

    def _profile(self, model: Model) -> Profile:
        """A `FallbackModel` sends each of its models the same request, which must fit them all."""
        if not isinstance(model, FallbackModel):
            return self.conversations.profile(model.model_name, model.context_window)
        profiles = list(map(self._profile, model.models))
        return replace(profiles[0], window=min(profile.window for profile in profiles))

    def _step_of(self, ctx: RunContext[Any]) -> AgentStep:
        """Return the step that led to a tool call, or its like if an earlier run made it."""
        return self._run.step or self._step(ctx, ctx.model, PartViews(_before_reply(ctx.messages)))


async def _summarize(
    ctx: RunContext[Any], request: ModelRequestContext, asked: SummaryRequest
) -> Summary:
    """Ask the run's own model, with the run's prefix. Its tokens count toward the run's usage."""
    settings = _settings(request)
    settings.pop("tool_choice", None)
    # Anthropic refuses a limit that is below the budget for thinking.
    thinking = (settings.get("anthropic_thinking") or {}).get("budget_tokens", 0)
    settings["max_tokens"] = asked.max_output + thinking
    parameters = ModelRequestParameters(instruction_parts=[])
    if asked.tools is not None:
        given = request.model_request_parameters
        parameters = replace(given, output_mode="text", output_object=None, allow_text_output=True)
    messages = request.model.prepare_messages(asked.messages, parameters)
    reply = await request.model.request(messages, settings, parameters)
    ctx.usage.incr(reply.usage)
    reason = "tool_use" if reply.tool_calls else reply.finish_reason
    return Summary(reply.text or "", _usage(request.model, reply), reason)


def _settings(request: ModelRequestContext) -> Any:
    return {**(request.model.settings or {}), **(request.model_settings or {})}


def _with_settings(request: ModelRequestContext, added: Any) -> ModelRequestContext:
    settings: Any = {**(request.model_settings or {}), **added}
    return replace(request, model_settings=settings) if added else replace(request)


def _schemas(parameters: ModelRequestParameters) -> list[Any]:
    tools = (*parameters.function_tools, *parameters.output_tools)
    return [[t.name, t.description, t.parameters_json_schema] for t in tools if not t.defer_loading]


def _usage(model: Model, response: ModelResponse) -> Usage | None:
    used = response.usage
    # The framework's stand-in models make their counts up, and leave out tools and files.
    if not used.input_tokens or model.system in ("function", "test"):
        return None
    cached = used.cache_read_tokens, used.cache_write_tokens
    return Usage(used.input_tokens, *cached, used.output_tokens)


def _before_reply(messages: list[ModelMessage]) -> list[ModelMessage]:
    replies = [index for index, message in enumerate(messages) if message.kind == "response"]
    return messages[: replies[-1]] if replies else messages
