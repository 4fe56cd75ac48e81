"""What a caller gives for one request, and what it gets back."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ctxfold.context import drivers
from ctxfold.core.draft import Change
from ctxfold.core.errors import invalid
from ctxfold.core.items import Json
from ctxfold.core.profile import Profile
from ctxfold.engine.accounts import Dollars
from ctxfold.providers import read_usage
from ctxfold.sessions.rendering import Positions

if TYPE_CHECKING:
    from ctxfold.context.flight import Flight


@dataclass(frozen=True, slots=True)
class SummaryRequest:
    """Send all of this as it is: it repeats the agent's prefix, so the cache serves it."""

    messages: list[Any]
    tools: Any
    """The agent's tools, or None if the request stands alone."""
    system: Any
    """Likewise, the agent's separate system prompt."""
    max_output: int
    positions: Positions = field(default=(), repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class Submission:
    """All that the caller gave for one request."""

    history: list[Any]
    tools: Any
    system: Any
    max_output: int | None
    body: Mapping[str, Any] | None
    profile: Profile
    summarize: Callable[[SummaryRequest], Any] | None
    other_marks: tuple[float, ...] | None
    overhead: int
    """The tokens of `tools` and `system`."""
    preamble: dict[str, Any]
    """Those two, as they are stored."""


@dataclass(frozen=True, slots=True)
class Request:
    """What to send for one history. Any number of them may be in flight at once."""

    messages: list[Any]
    """A message that needed no change is the caller's own object."""
    tokens: int
    """An estimate of the whole prompt."""
    changes: tuple[Change, ...]
    """The edits made for this request."""
    repairs: tuple[str, ...]
    """What was broken in the history, and is mended in `messages` only."""
    positions: Positions = field(repr=False)
    marks: tuple[tuple[int, float], ...] = field(repr=False)
    """The index in `messages` and the lifetime in seconds of each cache mark."""
    unmanaged_tokens: int = field(repr=False)
    """An estimate of the prompt, had the history been sent as it came."""
    room: int = field(repr=False)
    """The largest prompt that its model is thought to take."""
    _body: Json | None = field(repr=False)
    _flight: Flight = field(repr=False, compare=False)

    @property
    def body(self) -> Json:
        """The whole request, for one that came from `prepare_body`."""
        if self._body is None:
            raise invalid("Only prepare_body gives a request a body; send request.messages.")
        return self._body

    @property
    def dollars(self) -> Dollars:
        """What this call costs with and without ctxfold: its prompt at first, then all of it."""
        return self._flight.call.dollars

    def discard(self) -> None:
        """Close a request that the provider never took, so that it counts as costing nothing."""
        self._flight.record(None, refused=True)

    def record(self, usage: object) -> None:
        """Take the provider's usage for this request, or None if it gave none."""
        self._flight.record(read_usage(usage))

    def recover(self, error: object) -> Request:
        """Return another request for this history, after the provider refused this one.

        `error` is the SDK's exception, an error body or event, or a reply that stopped at the
        window. An exception that no other request would avoid is raised again.
        """
        return drivers.run(self._flight.recover(self, error))

    async def arecover(self, error: object) -> Request:
        """`recover`, without blocking the event loop."""
        return await drivers.run_async(self._flight.recover(self, error), Request.discard)

    def latest(self) -> Request:
        """Return the request that has taken this one's place through `recover`, or itself."""
        return self._flight.successor.latest() if self._flight.successor else self
