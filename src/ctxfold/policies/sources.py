"""An index of the visible text that a new result may repeat."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from itertools import chain, compress, count, pairwise, repeat
from operator import attrgetter, or_
from typing import NamedTuple

from ctxfold.core.items import Call, Item, Unit
from ctxfold.core.surface import Surface
from ctxfold.policies.calls import read_arguments
from ctxfold.policies.lines import MARGIN

_REACH = 400
"""Messages."""
_MOST_LINES = 20_000
"""Of one text. Later lines are neither shortened nor pointed at."""
_LONG_TEXT = 60
_SHORTEST_SOURCE = 160
_SHORTEST_ANCHOR = 4
_BEFORE_TEXT = f"{MARGIN}0123456789→:|"


class Text:
    """Lines, and a hash of each two in a row that ignores numbers, signs and indentation."""

    __slots__ = ("lines", "pairs")

    def __init__(self, text: str) -> None:
        self.lines = text.split("\n", _MOST_LINES)
        bare = map(str.lstrip, self.lines[:_MOST_LINES], repeat(_BEFORE_TEXT))
        self.pairs = list(map(hash, pairwise(bare)))


class Source(NamedTuple):
    text: Text
    item: Item
    call: Call | None
    """If the text is one of its arguments."""
    ref: str
    step: int
    number: int
    """The first message of its unit."""


class _Index:
    """The newest place of each pair of lines, among items added in the order of the surface."""

    def __init__(self, after: int) -> None:
        self.after = after
        """It begins with the first unit that begins after this message."""
        self.items: list[Item] = []
        self.results: dict[str, tuple[Item, int]] = {}
        self.lines: tuple[dict[int, int], dict[int, int]] = {}, {}
        """By pair, in short texts and in long, lest a snippet hide the file that it came from.

        The lines of all sources are numbered through.
        """
        self._sources: list[Source] = []
        self._starts = [0]

    def add(self, source: Source) -> None:
        self._sources.append(source)
        lines = self.lines[len(source.text.lines) >= _LONG_TEXT]
        lines.update(zip(source.text.pairs, count(self._starts[-1])))
        self._starts.append(self._starts[-1] + len(source.text.lines))

    def place(self, line: int) -> tuple[Source, int]:
        position = bisect_right(self._starts, line) - 1
        return self._sources[position], line - self._starts[position]


class Sources:
    """Follows a surface. What it answers depends on that surface alone."""

    def __init__(self) -> None:
        self._index = _Index(0)
        self._horizon = 0
        self._texts: dict[str, Text] = {}

    def look_before(self, surface: Surface, number: int) -> int:
        """Index what is visible before a message, and return the step that it belongs to."""
        self._horizon, known = max(number - _REACH, 0), self._texts
        if not self._horizon - _REACH < self._index.after <= self._horizon:
            self._index, self._texts = _Index(self._horizon), {}
        units, items = _visible(surface, self._index.after, number)
        if items[: len(self._index.items)] != self._index.items:
            self._index, self._texts = _Index(self._horizon), {}
            units, items = _visible(surface, self._horizon, number)
        new = set(items[len(self._index.items) :])
        for unit in _units_holding(units, new):
            for item in unit.items:
                if item in new and not item.dropped:
                    self._add(unit, item, known)
        self._index.items = items
        return units[-1].step if units else 0

    def read(self, text: str) -> Text:
        """Split a text, and remember that until the index is next rebuilt."""
        if (known := self._texts.get(text)) is None:
            known = self._texts[text] = Text(text)
        return known

    def equal_result(self, text: str) -> Item | None:
        item, number = self._index.results.get(text, (None, 0))
        return item if number > self._horizon else None

    def known_rows(self, text: Text) -> Iterator[int]:
        """Yield each row that `find` might place."""
        short, long = (map(lines.__contains__, text.pairs) for lines in self._index.lines)
        return compress(count(), map(or_, short, long))

    def find(self, text: Text, row: int) -> list[tuple[Source, int]]:
        """Return the newest places of this line and the next, unless the line says too little."""
        if len(text.lines[row].lstrip(_BEFORE_TEXT)) < _SHORTEST_ANCHOR:
            return []
        index, pair = self._index, text.pairs[row]
        places = [index.place(lines[pair]) for lines in index.lines if pair in lines]
        return [(source, at) for source, at in places if source.number > self._horizon]

    def _add(self, unit: Unit, item: Item, known: dict[str, Text]) -> None:
        if item.answers and not item.original:
            self._index.results[item.text] = item, unit.number
        texts: list[tuple[Call | None, str]] = [(None, item.text)]
        for call in item.calls:
            if len(call.arguments) >= _SHORTEST_SOURCE:
                texts += [(call, text) for _, text in read_arguments(call).long]
        ref = unit.ref if unit.note else item.ref
        for origin, whole in texts:
            if len(whole) >= _SHORTEST_SOURCE and "\n" in whole:
                text = self._texts[whole] = known.get(whole) or Text(whole)
                self._index.add(Source(text, item, origin, ref, unit.step, unit.number))


def _visible(surface: Surface, after: int, before: int) -> tuple[list[Unit], list[Item]]:
    """Return the units between two messages, and those of their items that precede the second."""
    start = bisect_right(surface.units, after, key=attrgetter("number"))
    units = surface.units[start : bisect_right(surface.units, before, key=attrgetter("number"))]
    items = list(chain.from_iterable(map(attrgetter("items"), units)))
    while items and items[-1].number >= before:
        items.pop()
    return units, items


def _units_holding(units: list[Unit], items: set[Item]) -> list[Unit]:
    """Return the last units, from the first that holds one of `items`."""
    start = len(units)
    while start and units[start - 1].items[0] in items:
        start -= 1
    return units[max(start - 1, 0) :]
