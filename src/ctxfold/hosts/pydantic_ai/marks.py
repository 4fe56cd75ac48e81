"""Expresses cache marks by Pydantic AI's own means, which keep their number and order valid.

Its `cache` setting marks the tools, the instructions and the end of the request. Each place before
the end that a `Context` chooses becomes a `CachePoint`.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from pydantic_ai import CachePoint
from pydantic_ai.models import Model
from pydantic_ai.models.fallback import FallbackModel

from ctxfold.core.items import Json
from ctxfold.core.profile import Profile
from ctxfold.hosts.shared.marks import no_room, with_top_level_mark

_OWN_SETTING = re.compile(r"(anthropic|bedrock|openrouter)_cache(_messages|_instr.*|_tool.*)?")
_OF_A_REPLY = ("text", "tool-call")
_AHEAD_OF_MESSAGES = 2
"""The marks on the tools and on the instructions."""


class PydanticMarks:
    def __init__(self, model: Model, settings: dict[str, Any], profile: Profile) -> None:
        """`settings` are the model's and the run's together."""
        self._models = model.models if isinstance(model, FallbackModel) else [model]
        self._model, self._profile = self._models[0], profile
        self._is_needed = profile.cache.marks == "needed"
        self._chosen = [m for key in settings if (m := _OWN_SETTING.fullmatch(key))]
        for_messages = [settings[m[0]] for m in self._chosen if m[2] in (None, "_messages")]
        unified = settings.get("cache", True)
        if not self._chosen and "cache" in settings:
            for_messages = [unified.get("messages", True) if isinstance(unified, dict) else unified]
        self._has_setting = bool(for_messages)
        self._is_declined = self._has_setting and not any(for_messages)
        self._extra_body = settings.get("extra_body")
        kept = self._model.resolve_cache_retention(settings)  # type: ignore[arg-type]
        is_long = bool(kept and kept.total_seconds() > profile.cache_seconds)
        self._seconds = (is_long and profile.cache.long_seconds) or profile.cache_seconds

    def others(self) -> list[float]:
        """Return the lifetimes of the marks that the `Context` cannot see."""
        if self._is_declined:
            return no_room(self._profile, self._seconds)
        return [self._seconds] * (_AHEAD_OF_MESSAGES if self._is_needed else 0)

    def settings(self) -> dict[str, Any]:
        """Return the settings to add, so that the end of the request is marked."""
        if self._has_setting or not self._is_needed:
            return {}
        if self._chosen:  # a provider's own setting turns the common one off
            return {f"{self._chosen[0][1]}_cache_messages": True}
        if self._model.profile.get("supports_cache"):
            return {"cache": True}
        is_gateway = hasattr(getattr(self._model, "client", None), "chat")  # an OpenAI client
        if is_gateway and self._profile.cache.top_level_mark:
            return {"extra_body": with_top_level_mark(self._extra_body)}
        return {}

    def points(self, marks: Sequence[tuple[int, float]], sent: list[Json]) -> dict[int, CachePoint]:
        """Return the `CachePoint` that is to follow each marked part before the last reply."""
        replies = (i for i in reversed(range(len(sent))) if sent[i]["part_kind"] in _OF_A_REPLY)
        last_reply = next(replies, 0)
        return {
            index: CachePoint(ttl="1h" if seconds > self._profile.cache_seconds else "5m")
            for index, seconds in marks
            if index < last_reply and self._can_follow(sent[index], sent[index + 1])
        }

    def _can_follow(self, part: Json, following: Json) -> bool:
        if part["part_kind"] == "user-prompt":
            # Bedrock's model raises an error for a point after nothing but a document.
            content = part["content"]
            return isinstance(content, str) or any(isinstance(piece, str) for piece in content)
        # OpenRouter's raises one for a point after a tool's result.
        is_refused = any(m.profile.get("openrouter_supports_cache_control") for m in self._models)
        is_last_result = part["part_kind"] == "tool-return" != following["part_kind"]
        return is_last_result and not is_refused
