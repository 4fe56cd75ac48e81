"""opencode's own storage: a SQLite database or, before version 1.2, a file for each part."""

from __future__ import annotations

import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from ctxfold.replay.readers.records import read_document, read_records
from ctxfold.replay.readers.shapes import Damage, Json, as_object

SQLITE_MAGIC = b"SQLite format 3\0"
MESSAGES = "SELECT id, data FROM message WHERE session_id = ? ORDER BY time_created, id"
PARTS = "SELECT message_id, data FROM part WHERE session_id = ? ORDER BY id"
SESSIONS = "SELECT session_id, max(time_created) / 1000.0 FROM message GROUP BY 1 ORDER BY 2"


def is_database(path: Path) -> bool:
    if not path.is_file():  # Looking into a pipe would use up its start.
        return False
    with path.open("rb") as file:
        return file.read(len(SQLITE_MAGIC)) == SQLITE_MAGIC


def sessions_in(database: Path) -> list[tuple[str, float]]:
    """Return each session's id, and the time of its last message."""
    with _opened(database) as connection:
        return [(str(name), time or 0.0) for name, time in connection.execute(SESSIONS)]


def from_database(database: Path, session: str) -> Iterator[Json]:
    """Yield a session's messages as an export holds them."""
    parts = defaultdict[str, list[Json]](list)
    with _opened(database) as connection:
        for message_id, data in connection.execute(PARTS, [session]):
            parts[message_id].append(_row(data))
        for message_id, data in connection.execute(MESSAGES, [session]):
            yield {"info": {**_row(data), "id": message_id}, "parts": parts.pop(message_id, [])}


def is_storage(folder: Path) -> bool:
    return (folder / "message").is_dir() and (folder / "part").is_dir()


def is_session_folder(folder: Path) -> bool:
    return folder.parent.name == "message" and is_storage(folder.parent.parent)


def from_folder(session: Path) -> Iterator[Json]:
    """Yield the messages in `message/SESSION`, as an export holds them. Their ids sort by time."""
    parts = session.parent.parent / "part"
    if (parts / session.name).is_dir():
        parts /= session.name
    for message in sorted(session.glob("*.json")):
        files = sorted((parts / message.stem).glob("*.json"))
        yield {"info": read_document(message), "parts": [read_document(file) for file in files]}


def _row(data: object) -> Json:
    values = [record.value for record in read_records(str(data), [])]
    return as_object(values[0] if values else None, "each row's `data`")


@contextmanager
def _opened(database: Path) -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(f"{database.resolve().as_uri()}?mode=ro", uri=True)) as opened:
            yield opened
    except sqlite3.Error as error:
        raise Damage(f"this cannot be read as opencode's database ({error})") from error
