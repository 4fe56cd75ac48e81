"""Scans text for the strings that an agent might use again.

Those are whole lines, which it copies into edits, and names: identifiers that look like code,
paths, and long numbers. It works on arrays of characters, with no Python object for any string.
"""

from __future__ import annotations

from enum import IntEnum
from itertools import repeat
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ctxfold.policies.lines import GUTTER, MARGIN

Ints = NDArray[np.int64]
Floats = NDArray[np.floating]
Flags = NDArray[np.bool_]
_Characters = NDArray[np.uint8]

_SHORTEST_LINE = 12
_SHORTEST_IDENTIFIER = 8
_SHORTEST_NUMBER = 4
_LONGEST_NAME = 160
_WORD = 8
"""Characters that are hashed at once."""
_SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)


class Kind(IntEnum):
    LINE = 0
    IDENTIFIER = 1
    PATH = 2
    NUMBER = 3


class Strings(NamedTuple):
    """One column for each fact about the strings of a text, in the order of their lines."""

    key: Ints
    """A hash of the string."""
    kind: Ints
    row: Ints
    start: Ints
    size: Ints
    indent: Ints
    """This and what follows describe the line that holds the string."""
    comment: Ints
    deleted: Ints
    spaces: Ints


def strings_in(text: str) -> Strings:
    data = _characters(text)
    ends = np.flatnonzero(data == ord("\n"))
    margin = _after_gutters(text, data, ends)
    start = _skip(_among(data, MARGIN), margin)
    comment = _among(data[start], "/#*") & _among(data[start + 1], "/ ")
    deleted = data[margin] == ord("-")

    long = np.flatnonzero(ends - start >= _SHORTEST_LINE)
    names = np.array(_names(data))
    name_row = np.searchsorted(ends, names[0])
    # A line's own number means nothing apart from the line.
    wanted = (names[2] != Kind.NUMBER) | (names[0] >= margin[name_row])
    name_start, name_end, name_kind = names[:, wanted]

    row = np.concatenate([long, name_row[wanted]])
    order = np.argsort(row, kind="stable")

    def column(of_lines: Ints, of_names: Ints) -> Ints:
        joined: Ints = np.concatenate([of_lines, of_names])[order]
        return joined

    row, first = row[order], column(start[long], name_start)
    last = column(_before_blanks(text, data, start[long], ends[long]), name_end)
    return Strings(
        key=_hashes(data, first, last),
        kind=column(np.full(len(long), Kind.LINE), name_kind),
        row=row,
        start=first,
        size=column(ends[long], name_end) - first,
        indent=(start - margin)[row],
        comment=comment[row].astype(np.int64),
        deleted=deleted[row].astype(np.int64),
        spaces=_count(data == ord(" "), start, ends)[row],
    )


def _characters(text: str) -> _Characters:
    """Return one byte for each character, so that offsets stay true. Padding spares bounds."""
    data = np.frombuffer(bytearray(f"{text}\n{' ' * _WORD}", "ascii", "replace"), np.uint8)
    if not text.isascii():
        points = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)
        wide = np.flatnonzero(points > 127)
        data[wide] = np.where(points[wide] == ord("→"), ord("|"), 128 + points[wide] % 127)
    return data


def _after_gutters(text: str, data: _Characters, ends: Ints) -> Ints:
    """Return where each line goes on after its path and number."""
    starts = np.concatenate([[0], ends[:-1] + 1])
    digits = np.flatnonzero(_between(data, "0", "9"))
    numbers = digits[_among(data[digits + 1], "\t:|-")]
    rows = np.flatnonzero(np.bincount(np.searchsorted(ends, numbers)))
    tried = starts[rows].tolist()
    gutters = zip(map(GUTTER.match, repeat(text), tried), tried, strict=True)
    starts[rows] = [gutter.end() if gutter else start for gutter, start in gutters]
    return starts


def _skip(flags: Flags, start: Ints) -> Ints:
    """Return, for each start, the first position from there on that is not flagged."""
    stops = np.append(np.flatnonzero(flags[:-1] > flags[1:]) + 1, len(flags))
    return np.where(flags[start], stops[np.searchsorted(stops, start)], start)


def _before_blanks(text: str, data: _Characters, start: Ints, end: Ints) -> Ints:
    """Return where each span ends without its trailing white space."""
    padded, end = np.flatnonzero(data[end - 1] <= ord(" ")), end.copy()
    spans = zip(start[padded].tolist(), end[padded].tolist(), strict=True)
    end[padded] = [first + len(text[first:last].rstrip()) for first, last in spans]
    return end


def _hashes(data: _Characters, start: Ints, end: Ints) -> Ints:
    """Sum the words of each span, each scrambled together with how much of the span is left."""
    words_at = np.ndarray(len(data) - _WORD + 1, "<u8", data, strides=1)
    counts = np.maximum(end - start - 1, 0) // _WORD + 1
    firsts = np.cumsum(counts) - counts
    places = np.repeat(start - _WORD * firsts, counts) + _WORD * np.arange(counts.sum())
    left = (np.repeat(end, counts) - places).astype(np.uint64)
    words = words_at[places] << (8 * (_WORD - np.minimum(left, _WORD)))
    words += left * _SCRAMBLE
    for _ in range(2):
        words ^= words >> 32
        words *= _SCRAMBLE
    hashes: Ints = np.add.reduceat(words, firsts).view(np.int64)
    return hashes


def _among(data: _Characters, characters: str) -> Flags:
    found: Flags = data == ord(characters[0])
    for character in characters[1:]:
        found |= data == ord(character)
    return found


def _between(data: _Characters, low: str, high: str) -> Flags:
    return data - np.uint8(ord(low)) <= ord(high) - ord(low)  # what is lower wraps around


def _runs(flags: Flags) -> tuple[Ints, Ints]:
    """Return where each run of true values starts and ends. The last value must be false."""
    edges = np.flatnonzero(np.diff(flags, prepend=False))
    return edges[::2], edges[1::2]


def _count(flags: Flags, start: Ints, end: Ints) -> Ints:
    """Count the flags that are set within each span. The spans are in order and apart."""
    sums = np.add.reduceat(flags.view(np.uint8), np.column_stack([start, end]).ravel(), dtype="i4")
    return np.where(start < end, sums[::2], 0).astype(np.int64)


def _names(data: _Characters) -> tuple[Ints, Ints, Ints]:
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


def _paths(data: _Characters, word: Flags) -> tuple[Ints, Ints]:
    """Find each file that has an extension, with the folder that holds it."""
    dot = data == ord(".")
    start, end = _runs(word | dot | (data == ord("-")))
    slash = data[end] == ord("/")
    folder = np.flatnonzero(slash[:-1] & ~slash[1:] & (start[1:] == end[:-1] + 1))
    start, name, end = start[folder], start[folder + 1], end[folder + 1]
    end = end - dot[end - 1]  # a full stop
    found = (_count(dot, name + 1, end) > 0) & (end - start <= _LONGEST_NAME)
    return start[found], end[found]
