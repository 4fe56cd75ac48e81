"""What the adapters share in getting cache marks through a framework's client.

A `Context` chooses the places. How a mark must be spelled depends on the client, since each one
drops the fields that it does not know.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ctxfold.core.items import Json
from ctxfold.core.profile import MarkField, Profile

SHORT_MARK = {"type": "ephemeral"}
NEAR_THE_END = 5
"""The mark for the end of a request is on one of this many last messages."""


def spelled(profile: Profile, field: MarkField) -> Profile:
    """Return the profile with which a `Context` writes its marks as `field`."""
    return replace(profile, cache=replace(profile.cache, mark_field=field))


def no_room(profile: Profile, seconds: float) -> list[float]:
    """Return the `other_marks` that leave every mark to the application."""
    return [seconds] * profile.cache.most_marks


def with_top_level_mark(extra_body: Mapping[str, Any] | None) -> Json:
    """OpenRouter and LiteLLM's proxy put this mark on the last block of a request for Claude."""
    return {"cache_control": SHORT_MARK, **(extra_body or {})}
