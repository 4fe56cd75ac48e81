"""The one table, and the statements on it that every backend shares."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from ctxfold.core.errors import ContextError

FORMAT_VERSION = 1


class Row(NamedTuple):
    seq: int
    digest: bytes
    body: bytes


class Database(ABC):
    """Safe to share between threads. Every failure is a `storage_failed` that commits nothing."""

    label: str
    """Names the store in messages, without any password."""

    @abstractmethod
    def execute(self, statement: str, values: Sequence[Any] = ()) -> list[Any]:
        """Run one statement with `?` placeholders in its own durable transaction."""

    @abstractmethod
    def erase_deleted(self) -> None:
        """Remove what deleted rows have left in the files."""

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
        added = self.execute(
            "INSERT INTO ctxfold_records (session, seq, digest, body) SELECT ?, ?, ?, ? "
            "WHERE ? = 1 OR EXISTS "
            "(SELECT 1 FROM ctxfold_records WHERE session = ? AND seq = ? AND digest = ?) "
            "ON CONFLICT DO NOTHING RETURNING seq",
            (session, *row, row.seq, session, row.seq - 1, previous),
        )
        return bool(added)

    def sessions(self) -> list[str]:
        rows = self.execute("SELECT DISTINCT session FROM ctxfold_records ORDER BY session")
        return [session for (session,) in rows]

    def delete(self, session: str) -> None:
        self.execute("DELETE FROM ctxfold_records WHERE session = ?", (session,))
        self.erase_deleted()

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

    def require_known_format(self, version: int) -> None:
        if version > FORMAT_VERSION:
            raise self.failure(
                f"it has format {version}, and this ctxfold reads up to {FORMAT_VERSION}. "
                "Upgrade ctxfold; the store was not changed"
            )
