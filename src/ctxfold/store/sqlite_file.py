"""One connection to a SQLite file, kept safe through forks, removals and read-only folders.

SQLite remembers in each process which locks it holds on a file. A forked child inherits that memory
but not the locks, also for connections that it opens later. Other processes then take the
write-ahead log for unused and delete it, with the child's writes in it. So every connection is
closed before a fork, and opened again on its next use.
"""

from __future__ import annotations

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from weakref import WeakSet

BUSY_SECONDS = 30
_SETTINGS = """
PRAGMA synchronous = FULL;
PRAGMA secure_delete = FAST;
-- A short log is soon written over, and syncing that costs half as much as growing a file.
PRAGMA wal_autocheckpoint = 128;
"""
_INHERITED = (
    "it was in use when this process was forked without Python's hooks. Use it only after the fork"
)
_REPLACED = "its files were moved, replaced or removed while it was open. Open it again"


class SQLiteFile:
    """Raises `sqlite3.Error` or `OSError`. With no path, the database is in memory."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._lock = threading.RLock()
        self._connection = None if path else _connect(":memory:")
        self._process = os.getpid()
        self._inodes: dict[str, int] = {}
        self._closed = False
        with _files_lock:
            older = (other for other in _files if other._process != self._process)
            if path and any(other._path == path and other._connection for other in older):
                raise sqlite3.OperationalError(_INHERITED)
            if path and not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch(mode=0o600)  # SQLite gives its side files the same mode
            _files.add(self)

    @contextmanager
    def connected(self) -> Iterator[sqlite3.Connection]:
        """Lend the connection to one thread."""
        with self._lock:
            if self._closed:
                raise sqlite3.OperationalError("it is closed")
            if self._is_inherited():
                raise sqlite3.OperationalError(_INHERITED)
            if self._connection is None:
                assert self._path, "a database in memory keeps its connection"
                if not (os.access(self._path, os.W_OK) and os.access(self._path.parent, os.W_OK)):
                    # It holds no lock, so it is not kept: someone else may write later.
                    with closing(_connect_read_only(self._path)) as connection:
                        yield connection
                    return
                self._connection = _connect(f"{self._path.as_uri()}?mode=rw", _SETTINGS)
                self._process, self._inodes = os.getpid(), _inodes(self._path)
            yield self._connection

    def require_in_place(self) -> None:
        """Call this before a write. SQLite would put it in a deleted file and report success."""
        if self._path and self._connection:
            inodes = _inodes(self._path)
            if not inodes.items() >= self._inodes.items():
                raise sqlite3.OperationalError(_REPLACED)
            self._inodes = inodes  # a new store has no log at first

    def rest(self) -> None:
        """Hold nothing of the file until its next use."""
        with self._lock:
            if self._path and self._connection and not self._is_inherited():
                self._connection.close()
                self._connection = None

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self.rest()
            if self._connection and not self._path:
                self._connection.close()

    def _is_inherited(self) -> bool:
        return bool(self._path and self._connection) and self._process != os.getpid()


def _connect(uri: str, settings: str = "") -> sqlite3.Connection:
    connection = sqlite3.connect(
        uri, uri=True, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False
    )
    try:
        connection.executescript(settings)
    except BaseException:
        connection.close()
        raise
    return connection


def _connect_read_only(path: Path) -> sqlite3.Connection:
    """Open a file without making the side files that even a reader of it would make."""
    uri = f"{path.as_uri()}?mode=ro"
    if not Path(f"{path}-wal").exists():
        return _connect(f"{uri}&immutable=1")
    if Path(f"{path}-shm").exists():
        return _connect(uri)
    # The newest records are in the log. Only in this mode does SQLite index that in memory.
    no_locks = "win32-none" if os.name == "nt" else "unix-none"
    return _connect(f"{uri}&vfs={no_locks}", "PRAGMA locking_mode = EXCLUSIVE")


def _inodes(path: Path) -> dict[str, int]:
    found = {}
    for name in (str(path), f"{path}-wal"):
        with suppress(FileNotFoundError):
            found[name] = os.stat(name).st_ino  # noqa: PTH116 (a Path costs more than the call)
    return found


_files: WeakSet[SQLiteFile] = WeakSet()
_files_lock = threading.RLock()
_held_for_fork: list[ExitStack] = []


def _before_fork() -> None:
    """Wait for statements in other threads, and let no connection open until the fork is done."""
    _files_lock.acquire()
    _held_for_fork.append(locks := ExitStack())
    locks.callback(_files_lock.release)
    for file in list(_files):
        locks.enter_context(file._lock)
        file.rest()


def _after_fork() -> None:
    if _held_for_fork:
        _held_for_fork.pop().close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )
