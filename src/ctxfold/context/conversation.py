"""Keeps one session's state in step with its store, which other writers may share."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from ctxfold.context.path import Path
from ctxfold.context.rendering import Renderer
from ctxfold.context.session import Event, Session
from ctxfold.context.snapshots import Snapshot
from ctxfold.core.errors import invalid
from ctxfold.core.items import Json
from ctxfold.core.profile import Profile
from ctxfold.core.tool_names import ToolNames
from ctxfold.formats import Format
from ctxfold.providers import read_usage
from ctxfold.store import Conflict, Database, SessionLog

T = TypeVar("T")
MOST_CONFLICTS = 1_000


class Conversation:
    def __init__(
        self, database: Database, name: str, format: Format, setup: Json, names: ToolNames
    ) -> None:
        self._names = names
        self.database, self._name, self._format, self._setup = database, name, format, setup
        self.lock = threading.RLock()
        """Held by whoever uses this object, but never while the user's code runs."""
        self.session = Session(SessionLog(database, name))
        self._open: tuple[Path, Renderer] | None = None
        self.catch_up()

    @property
    def path(self) -> Path:
        return self._opened()[0]

    @property
    def renderer(self) -> Renderer:
        return self._opened()[1]

    def catch_up(self) -> None:
        """Read what other writers have added."""
        current = self.session.log.is_current()
        if current is None:
            self.session, self._open = Session(SessionLog(self.database, self._name)), None
        if not current:
            self.session.catch_up()
        if (held := self.session.setup.get("format", self._format.name)) != self._format.name:
            raise invalid(
                f"The session {self._name!r} holds {held} messages; pass format={held!r}."
            )

    def current(self) -> Path:
        """Return our own path, or the stored one if another worker has carried ours further."""
        self.catch_up()
        session, path = self.session, self.path
        if (
            path.tip != session.tip
            and path.nodes == session.lineage(session.tip)[: len(path.nodes)]
        ):
            self._open = None
        self.path.view.refresh()
        return self.path

    def history(self) -> list[Json]:
        """Return the stored history, for a caller who will share its strings."""
        self.catch_up()
        session, path = self.session, self.path
        path.lend()
        nodes = path.nodes if path.tip == session.tip else session.lineage(session.tip)
        return [*session.system, *map(session.messages.__getitem__, nodes)]

    def follow(self, history: Sequence[Any]) -> list[Event]:
        """Move to `history`. Commit the events that this returns, or else `forget`."""
        self.catch_up()
        return self.path.follow(history)

    def commit(self, events: list[Event], snapshot: Snapshot | None = None) -> None:
        if events and self.session.setup != self._setup:
            events = [["setup", self._setup], *events]
        self.session.commit(events, snapshot)

    def forget(self) -> None:
        """Drop a path that may be ahead of the store. The next use reads it again."""
        if self._open and self.path.nodes and self.path.tip not in self.session.messages:
            self._open = None

    def retrying(self, write: Callable[[], T]) -> T:
        """Run `write`, which reads and then commits, until no other writer gets in between."""
        for _ in range(MOST_CONFLICTS):
            try:
                return write()
            except Conflict:
                continue
            finally:
                self.forget()
        raise self.database.failure(f"other writers keep changing the session {self._name!r}")

    def append(self, make_events: Callable[[], list[Event]]) -> None:
        """Commit events that hold whatever the path is."""

        def write() -> None:
            self.catch_up()
            self.commit(make_events())

        self.retrying(write)

    def settle(self, ticket: int, usage: object, profile: Profile) -> None:
        """Close the reservation of a model call, once, with the provider's usage if it gave any."""
        counted = read_usage(usage)
        event = ["settle", ticket, counted, profile.dollars(counted) if counted else 0.0]
        with self.lock:
            self.append(lambda: [event] if ticket in self.session.meter.open else [])

    @contextmanager
    def set_aside(self) -> Iterator[None]:
        """Keep the path from other users of this object while a step waits for a model."""
        held, self._open = self._opened(), None
        try:
            yield
        finally:
            self._open = held if held[0].session is self.session else None

    def _opened(self) -> tuple[Path, Renderer]:
        if self._open is None:
            path = Path(self.session, self._format)
            path.view.names = self._names
            self._open = path, Renderer(path, self._setup["profile"]["binds_reasoning"])
        return self._open
