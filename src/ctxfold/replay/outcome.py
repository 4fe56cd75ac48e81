"""What a replay found. Every figure but the recorded bill is an estimate."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Literal, NamedTuple

from ctxfold.core.settings import Strategy
from ctxfold.replay.pricing import Tariff

BASELINE: Strategy = "off"


@dataclass(slots=True)
class Bill:
    """What one strategy sent and was charged, its recalls and summaries included."""

    input_dollars: float = 0
    output_dollars: float = 0
    recall_dollars: float = 0
    """The part of both that went to the round trips of `recalls`."""
    uncounted_dollars: float = 0
    """The part of both that is for requests and reply tokens which the log's usage leaves out."""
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


class Point(NamedTuple):
    """The state after one recorded request."""

    tokens: int
    dollars: float
    """Spent so far."""


class Quotation(NamedTuple):
    ref: str
    what: str
    """Such as "result of Read"."""
    text: str
    is_invented: bool
    """It belongs to a recall that the replay added, and is not in the log."""


Effect = Literal["hid", "gave back", "added"]


@dataclass(frozen=True, slots=True, kw_only=True)
class ReplayedEdit:
    """The changes of one cause and effect in one request."""

    number: int
    """Its place among the strategy's edits, from 1."""
    request: int
    """The recorded request that first saw it, from 1."""
    cause: str
    effect: Effect
    refs: str
    tokens_before: int
    tokens_after: int
    messages: Sequence[Quotation]
    """What it hid or gave back."""
    hidden_before: int
    """How many more messages it spans that earlier edits had already hidden."""
    shown: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Miss:
    """One message that a recorded reply drew on, and that its request no longer showed."""

    request: int
    lacked: Sequence[str]
    source: Quotation
    hidden_by: ReplayedEdit | None


@dataclass(slots=True)
class ReplayOutcome:
    """One run under one strategy."""

    bill: Bill = field(default_factory=Bill)
    points: list[Point] = field(default_factory=list)
    edits: list[ReplayedEdit] = field(default_factory=list)
    misses: list[Miss] = field(default_factory=list)
    failure: str | None = None
    """Why the strategy could not finish the run. Its bill is then not comparable."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Replay:
    """One run under every strategy asked for, the baseline first."""

    name: str
    source: str
    is_made_up: bool
    tariffs: dict[Tariff, int]
    """How many requests were billed at each, the commonest first."""
    tool_calls: int
    timed: bool
    pauses: Sequence[int]
    """The requests before which the agent's cache had expired."""
    compactions: Sequence[int]
    """The requests before which the agent compacted its own history."""
    recorded_dollars: float | None
    """The usage in the log, at the prices of `tariffs`."""
    unlogged_tokens: int
    """The part of the first prompt that the provider counted and the log does not hold."""
    damage: Sequence[str]
    notices: Sequence[str]
    outcomes: dict[str, ReplayOutcome]
    is_quoted: bool
    """Whether its edits and misses hold the text of the messages."""

    @property
    def requests(self) -> int:
        return sum(self.tariffs.values())


@dataclass(frozen=True, slots=True, kw_only=True)
class Findings:
    """All that one command found."""

    replays: Sequence[Replay]
    passed_over: Sequence[str] = ()
    """Each log that was not replayed, with the reason."""
    summary_tokens: int
    as_it_ran: bool
    """Whether the baseline is the recorded agent, and not one with no management."""

    @property
    def strategy(self) -> str:
        """The one that the headline and the ranking are about."""
        names = list(self.replays[0].outcomes)
        return "auto" if "auto" in names else names[:2][-1]

    def ranked(self) -> list[Replay]:
        """Return the runs by dollars saved. Those that the strategy failed on come last."""

        def saving(replay: Replay) -> float:
            dollars = saved(replay.outcomes, self.strategy)
            return float("-inf") if dollars is None else dollars

        return sorted(self.replays, key=saving, reverse=True)


def totals(replays: Sequence[Replay]) -> dict[str, ReplayOutcome]:
    """Add the runs up. A strategy that failed on any has no total."""
    summed = {strategy: ReplayOutcome() for strategy in replays[0].outcomes}
    for strategy, total in summed.items():
        outcomes = [replay.outcomes[strategy] for replay in replays]
        total.bill = sum((outcome.bill for outcome in outcomes), Bill())
        if failed := sum(outcome.failure is not None for outcome in outcomes):
            total.failure = f"could not finish {failed} of {len(replays)} runs"
    return summed


def saved(outcomes: dict[str, ReplayOutcome], strategy: str) -> float | None:
    """Return the dollars saved against the baseline, if the strategy finished."""
    outcome = outcomes[strategy]
    return None if outcome.failure else outcomes[BASELINE].bill.dollars - outcome.bill.dollars


def relative(outcomes: dict[str, ReplayOutcome], strategy: str) -> float | None:
    """Return the strategy's bill as a share of the baseline's, where the two compare."""
    outcome, baseline = outcomes[strategy], outcomes[BASELINE].bill.dollars
    return None if outcome.failure or not baseline else outcome.bill.dollars / baseline
