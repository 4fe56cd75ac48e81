"""Reads a prompt into entries, redoing only what differs from the prompt before."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ctxfold.scripted.exchange import Json, as_messages
from ctxfold.scripted.protocol import Entry, Piece, Prefix, Protocol

_MARKS = ("cache_control", "prompt_cache_breakpoint")
_MOST_MEDIUM_TOKENS = 1_600


@dataclass(frozen=True, slots=True)
class Prompt:
    head: Sequence[Prefix]
    """The prefixes that end with the model, each tool and each block of the system prompt."""
    entries: Sequence[Entry]

    @property
    def prefixes(self) -> list[Prefix]:
        return [*self.head, *(prefix for entry in self.entries for prefix in entry.prefixes)]

    @property
    def end(self) -> Prefix:
        return (self.entries[-1].prefixes if self.entries else self.head)[-1]


def read_prompt(protocol: Protocol, model: str, body: Json, previous: Prompt | None) -> Prompt:
    start = Prefix(protocol.name, 0, "model", images=0)
    head = _extend(protocol, start, [Piece(model, "model"), *protocol.head(body)])
    messages = as_messages(body[protocol.messages_key])
    entries: list[Entry] = []
    if previous and previous.head[-1].digest == head[-1].digest:
        for entry, message in zip(previous.entries, messages, strict=False):
            if entry.message != message:
                break
            entries.append(entry)
    end = Prompt(head, entries).end
    for message in messages[len(entries) :]:
        pieces = protocol.pieces(message) or [Piece(None, "empty")]
        prefixes = _extend(protocol, end._replace(in_messages=True), pieces)
        entries.append(Entry(message, protocol.read(message), end.digest, prefixes))
        end = prefixes[-1]
    return Prompt(head, entries)


def _extend(protocol: Protocol, end: Prefix, pieces: Sequence[Piece]) -> list[Prefix]:
    prefixes = []
    for number, piece in enumerate(pieces, 1):
        reading = _Reading(protocol)
        encoded = json.dumps(reading.plain(piece.content), sort_keys=True)
        end = Prefix(
            hashlib.sha256((end.digest + encoded).encode()).hexdigest(),
            end.tokens + (len(encoded) + 3) // 4 - reading.uncounted_tokens,
            piece.kind,
            end.images + reading.images,
            (*reading.marks, *(("cache_control", mark) for mark in piece.cache_points)),
            end.in_messages,
            ends_message=number == len(pieces),
        )
        prefixes.append(end)
    return prefixes


@dataclass
class _Reading:
    """Reduces a piece to what the model sees, and notes its marks and media on the way."""

    protocol: Protocol
    marks: list[tuple[str, Json]] = field(default_factory=list)
    images: int = 0
    uncounted_tokens: int = 0

    def plain(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.plain(child) for child in value]
        if not isinstance(value, dict):
            return value
        plain = {key: self.plain(child) for key, child in value.items() if key not in _MARKS}
        self.marks += ((name, value[name]) for name in _MARKS if isinstance(value.get(name), dict))
        if medium := self.protocol.medium(value):
            self.images += medium == "image"
            self.uncounted_tokens += max(len(json.dumps(plain)) // 4 - _MOST_MEDIUM_TOKENS, 0)
        for key in ("content", "output"):
            # A text must become a block to take a mark, and is still the same prompt.
            match plain.get(key):
                case [{"type": "text" | "input_text", "text": text, **rest}] if not rest:
                    plain[key] = text
        return plain
