"""An index of the visible text that a new result may repeat."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from itertools import chain, compress, count, pairwise, repeat
from operator import attrgetter
from typing import NamedTuple

from ctxfold.core.items import Call, Item, Unit
from ctxfold.core.quoting import MARK
from ctxfold.core.surface import Surface
from ctxfold.policies.lines import MARGIN, read_line

_REACH = 384
"""Messages. The reach moves in strides of `_STRIDE`, so that the index is seldom rebuilt."""
_STRIDE = 128
_MOST_LINES = 20_000
"""Of one text. Later lines are neither shortened nor pointed at."""
_SHORTEST_SOURCE = 160
_SHORTEST_ANCHOR = 4
_FIRST_NUMBER_TO_KEEP = 1_000
"""From here on a leading number may be a year, a port or an id, and is never left to counting."""
_BEFORE_TEXT = f"{MARGIN}0123456789→:|"


class Text:
    """Lines, and their keys: what is left of each without number, sign and indentation."""

    __slots__ = ("keys", "lines", "pairs")

    def __init__(self, text: str) -> None:
        self.lines = text.split("\n", _MOST_LINES)
        self.keys = list(map(str.lstrip, self.lines[:_MOST_LINES], repeat(_BEFORE_TEXT)))
        self.pairs = list(map(hash, pairwise(self.keys)))

    def has_run(self, first: str, length: int) -> bool:
        """Tell whether a line like `first` is followed by `length` lines, none of them ours."""
        rows = compress(count(1), map(first.lstrip(_BEFORE_TEXT).__eq__, self.keys))
        runs = (self.lines[row : row + length] for row in rows)
        return any(len(run) == length and MARK not in "".join(run) for run in runs)


class Source(NamedTuple):
    text: Text
    item: Item
    call: Call | None
    """If the text is one of its arguments."""
    ref: str
    step: int


class Sources:
    """Follows a surface. What it answers depends on that surface alone."""

    def __init__(self) -> None:
        self._items: list[Item] = []
        self._sources: list[Source] = []
        self._starts: list[int] = []
        """Where each source begins, were all their lines numbered through."""
        self._lines = 0
        self._latest: dict[int, int] = {}
        self._earliest: dict[int, int] = {}
        self._results: dict[str, Item] = {}
        self._texts: dict[str, Text] = {}

    def look_before(self, surface: Surface, number: int) -> int:
        """Index what is visible before a message, and return the step that it belongs to."""
        oldest = (number - _REACH) // _STRIDE * _STRIDE
        start = bisect_right(surface.units, oldest, key=attrgetter("last"))
        units = surface.units[start : bisect_right(surface.units, number, key=attrgetter("number"))]
        items = list(chain.from_iterable(map(attrgetter("items"), units)))
        while items and items[-1].number >= number:
            items.pop()
        known = self._texts
        if items[: len(self._items)] != self._items:
            self._forget()
        new = set(items[len(self._items) :])
        for unit in _units_holding(units, new):
            for item in unit.items:
                if item in new and not item.dropped:
                    self._add(unit, item, known)
        self._items = items
        return units[-1].step if units else 0

    def read(self, text: str) -> Text:
        """Split a text, and remember that until the index is next rebuilt."""
        if (known := self._texts.get(text)) is None:
            known = self._texts[text] = Text(text)
        return known

    def equal_result(self, text: str) -> Item | None:
        return self._results.get(text)

    def matches(self, text: Text) -> Iterator[tuple[int, Iterator[tuple[Source, int]]]]:
        """Yield each row at which two lines were seen before, with places where they were."""
        for row in compress(count(), map(self._latest.__contains__, text.pairs)):
            if len(text.keys[row]) >= _SHORTEST_ANCHOR:
                pair = text.pairs[row]
                lines = dict.fromkeys((self._latest[pair], self._earliest[pair]))
                yield row, map(self._place, lines)

    def _place(self, line: int) -> tuple[Source, int]:
        index = bisect_right(self._starts, line) - 1
        return self._sources[index], line - self._starts[index]

    def _forget(self) -> None:
        self._items, self._sources, self._starts = [], [], []
        self._latest, self._earliest, self._results, self._texts = {}, {}, {}, {}

    def _add(self, unit: Unit, item: Item, known: dict[str, Text]) -> None:
        if item.answers and not item.original:
            self._results[item.text] = item
        texts: list[tuple[Call | None, str]] = [(None, item.text)]
        for call in item.calls:
            if len(call.arguments) >= _SHORTEST_SOURCE:
                texts += [(call, text) for _, text in call.strings()]
        for origin, whole in texts:
            if len(whole) < _SHORTEST_SOURCE or "\n" not in whole:
                continue
            text = self._texts[whole] = known.get(whole) or Text(whole)
            ref = unit.ref if unit.note else item.ref
            self._sources.append(Source(text, item, origin, ref, unit.step))
            self._starts.append(self._lines)
            lines = range(self._lines, self._lines + len(text.pairs))
            self._latest.update(zip(text.pairs, lines, strict=True))
            list(map(self._earliest.setdefault, text.pairs, lines))
            self._lines += len(text.keys)


def _units_holding(units: list[Unit], items: set[Item]) -> list[Unit]:
    """Return the last units, from the first that holds one of `items`."""
    start = len(units)
    while start and units[start - 1].items[0] in items:
        start -= 1
    return units[max(start - 1, 0) :]


def repeated_lines(text: Text, row: int, source: Text, at: int) -> int:
    """Count the lines from `row` that a reader can rebuild from the first and from the source.

    Either they are equal to the source's, or each differs from it just as the first does: by a
    number that counts up, a sign, or a change of indentation.
    """
    length = 0
    most = min(len(text.keys) - row, len(source.keys) - at)
    while length < most and text.keys[row + length] == source.keys[at + length]:
        if text.keys[row + length].startswith(MARK):
            break
        length += 1
    new, old = text.lines[row : row + length], source.lines[at : at + length]
    if new == old:
        return length
    equal = next(index for index in range(length) if new[index] != old[index])
    return max(equal, _shifted_lines(new, old))


def _shifted_lines(new: list[str], old: list[str]) -> int:
    first, model = read_line(new[0]), read_line(old[0]).content
    shared = len(first.content.lstrip(MARGIN))
    while shared < min(len(first.content), len(model)) and first.content[~shared] == model[~shared]:
        shared += 1
    added, removed = first.content[: len(first.content) - shared], len(model) - shared
    if added.strip(MARGIN) or removed < 0:
        return 0
    signs = " \t-" if "-" in model[:removed] else " \t+"
    for offset, (line, original) in enumerate(zip(map(read_line, new), old, strict=True)):
        number = None if first.number is None else first.number + offset
        _, old_number, content = read_line(original)
        # Where the margins differ, a list's dash could be taken for the sign of a diff.
        same_margin = not (added or removed) and (number is None) == (old_number is None)
        if (
            (line.path, line.number) != (first.path, number)
            or (number or 0) >= _FIRST_NUMBER_TO_KEEP
            or content[:removed].strip(signs)
            or (not same_margin and content[removed:].lstrip().startswith(("+", "-")))
            or line.content.rstrip() != (added + content[removed:]).rstrip()
        ):
            return offset
    return len(new)
