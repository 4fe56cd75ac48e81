"""The texts of recent messages, each scanned for the strings that an agent might use again.

Those are whole lines, which it copies into edits, and names: identifiers that look like code,
paths, and long numbers. Everything is scanned in batches, by array operations.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import repeat
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ctxfold.core.items import Call, Item
from ctxfold.core.tokens import estimate
from ctxfold.policies.calls import read_arguments
from ctxfold.policies.lines import MARGIN, contents

Ints = NDArray[np.int64]
Floats = NDArray[np.floating]
Flags = NDArray[np.bool_]

_LONGEST_PASSAGE = 200_000
"""Characters. What comes after can be recalled, but is never kept in a note."""
_SHORTEST_LINE = 12
_SHORTEST_IDENTIFIER = 8
_SHORTEST_NUMBER = 4
_LONGEST_NAME = 160


class Origin(IntEnum):
    RESULT = 0
    REASONING = 1
    SHORT_ARGUMENTS = 2
    LONG_ARGUMENT = 3
    PROSE = 4
    OTHER = 5
    """The user's, the host's or our own."""


class Kind(IntEnum):
    LINE = 0
    IDENTIFIER = 1
    PATH = 2
    NUMBER = 3


class Strings(NamedTuple):
    """One column for each fact about the strings of a text, in the order of their lines."""

    key: Ints
    """Equal for equal strings. It differs between processes, so nothing is ordered by it."""
    kind: Ints
    row: Ints
    start: Ints
    size: Ints
    indent: Ints
    """This and what follows describe the line that holds the string."""
    comment: Ints
    deleted: Ints
    spaces: Ints


@dataclass(slots=True, eq=False)
class Passage:
    item: Item
    origin: Origin
    text: str
    call: Call | None = None
    files: tuple[str, ...] = ()
    argument: str = ""
    """The key of a long argument."""
    rows: int = field(init=False)
    tokens_per_character: float = field(init=False)
    table: Ints = field(init=False)
    """Its `Strings`, stacked. `scan` fills it in."""

    def __post_init__(self) -> None:
        if len(self.text) > _LONGEST_PASSAGE:
            self.text = self.text[: max(self.text.rfind("\n", 0, _LONGEST_PASSAGE), 0)]
        self.tokens_per_character = estimate(self.text) / max(len(self.text), 1)


def passages_of(item: Item) -> Iterator[Passage]:
    if call := item.answers:
        yield Passage(item, Origin.RESULT, item.text, call, read_arguments(call).files)
    elif item.text and item.role != "result":
        yield Passage(item, Origin.PROSE if item.role == "assistant" else Origin.OTHER, item.text)
    if item.reasoning:
        yield Passage(item, Origin.REASONING, item.reasoning)
    for call in item.calls:
        short, long, files = read_arguments(call)
        if short:
            yield Passage(item, Origin.SHORT_ARGUMENTS, "\n".join(short), call, files)
        for key, text in long:
            yield Passage(item, Origin.LONG_ARGUMENT, text, call, files, key)


def scan(passages: Sequence[Passage]) -> None:
    """Give each passage its table."""
    if not passages:
        return
    table = strings_in("\n".join([passage.text for passage in passages]))
    strings = Strings(*table)
    rows = np.array([passage.text.count("\n") + 1 for passage in passages])
    sizes = np.array([len(passage.text) + 1 for passage in passages])
    ends = np.searchsorted(strings.row, np.cumsum(rows))
    counts = np.diff(ends, prepend=0)
    strings.row[:] -= np.repeat(np.cumsum(rows) - rows, counts)
    strings.start[:] -= np.repeat(np.cumsum(sizes) - sizes, counts)
    start = 0
    for passage, length, end in zip(passages, rows.tolist(), ends.tolist(), strict=True):
        passage.rows, passage.table, start = length, table[:, start:end], end


def strings_in(text: str) -> Ints:
    """Return the stacked `Strings` of a text."""
    # One byte for each character keeps offsets true. The padding spares every check of a bound.
    data = np.frombuffer(f"{text}\n  ".encode("ascii", "replace"), np.uint8)
    ends = np.flatnonzero(data == ord("\n"))
    indented = contents(text)
    bare = list(map(str.lstrip, indented, repeat(MARGIN)))
    margin, start = ends - _lengths(indented), ends - _lengths(bare)
    opening, second = data[start], data[start + 1]
    comment = _among(opening, b"/#*") & _among(second, b"/ ")
    deleted = data[margin] == ord("-")

    long = np.flatnonzero(ends - start >= _SHORTEST_LINE)
    line_keys = np.fromiter(map(hash, map(str.rstrip, bare)), np.int64, len(bare))[long]
    name_start, name_end, name_kind = found = np.array(_names(data))
    # A line's own number means nothing apart from the line.
    wanted = (name_kind != Kind.NUMBER) | (name_start >= margin[np.searchsorted(ends, name_start)])
    name_start, name_end, name_kind = found[:, wanted]
    names = map(text.__getitem__, map(slice, name_start.tolist(), name_end.tolist()))
    name_keys = np.fromiter(map(hash, names), np.int64, len(name_start))

    row = np.concatenate([long, np.searchsorted(ends, name_start)])
    columns = Strings(
        key=np.concatenate([line_keys, name_keys]),
        kind=np.concatenate([np.full(len(long), Kind.LINE), name_kind]),
        row=row,
        start=np.concatenate([start[long], name_start]),
        size=np.concatenate([(ends - start)[long], name_end - name_start]),
        indent=(start - margin)[row],
        comment=comment[row].astype(np.int64),
        deleted=deleted[row].astype(np.int64),
        spaces=_count(data == ord(" "), start, ends)[row],
    )
    return np.array(columns, np.int64).take(np.argsort(row, kind="stable"), axis=1)


def _lengths(texts: list[str]) -> Ints:
    return np.fromiter(map(len, texts), np.int64, len(texts))


def _among(data: NDArray[np.uint8], characters: bytes) -> Flags:
    found: Flags = np.logical_or.reduce([data == character for character in characters])
    return found


def _between(data: NDArray[np.uint8], low: str, high: str) -> Flags:
    return (data >= ord(low)) & (data <= ord(high))


def _runs(flags: Flags) -> tuple[Ints, Ints]:
    """Return where each run of true values starts and ends. The last value must be false."""
    edges = np.flatnonzero(np.diff(flags, prepend=False))
    return edges[::2], edges[1::2]


def _count(flags: Flags, start: Ints, end: Ints) -> Ints:
    """Count the flags that are set within each span."""
    found = np.flatnonzero(flags)
    return np.searchsorted(found, end) - np.searchsorted(found, start)


def _names(data: NDArray[np.uint8]) -> tuple[Ints, Ints, Ints]:
    """Return the start, the end and the kind of each name."""
    lower, upper = _between(data, "a", "z"), _between(data, "A", "Z")
    digit, underscore = _between(data, "0", "9"), data == ord("_")
    word = lower | upper | digit | underscore
    start, end = _runs(word)
    size, numeric = end - start, digit[start]
    number = np.flatnonzero(numeric & (size >= _SHORTEST_NUMBER) & (size <= _LONGEST_NAME))
    number = number[data[start[number] - 1] != ord(".")]  # not the decimals of a measurement
    plain = np.flatnonzero(~numeric & (size >= _SHORTEST_IDENTIFIER) & (size <= _LONGEST_NAME))
    code = digit | underscore | (upper & np.roll(lower, 1))
    identifier = plain[_count(code, start[plain], end[plain]) > 0]
    path_start, path_end = _paths(data, word)
    kinds = [Kind.IDENTIFIER, Kind.NUMBER, Kind.PATH]
    return (
        np.concatenate([start[identifier], start[number], path_start]),
        np.concatenate([end[identifier], end[number], path_end]),
        np.repeat(kinds, [len(identifier), len(number), len(path_start)]),
    )


def _paths(data: NDArray[np.uint8], word: Flags) -> tuple[Ints, Ints]:
    """Find each file that has an extension, with the folder that holds it."""
    dot = data == ord(".")
    start, end = _runs(word | dot | (data == ord("-")))
    slash = data[end] == ord("/")
    folder = np.flatnonzero(slash[:-1] & ~slash[1:] & (start[1:] == end[:-1] + 1))
    start, name, end = start[folder], start[folder + 1], end[folder + 1]
    end = end - dot[end - 1]  # a full stop
    found = (_count(dot, name + 1, end) > 0) & (end - start <= _LONGEST_NAME)
    return start[found], end[found]
