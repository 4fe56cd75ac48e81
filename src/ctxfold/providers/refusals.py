"""Recognises each provider's way of saying that a prompt was too long."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

_PHRASES = (
    "maximum context length",  # DeepSeek, vLLM, OpenAI
    "context_length_exceeded",  # OpenAI's code, also in a Responses stream
    "prompt is too long",  # Anthropic
    "exceed context limit",  # Anthropic, with the requested output counted
    "context_window_exceeded",  # Anthropic's stop reason, and dsh's failure code
    "exceed_context_size_error",  # llama.cpp
    "exceeds the available context size",  # llama.cpp
    "exceeds the context window",  # OpenAI Responses
    "exceeds the maximum number of tokens",  # Gemini
    "input is too long",  # Bedrock
)
_STATED_WINDOW = re.compile(
    r"(?:maximum context length is |\d > |tokens > |available context size \()(\d{3,9})"
)
_FIELDS = ("code", "type", "message", "stop_reason", "body", "error", "response", "__cause__")
_MOST_TEXT = 4_000


class Overflow(NamedTuple):
    window: int | None
    """The window that the provider named, if it did."""


def read_overflow(error: object) -> Overflow | None:
    """Recognise an overflow in an exception, an error body or event, or a cut-off reply."""
    text = " ".join(_texts(error, depth=3)).lower()
    if not any(phrase in text for phrase in _PHRASES):
        return None
    stated = _STATED_WINDOW.search(text)
    return Overflow(int(stated[1]) if stated else None)


def _texts(value: object, depth: int) -> Iterator[str]:
    if isinstance(value, str | BaseException):
        yield str(value)[:_MOST_TEXT]
    if depth and value is not None and not isinstance(value, str):
        for name in _FIELDS:
            child = value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)
            yield from _texts(child, depth - 1)
