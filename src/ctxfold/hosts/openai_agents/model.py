"""A model that manages each request, then passes it to the agent's own model.

An input filter would not do: the SDK's retries skip it, and it sees no error and no usage.
"""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, cast

from agents import Model, ModelResponse, ModelSettings
from agents.items import TResponseStreamEvent

from ctxfold.core.errors import invalid
from ctxfold.hosts.openai_agents.calls import SdkCall
from ctxfold.hosts.openai_agents.marks import SdkMarks
from ctxfold.hosts.openai_agents.runs import CURRENT_RUN, AgentRun, without_derived_key
from ctxfold.hosts.shared import AgentStep
from ctxfold.providers import read_overflow, read_usage

if TYPE_CHECKING:
    from ctxfold.hosts.openai_agents.team import Equipment

_Events = AsyncGenerator[TResponseStreamEvent, None]
_Sending = Callable[[list[Any]], dict[str, Any]]
_OPENING_EVENTS = ("response.created", "response.in_progress", "response.queued")
_FAILURE_EVENTS = ("error", "response.error", "response.failed")


class ManagedModel(Model):
    """What `manage_context` makes of an agent's model."""

    def __init__(self, wrapped: Model, equipment: Equipment) -> None:
        self.wrapped, self.equipment = wrapped, equipment
        self.conversations = equipment.conversations

    async def get_response(self, *given: Any, **named: Any) -> ModelResponse:
        call = SdkCall(*given, **named)
        if not (begun := self._begin(call)):
            return await self.wrapped.get_response(**vars(call))
        step, sending = begun
        async with step:
            response = await step.asend(lambda sent: self.wrapped.get_response(**sending(sent)))
            await _finish(step, response)
            return response

    async def stream_response(self, *given: Any, **named: Any) -> AsyncIterator[Any]:
        call = SdkCall(*given, **named)
        begun = self._begin(call)
        stream = self._managed_stream(*begun) if begun else self._plain_stream(vars(call))
        async with aclosing(stream):
            async for event in stream:
                yield event

    def get_default_model_settings(self) -> ModelSettings | None:
        return self.wrapped.get_default_model_settings()

    def get_retry_advice(self, request: Any) -> Any:
        return self.wrapped.get_retry_advice(request)

    def get_live_input_mode(self) -> Literal["steer", "queue", "defer"]:
        return self.wrapped.get_live_input_mode()

    async def close(self) -> None:
        await self.wrapped.close()

    # The next three are private hooks of the SDK. Nothing fails if a later version drops them.

    async def _cleanup_on_run_end(self, owner: object) -> None:
        await self.wrapped._cleanup_on_run_end(owner)
        if (run := CURRENT_RUN.get()) and (provider := run.own_provider):
            run.own_provider = None
            await provider.aclose()

    def _get_request_settings(self, settings: ModelSettings, **facts: Any) -> ModelSettings:
        return self.wrapped._get_request_settings(settings, **facts)

    def _supports_default_prompt_cache_key(self) -> bool:
        return True  # the key names the conversation; it goes on only to a model that wants it

    def _begin(self, call: SdkCall) -> tuple[AgentStep, _Sending] | None:
        """Return a call's step and what makes its arguments, or None if it is not managed."""
        conversations, model = self.conversations, self.wrapped
        run = CURRENT_RUN.get() or AgentRun()
        name = conversations.chosen_name() or run.conversation(call.model_settings)
        run.step, run.refused_calls = None, set()
        if not getattr(model, "_supports_default_prompt_cache_key", bool)():
            call.model_settings = without_derived_key(call.model_settings)
        if not conversations.tool_names <= {tool.name for tool in call.tools}:
            # The run's own model also serves those of its agents that are not managed.
            conversations.warn_once(
                "An agent without ctxfold's tools called a managed model, and is not managed. "
                "Call manage_context on it."
            )
            return None
        if call.previous_response_id or call.conversation_id:
            if conversations.only_watches:
                return None
            raise invalid(
                "With previous_response_id or conversation_id the provider holds the history, "
                "where ctxfold cannot change it. Give the run a session instead."
            )
        call.system_instructions = conversations.with_guidance(call.system_instructions)
        profile = conversations.profile(str(getattr(model, "model", type(model).__name__)))
        marks = SdkMarks(model, call.model_settings, profile, adds_marks=conversations.adds_marks)
        run.step = AgentStep(
            conversations,
            name,
            marks.profile,
            call.items(),
            summarize=partial(call.summarize, model, marks),
            tools=call.schemas(),
            system=call.system_instructions or "",
            max_output=call.model_settings.max_tokens,
            other_marks=marks.others,
        )
        return run.step, partial(call.sending, marks=marks)

    async def _managed_stream(self, step: AgentStep, sending: _Sending) -> _Events:
        async with step:
            sent, shown = await step.aprepare(), False
            while True:
                try:
                    stream = self._plain_stream(sending(sent))
                    if not self.conversations.only_watches:
                        stream = _until_overflow(stream)
                    async with aclosing(stream):
                        async for event in stream:
                            if event.type == "response.completed":  # the reader may stop here
                                await _finish(step, event.response)
                            shown = True
                            yield event
                    return
                except Exception as error:
                    if shown:
                        raise
                    sent = await step.arecover(error)

    def _plain_stream(self, arguments: dict[str, Any]) -> _Events:
        return cast(_Events, self.wrapped.stream_response(**arguments))


async def _until_overflow(stream: _Events) -> _Events:
    """Hold the opening events back: an overflow comes after them, and is to be retried."""
    opening: list[TResponseStreamEvent] | None = []
    async with aclosing(stream):
        async for event in stream:
            if opening is not None:
                if event.type in _OPENING_EVENTS:
                    opening.append(event)
                    continue
                if event.type in _FAILURE_EVENTS and read_overflow(event):
                    raise _OverflowEvent(event)
                for held in opening:
                    yield held
                opening = None
            yield event


async def _finish(step: AgentStep, response: Any) -> None:
    has_calls = any(getattr(item, "call_id", None) for item in response.output)
    await step.afinish(read_usage(response.usage), () if has_calls else response.output)


class _OverflowEvent(Exception):
    def __init__(self, event: TResponseStreamEvent) -> None:
        super().__init__("The provider refused the prompt as too long.")
        self.body = event
