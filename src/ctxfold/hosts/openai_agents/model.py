"""A model that manages each request, then passes it to the agent's own model.

An input filter would not do: the SDK's retries skip it, and it sees no error and no usage.
"""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from functools import partial
from typing import Any, Literal, cast

from agents import Model, ModelProvider, ModelResponse, ModelSettings
from agents.items import TResponseStreamEvent

from ctxfold.core.errors import invalid
from ctxfold.hosts.openai_agents.calls import ModelCall
from ctxfold.hosts.openai_agents.providers import provider_of_run
from ctxfold.hosts.openai_agents.runs import Runs, without_derived_key
from ctxfold.hosts.shared import Step
from ctxfold.providers import read_overflow, read_usage

_OPENING_EVENTS = ("response.created", "response.in_progress", "response.queued")
_FAILURE_EVENTS = ("error", "response.error", "response.failed")


class ManagedModel(Model):
    """What `manage_context` makes of an agent's model."""

    def __init__(self, model: str | Model | None, provider: ModelProvider | None, runs: Runs):
        self.conversations = runs.conversations
        self._given, self._provider, self._runs = model, provider, runs
        self._resolved: tuple[ModelProvider, Model] | None = None

    @property
    def wrapped(self) -> Model:
        """A name is resolved when it is used, since each run can bring its own provider."""
        if isinstance(self._given, Model):
            return self._given
        provider, resolved = self._provider or provider_of_run(), self._resolved
        if not resolved or resolved[0] is not provider:
            resolved = self._resolved = provider, provider.get_model(self._given)
        return resolved[1]

    async def get_response(self, *given: Any, **named: Any) -> ModelResponse:
        call, step = self._begin(ModelCall(*given, **named))
        sent = await step.aprepare()
        while True:
            try:
                response = await self.wrapped.get_response(**call.sending(sent))
            except Exception as error:
                sent = await step.arecover(error)
            else:
                await self._finish(step, response)
                return response

    async def stream_response(self, *given: Any, **named: Any) -> AsyncIterator[Any]:
        call, step = self._begin(ModelCall(*given, **named))
        sent, shown = await step.aprepare(), False
        while True:
            try:
                async with aclosing(self._stream(call, sent)) as events:
                    async for event in events:
                        if event.type == "response.completed":  # the reader may stop at this one
                            await self._finish(step, event.response)
                        shown = True
                        yield event
            except Exception as error:
                if shown:
                    await step.afinish(None)
                    raise
                sent = await step.arecover(error)
            else:
                await step.afinish(None)
                return

    def get_retry_advice(self, request: Any) -> Any:
        return self.wrapped.get_retry_advice(request)

    def get_live_input_mode(self) -> Literal["steer", "queue", "defer"]:
        return self.wrapped.get_live_input_mode()

    async def close(self) -> None:
        if model := self._in_use():
            await model.close()

    async def _cleanup_on_run_end(self, owner: object) -> None:
        if model := self._in_use():
            await model._cleanup_on_run_end(owner)

    def _in_use(self) -> Model | None:
        if isinstance(self._given, Model):
            return self._given
        return self._resolved[1] if self._resolved else None

    def _get_request_settings(self, settings: ModelSettings, **facts: Any) -> ModelSettings:
        return self.wrapped._get_request_settings(settings, **facts)

    def _supports_default_prompt_cache_key(self) -> bool:
        return True  # the key names the conversation; it goes on only to a model that wants it

    def _begin(self, call: ModelCall) -> tuple[ModelCall, Step]:
        if call.previous_response_id or call.conversation_id:
            raise invalid(
                "With previous_response_id or conversation_id the provider holds the history, "
                "where ctxfold cannot change it. Give the run a session instead."
            )
        name, model = self._runs.name(call.model_settings), self.wrapped
        if not getattr(model, "_supports_default_prompt_cache_key", bool)():
            call.model_settings = without_derived_key(call.model_settings)
        call.system_instructions = self.conversations.with_guidance(call.system_instructions)
        return call, Step(
            self.conversations,
            name,
            self.conversations.profile(str(getattr(model, "model", type(model).__name__))),
            call.items(),
            summarize=partial(call.summarize, model),
            tools=call.schemas(),
            system=call.system_instructions or "",
            max_output=call.model_settings.max_tokens,
        )

    async def _stream(
        self, call: ModelCall, sent: list[Any]
    ) -> AsyncGenerator[TResponseStreamEvent, None]:
        """Hold the opening events back: an overflow comes after them, and is to be retried."""
        opening: list[TResponseStreamEvent] | None = []
        stream = self.wrapped.stream_response(**call.sending(sent))
        async with aclosing(cast(AsyncGenerator[TResponseStreamEvent, None], stream)):
            async for event in stream:
                if opening is not None:
                    if event.type in _OPENING_EVENTS:
                        opening.append(event)
                        continue
                    if event.type in _FAILURE_EVENTS and read_overflow(event):
                        raise _Overflow(event)
                    for held in opening:
                        yield held
                    opening = None
                yield event

    async def _finish(self, step: Step, response: Any) -> None:
        calls = [item for item in response.output if getattr(item, "call_id", None)]
        self._runs.replied(step, calls)
        await step.afinish(read_usage(response.usage), () if calls else response.output)


class _Overflow(Exception):
    def __init__(self, event: TResponseStreamEvent) -> None:
        super().__init__("The provider refused the prompt as too long.")
        self.body = event
