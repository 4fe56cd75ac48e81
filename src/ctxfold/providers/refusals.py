"""Recognises the refusals that another request for the same history could avoid."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from ctxfold.providers.description import BYTES, TOKENS, Refusal
from ctxfold.providers.fields import field_of
from ctxfold.providers.known import all_providers

_KINDS = ("tokens", "images", "bytes", "reasoning", "marks", "roles")
"""A text that fits several kinds has the first: some overflows come as a 413."""
_ANY_OVERFLOW = (
    r"(exceed|longer than|greater than|larger than|too (long|large) for)[^.]{0,50}"
    r"context[ _](window|length|size|limit)"
    r"|context[ _](window|length|size|limit)[^.]{0,30}(exceeded|is full|overflow)"
    r"|(prompt|input|conversation)[ _](is[ _])?too[ _]long"
)
"""Catches the wording of a provider that has no description."""
_RATE_LIMIT = r"rate[ _-]?limit|throttl|per min|too many requests|quota"
_CONTENT_TOO_LARGE = 413
_FIELDS = (
    *("code", "type", "message", "detail", "details", "body", "error", "response", "__cause__"),
    *("status", "status_code", "stop_reason", "stopReason", "metadata", "raw"),
    *("Error", "Code", "Message", "ResponseMetadata", "HTTPStatusCode"),  # botocore
)
_MOST_TEXT = 4_000
_DEEPEST = 4


def read_refusal(error: object) -> Refusal | None:
    """Read an exception, an error body, a stream event or a reply that stopped at the window.

    Return None for any other failure, such as a rate limit.
    """
    parts = list(_parts(error, _DEEPEST))
    # An exception's text often holds its body as a `repr`, with the quotes escaped.
    text = "\n".join(part for part in parts if isinstance(part, str)).lower().replace("\\", "")
    found = [
        refusal._replace(**_figures(match))
        for refusal, pattern in _patterns()
        if (match := pattern.search(text))
    ]
    if re.search(_RATE_LIMIT, text):
        # Groq sends its limit on tokens per minute as a 413.
        found = [refusal for refusal in found if refusal.kind != "bytes"]
    elif re.search(_ANY_OVERFLOW, text):
        found.append(TOKENS)
    elif _CONTENT_TOO_LARGE in parts or re.search(r"(^|code:? |http )413\b", text):
        found.append(BYTES)
    if not found:
        return None
    kind = min((refusal.kind for refusal in found), key=_KINDS.index)
    columns = zip(*(refusal[1:] for refusal in found if refusal.kind == kind), strict=True)
    return Refusal(kind, *(next(filter(None, column), None) for column in columns))


def read_overflow(error: object) -> Refusal | None:
    """Return the refusal, if it was over too many tokens."""
    refusal = read_refusal(error)
    return refusal if refusal and refusal.kind == "tokens" else None


@cache
def _patterns() -> list[tuple[Refusal, re.Pattern[str]]]:
    figure = r"(?P<\1>(?<![0-9])[0-9]{1,3}(?:,[0-9]{3}){1,3}|(?<![0-9])[0-9]{1,12})"
    return [
        (refusal, re.compile(re.sub(r"\{([a-z]+)}", figure, pattern)))
        for provider in all_providers()
        for refusal, patterns in provider.refusals.items()
        for pattern in patterns
    ]


def _figures(match: re.Match[str]) -> dict[str, Any]:
    return {name: int(text.replace(",", "")) for name, text in match.groupdict().items() if text}


def _parts(value: object, depth: int) -> Iterator[str | int]:
    """Yield the texts and status codes in `value`, but nothing of a reply's content."""
    if isinstance(value, bytes):
        yield value[:_MOST_TEXT].decode(errors="replace")
    elif isinstance(value, str | int):
        yield value if isinstance(value, int) else value[:_MOST_TEXT]
    elif isinstance(value, list):  # Vertex wraps an error in one
        yield from _parts(value[0], depth - 1) if value and depth else ()
    elif value is not None:
        if isinstance(value, BaseException):
            yield f"{type(value).__name__}: {str(value)[:_MOST_TEXT]}"
        for name in _FIELDS if depth else ():
            yield from _parts(field_of(value, name), depth - 1)
