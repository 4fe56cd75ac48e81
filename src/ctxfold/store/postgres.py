"""The PostgreSQL backend, for workers on several machines."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from ctxfold.core.errors import invalid
from ctxfold.store.database import DELETE_UP_TO, FORMAT_VERSION, Database

try:
    import psycopg
    from psycopg.conninfo import conninfo_to_dict
except ImportError as error:
    raise invalid('A postgresql:// store needs: pip install ".[postgres]"') from error

T = TypeVar("T")
Connection = psycopg.Connection[Any]

MOST_CONNECTIONS = 8
RECONNECT_SECONDS = 15.0
_LONGEST_PAUSE = 0.5
_URL_DEFAULTS = {
    "connect_timeout": "5",
    "fallback_application_name": "ctxfold",
    # Without these, a server that vanishes without closing its sockets blocks us for hours.
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "30000",
}
_SESSION_SETTINGS = """
SET lock_timeout = '30s';
SET default_transaction_isolation = 'read committed';
SELECT set_config('synchronous_commit', 'on', false)
WHERE current_setting('synchronous_commit') = 'off';
"""
_SCHEMA = f"""
SELECT pg_advisory_xact_lock({int.from_bytes(b"ctxf")});
CREATE TABLE IF NOT EXISTS ctxfold_records (
    session TEXT COLLATE "C" NOT NULL, seq BIGINT NOT NULL,
    digest BYTEA NOT NULL, body BYTEA NOT NULL,
    PRIMARY KEY (session, seq)
);
CREATE TABLE IF NOT EXISTS ctxfold_format AS SELECT {FORMAT_VERSION} AS version;
"""
_STORED_FORMAT = "SELECT max(version) FROM ctxfold_format"
_MARKS = {
    "UPDATE": f"UPDATE ctxfold_format SET version = greatest(version, {FORMAT_VERSION})",
    "INSERT": f"INSERT INTO ctxfold_format VALUES ({FORMAT_VERSION})",
}


class Postgres(Database):
    """Lends each statement one of a few connections, and sends it again if that one drops.

    Sending again is safe: an append names its place in the log, and finds itself there.
    """

    def __init__(self, url: str, *, create: bool = True) -> None:
        self._parameters = _read_url(url)
        host, name = (self._parameters.get(key, "") for key in ("host", "dbname"))
        port = f":{self._parameters['port']}" if "port" in self._parameters else ""
        self.label = f"postgresql://{host}{port}/{name}"
        self._closed = False
        self._start_pool()
        try:
            self._idle.append(self._connect())  # not retried: a wrong URL should fail at once
        except (psycopg.Error, ValueError) as error:
            raise self.failure(_cause(error)) from error
        self._open(create)

    def execute(self, statement: str, values: Sequence[Any] = ()) -> list[Any]:
        def run(connection: Connection) -> list[Any]:
            cursor = connection.execute(statement.replace("?", "%s"), values or None, binary=True)
            return cursor.fetchall() if cursor.description else []

        return self._retrying(run)

    def delete_unchanged(self, lengths: Mapping[str, int]) -> list[str]:
        def run(connection: Connection) -> list[str]:
            statement = DELETE_UP_TO.replace("?", "%s")
            with connection.transaction():
                # Else an append under way could outlive the records that it follows.
                connection.execute("LOCK ctxfold_records IN SHARE ROW EXCLUSIVE MODE")
                return [
                    name
                    for name, length in lengths.items()
                    if connection.execute(statement, (name, name, length)).rowcount
                ]

        if not lengths:
            return []
        deleted = self._retrying(run)
        self.execute("VACUUM ctxfold_records")  # if this fails, the server does it in time
        return deleted

    def close(self) -> None:
        self._closed = True
        self._close_idle()

    def _set_up(self, create: bool) -> None:
        if not self.execute("SELECT to_regclass('ctxfold_format') IS NOT NULL")[0][0]:
            if not create:
                raise invalid(f"There is no store at {self.label}.")
            self._retrying(lambda connection: connection.execute(_SCHEMA))
        self._accept_format(self.execute(_STORED_FORMAT)[0][0])

    def _mark_format(self) -> None:
        """A role that may not change the mark still writes. The first that may will set it."""
        self._accept_format(self.execute(_STORED_FORMAT)[0][0])
        for privilege, statement in _MARKS.items():
            if self.execute(f"SELECT has_table_privilege('ctxfold_format', '{privilege}')")[0][0]:
                self.execute(statement)
                return

    def _retrying(self, run: Callable[[Connection], T]) -> T:
        deadline, pause = None, 0.0
        while not self._closed:
            try:
                return self._lend(run)
            except _Dropped as dropped:
                self._close_idle()  # what ended one connection has usually ended them all
                deadline = deadline or time.monotonic() + RECONNECT_SECONDS
                if time.monotonic() > deadline:
                    raise self.failure(dropped) from dropped.__cause__
            time.sleep(pause)
            pause = min(2 * pause + 0.02, _LONGEST_PAUSE)
        raise self.failure("it is closed")

    def _lend(self, run: Callable[[Connection], T]) -> T:
        if self._process != os.getpid():  # a forked worker must not speak on its parent's sockets
            self._start_pool()
        with self._free:
            connection = None
            try:
                connection = self._take_idle() or self._connect()
                result = run(connection)
            except BaseException as error:
                dropped = connection is None or connection.broken
                if connection:
                    connection.close()
                if not isinstance(error, psycopg.Error):
                    raise
                raise (_Dropped if dropped else self.failure)(_cause(error)) from error
            self._idle.append(connection)
        if self._closed:
            self._close_idle()
        return result

    def _start_pool(self) -> None:
        self._idle: list[Connection] = []
        self._free = threading.Semaphore(MOST_CONNECTIONS)
        self._process = os.getpid()

    def _connect(self) -> Connection:
        connection = psycopg.connect(autocommit=True, **self._parameters)
        connection.execute(_SESSION_SETTINGS)
        return connection

    def _take_idle(self) -> Connection | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _close_idle(self) -> None:
        while self._process == os.getpid() and (connection := self._take_idle()):
            connection.close()


class _Dropped(Exception):
    """The connection ended, or none could be made."""


def _read_url(url: str) -> dict[str, Any]:
    try:
        given = conninfo_to_dict(url)
    except (psycopg.Error, ValueError):
        # libpq's own message would quote the URL, password included.
        raise invalid(
            "The store's URL is malformed or has an unknown parameter. Write it as "
            "postgresql://user:password@host:port/database, with special characters "
            "percent-encoded."
        ) from None
    if "@" in str(given.get("host", ""))[1:] or "@" in str(given.get("dbname", "")):
        raise invalid('In the store\'s URL, write a password\'s "@" as %40 and its "/" as %2F.')
    return {**_URL_DEFAULTS, **given, "client_encoding": "utf8"}


def _cause(error: BaseException) -> str:
    return str(error).partition("\n")[0].rstrip(".")
