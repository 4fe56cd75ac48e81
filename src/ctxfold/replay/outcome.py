"""What a replay found. Every figure is an estimate."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, fields

from ctxfold import Profile
from ctxfold.core.settings import Strategy
from ctxfold.replay.run import Message

BASELINE: Strategy = "off"


@dataclass(slots=True)
class Bill:
    """What one strategy sent and was charged, its recalls and summaries included."""

    input_dollars: float = 0
    output_dollars: float = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0
    peak_tokens: int = 0
    requests: int = 0
    recalls: int = 0
    """Recorded replies that had to wait for a round trip of `recall` calls."""
    summaries: int = 0
    edits: int = 0
    over_window: int = 0
    """Requests that a provider would have refused. They are billed all the same."""

    @property
    def dollars(self) -> float:
        return self.input_dollars + self.output_dollars

    @property
    def cache_share(self) -> float:
        return self.cached_tokens / self.prompt_tokens if self.prompt_tokens else 0

    def __add__(self, other: Bill) -> Bill:
        sums = {f.name: getattr(self, f.name) + getattr(other, f.name) for f in fields(self)}
        return Bill(**sums | {"peak_tokens": max(self.peak_tokens, other.peak_tokens)})


@dataclass(frozen=True, slots=True, kw_only=True)
class Point:
    """The state after one recorded request."""

    tokens: int
    dollars: float
    """Spent so far."""
    recalled: bool
    expired: bool
    """Whether a pause had emptied the cache."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Edit:
    request: int
    """The recorded request that first saw it, counted from 1."""
    cause: str
    refs: str
    tokens_before: int
    tokens_after: int
    hidden: Sequence[tuple[str, Message]]
    """Each message that it hid, with its ref."""
    hidden_before: int
    """How many more messages it spans that earlier edits had already hidden."""
    shown: str


@dataclass(slots=True)
class Outcome:
    """One run under one strategy."""

    bill: Bill = field(default_factory=Bill)
    points: list[Point] = field(default_factory=list)
    edits: list[Edit] = field(default_factory=list)
    failure: str | None = None
    """Why the strategy could not finish the run. Its bill is then not comparable."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Replay:
    """One run under every strategy asked for, the baseline first."""

    name: str
    source: str
    model: str
    profile: Profile
    requests: int
    tool_calls: int
    timed: bool
    unlogged_tokens: int
    """The part of every prompt that the provider counted and the log does not hold."""
    notices: Sequence[str]
    outcomes: dict[str, Outcome]


def totals(replays: Sequence[Replay]) -> dict[str, Outcome]:
    """Add the runs up. A strategy that failed on any has no total."""
    summed = {strategy: Outcome() for strategy in replays[0].outcomes}
    for strategy, total in summed.items():
        outcomes = [replay.outcomes[strategy] for replay in replays]
        total.bill = sum((outcome.bill for outcome in outcomes), Bill())
        if failed := sum(outcome.failure is not None for outcome in outcomes):
            total.failure = f"could not finish {failed} of {len(replays)} runs"
    return summed


def relative(outcomes: dict[str, Outcome], strategy: str) -> float | None:
    """Return the strategy's bill as a share of the baseline's, where the two compare."""
    outcome, baseline = outcomes[strategy], outcomes[BASELINE]
    if outcome.failure or baseline.failure or not baseline.bill.dollars:
        return None
    return outcome.bill.dollars / baseline.bill.dollars
