"""Everything that the store holds about one session, folded from its events.

Messages form a tree, since callers retry, edit and fork. A plan is anchored at a message and
names the plan before it. State changes only by absorbing an event that is already durable, so a
process that reopens the store arrives where the one that wrote it was.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ctxfold.context.bulk import in_bulk
from ctxfold.context.snapshots import Snapshot
from ctxfold.core.edits import Append, Edit, Mask, Note, Remember, Replace, Restore
from ctxfold.core.items import Json
from ctxfold.core.usage import Usage
from ctxfold.engine.gauge import Ceiling, Gauge, Sent
from ctxfold.engine.meter import Charge, Meter
from ctxfold.store import SessionLog

ROOT = b""
NO_PLAN = -1
Event = list[Any]
_EDITS: dict[str, type[Edit]] = {
    "replace": Replace,
    "mask": Mask,
    "append": Append,
    "restore": Restore,
    "remember": Remember,
}
_EDIT_NAMES = {kind: name for name, kind in _EDITS.items()}


class Plan(NamedTuple):
    parent: int
    depth: int
    """How many messages lead up to its anchor, the anchor included."""
    edits: list[list[Any]]
    shows: int
    """The newest plan on its line, itself included, that changes what the model sees."""


class LastRequest(NamedTuple):
    ticket: int
    tip: bytes
    plan: int
    overhead: int
    max_output: int | None


def encode_edit(edit: Edit) -> list[Any]:
    return [_EDIT_NAMES[type(edit)], *_values(edit)]


def _values(value: Edit | Note) -> list[Any]:
    """`astuple` would copy every field, at ten times the cost."""
    members = (getattr(value, name) for name in value.__match_args__)
    return [_values(member) if isinstance(member, Note) else member for member in members]


def decode_edit(fields: list[Any]) -> Edit:
    values: list[Any] = [Note(*v) if isinstance(v, list) else v for v in fields[1:]]
    return _EDITS[fields[0]](*values)


@dataclass(slots=True)
class Session:
    log: SessionLog
    setup: Json = field(default_factory=dict)
    """The format, strategy and profile that it was last used with."""
    system: list[Json] = field(default_factory=list)
    parents: dict[bytes, bytes] = field(default_factory=dict)
    messages: dict[bytes, Json] = field(default_factory=dict)
    tip: bytes = ROOT
    plans: list[Plan] = field(default_factory=list)
    plan_at: dict[bytes, int] = field(default_factory=dict)
    """The newest plan anchored at each node."""
    requested_under: dict[bytes, int] = field(default_factory=dict)
    """For each node that a request ended at, the `shows` of that request's plan."""
    written_under: dict[bytes, int] = field(default_factory=dict)
    """The same, for the request that each node answered."""
    blocks_issued: int = 0
    sliding: int = 0
    """The weight of evidence that the caller keeps dropping the start of its history."""
    meter: Meter = field(default_factory=Meter)
    gauge: Gauge = field(default_factory=Gauge)
    last_request: LastRequest | None = None
    transitions: list[Json] = field(default_factory=list)
    snapshot: Snapshot | None = None

    def catch_up(self) -> None:
        with in_bulk():
            self._absorb(self.log.unread())
        self.snapshot = Snapshot.decode(self.log.attachment)

    def commit(self, events: list[Event], snapshot: Snapshot | None = None) -> None:
        """Store events atomically, then absorb them. Raises `Conflict` if another writer won."""
        if events:
            self.log.append(events, snapshot.encode() if snapshot else b"")
            self._absorb(events)
            self.snapshot = snapshot or self.snapshot

    def lineage(self, node: bytes) -> list[bytes]:
        """Return the nodes from the first message down to `node`."""
        nodes = []
        while node != ROOT:
            nodes.append(node)
            node = self.parents[node]
        return nodes[::-1]

    def history(self) -> list[Json]:
        return [*self.system, *(self.messages[node] for node in self.lineage(self.tip))]

    def shows(self, plan: int) -> int:
        return NO_PLAN if plan == NO_PLAN else self.plans[plan].shows

    def view_behind(self, parent: bytes, node: bytes) -> int:
        """Return the `shows` of the request that a message, stored yet or not, answered."""
        if node in self.parents:
            return self.written_under.get(node, NO_PLAN)
        return self.requested_under.get(parent, NO_PLAN)

    def report(self) -> Json:
        transitions = [transition.copy() for transition in self.transitions]
        return {"usage": self.meter.report(), "transitions": transitions, "status": self.status()}

    def status(self) -> Json:
        """Name what is unfinished: by a crash, or because it is under way elsewhere."""
        last = self.last_request
        pending = [
            charge.purpose
            for ticket, charge in self.meter.open.items()
            if charge.purpose == "summary" or (last and ticket == last.ticket)
        ]
        unfinished = [t["outcome"] for t in self.transitions if not t["closed"]]
        return {
            "uncommitted_transitions": unfinished.count("started"),
            "unclosed_transitions": unfinished.count("committed"),
            "pending_calls": pending,
        }

    def _absorb(self, events: Iterable[Event]) -> None:
        for event in events:
            _HANDLERS[event[0]](self, *event[1:])

    def _on_setup(self, setup: Json) -> None:
        self.setup = setup

    def _on_system(self, messages: list[Json]) -> None:
        self.system = messages

    def _on_message(self, parent: bytes, node: bytes, message: Json) -> None:
        if parent in self.requested_under:
            self.written_under[node] = self.view_behind(parent, node)
        self.parents[node], self.messages[node] = parent, message

    def _on_sliding(self, weight: int) -> None:
        self.sliding = weight

    def _on_tip(self, node: bytes) -> None:
        self.tip = node

    def _on_plan(self, anchor: bytes, parent: int, depth: int, edits: list[list[Any]]) -> None:
        self.plan_at[anchor] = len(self.plans)
        unseen = all(edit[0] == "remember" for edit in edits)
        shows = self.shows(parent) if unseen else len(self.plans)
        self.plans.append(Plan(parent, depth, edits, shows))
        for edit in edits:
            if edit[0] == "replace" and (ref := edit[3][0]).startswith("b"):
                self.blocks_issued = max(self.blocks_issued, int(ref[1:]))

    def _on_reserve(self, purpose: Any, usage: list[int], dollars: float) -> None:
        self.meter.reserve(Charge(purpose, Usage(*usage), dollars))

    def _on_request(self, sent: list[Any], tip: bytes, *fields: Any) -> None:
        if self.last_request and self.last_request.tip != tip:
            self.gauge.refusals = 0
        self.gauge.sent(Sent(*sent))
        self.last_request = LastRequest(self.meter.issued, tip, *fields)
        self.requested_under[tip] = self.shows(self.last_request.plan)

    def _on_settle(self, ticket: int, usage: list[int] | None, dollars: float) -> None:
        counted = Usage(*usage) if usage else None
        self.meter.settle(ticket, counted, dollars)
        if counted and self.last_request and self.last_request.ticket == ticket:
            profile = self.setup["profile"]
            self.gauge.answered(counted, profile["window"], profile["cache_seconds"])

    def _on_refused(self, key: str, ceiling: list[int]) -> None:
        self.gauge.refused(key, Ceiling(*ceiling))

    def _on_transition(self, kind: str, cause: str, window: str) -> None:
        started = {"outcome": "started", "closed": False}
        self.transitions.append({"kind": kind, "cause": cause, "window": window, **started})

    def _on_outcome(self, index: int, outcome: str, closed: bool) -> None:
        self.transitions[index].update(outcome=outcome, closed=closed)


_HANDLERS = {name[4:]: method for name, method in vars(Session).items() if name.startswith("_on_")}
