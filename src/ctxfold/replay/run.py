"""A recorded run, in the one shape that the replay works on, whichever agent wrote it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ctxfold.core.items import Item, Json
from ctxfold.core.usage import Usage


@dataclass(frozen=True, slots=True, kw_only=True)
class RecordedStep:
    """One request of the recorded run, and what came of it."""

    kept: int | None = None
    """Where the agent went back or compacted: how many messages of its history it kept."""
    inputs: Sequence[Item] = ()
    """What the agent added to the history before this request."""
    reply: Item
    results: Sequence[Item] = ()
    """Exactly one for each of the reply's calls."""
    time: float | None = None
    """When the request was sent, in seconds since 1970."""
    model: str = ""
    usage: Usage | None = None
    """What the provider reported, where the log has it."""
    is_compaction: bool = False
    """The agent asked for a summary of its own history, and the reply is that summary."""
    fingerprint: str = ""
    """Equal in two logs only if one copied this step from the other. Empty if that is unknown."""

    @property
    def messages(self) -> list[Item]:
        return [*self.inputs, self.reply, *self.results]


@dataclass(frozen=True, slots=True, kw_only=True)
class RecordedRun:
    name: str
    source: str
    """The format that it was read from."""
    system: str = ""
    steps: Sequence[RecordedStep]
    tools: Sequence[Json] = ()
    """The agent's own tool schemas, where the log has them."""
    notices: Sequence[str] = ()
    damage: Sequence[str] = ()
    """What was torn in its file, and was passed over."""
    is_made_up: bool = False

    @property
    def timed(self) -> bool:
        return any(step.time is not None for step in self.steps)
