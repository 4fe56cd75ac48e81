"""The one table, and the statements on it that every backend shares."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ctxfold.core.errors import ContextError

FORMAT_VERSION = 2
"""Format 2 only adds kinds of event and fields, so a store of format 1 is read as it is."""
DELETE_UP_TO = (
    "DELETE FROM ctxfold_records WHERE session = ? "
    "AND (SELECT max(seq) FROM ctxfold_records WHERE session = ?) <= ?"
)
# This steps from name to name in the index, where GROUP BY would visit every record.
_HEADS = """
WITH RECURSIVE names (name) AS (
    SELECT min(session) FROM ctxfold_records
    UNION SELECT (SELECT min(session) FROM ctxfold_records WHERE session > name) FROM names
)
SELECT session, seq, digest FROM names JOIN ctxfold_records ON session = name
AND seq = (SELECT max(seq) FROM ctxfold_records WHERE session = name) ORDER BY session
"""
_ANY_LENGTH = 2**63 - 1


class Row(NamedTuple):
    seq: int
    digest: bytes
    body: bytes


class Head(NamedTuple):
    """A session's newest record. It differs after every write."""

    seq: int
    digest: bytes


class Database(ABC):
    """Safe to share between threads and across a fork. Every failure is a `storage_failed`."""

    label: str
    """Names the store in messages, without any password."""
    _format = FORMAT_VERSION

    @abstractmethod
    def execute(self, statement: str, values: Sequence[Any] = ()) -> list[Any]:
        """Run one statement with `?` placeholders in its own durable transaction."""

    @abstractmethod
    def delete_unchanged(self, lengths: Mapping[str, int]) -> list[str]:
        """Delete each session that has no more than so many records, and return their names.

        Their text is erased from the files, with any that an earlier call failed to erase.
        """

    def is_half_deleted(self, session: str) -> bool:
        """Tell whether a failed `delete` has removed the session but left its text in the files."""
        return False

    @abstractmethod
    def close(self) -> None: ...

    def read(self, session: str, first: int, most: int) -> list[tuple[int, bytes, bytes]]:
        return self.execute(
            "SELECT seq, digest, body FROM ctxfold_records WHERE session = ? AND seq >= ? "
            "ORDER BY seq LIMIT ?",
            (session, first, most),
        )

    def digests(self, session: str, first: int) -> list[bytes]:
        """Return the digests of the record `first` and of the one after it, if they exist."""
        rows = self.execute(
            "SELECT digest FROM ctxfold_records WHERE session = ? AND seq >= ? "
            "ORDER BY seq LIMIT 2",
            (session, first),
        )
        return [digest for (digest,) in rows]

    def append(self, session: str, row: Row, previous: bytes) -> bool:
        """Add a row if its place is free and the row before it is still `previous`."""
        if self._format < FORMAT_VERSION:
            self._mark_format()
            self._format = FORMAT_VERSION
        added = self._write(
            "INSERT INTO ctxfold_records (session, seq, digest, body) SELECT ?, ?, ?, ? "
            "WHERE ? = 1 OR EXISTS "
            "(SELECT 1 FROM ctxfold_records WHERE session = ? AND seq = ? AND digest = ?) "
            "ON CONFLICT DO NOTHING RETURNING seq",
            (session, *row, row.seq, session, row.seq - 1, previous),
        )
        return bool(added)

    def head(self, session: str) -> Head | None:
        rows = self.execute(
            "SELECT seq, digest FROM ctxfold_records WHERE session = ? ORDER BY seq DESC LIMIT 1",
            (session,),
        )
        return Head(*rows[0]) if rows else None

    def heads(self) -> dict[str, Head]:
        return {session: Head(seq, digest) for session, seq, digest in self.execute(_HEADS)}

    def sessions(self) -> list[str]:
        return list(self.heads())

    def delete(self, session: str) -> None:
        """Delete a session and erase its text. If this fails, calling it again finishes it."""
        self.delete_unchanged({session: _ANY_LENGTH})

    def failure(self, cause: object) -> ContextError:
        return ContextError("storage_failed", f"The store {self.label} cannot be used: {cause}.")

    def _open(self, create: bool) -> None:
        try:
            self._set_up(create)
        except BaseException:
            self.close()
            raise

    @abstractmethod
    def _set_up(self, create: bool) -> None:
        """Check that this is a store that we can read, or with `create` make it one."""

    @abstractmethod
    def _mark_format(self) -> None:
        """Record our format, so that an older ctxfold asks for an upgrade and reads no further."""

    def _write(self, statement: str, values: Sequence[Any]) -> list[Any]:
        return self.execute(statement, values)

    def _accept_format(self, version: int) -> None:
        if version > FORMAT_VERSION:
            raise self.failure(
                f"it has format {version}, and this ctxfold reads up to {FORMAT_VERSION}. "
                "Upgrade ctxfold; the store was not changed"
            )
        self._format = version
