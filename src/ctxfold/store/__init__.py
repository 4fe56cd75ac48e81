"""Keeps each session as an append-only chain of compressed, checksummed records."""

from __future__ import annotations

import os
import re
import time
from contextlib import suppress

from ctxfold.core import limits
from ctxfold.core.errors import ContextError, invalid
from ctxfold.store.database import Database, Head
from ctxfold.store.log import Conflict, SessionLog
from ctxfold.store.sqlite import SQLite

Location = str | os.PathLike[str]
_CONNECTION_STRING = re.compile(
    r"""
    .*://                                   # a URL
    | [\s'"]*\w[\w+]+:/                     # one that pathlib has shortened, but no drive
    | (jdbc|sqlite|file):
    | [^/\\:]*:[^/\\]*@                     # user:password@host
    | [\s'"]*(host|hostaddr|dbname|service|password)\s*=
    | [\s'"]*\w[\w ]*=.*[\s;]\w+(\ \w+)?\s*=  # any two settings
    """,
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
_LONGEST_LOCATION = 4096


def open_database(location: Location, *, create: bool = True) -> Database:
    """Open a SQLite path, ":memory:" or a postgresql:// URL."""
    if not (isinstance(location, str | os.PathLike) and (text := os.fsdecode(location))):
        given = "an empty string" if location == "" else type(location).__name__
        raise invalid(f'The store must be a path, ":memory:" or a postgresql:// URL, not {given}.')
    if text.startswith(("postgresql://", "postgres://")):
        from ctxfold.store.postgres import Postgres  # needs an extra

        return Postgres(text, create=create)
    if _CONNECTION_STRING.match(text[:_LONGEST_LOCATION]):
        raise invalid(  # the text may hold a password, so it is not quoted
            "The store looks like a connection string. For PostgreSQL, give a string of the form "
            "postgresql://user:password@host:port/database. For SQLite, give an absolute path."
        )
    return SQLite(text, create=create)


def idle_sessions(database: Database, seconds: float) -> dict[str, int]:
    """Return the sessions that were last written over `seconds` ago, and their numbers of records.

    One whose newest record is damaged has no known age, and is left out.
    """
    idle, oldest = {}, time.time() - seconds
    for name, head in database.heads().items():
        with suppress(ContextError):
            if SessionLog(database, name).record(head.seq).written < oldest:
                idle[name] = head.seq
    return idle


def prune(database: Database, seconds: float) -> list[str]:
    """Delete the sessions that have been idle for over `seconds`, and return their names."""
    return database.delete_unchanged(idle_sessions(database, seconds))


def require_session_name(name: object) -> None:
    if not (isinstance(name, str) and 0 < len(name) <= limits.NAME_CHARS):
        raise invalid(f"session must be text of 1 to {limits.NAME_CHARS} characters.")
    if not name.isprintable():
        raise invalid(f"session must be printable text, not {name!r}.")


__all__ = [
    "Conflict",
    "Database",
    "Head",
    "Location",
    "SessionLog",
    "idle_sessions",
    "open_database",
    "prune",
    "require_session_name",
]
