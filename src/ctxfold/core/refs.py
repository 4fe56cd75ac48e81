"""The names by which models and people point at hidden text."""

from __future__ import annotations

import re

_MESSAGES = re.compile(r"m(\d{1,9})(?: ?(?:-|–|\.\.) ?m?(\d{1,9}))?", re.ASCII)


def message_ref(number: int) -> str:
    return f"m{number:04d}"


def span_ref(first: int, last: int) -> str:
    """Name messages `first` to `last`, both included."""
    return message_ref(first) if last <= first else f"{message_ref(first)}-{message_ref(last)}"


def parse_span(ref: str) -> tuple[int, int] | None:
    """Return the first and last number of `m7` or `m0007-m0019`, or None for any other text."""
    match = _MESSAGES.fullmatch(ref)
    return (int(match[1]), int(match[2] or match[1])) if match else None
