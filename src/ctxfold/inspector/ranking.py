"""Every session's totals, from its last few records where those hold them."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from ctxfold.core.errors import ContextError
from ctxfold.core.profile import Profile
from ctxfold.core.quoting import one_line
from ctxfold.engine.accounts import Dollars
from ctxfold.inspector.sessions import format_of, setup_of
from ctxfold.sessions import events
from ctxfold.sessions.session import Session
from ctxfold.store import Database, Head, SessionLog

_TITLE_CHARACTERS = 110


@dataclass(slots=True)
class Standing:
    name: str
    head: Head
    written: float = 0.0
    requests: int = 0
    dollars: Dollars = field(default_factory=Dollars)
    model: str = ""
    error: str = ""
    title: str | None = None
    """The start of the first prompt. `introduce` sets this and what follows."""
    has_real_prices: bool = True

    @property
    def saved(self) -> float:
        return self.dollars.without_ctxfold - self.dollars.with_ctxfold


class Ranking:
    def __init__(self, database: Database, load: Callable[[str], Session]) -> None:
        self._database, self._load = database, load
        self._known: dict[str, Standing] = {}

    def standings(self) -> list[Standing]:
        """Return them by dollars saved. Only sessions that have changed are read again."""
        self._known = {
            name: old
            if (old := self._known.get(name)) and old.head == head
            else self._read(name, head)
            for name, head in self._database.heads().items()
        }
        return sorted(self._known.values(), key=lambda s: (-s.saved, -s.written))

    def introduce(self, standing: Standing) -> None:
        """Read a session's first record, which may be large, for one that is about to be shown."""
        if standing.title is not None:
            return
        standing.title = ""
        with suppress(ContextError, events.UnknownEvent):
            stored = SessionLog(self._database, standing.name).record(1).events
            setup, *rest = map(events.decode, stored)
            standing.has_real_prices = has_real_prices(setup.profile)
            messages = (event.message for event in rest if isinstance(event, events.MessageStored))
            items = (item for message in messages for item in format_of(setup).read(message))
            prompts = (item.text for item in items if item.role == "user" and item.text)
            # Claude Code puts its own reminders ahead of what the user typed.
            typed = next(prompts, "").rpartition("</system-reminder>")[2]
            standing.title = one_line(typed, _TITLE_CHARACTERS)

    def _read(self, name: str, head: Head) -> Standing:
        try:
            written, tally = self._last_tally(name, head)
            if tally is None:
                session = self._load(name)
                accounts, model = session.accounts, setup_of(session).profile.name
                tally = events.Tally(accounts.issued - accounts.summaries, accounts.dollars, model)
        except ContextError as error:
            return Standing(name, head, error=str(error))
        return Standing(name, head, written, tally.requests, tally.dollars, tally.model)

    def _last_tally(self, name: str, head: Head) -> tuple[float, events.Tally | None]:
        """Return when the session was last written, and its tally if no call has come after it."""
        log, written = SessionLog(self._database, name), 0.0
        for seq in range(head.seq, 0, -1):
            record = log.record(seq)
            written = written or record.written
            for stored in reversed(record.events):
                try:
                    event = events.decode(stored)
                except events.UnknownEvent:
                    return written, None  # loading the session gives the right error
                if isinstance(event, events.Tally | events.Reserved):
                    return written, event if isinstance(event, events.Tally) else None
        return written, None


def has_real_prices(profile: Profile) -> bool:
    """Tell a model's prices from the placeholders of a profile that was given none."""
    return profile.prices(0) != Profile(window=profile.window).prices(0)
