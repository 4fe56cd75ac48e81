"""Reads stored sessions without knowing how they were opened, and without writing to them."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from ctxfold.core.errors import ContextError, invalid
from ctxfold.core.items import Item, Json
from ctxfold.core.quoting import describe_call, speaker
from ctxfold.core.settings import Settings
from ctxfold.core.surface import Surface
from ctxfold.engine.engine import Engine
from ctxfold.formats import FORMATS, Format
from ctxfold.sessions.branch import Branch
from ctxfold.sessions.events import Setup
from ctxfold.sessions.session import Session
from ctxfold.store import Database, SessionLog

_MOST_NAMED = 10


def find_session(database: Database, name: str | None) -> str:
    """Return `name` if there is such a session. None stands for the store's only one."""
    names = database.sessions()
    if name in names or (name is None and len(names) == 1):
        return name or names[0]
    problem = "Name a session" if name is None else f"There is no session {name!r}"
    known = ", ".join(map(repr, names[:_MOST_NAMED])) + ", …" * (len(names) > _MOST_NAMED)
    raise invalid(f"{problem}; the store has {known or 'none'}.")


def overview(database: Database, name: str) -> Json:
    """Describe a session in a few fields. A damaged one has `error` in their place."""
    try:
        session = load(database, name)
    except ContextError as error:
        return {"session": name, "error": str(error)}
    return {
        "session": name,
        "format": setup_of(session).format,
        "strategy": setup_of(session).strategy,
        "messages": len(session.history()),
        "requests": session.accounts.issued,
        "updated": datetime.fromtimestamp(session.log.written, UTC).isoformat(timespec="seconds"),
        "status": session.status(),
    }


def load(database: Database, name: str) -> Session:
    session = Session(database, name)
    session.catch_up()
    return session


def setup_of(session: Session) -> Setup:
    assert session.setup, "every session begins with one"
    return session.setup


def engine_of(setup: Setup) -> Engine:
    return Engine(setup.strategy, Settings(tools=setup.tools))


def format_of(setup: Setup) -> Format:
    if (format := FORMATS.get(setup.format)) is None:
        raise invalid(f"This session has the custom format {setup.format!r}; export it.")
    return format


def surface_of(session: Session) -> Surface:
    setup = setup_of(session)
    branch = Branch(session, format_of(setup), engine_of(setup).names, session.tip)
    return branch.refresh(session.view_of(setup.profile))


def stats_of(session: Session) -> Json:
    return engine_of(setup_of(session)).stats(surface_of(session)) | session.report()


def message_rows(surface: Surface) -> Iterator[Json]:
    """Yield every message of the history, with how the model sees it now."""
    for unit in surface.units:
        if unit.note:
            hidden = surface.transcript[unit.number - 1 : unit.last]
            state = f"in {unit.note.part_of or unit.ref}"
            yield from (_row(item, state) for item in hidden)
        for item in () if unit.note else unit.items:
            state = "left out" if item.dropped else "shortened" if item.original else "visible"
            yield _row(item.unmasked, state)


def events(database: Database, name: str) -> Iterator[Json]:
    """Yield all that is stored, forks included. In a damaged session, up to the damage."""
    log = SessionLog(database, name)
    for kind, *fields in log.unread():
        yield {"time": log.written, "event": kind, "fields": fields}


def _row(item: Item, state: str) -> dict[str, Any]:
    text = item.text or "; ".join(map(describe_call, item.calls)) or item.reasoning
    fields = {"speaker": speaker(item), "tokens": item.tokens, "state": state}
    return {"ref": item.ref, **fields, "start": text[:200]}
