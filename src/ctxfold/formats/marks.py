"""Reads and writes cache marks in native messages, system prompts and tool lists.

A mark is a field on a content block, or for Converse a block of its own after the one that it
marks. Nothing here changes the value that it is given.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ctxfold.core.items import Json
from ctxfold.core.profile import Profile

FIELDS = ("cache_control", "prompt_cache_breakpoint", "cachePoint")
_NESTED = ("content", "output", "tools")
_UNMARKABLE = ("thinking", "redacted_thinking", "refusal")
_RESPONSES_RESULTS = ("function_call_output", "custom_tool_call_output")


def marks_in(value: Any) -> list[Any]:
    """Return the marks within a value, in the order in which the provider reads them."""
    return [mark for _, mark in _find(value)]


def _find(value: Any) -> list[tuple[str, Any]]:
    found = []
    if isinstance(value, dict):
        for key in _NESTED:
            if type(value.get(key)) is list:
                found += _find(value[key])
        if not value.keys().isdisjoint(FIELDS):
            found += [(field, value[field]) for field in FIELDS if value.get(field)]
    elif isinstance(value, list | tuple):
        for child in value:
            found += _find(child)
    return found


def lifetime(mark: Any, profile: Profile) -> float:
    is_long = isinstance(mark, dict) and mark.get("ttl") not in (None, "5m")
    return (is_long and profile.cache.long_seconds) or profile.cache_seconds


def retimed(value: Any, lifetimes: Iterator[float | None], profile: Profile) -> Any:
    """Return a copy whose marks have these lifetimes, in order. None takes a mark away."""
    if isinstance(value, list | tuple):
        children = ((child, retimed(child, lifetimes, profile)) for child in value)
        return [new for old, new in children if new != {} or old == {}]
    if not isinstance(value, dict):
        return value
    copy = value.copy()
    for key in _NESTED:
        if type(value.get(key)) is list:
            copy[key] = retimed(value[key], lifetimes, profile)
    for field in filter(value.get, FIELDS):
        if (seconds := next(lifetimes)) is None:
            del copy[field]
        elif seconds != lifetime(value[field], profile):
            copy[field] = value[field] | {"ttl": "1h" if seconds > profile.cache_seconds else "5m"}
    return copy


def with_mark(message: Json, seconds: float, profile: Profile, format: str) -> Json | None:
    """Return the message with a new mark at its end, or None if it cannot take one."""
    field = "cachePoint" if format == "bedrock" else profile.cache.mark_field
    ttl = {"ttl": "1h"} if seconds > profile.cache_seconds else {}
    kinds = {
        "cachePoint": {"type": "default", **ttl},
        "cache_control": {"type": "ephemeral", **ttl},
    }
    return field and _marked(message, field, kinds.get(field, {"mode": "explicit"}), format)


def with_mark_of(source: Json, message: Json, format: str) -> Json:
    """Return the message with the last mark that `source` has."""
    return _marked(message, *_find(source)[-1], format) or message


def _marked(message: Json, field: str, mark: Any, format: str) -> Json | None:
    key = "output" if message.get("type") in _RESPONSES_RESULTS else "content"
    content = message.get(key)
    if not content or message.get("role") == "assistant":
        return None
    if format == "responses" and key == "content" and "role" not in message:
        return None
    if isinstance(content, str):
        content = [{"type": "input_text" if format == "responses" else "text", "text": content}]
    if field == "cachePoint":
        return message | {key: [*content, {field: mark}]}
    *others, last = content
    if not isinstance(last, dict) or last.get("type") in _UNMARKABLE:
        return None
    if "text" in last and not last["text"].strip():
        return None
    return message | {key: [*others, last | {field: mark}]}
