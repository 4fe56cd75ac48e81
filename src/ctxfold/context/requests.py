"""What a `Context` hands to its caller and to the caller's summariser."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ctxfold.core.draft import Change

Positions = Sequence[int | None]
"""For each message that is sent, its index in the history; None if ctxfold wrote or changed it."""


@dataclass(frozen=True, slots=True)
class Request:
    messages: list[Any]
    """What to send. A message that needed no change is the caller's own object."""
    tokens: int
    """An estimate of the whole prompt."""
    changes: tuple[Change, ...]
    """The edits made for this request."""
    repairs: tuple[str, ...]
    """What was broken in the history, and is mended in `messages` only."""
    record: Callable[[object], None] = field(repr=False, compare=False)
    """Takes the provider's `usage` for this request, or None if it gave none."""
    positions: Positions = field(default=(), repr=False)


@dataclass(frozen=True, slots=True)
class SummaryRequest:
    """Send all of this as it is: it repeats the agent's prefix, so the cache serves it."""

    messages: list[Any]
    tools: Any
    """The agent's tools as passed to `prepare`, or None if the request stands alone."""
    system: Any
    """Likewise, the `system` that was passed to `prepare`."""
    max_output: int
    positions: Positions = field(default=(), repr=False)
