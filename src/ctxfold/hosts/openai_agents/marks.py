"""Gets cache marks through the SDK's models, for a model that caches nothing without them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from agents import Model, ModelSettings

from ctxfold.core.profile import Profile
from ctxfold.formats import marks
from ctxfold.hosts.shared.marks import NEAR_THE_END, no_room, spelled, with_top_level_mark


class SdkMarks:
    """The SDK passes on only OpenAI's spelling of a mark. LiteLLM turns that into Claude's."""

    def __init__(
        self, model: Model, settings: ModelSettings, profile: Profile, *, adds_marks: bool
    ) -> None:
        is_needed = profile.cache.marks == "needed"
        self.profile = spelled(profile, "prompt_cache_breakpoint") if is_needed else profile
        body = settings.extra_body if isinstance(settings.extra_body, dict) else {}
        given = {**(settings.extra_args or {}), **body}
        self.others: list[float] = []
        if is_needed and given.keys() & {"cache_control", "cache_control_injection_points"}:
            self.others = no_room(profile, marks.lifetime(given.get("cache_control"), profile))
        is_litellm = any(kind.__name__ == "LitellmModel" for kind in type(model).__mro__)
        converts = is_litellm and not str(getattr(model, "model", "")).startswith("openrouter/")
        self._needs_top_level = (
            adds_marks and is_needed and profile.cache.top_level_mark and not converts
        )

    def settings_for(self, items: list[Any], settings: ModelSettings) -> ModelSettings:
        if not (self._needs_top_level and marks.marks_in(items[-NEAR_THE_END:])):
            return settings
        body: Any = settings.extra_body
        return replace(settings, extra_body=with_top_level_mark(body))
