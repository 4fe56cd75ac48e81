"""A mapping that forgets its oldest entries, so that a server's memory stays bounded."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

T = TypeVar("T")
MOST_MESSAGES = 100_000


class Recent(Generic[T]):
    """Holds `most` entries and `MOST_MESSAGES` messages, or else only the newest. Thread-safe."""

    def __init__(self, most: int) -> None:
        self._most, self._messages = most, 0
        self._entries: OrderedDict[Hashable, tuple[T, int]] = OrderedDict()
        self._lock = threading.RLock()

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: Hashable) -> T | None:
        return self._entries.get(key, (None, 0))[0]

    def pop(self, key: Hashable) -> T | None:
        with self._lock:
            value, messages = self._entries.pop(key, (None, 0))
            self._messages -= messages
            return value

    def put(self, key: Hashable, value: T, messages: int) -> None:
        with self._lock:
            self.pop(key)
            self._entries[key] = value, messages
            self._messages += messages
            while len(self) > self._most or (len(self) > 1 and self._messages > MOST_MESSAGES):
                self.pop(next(iter(self._entries)))
