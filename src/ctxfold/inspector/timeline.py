"""A session's requests in order, each with all that is needed to rebuild it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from ctxfold.core.edits import Edit, Remember
from ctxfold.core.errors import invalid
from ctxfold.core.items import Json
from ctxfold.core.profile import Profile
from ctxfold.core.usage import Usage
from ctxfold.engine.accounts import Dollars
from ctxfold.inspector.sessions import engine_of, format_of, setup_of
from ctxfold.sessions import events
from ctxfold.sessions.branch import Branch
from ctxfold.sessions.session import NO_PLAN, ROOT, Session, read_events
from ctxfold.store import Database


@dataclass(slots=True)
class PastRequest:
    number: int
    """From 1. Summary calls have no number."""
    time: float
    sent: events.RequestSent
    setup: events.Setup
    rules: Profile
    """The model's profile, as its refusals had corrected it."""
    system: list[Json]
    preamble: dict[str, Any]
    edits: list[Edit]
    """Those that no earlier request had."""
    summaries: int
    """How many summary calls were made for it."""
    dollars: Dollars
    """Those calls included."""
    tokens: int
    """As the provider counted them, or else estimated."""
    usage: Usage | None = None
    refused: bool = False

    @property
    def sent_whole(self) -> bool:
        forecast = self.sent.forecast
        return forecast.sent_whole if forecast else self.setup.strategy == "off"

    @property
    def is_shadow(self) -> bool:
        return self.sent_whole and self.setup.strategy != "off"

    @property
    def cache_share(self) -> float | None:
        usage = self.usage
        return usage.cache_read / usage.prompt if usage and usage.prompt else None

    @property
    def needed_the_room(self) -> bool:
        """Tell whether its history, sent whole, would have been too long for the model."""
        return not self.sent_whole and (self.sizes()[1] or 0) > self.setup.profile.window

    def sizes(self) -> tuple[int, int | None]:
        """Return its tokens with ctxfold and without. The one that was not sent is an estimate.

        Without ctxfold, a request that only answers a recall would not have been made.
        """
        if not (forecast := self.sent.forecast):
            return self.tokens, None
        managed, whole = forecast.managed.prompt, forecast.unmanaged.prompt
        scale = self.tokens / max(whole if self.sent_whole else managed, 1)
        return round(managed * scale), round(whole * scale) or None


@dataclass(slots=True)
class Timeline:
    session: Session
    requests: list[PastRequest] = field(default_factory=list)
    arrivals: list[tuple[bytes, int]] = field(default_factory=list)
    """Each message's node, and how many requests had been made when it was stored."""
    first_sent: dict[bytes, int] = field(default_factory=lambda: {ROOT: 0})
    """The first request whose history had each node."""
    _first_used: dict[int, int] = field(default_factory=lambda: {NO_PLAN: 0})
    """Likewise, for each plan."""
    _old_forms: list[tuple[int, bytes, Json]] = field(default_factory=list)
    """Messages that were stored again in another form: after which request, and as what before."""
    _by_ticket: dict[int, PastRequest] = field(default_factory=dict)
    _unassigned: Dollars = field(default_factory=Dollars)
    """The cost of calls that were made for the next request."""
    _summaries: int = 0

    @classmethod
    def load(cls, database: Database, name: str) -> Timeline:
        timeline = cls(Session(database, name))
        timeline.catch_up()
        return timeline

    def catch_up(self) -> None:
        session = self.session
        for event in read_events(session.database, session.name, session.log):
            if isinstance(event, events.MessageStored):
                self._note_message(event)
            before = session.accounts.dollars
            session.absorb(event)
            if isinstance(event, events.Reserved | events.RequestSent | events.Settled):
                self._note_call(event, session.accounts.dollars.plus(before, -1))

    def request(self, number: int) -> PastRequest:
        if not 0 < number <= len(self.requests):
            known = f"requests 1 to {len(self.requests)}" if self.requests else "no requests"
            raise invalid(f"There is no request {number}; {self.session.name!r} has {known}.")
        return self.requests[number - 1]

    def branch_of(self, request: PastRequest) -> Branch:
        """Return the history and the surface as they were when a request was sent."""
        format, names = format_of(request.setup), engine_of(request.setup).names
        branch = Branch(self.session, format, names, request.sent.tip)
        later = (entry for entry in reversed(self._old_forms) if entry[0] >= request.number)
        forms = {node: message for _, node, message in later}
        branch.messages = list(map(forms.get, branch.nodes, branch.messages))
        branch.system = request.system
        branch.show(request.sent.plan)
        return branch

    def edits_behind(self, request: PastRequest) -> list[tuple[int, Edit]]:
        """Return all the edits that shaped a request, in order, each with its first request."""
        return [
            (self._first_used[index], edit)
            for index in self._plans(request.sent.plan, {NO_PLAN: 0})
            for edit in self.session.plans[index].edits
            if not isinstance(edit, Remember)
        ]

    def _plans(self, plan: int, known: dict[int, int]) -> list[int]:
        """Return the plans that lead to `plan` from the nearest that is `known`."""
        found = []
        while plan not in known:
            found.append(plan)
            plan = self.session.plans[plan].parent
        return found[::-1]

    def _note_message(self, event: events.MessageStored) -> None:
        if (earlier := self.session.messages.get(event.node)) is None:
            self.arrivals.append((event.node, len(self.requests)))
        else:
            self._old_forms.append((len(self.requests), event.node, earlier))

    def _note_call(
        self, event: events.Reserved | events.RequestSent | events.Settled, cost: Dollars
    ) -> None:
        if isinstance(event, events.Settled) and (past := self._by_ticket.pop(event.ticket, None)):
            past.usage, past.refused = event.usage, event.refused
            past.dollars = past.dollars.plus(cost)
            past.tokens = (event.usage and event.usage.request_size) or past.tokens
            return
        self._unassigned = self._unassigned.plus(cost)
        if isinstance(event, events.Reserved):
            self._summaries += event.purpose == "summary"
        elif isinstance(event, events.RequestSent):
            self._note_request(event)

    def _note_request(self, sent: events.RequestSent) -> None:
        session, number, setup = self.session, len(self.requests) + 1, setup_of(self.session)
        node = sent.tip
        while node not in self.first_sent:
            self.first_sent[node], node = number, session.parents[node]
        plans = self._plans(sent.plan, self._first_used)
        self._first_used.update(dict.fromkeys(plans, number))
        model, forecast = session.accounts.model(setup.profile), sent.forecast
        estimate = forecast.unmanaged.prompt if forecast and forecast.sent_whole else 0
        request = PastRequest(
            number=number,
            time=session.log.written,
            sent=sent,
            setup=setup,
            rules=replace(setup.profile, **model.rules) if model.rules else setup.profile,
            system=session.system,
            preamble=session.preamble.copy(),
            edits=[e for p in plans for e in session.plans[p].edits if not isinstance(e, Remember)],
            summaries=self._summaries,
            dollars=self._unassigned,
            tokens=model.corrected(estimate or sent.sent.tokens),
        )
        self.requests.append(request)
        self._by_ticket[session.accounts.issued] = request
        self._unassigned, self._summaries = Dollars(), 0
