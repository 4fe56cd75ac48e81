"""One session's records. Each digest covers the one before, so damage anywhere is noticed."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from hashlib import sha256
from typing import Any, NamedTuple

import zstandard

from ctxfold.store.codec import pack, unpack
from ctxfold.store.database import Database, Row

_NONCE_BYTES = 6
_ROWS_AT_ONCE = 512


class Conflict(Exception):
    """Another writer added a record first. Read it, then try again."""


class StoredRecord(NamedTuple):
    written: float
    """In seconds since 1970."""
    events: list[Any]


class SessionLog:
    """A reader and writer with a position. A record is a list of events, stored atomically."""

    def __init__(self, database: Database, session: str) -> None:
        self._database, self._session = database, session
        self._seq, self._digest = 0, b""
        self.written = 0.0
        """When the last record that was read had been written, in seconds since 1970."""
        self._compressor = zstandard.ZstdCompressor(level=1)
        self._decompressor = zstandard.ZstdDecompressor()

    def is_current(self) -> bool | None:
        """Tell whether all records have been read; None if those that were have been deleted."""
        found = self._database.digests(self._session, self._seq)
        if self._seq and found[:1] != [self._digest]:
            return None
        return len(found) == bool(self._seq)

    def unread(self) -> Iterator[Any]:
        """Yield the events of every record after the position, and move past them."""
        while rows := self._database.read(self._session, self._seq + 1, _ROWS_AT_ONCE):
            for seq, digest, body in rows:
                if seq != self._seq + 1:
                    raise self._damage(f"record {self._seq + 1} is missing")
                self.written, events = self._opened(Row(seq, digest, body), self._digest)
                yield from events
                self._seq, self._digest = seq, digest
            if len(rows) < _ROWS_AT_ONCE:
                return

    def record(self, seq: int) -> StoredRecord:
        """Return one record, from 1, without reading those before it or moving the position."""
        rows = self._database.read(self._session, seq, 1)
        previous = self._database.digests(self._session, seq - 1) if seq > 1 else [b""]
        if not (rows and previous and rows[0][0] == seq):
            raise self._damage(f"record {seq} is missing")
        return self._opened(Row(*rows[0]), previous[0])

    def append(self, events: list[Any]) -> None:
        # The nonce tells our row from that of another writer with the same events.
        body = self._compressor.compress(pack([time.time(), os.urandom(_NONCE_BYTES), events]))
        row = Row(self._seq + 1, self._seal(body, self._digest), body)
        # After a lost connection, a statement that is sent again finds its own row in place.
        if not self._database.append(self._session, row, self._digest) and (
            self._database.digests(self._session, row.seq)[:1] != [row.digest]
        ):
            raise Conflict
        self._seq, self._digest = row.seq, row.digest

    def _opened(self, row: Row, previous: bytes) -> StoredRecord:
        if not isinstance(row.body, bytes) or row.digest != self._seal(row.body, previous):
            raise self._damage(f"record {row.seq} does not match its checksum")
        written, _nonce, events = unpack(self._decompressor.decompress(row.body))
        return StoredRecord(written, events)

    def _seal(self, body: bytes, previous: bytes) -> bytes:
        return sha256((previous or self._session.encode()) + body).digest()[:16]

    def _damage(self, what: str) -> Exception:
        return self._database.failure(f"the session {self._session!r} is damaged: {what}")
