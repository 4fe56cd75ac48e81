"""Finds the conversation behind a model call, and the model call behind a tool call.

The SDK tells a model nothing of the run, except in the prompt cache key that it derives from the
run's session, or else its group, or else the run itself.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from typing import Any
from uuid import uuid4
from weakref import WeakKeyDictionary, WeakValueDictionary

from agents import ModelSettings
from agents.models._run_context import get_model_run_owner
from agents.tool_context import ToolContext

from ctxfold.hosts.shared import Conversations, Step

_CACHE_KEY = "prompt_cache_key"
_DERIVED = "agents-sdk:"


def session_name(session_id: str) -> str:
    """Return the name under which the conversation of the SDK's session is stored."""
    return f"{_DERIVED}session:{sha256(session_id.strip().encode()).hexdigest()[:32]}"


def derived_key(settings: ModelSettings) -> str | None:
    """Return the SDK's key. An application's own one may be shared between conversations."""
    key = (settings.extra_args or {}).get(_CACHE_KEY)
    return key if isinstance(key, str) and key.startswith(_DERIVED) else None


def without_derived_key(settings: ModelSettings) -> ModelSettings:
    if not derived_key(settings):
        return settings
    others = {k: v for k, v in (settings.extra_args or {}).items() if k != _CACHE_KEY}
    return replace(settings, extra_args=others or None)


class Runs:
    """What is kept of each run, for as long as the run lasts."""

    def __init__(self, conversations: Conversations) -> None:
        self.conversations = conversations
        self._names: WeakKeyDictionary[object, str] = WeakKeyDictionary()
        self._steps: WeakKeyDictionary[object, _Reply] = WeakKeyDictionary()
        self._calls: WeakValueDictionary[int, _Reply] = WeakValueDictionary()

    def name(self, settings: ModelSettings) -> str:
        if name := self.conversations.chosen_name() or derived_key(settings):
            return name
        run, fresh = get_model_run_owner(), uuid4().hex
        return fresh if run is None else self._names.setdefault(run, fresh)

    def replied(self, step: Step, calls: Sequence[Any]) -> None:
        if (run := get_model_run_owner()) is not None:
            reply = self._steps[run] = _Reply(step, calls)
            # Call ids repeat between conversations on some servers. The objects do not.
            self._calls.update((id(call), reply) for call in calls)

    def step_of(self, context: ToolContext[Any]) -> Step | None:
        reply = self._calls.get(id(context.tool_call))
        return reply.step if reply else None


@dataclass(eq=False)
class _Reply:
    step: Step
    calls: Sequence[Any]
    """Held so that no other object can take their ids."""
