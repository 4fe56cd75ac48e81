"""An index of the visible text that a new result may repeat."""

from __future__ import annotations

from array import array
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import chain, compress, count, pairwise, repeat
from operator import attrgetter, is_not, or_
from typing import NamedTuple

from ctxfold.core.items import Call, Item, Unit
from ctxfold.core.surface import Surface
from ctxfold.policies.calls import read_arguments
from ctxfold.policies.fold_text import is_labelled
from ctxfold.policies.lines import MARGIN

_REACH = 400
"""Messages."""
_MOST_LINES = 20_000
"""Of one text. Later lines are neither shortened nor pointed at."""
_LONG_TEXT = 60
_SHORTEST_SOURCE = 160
_SHORTEST_ANCHOR = 4
_BEFORE_TEXT = f"{MARGIN}0123456789→:|"
_MEANING = attrgetter("number", "role", "text", "calls", "answers", "continues", "dropped")


Pairs = Sequence[int]
"""A hash of each two lines in a row, which ignores numbers, signs and indentation."""


def split(text: str) -> list[str]:
    return text.split("\n", _MOST_LINES)


def _pairs(lines: list[str]) -> Pairs:
    bare = map(str.lstrip, lines[:_MOST_LINES], repeat(_BEFORE_TEXT))
    return array("q", list(map(hash, pairwise(bare))))


class Text(NamedTuple):
    lines: list[str]
    pairs: Pairs


class Source(NamedTuple):
    text: str
    """Its lines are not kept apart, since they would take three times its memory."""
    pairs: Pairs
    item: Item
    argument: tuple[Call, str] | None
    """The call and the key, if the text is an argument."""
    ref: str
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
        lines = self.lines[len(source.pairs) + 1 >= _LONG_TEXT]
        lines.update(zip(source.pairs, count(self._starts[-1])))
        self._starts.append(self._starts[-1] + len(source.pairs))

    def place(self, line: int) -> tuple[Source, int]:
        position = bisect_right(self._starts, line) - 1
        return self._sources[position], line - self._starts[position]


class Sources:
    """Follows a surface. What it answers depends on that surface alone."""

    def __init__(self) -> None:
        self._index = _Index(0)
        self._oldest = 0
        self._pairs: dict[str, Pairs] = {}

    def look_before(self, surface: Surface, number: int) -> None:
        """Index what is visible before a message."""
        self._oldest, known = max(number - _REACH, 0), self._pairs
        if not self._oldest - _REACH < self._index.after <= self._oldest:
            self._index, self._pairs = _Index(self._oldest), {}
        units, items = _visible(surface, self._index.after, number)
        if not _begins_with(items, self._index.items):
            self._index, self._pairs = _Index(self._oldest), {}
            units, items = _visible(surface, self._oldest, number)
        new = set(items[len(self._index.items) :])
        for unit in _units_holding(units, new):
            for item in unit.items:
                if item in new and not item.dropped:
                    self._add(unit, item, known)
        self._index.items = items

    def equal_result(self, text: str) -> Item | None:
        item, number = self._index.results.get(text, (None, 0))
        return item if number > self._oldest else None

    def read(self, text: str) -> Text:
        """Split a new text. Its pairs are remembered for when it becomes a source."""
        lines = split(text)
        pairs = self._pairs[text] = self._pairs.get(text) or _pairs(lines)
        return Text(lines, pairs)

    def known_rows(self, text: Text) -> Iterator[int]:
        """Yield each row that `find` might place."""
        short, long = (map(lines.__contains__, text.pairs) for lines in self._index.lines)
        return compress(count(), map(or_, short, long))

    def find(self, text: Text, row: int, characters: int) -> list[tuple[Source, int]]:
        """Return the newest places of a line, where so many characters after it may match too."""
        if len(text.lines[row].lstrip(_BEFORE_TEXT)) < _SHORTEST_ANCHOR:
            return []
        index, pair, following = self._index, text.pairs[row], text.pairs[row + 1 : row + 2]
        is_long = len(text.lines[row + 1]) >= characters
        return [
            (source, at)
            for source, at in [index.place(lines[pair]) for lines in index.lines if pair in lines]
            if source.number > self._oldest
            and (is_long or source.pairs[at + 1 : at + 2] == following)
        ]

    def _add(self, unit: Unit, item: Item, known: dict[str, Pairs]) -> None:
        if item.answers and not item.original:
            self._index.results[item.text] = item, unit.number
        if unit.note and not is_labelled(unit):
            return
        texts: list[tuple[tuple[Call, str] | None, str]] = [(None, item.text)]
        for call in item.calls:
            if len(call.arguments) >= _SHORTEST_SOURCE:
                texts += [((call, key), text) for key, text in read_arguments(call).long]
        ref = unit.ref if unit.note else item.ref
        for origin, whole in texts:
            if len(whole) >= _SHORTEST_SOURCE and "\n" in whole:
                pairs = self._pairs[whole] = known.get(whole) or _pairs(split(whole))
                self._index.add(Source(whole, pairs, item, origin, ref, unit.number))


def _visible(surface: Surface, after: int, before: int) -> tuple[list[Unit], list[Item]]:
    """Return the units between two messages, and those of their items that precede the second."""
    start = bisect_right(surface.units, after, key=attrgetter("number"))
    units = surface.units[start : bisect_right(surface.units, before, key=attrgetter("number"))]
    items = list(chain.from_iterable(map(attrgetter("items"), units)))
    while items and items[-1].number >= before:
        items.pop()
    return units, items


def _begins_with(items: list[Item], start: list[Item]) -> bool:
    """An edit is made on a draft and again when it is committed, which gives equal items twice."""
    if items[: len(start)] == start:
        return True
    differing = compress(zip(items, start, strict=False), map(is_not, items, start))
    return len(items) >= len(start) and all(
        new.role != "note" and _MEANING(new) == _MEANING(old) for new, old in differing
    )


def _units_holding(units: list[Unit], items: set[Item]) -> list[Unit]:
    """Return the last units, from the first that holds one of `items`."""
    start = len(units)
    while start and units[start - 1].items[0] in items:
        start -= 1
    return units[max(start - 1, 0) :]
