"""Reads a prompt into entries, redoing only what differs from the prompt before."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ctxfold.scripted.exchange import Json, as_messages
from ctxfold.scripted.protocol import Entry, Protocol, blocks


@dataclass(frozen=True, slots=True)
class Prompt:
    head: Sequence[tuple[str, int]]
    """The prefixes that end with the system prompt and with the tools."""
    entries: Sequence[Entry]

    @property
    def end(self) -> tuple[str, int]:
        """The digest and the token count of the whole."""
        return (self.entries[-1].prefixes if self.entries else self.head)[-1]

    def cached_tokens(self, cache: set[str]) -> int:
        for prefixes in [*(entry.prefixes for entry in reversed(self.entries)), self.head]:
            for digest, tokens in reversed(prefixes):
                if digest in cache:
                    return tokens
        return 0

    def add_to(self, cache: set[str]) -> None:
        cache.update(digest for digest, _ in self.head)
        for entry in reversed(self.entries):
            if entry.prefixes[-1][0] in cache:
                break
            cache.update(digest for digest, _ in entry.prefixes)


def read_prompt(protocol: Protocol, body: Json, previous: Prompt | None) -> Prompt:
    system = [body.get("model"), blocks(body.get(protocol.system_key))]
    head = _extend((protocol.name, 0), [system, body.get("tools")])
    messages = as_messages(body[protocol.messages_key])
    entries: list[Entry] = []
    if previous and previous.head == head:
        for entry, message in zip(previous.entries, messages, strict=False):
            if entry.message != message:
                break
            entries.append(entry)
    end = Prompt(head, entries).end
    for message in messages[len(entries) :]:
        prefixes = _extend(end, protocol.parts(message) or [None])
        entries.append(Entry(message, protocol.read(message), end[0], prefixes))
        end = prefixes[-1]
    return Prompt(head, entries)


def _extend(start: tuple[str, int], parts: list[Any]) -> list[tuple[str, int]]:
    digest, tokens = start
    prefixes = []
    for part in parts:
        encoded = json.dumps(_unmarked(part), sort_keys=True)
        digest = hashlib.sha256((digest + encoded).encode()).hexdigest()
        tokens += (len(encoded) + 3) // 4
        prefixes.append((digest, tokens))
    return prefixes


def _unmarked(value: Any) -> Any:
    """Clients move their cache marks forward on every step, which changes no prompt."""
    if isinstance(value, dict):
        return {key: _unmarked(child) for key, child in value.items() if key != "cache_control"}
    return [_unmarked(child) for child in value] if isinstance(value, list) else value
