"""Checked access to the JSON of a log, so that a wrong shape is reported and never trusted."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, TypeVar

from ctxfold.core.errors import ContextError
from ctxfold.core.usage import Usage
from ctxfold.providers import read_usage

Json = Mapping[str, Any]
T = TypeVar("T")

KIND_NAMES: dict[type, str] = {str: "text", dict: "an object", list: "a list"}
LAST_SECOND = datetime(9999, 1, 1, tzinfo=UTC).timestamp()
LARGEST_COUNT = 1e9
FEWEST_MILLISECONDS = 1e11
"""As milliseconds this is in 1973, and as seconds it is three thousand years away."""


class Damage(Exception):
    """Something is wrong with a log. The caller adds the file's name, and the line if missing."""

    def __init__(self, problem: str, *, line: int | None = None) -> None:
        super().__init__(problem)
        self.line = line


def required(holder: Json, key: str, kind: type[T]) -> T:
    value = holder.get(key)
    if not isinstance(value, kind):
        raise Damage(
            f"`{key}` must be {KIND_NAMES[kind]}" if key in holder else f"`{key}` is missing"
        )
    return value


def optional(holder: Json, key: str, kind: type[T]) -> T:
    """Return the value, or an empty one where it is missing or null."""
    return kind() if holder.get(key) is None else required(holder, key, kind)


def as_object(value: object, what: str) -> Json:
    if not isinstance(value, dict):
        raise Damage(f"{what} must be an object")
    return value


def objects(holder: Json, key: str) -> list[Json]:
    return [as_object(item, f"each item of `{key}`") for item in optional(holder, key, list)]


def blocks(holder: Json, key: str = "content") -> list[Json]:
    """Return content as a list of blocks, though it may be plain text."""
    content = holder.get(key)
    parts = content if isinstance(content, list) else [] if content is None else [content]
    if not all(isinstance(part, (str, dict)) for part in parts):
        raise Damage(f"`{key}` must be text or a list of blocks")
    return [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]


def reported(message: Json) -> Usage | None:
    """Return the `usage` in a provider's reply, if it counts the prompt."""
    usage = optional(message, "usage", dict)
    try:
        return read_usage(usage)
    except ContextError as error:
        if not any(usage.get(key) for key in ("input_tokens", "prompt_tokens")):
            return None
        raise Damage(str(error)) from error


def count(holder: Json, *keys: str) -> int:
    """Add up the counts that are present. Agents that subtract one from another may log -1."""
    total = 0
    for key in keys:
        value = holder.get(key) or 0
        if not (isinstance(value, int | float) and abs(value) < LARGEST_COUNT):
            raise Damage(f"`{key}` must be a count")
        total += max(int(value), 0)
    return total


def moment(holder: Json, key: str) -> float | None:
    """Read an ISO 8601 time, or seconds or milliseconds since 1970, as seconds since 1970."""
    match holder.get(key):
        case None:
            return None
        case int() | float() as number if 0 <= number < LAST_SECOND * 1000:
            return number / 1000 if number > FEWEST_MILLISECONDS else float(number)
        case str() as written:
            try:
                parsed = datetime.fromisoformat(written)
                return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()
            except ValueError:
                pass
    raise Damage(f"`{key}` must be an ISO 8601 time or a number")
