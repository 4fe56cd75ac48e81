"""The SQLite backend: one file that threads and processes may share."""

from __future__ import annotations

import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from typing import Any

from ctxfold.core.errors import ContextError, invalid
from ctxfold.store.database import DELETE_UP_TO, FORMAT_VERSION, Database
from ctxfold.store.sqlite_file import BUSY_SECONDS, SQLiteFile

_APPLICATION_ID = 0x63747866  # "ctxf"
_RECORDS = """
CREATE TABLE IF NOT EXISTS ctxfold_records (
    session TEXT NOT NULL, seq INTEGER NOT NULL, digest BLOB NOT NULL, body BLOB NOT NULL,
    UNIQUE (session, seq)
)"""
# Deleted sessions whose text may still be in the files, by a hash: a name can be private too.
_UNERASED = """
CREATE TABLE IF NOT EXISTS ctxfold_unerased (id INTEGER PRIMARY KEY AUTOINCREMENT, name_hash BLOB)
"""


class SQLite(Database):
    def __init__(self, location: str, *, create: bool = True) -> None:
        self.label = location
        try:
            # Resolved now, because the file may be opened again from another working folder.
            path = None if location == ":memory:" else Path(location).expanduser().resolve()
            if path and not (create or path.exists()):
                raise invalid(f"There is no store at {path}.")
            self._file = SQLiteFile(path)
        except (OSError, RuntimeError, ValueError, sqlite3.Error) as error:
            raise self.failure(error) from error
        self._open(create)
        self._file.rest()  # a server may fork its workers next, and not tell Python

    def execute(self, statement: str, values: Sequence[Any] = ()) -> list[Any]:
        with self._connected() as connection:
            return connection.execute(statement, values).fetchall()

    def delete_unchanged(self, lengths: Mapping[str, int]) -> list[str]:
        deleted = self._delete_rows(lengths) if lengths else []
        if unerased := self._unerased():
            try:
                self._erase(max(unerased))
            except ContextError as error:
                advice = "Deleted text is still in its files; delete again to erase it."
                raise ContextError(error.code, f"{error} {advice}") from error
        return deleted

    def is_half_deleted(self, session: str) -> bool:
        return _name_hash(session) in self._unerased().values()

    def close(self) -> None:
        self._file.close()

    def _delete_rows(self, lengths: Mapping[str, int]) -> list[str]:
        with self._transaction() as connection:
            deleted = [
                name
                for name, length in lengths.items()
                if connection.execute(DELETE_UP_TO, (name, name, length)).rowcount
            ]
            connection.execute(_UNERASED)
            # All the names: an older version's failed delete left no note of itself.
            hashes = [(_name_hash(name),) for name in lengths]
            connection.executemany("INSERT INTO ctxfold_unerased (name_hash) VALUES (?)", hashes)
        return deleted

    def _unerased(self) -> dict[int, bytes]:
        if not self.execute("SELECT 1 FROM sqlite_schema WHERE name = 'ctxfold_unerased'"):
            return {}
        return dict(self.execute("SELECT id, name_hash FROM ctxfold_unerased"))

    def _erase(self, newest: int) -> None:
        """Rewrite the file and empty its log. Deletes that come meanwhile keep their notes."""
        self.execute("VACUUM")
        if self.execute("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]:
            raise self.failure("another program is in the middle of reading it")
        self.execute("DELETE FROM ctxfold_unerased WHERE id <= ?", (newest,))

    def _write(self, statement: str, values: Sequence[Any]) -> list[Any]:
        with self._connected() as connection:
            self._file.require_in_place()
            return connection.execute(statement, values).fetchall()

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._file.connected() as connection:
                yield connection
        except (OSError, sqlite3.Error) as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_READONLY:
                raise self.failure("the file or its folder is read-only") from error
            raise self.failure(error) from error

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._connected() as connection, connection:
            self._file.require_in_place()
            connection.execute("BEGIN IMMEDIATE")
            yield connection

    def _set_up(self, create: bool) -> None:
        owner, version, tables = self.execute(
            "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema) "
            "FROM pragma_application_id, pragma_user_version"
        )[0]
        if owner == _APPLICATION_ID:
            self._accept_format(version)
        elif tables or not create:
            raise self.failure("it is not a ctxfold store, and was not changed")
        else:
            with self._connected() as connection:
                _start_write_ahead_log(connection)
            with self._transaction() as connection:
                connection.execute(_RECORDS)
                connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")

    def _mark_format(self) -> None:
        with self._transaction() as connection:
            self._accept_format(connection.execute("PRAGMA user_version").fetchone()[0])
            connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def _name_hash(session: str) -> bytes:
    return sha256(session.encode(errors="surrogatepass")).digest()


def _start_write_ahead_log(connection: sqlite3.Connection) -> None:
    """SQLite does not wait for this lock by itself, and another process may be here too."""
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL").fetchall()
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.005)
        else:
            return
