"""A transcript whose older items are read from their messages only when they are needed."""

from __future__ import annotations

from bisect import bisect_right
from collections import UserList
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple, cast

from ctxfold.core.items import Item


class Outline(NamedTuple):
    """What a surface found out about each item, and its message alone does not tell."""

    counts: list[int]
    """The items of each message."""
    distances: list[int]
    """For each item, how far back the reply is whose call it answers; 0 if there is none."""
    calls: list[int]
    """Which of that reply's calls it is."""
    repairs: dict[int, tuple[str, bool]]
    """By index, `repair` and `dropped`."""


class Transcript(UserList[Item]):
    def __init__(self, outline: Outline, read: Callable[[int], list[Item]]) -> None:
        """`read` returns the items of the message at an index."""
        self.outline, self._read = outline, read
        self._starts = list(accumulate(outline.counts, initial=0))
        self.data = cast("list[Item]", [None] * len(outline.distances))

    def __getitem__(self, place: Any) -> Any:
        indices = range(len(self.data))[place]
        if isinstance(indices, int):
            return self.data[indices] or self._load(indices)
        return [self.data[index] or self._load(index) for index in indices]

    def _load(self, wanted: int) -> Item:
        outline, origin = self.outline, bisect_right(self._starts, wanted) - 1
        for index, item in enumerate(self._read(origin), self._starts[origin]):
            item.origin, item.origin_size, item.number = origin, outline.counts[origin], index + 1
            item.repair, item.dropped = outline.repairs.get(index, ("", False))
            if distance := outline.distances[index]:
                item.answers = self[index - distance].calls[outline.calls[index]]
            self.data[index] = item
        return self.data[wanted]


def outline_of(transcript: Sequence[Item], end: int) -> Outline:
    """Describe the first `end` items, without reading those that have an outline already."""
    known = transcript.outline if isinstance(transcript, Transcript) else Outline([], [], [], {})
    counts, distances, calls = known.counts[:], known.distances[:], known.calls[:]
    repairs, made = known.repairs.copy(), dict[int, tuple[int, int]]()
    start = len(distances)
    while start and transcript[start - 1].role == "assistant":  # its results may follow
        start -= 1
    for index, item in enumerate(transcript[start:end], start):
        made.update({id(call): (index, which) for which, call in enumerate(item.calls)})
        if index < len(distances):
            continue
        reply, which = made[id(item.answers)] if item.answers else (index, 0)
        distances.append(index - reply)
        calls.append(which)
        if item.origin == len(counts):
            counts.append(0)
        counts[-1] += 1
        if item.repair:
            repairs[index] = item.repair, item.dropped
    return Outline(counts, distances, calls, repairs)
