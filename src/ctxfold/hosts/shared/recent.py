"""A mapping that forgets what was used longest ago, so that a server's memory stays bounded."""

from __future__ import annotations

import threading
from collections.abc import Hashable
from operator import itemgetter
from typing import Generic, TypeVar

from cachetools import LRUCache

T = TypeVar("T")
MOST_MESSAGES = 100_000


class Recent(Generic[T]):
    """Holds `most` entries and `MOST_MESSAGES` messages, or else only the newest. Thread-safe."""

    def __init__(self, most: int) -> None:
        self._most, self._lock = most, threading.Lock()
        self._entries: LRUCache[Hashable, tuple[T, int]] = LRUCache(MOST_MESSAGES, itemgetter(1))

    def get(self, key: Hashable) -> T | None:
        with self._lock:
            return self._entries.get(key, (None, 0))[0]

    def put(self, key: Hashable, value: T, messages: int) -> None:
        with self._lock:
            self._entries.pop(key, None)
            self._entries[key] = value, min(messages, MOST_MESSAGES)
            while len(self._entries) > self._most:
                self._entries.popitem()

    def pop(self, key: Hashable) -> T | None:
        with self._lock:
            return self._entries.pop(key, (None, 0))[0]
