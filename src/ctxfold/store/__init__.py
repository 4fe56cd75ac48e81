"""Keeps each session as an append-only chain of compressed, checksummed records."""

from __future__ import annotations

import os

from ctxfold.core import limits
from ctxfold.core.errors import invalid
from ctxfold.store.database import Database
from ctxfold.store.log import Conflict, SessionLog
from ctxfold.store.sqlite import SQLite

Location = str | os.PathLike[str]


def open_database(location: Location, *, create: bool = True) -> Database:
    """Open a SQLite path, ":memory:" or a postgresql:// URL."""
    if isinstance(location, str) and location.startswith(("postgresql://", "postgres://")):
        from ctxfold.store.postgres import Postgres  # needs an extra

        return Postgres(location, create=create)
    return SQLite(location, create=create)


def require_session_name(name: object) -> None:
    if not (isinstance(name, str) and 0 < len(name) <= limits.NAME_CHARS):
        raise invalid(f"session must be text of 1 to {limits.NAME_CHARS} characters.")
    if not name.isprintable():
        raise invalid(f"session must be printable text, not {name!r}.")


__all__ = [
    "Conflict",
    "Database",
    "Location",
    "SessionLog",
    "open_database",
    "require_session_name",
]
