"""What a `Context` and its requests share: the session, the lock, and the branch in use."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from ctxfold.core.conditions import Conditions
from ctxfold.core.draft import Change, Draft
from ctxfold.core.errors import Refused, invalid
from ctxfold.core.profile import Profile
from ctxfold.core.surface import Surface
from ctxfold.core.usage import Usage
from ctxfold.engine.effects import Transition
from ctxfold.engine.engine import Engine
from ctxfold.formats import Format
from ctxfold.sessions.branch import Branch
from ctxfold.sessions.events import Event, Rewritten, Settled, Setup, Tally, TipMoved
from ctxfold.sessions.matching import Match
from ctxfold.sessions.session import Session
from ctxfold.store import Conflict

T = TypeVar("T")
logger = logging.getLogger("ctxfold")
_MOST_CONFLICTS = 1_000
_NO_MODEL = Profile(window=1_000_000)
"""Serves the tools and commands of a session that has not named a model yet."""


@dataclass(slots=True, kw_only=True)
class Conversation:
    session: Session
    """If the stored session is deleted, an empty one takes its place."""
    format: Format
    engine: Engine
    given_profile: Profile | None
    clock: Callable[[], float]
    on_event: Callable[[Change], object] | None
    before_transition: Callable[[Transition], Any] | None
    after_transition: Callable[[Transition], Any] | None
    lock: threading.RLock = field(default_factory=threading.RLock)
    """Held by whoever uses the session, but never while the user's code runs."""
    cancelled: bool = False
    _branch: Branch | None = None
    _warnings: dict[str, str] = field(default_factory=dict)
    """By topic. The text is emptied once it has been logged."""

    @property
    def profile(self) -> Profile:
        """The given model, or else that of the session's last request."""
        setup = self.session.setup
        return self.given_profile or (setup.profile if setup else _NO_MODEL)

    def catch_up(self) -> None:
        """Read what other writers have added."""
        if (current := self.session.log.is_current()) is None:
            self.session = Session(self.session.database, self.session.name)
        if not current:
            self.session.catch_up()
        if (setup := self.session.setup) and setup.format != self.format.name:
            raise invalid(
                f"The session {self.session.name!r} holds {setup.format} messages; "
                f"pass format={setup.format!r}."
            )

    def attempts(self) -> Iterator[AbstractContextManager[None]]:
        """Yield guards for a block that reads and commits, to repeat it if another writer wins."""
        for _ in range(_MOST_CONFLICTS):
            self.catch_up()
            yield suppress(Conflict)
        session = self.session
        raise session.database.failure(f"other writers keep changing the session {session.name!r}")

    def commit(self, events: list[Event], profile: Profile) -> None:
        engine = self.engine
        setup = Setup(self.format.name, engine.strategy, profile, engine.settings.tools)
        self.session.commit([setup, *events] if events and setup != self.session.setup else events)
        if any(type(event) is Rewritten for event in events):
            self.warn(
                "rewritten",
                "Earlier messages of the history were changed or dropped, perhaps by another "
                "context manager. That breaks the provider's cache. Pass the whole history, "
                "unchanged; ctxfold does the trimming.",
            )

    def append(self, session: Session, make: Callable[[], list[Event]], profile: Profile) -> None:
        """Commit events that hold for any history, unless `session` has been deleted."""
        for attempt in self.attempts():
            with attempt:
                self.commit(make() if session is self.session else [], profile)
                break

    def settle(
        self, session: Session, ticket: int, usage: Usage | None, refused: bool = False
    ) -> None:
        """Close the reservation of a model call, once."""
        accounts = session.accounts

        def settling() -> list[Event]:
            if not (call := accounts.open.get(ticket)):
                return []
            price = call.profile.dollars(usage) if usage else 0.0
            dollars = accounts.dollars_after(ticket, usage, price, refused)
            tally = Tally(accounts.issued - accounts.summaries, dollars, call.profile.name)
            return [Settled(ticket, usage, price, refused), tally]

        self.append(session, settling, session.setup.profile if session.setup else self.profile)

    @contextmanager
    def borrow(self, *, keep: bool = True) -> Iterator[Branch]:
        """Lend the branch, so that nobody moves it while the borrower waits for a callback.

        Whoever borrows meanwhile gets a new one. Without `keep`, the borrower gets one to discard.
        """
        session, branch = self.session, self._branch if keep else None
        if not branch or branch.session is not session:
            branch = Branch(session, self.format, self.engine.names, session.tip)
        self._branch = None if keep else self._branch
        try:
            yield branch
        finally:
            if keep and (not branch.nodes or branch.tip in session.messages):
                self._branch = branch

    def save(self, history: Sequence[Any], after: Sequence[Any] | None, replaces: bool) -> None:
        with self.lock:
            for attempt in self.attempts():
                with attempt, self.borrow() as branch:
                    if after is not None:
                        self.commit(Match(branch, after).events, self.profile)
                    events = Match(branch, history, replaces=replaces).events
                    self.commit([*events, *moved_tip(branch)], self.profile)
                    break
        self.report()

    def edit(
        self,
        act: Callable[[Surface, Conditions], tuple[T, Draft | None]],
        history: Sequence[Any] | None = None,
        profile: Profile | None = None,
    ) -> T:
        """Act on a history, by default the current one, and commit the edits that this makes."""
        now = self.clock()
        with self.lock:
            for attempt in self.attempts():
                with attempt, self.borrow() as branch:
                    result, draft = self._edit(branch, act, history, profile or self.profile, now)
                    break
        self.report(draft.changes if draft else ())
        return result

    def warn(self, topic: str, text: str) -> None:
        """Have the next `report` log this, unless the topic has come up before."""
        self._warnings.setdefault(topic, text)

    def report(self, changes: Sequence[Change] = ()) -> None:
        """Tell the caller what has happened. That runs their code, so the lock must be free."""
        name = self.session.name
        for topic, text in list(self._warnings.items()):
            if text:
                self._warnings[topic] = ""
                logger.warning("%s: %s", name, text)
        for change in changes:
            logger.info("%s: %s", name, change.describe())
            try:
                if self.on_event:
                    self.on_event(replace(change, session=name))
            except Exception:
                logger.exception("on_event failed; the change stands.")

    def _edit(
        self,
        branch: Branch,
        act: Callable[[Surface, Conditions], tuple[T, Draft | None]],
        history: Sequence[Any] | None,
        profile: Profile,
        now: float,
    ) -> tuple[T, Draft | None]:
        session, last = self.session, self.session.last_request
        if history is not None:
            self.commit(Match(branch, history).events, profile)
        elif branch.tip != session.tip and branch.tip in (b"", *session.lineage(session.tip)):
            branch.move_to(session.tip)  # another worker has carried our history further
        sizes = (last.overhead, last.max_output) if last else (self.engine.own_overhead, None)
        conditions = session.accounts.conditions(profile, *sizes, now)
        try:
            result, draft = act(branch.refresh(session.view_of(profile)), conditions)
        except Refused as refusal:
            raise invalid(str(refusal).removesuffix(".") + ".") from None
        self.commit(branch.plan_events(draft.plan if draft else ()), profile)
        return result, draft


def moved_tip(branch: Branch) -> list[Event]:
    return [TipMoved(branch.tip)] if branch.tip != branch.session.tip else []
