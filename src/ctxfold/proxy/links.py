"""Remembers which stored session each of an agent's conversations uses.

A fork has a new id, but opens as its parent does. It is given its parent's session, whose
messages form a tree, and so inherits the folds of the part that they share.
"""

from __future__ import annotations

from collections.abc import Sequence
from hashlib import sha256
from typing import Any, NamedTuple

from ctxfold.formats import Format
from ctxfold.store import Database

_LONGEST_OPENING = 32
"""In messages. It bounds the work for a conversation that calls no tool."""
_TABLE = """
CREATE TABLE IF NOT EXISTS ctxfold_proxy_links (
    name TEXT PRIMARY KEY, session TEXT NOT NULL, opening TEXT NOT NULL
)
"""


class Link(NamedTuple):
    session: str
    opening: str
    """That of the conversation's latest history."""


def opening_of(format: Format, history: Sequence[Any]) -> str:
    """Return a digest of a history up to its first tool call, or "" if it has none yet.

    The provider makes up the call's id, so only forks have the same opening.
    """
    digest = sha256(format.name.encode())
    for item in (item for message in history[:_LONGEST_OPENING] for item in format.read(message)):
        if item.role in ("user", "assistant"):
            digest.update(ascii((item.text, item.calls)).encode())
        if item.calls:
            return digest.hexdigest()[:32]
    return digest.hexdigest()[:32] if len(history) >= _LONGEST_OPENING else ""


class Links:
    """Holds names and digests, and no text of a conversation."""

    def __init__(self, database: Database) -> None:
        self._database = database
        database.execute(_TABLE)

    def find(self, conversation: str, opening: str) -> Link:
        for name in (conversation, opening):
            query = "SELECT session, opening FROM ctxfold_proxy_links WHERE name = ?"
            if rows := self._database.execute(query, (name,)):
                return Link(*rows[0])
        return Link(conversation, "")

    def save(self, conversation: str, link: Link) -> None:
        self._database.execute(
            "INSERT OR REPLACE INTO ctxfold_proxy_links VALUES (?, ?, ?), (?, ?, ?)",
            (conversation, *link, link.opening or conversation, *link),
        )

    def forget(self, sessions: Sequence[str]) -> None:
        for session in sessions:
            self._database.execute("DELETE FROM ctxfold_proxy_links WHERE session = ?", (session,))
