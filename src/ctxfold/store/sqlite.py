"""The SQLite backend: one file that threads and processes may share."""

from __future__ import annotations

import os
import sqlite3
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ctxfold.core.errors import invalid
from ctxfold.store.database import FORMAT_VERSION, Database

_APPLICATION_ID = 0x63747866  # "ctxf"
_BUSY_SECONDS = 30
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS ctxfold_records (
    session TEXT NOT NULL, seq INTEGER NOT NULL, digest BLOB NOT NULL, body BLOB NOT NULL,
    UNIQUE (session, seq)
);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


class SQLite(Database):
    def __init__(self, path: str | os.PathLike[str], *, create: bool = True) -> None:
        if not isinstance(path, str | os.PathLike) or not os.fspath(path):
            raise invalid(f'The store must be a path, ":memory:" or a postgresql:// URL: {path!r}.')
        self.label = os.fspath(path)
        if "://" in self.label:
            raise invalid("A store's URL must start with postgresql://; for SQLite, give a path.")
        self._lock = threading.Lock()
        try:
            self._connection = self._connect(create)
        except (OSError, ValueError, sqlite3.Error) as error:
            raise self.failure(error) from error
        self._open(create)

    def execute(self, statement: str, values: Sequence[Any] = ()) -> list[Any]:
        try:
            with self._lock:
                return self._connection.execute(statement, values).fetchall()
        except sqlite3.Error as error:
            raise self.failure(error) from error

    def erase_deleted(self) -> None:
        self.execute("VACUUM")
        if self.execute("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]:
            raise self.failure(
                "the session is deleted, but a reader keeps its text in the log file"
            )

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def _connect(self, create: bool) -> sqlite3.Connection:
        path = self.label
        if path != ":memory:":
            file = Path(path).expanduser()
            if not file.exists():
                if not create:
                    raise invalid(f"There is no store at {file}.")
                file.parent.mkdir(parents=True, exist_ok=True)
                file.touch(mode=0o600)  # SQLite gives its side files the same mode
            path = str(file)
        return sqlite3.connect(
            path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )

    def _set_up(self, create: bool) -> None:
        owner, version, tables = self.execute(
            "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema) "
            "FROM pragma_application_id, pragma_user_version"
        )[0]
        if owner != _APPLICATION_ID and (tables or not create):
            raise self.failure("it is not a ctxfold store, and was not changed")
        self.require_known_format(version)
        self.execute("PRAGMA synchronous = FULL")
        self.execute("PRAGMA secure_delete = FAST")
        # A short log is soon written over, and syncing that costs half as much as growing a file.
        self.execute("PRAGMA wal_autocheckpoint = 128")
        if owner != _APPLICATION_ID:
            try:
                self._start_write_ahead_log()
                self._connection.executescript(_SCHEMA)
            except sqlite3.Error as error:
                raise self.failure(error) from error

    def _start_write_ahead_log(self) -> None:
        """SQLite does not wait for this lock by itself, and another process may be here too."""
        deadline = time.monotonic() + _BUSY_SECONDS
        while True:
            try:
                self._connection.execute("PRAGMA journal_mode = WAL").fetchall()
            except sqlite3.OperationalError as error:
                if (
                    error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY
                    or time.monotonic() > deadline
                ):
                    raise
                time.sleep(0.005)
            else:
                return
