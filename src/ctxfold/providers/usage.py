"""Reads each provider's report of what a call used."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ctxfold.core.errors import invalid
from ctxfold.core.usage import Usage


def read_usage(usage: object) -> Usage | None:
    """Read an OpenAI, DeepSeek or Anthropic usage, dict or SDK object. None means no figures."""
    if usage is None or isinstance(usage, Usage):
        return usage
    given = _count(usage, "prompt_tokens", "input_tokens")
    if given is None:
        raise invalid(
            f"A usage needs prompt_tokens or input_tokens; this {type(usage).__name__} has "
            "neither. Pass the response's `usage`, or None if there is none."
        )
    output = _count(usage, "completion_tokens", "output_tokens") or 0
    read = _count(usage, "cache_read_input_tokens") or 0
    write = _count(usage, "cache_creation_input_tokens") or 0
    if _field(usage, "prompt_tokens") is None:
        given += read + write  # Anthropic counts both on top of `input_tokens`
    details = _field(usage, "prompt_tokens_details") or _field(usage, "input_tokens_details")
    read = read or _count(usage, "prompt_cache_hit_tokens") or _count(details, "cached_tokens") or 0
    write = write or _count(details, "cache_write_tokens") or 0
    return Usage(given, read, write, output) if given else None


def _field(holder: object, name: str) -> Any:
    return holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)


def _count(holder: object, *names: str) -> int | None:
    for name in names:
        if (value := _field(holder, name)) is not None:
            if not isinstance(value, int) or not 0 <= value < 2**48:
                raise invalid(f"The usage's {name} must be a count of tokens, not {value!r}.")
            return value
    return None
