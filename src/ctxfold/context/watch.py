"""Vouches quickly for long stretches of a history that are exactly as they were.

Comparing every message with its copy walks two scattered trees, and on a long history that is most
of a step. But most callers pass the same objects again. For a stretch of those, one flat list of
all that their containers hold, which the interpreter gathers in one call, shows any change.
"""

from __future__ import annotations

import gc
from collections.abc import Iterator, Sequence
from itertools import chain, islice, repeat
from operator import is_
from typing import Any

from ctxfold.formats import Format

_STRETCH = 128
_MOST_NEW_STRETCHES = 8
"""In one step, so that opening a long history is not made slower."""
_BOUNDARY = (object(),)
"""Stands between containers, or a value could move from one to the next unseen."""


class _Stretch:
    __slots__ = ("_dicts", "_holders", "_keys", "_messages", "_values")

    def __init__(self, messages: Sequence[Any], format: Format) -> None:
        holders = list(_holders(messages, format.unsent)) if format.mutable else []
        self._messages = messages
        self._holders = tuple(chain.from_iterable(zip(holders, repeat(_BOUNDARY))))
        self._dicts = [holder for holder in holders if isinstance(holder, dict)]
        self._values, self._keys = self._read()

    def is_intact(self, messages: Sequence[Any]) -> bool:
        return self._messages == messages and self._read() == (self._values, self._keys)

    def _read(self) -> tuple[list[Any], list[Any]]:
        # The values come first: that one call brings the containers into the processor's cache.
        return gc.get_referents(*self._holders), list(chain.from_iterable(self._dicts))


class Watch:
    def __init__(self, format: Format) -> None:
        self._format = format
        self._stretches: dict[int, _Stretch] = {}
        self._previous: Sequence[Any] = ()

    def doubtful(self, history: Sequence[Any], known: int) -> Iterator[slice]:
        """Yield the parts of the first `known` messages that may have changed."""
        for start in range(0, known, _STRETCH):
            part, stretch = slice(start, min(start + _STRETCH, known)), self._stretches.get(start)
            if not (stretch and stretch.is_intact(history[part])):
                self._stretches.pop(start, None)
                yield part

    def settle(self, history: Sequence[Any], kept: int) -> None:
        """Take `history` as the new truth, of which the first `kept` messages were known."""
        whole = kept - kept % _STRETCH
        self._stretches = {at: stretch for at, stretch in self._stretches.items() if at < whole}
        # A caller who passes fresh copies every time would pay for stretches and never use one.
        free = (at for at in range(0, whole, _STRETCH) if at not in self._stretches)
        parts = (slice(at, at + _STRETCH) for at in free)
        again = (part for part in parts if _are_same(history[part], self._previous[part]))
        for part in islice(again, _MOST_NEW_STRETCHES):
            self._stretches[part.start] = _Stretch(history[part], self._format)
        self._previous = history


def _are_same(these: Sequence[Any], those: Sequence[Any]) -> bool:
    return len(these) == len(those) and all(map(is_, these, those))


def _holders(messages: Sequence[Any], unsent: frozenset[str]) -> Iterator[Any]:
    """Yield every container and object within the messages, as deep as a witness looks."""
    for message in messages:
        if type(message) is dict:
            yield message
            yield from _within([value for key, value in message.items() if key not in unsent])
        else:
            yield from _within([message])


def _within(stack: list[Any]) -> Iterator[Any]:
    while stack:
        if type(value := stack.pop()) is str:
            continue
        if isinstance(value, dict | list | tuple):
            stack += value.values() if isinstance(value, dict) else value
        elif getattr(value, "__dict__", None):
            stack += vars(value), getattr(value, "__pydantic_extra__", None)
        else:
            continue
        yield value
