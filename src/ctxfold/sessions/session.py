"""Everything that the store holds about one session, folded from its events.

Messages form a tree, since callers retry, edit and fork. A plan is anchored at a message and
names the plan before it. State changes only by absorbing an event that is already durable, so a
process that reopens the store arrives where the one that wrote it was.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ctxfold.core.edits import Remember, Replace
from ctxfold.core.items import Json
from ctxfold.core.profile import Profile
from ctxfold.engine.accounts import Accounts, Charge
from ctxfold.sessions import events
from ctxfold.sessions.events import Dropped, Event, PlanMade, RequestSent, Setup
from ctxfold.store import Database, SessionLog

ROOT = b""
NO_PLAN = -1


def read_events(database: Database, name: str, log: SessionLog) -> Iterator[Event]:
    """Yield the events that `log` has not read yet."""
    try:
        yield from filter(None, map(events.decode, log.unread()))
    except events.UnknownEvent as error:
        raise database.failure(
            f"the session {name!r} has an event of the unknown kind {error.args[0]!r}. "
            "Upgrade ctxfold; the store was not changed"
        ) from None


@dataclass(slots=True)
class Session:
    database: Database
    name: str
    log: SessionLog = field(init=False)
    setup: Setup | None = None
    system: list[Json] = field(default_factory=list)
    preamble: dict[str, Any] = field(default_factory=dict)
    parents: dict[bytes, bytes] = field(default_factory=dict)
    messages: dict[bytes, Json] = field(default_factory=dict)
    tip: bytes = ROOT
    rewritten: set[bytes] = field(default_factory=set)
    dropped: dict[bytes, Dropped] = field(default_factory=dict)
    """By link."""
    plans: list[PlanMade] = field(default_factory=list)
    plan_at: dict[int | None, dict[bytes, int]] = field(default_factory=dict)
    """The newest plan, by its window and its anchor."""
    shows: dict[int, int] = field(default_factory=lambda: {NO_PLAN: NO_PLAN})
    """For each plan, the last one up to it that changed what the model sees."""
    requested_under: dict[bytes, int] = field(default_factory=dict)
    """For each node that a request ended at, the `shows` of that request's plan."""
    written_under: dict[bytes, int] = field(default_factory=dict)
    """The same, for the request that each node answered."""
    last_tips: dict[int, bytes] = field(default_factory=dict)
    """For each plan that a request was sent under, where the last such request ended."""
    blocks_issued: int = 0
    largest_window: int = 0
    accounts: Accounts = field(default_factory=Accounts)
    last_request: RequestSent | None = None
    last_ticket: int = 0
    transitions: list[Json] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.log = SessionLog(self.database, self.name)

    def catch_up(self) -> None:
        for event in read_events(self.database, self.name, self.log):
            self.absorb(event)

    def commit(self, new: list[Event]) -> None:
        """Store events atomically, then absorb them. Raises `Conflict` if another writer won."""
        if new:
            self.log.append([events.encode(event) for event in new])
        for event in new:
            self.absorb(event)

    def lineage(self, node: bytes) -> list[bytes]:
        """Return the nodes from the first message down to `node`."""
        nodes = []
        while node != ROOT:
            nodes.append(node)
            node = self.parents[node]
        return nodes[::-1]

    def history(self) -> list[Json]:
        return [*self.system, *map(self.messages.__getitem__, self.lineage(self.tip))]

    def view_of(self, profile: Profile) -> int:
        """Return the window that a model's plans are kept under.

        For a model that has refused a prompt, that is the size it took. What was hidden to fit
        that size then stays in view for the models that refused nothing.
        """
        return min(self.accounts.model(profile).lowest_prompt or profile.window, profile.window)

    def view_behind(self, parent: bytes, node: bytes) -> int:
        """Return the `shows` of the request that a message, stored yet or not, answered."""
        if node in self.parents:
            return self.written_under.get(node, NO_PLAN)
        return self.requested_under.get(parent, NO_PLAN)

    def report(self) -> Json:
        transitions = [transition.copy() for transition in self.transitions]
        return self.accounts.report() | {"transitions": transitions, "status": self.status()}

    def status(self) -> Json:
        """Name what is unfinished: by a crash, or because it is under way elsewhere."""
        pending = [
            call.charge.purpose
            for ticket, call in self.accounts.open.items()
            if call.charge.purpose == "summary" or ticket == self.last_ticket
        ]
        unfinished = [t["outcome"] for t in self.transitions if not t["closed"]]
        return {
            "uncommitted_transitions": unfinished.count("started"),
            "unclosed_transitions": unfinished.count("committed"),
            "pending_calls": pending,
        }

    def absorb(self, event: Event) -> None:
        accounts = self.accounts
        match event:
            case events.MessageStored():
                if event.parent in self.requested_under:
                    self.written_under[event.node] = self.view_behind(event.parent, event.node)
                self.parents[event.node], self.messages[event.node] = event.parent, event.message
            case events.TipMoved():
                self.tip = event.node
            case events.Reserved() if self.setup:
                charge = Charge(event.purpose, event.usage, event.dollars)
                accounts.reserve(self.setup.profile, charge)
            case RequestSent():
                accounts.send(event.sent, event.forecast)
                self.last_request, self.last_ticket = event, accounts.issued
                whole = event.forecast and event.forecast.sent_whole
                self.requested_under[event.tip] = NO_PLAN if whole else self.shows[event.plan]
                self.last_tips[event.plan] = event.tip
            case events.Settled():
                accounts.settle(event.ticket, event.usage, event.dollars, event.refused)
            case PlanMade():
                self._add_plan(event)
            case Setup():
                self.setup = event
                self.largest_window = max(self.largest_window, event.profile.window)
            case events.SystemChanged():
                self.system = event.messages
            case events.PreambleChanged():
                self.preamble[event.part] = event.value
            case events.Rewritten():
                self.rewritten.add(event.node)
            case Dropped():
                self.dropped[event.link] = event
            case events.Learned() if self.setup:
                accounts.model(self.setup.profile).learn(event.lesson)
            case events.SummarySkipped():
                accounts.backoff.note("skipped")
            case events.TransitionBegan(kind, cause, window):
                began = {"kind": kind, "cause": cause, "window": window}
                self.transitions.append(began | {"outcome": "started", "closed": False})
            case events.TransitionEnded():
                if self.transitions[event.index]["outcome"] == "started":
                    accounts.backoff.note(event.outcome)
                self.transitions[event.index].update(outcome=event.outcome, closed=event.closed)

    def _add_plan(self, plan: PlanMade) -> None:
        index = len(self.plans)
        self.plans.append(plan)
        self.plan_at.setdefault(plan.window, {})[plan.anchor] = index
        unseen = all(isinstance(edit, Remember) for edit in plan.edits)
        self.shows[index] = self.shows[plan.parent] if unseen else index
        for edit in plan.edits:
            if isinstance(edit, Replace) and edit.note.ref.startswith("b"):
                self.blocks_issued = max(self.blocks_issued, int(edit.note.ref[1:]))
