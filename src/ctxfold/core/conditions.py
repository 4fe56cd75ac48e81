"""The circumstances of one request, as policies see them."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple


class Conditions(NamedTuple):
    """All sizes are in the unit of `Surface.tokens`, already corrected by recorded usage."""

    window: int
    """The prompt and the reply together."""
    room: int
    """The most that the surface may take, after the system prompt, the tools and the reply."""
    overhead: int
    """The system prompt and the tool schemas."""
    own_overhead: int = 0
    """The part of `overhead` that is ctxfold's tools and guidance."""
    max_bytes: int | None = None
    """The provider's limit on the size of the whole request."""
    max_images: int | None = None
    rewrite_cost: float = 9.0
    """The extra price of sending a token afresh, in multiples of reading it from the cache."""
    lasting_cost: float = 9.0
    """The same for the notes that a fold writes, which may be cached for longer."""
    output_cost: float = 40.0
    """The price of a token of output. This and the two amounts below are in cache reads too."""
    spent: float = 0.0
    spent_unmanaged: float = 0.0
    """What the conversation has cost so far, and what it would have cost without ctxfold."""
    tiers: tuple[tuple[int, float], ...] = ()
    """Each size of prompt above which the whole request is dearer, and by what factor."""
    cache_expired: bool = False
    """The end of the last request is no longer cached. Earlier parts of it may still be."""
    readable: Callable[[int], int] = int
    """Gives the tokens that the cache would serve, if so many of the prompt are unchanged."""
    refused: bool = False
    """The provider has just refused this request as too long."""
    can_summarize: bool = False
    binds_reasoning: bool = False
    shortened_on_arrival: bool = False
    """The host offers each result for shortening as it arrives, so the step need not."""
    page_limit: int = 1_000_000
    """The most characters of a tool result that the host passes on whole."""
