"""The texts of recent messages, each with the strings that it holds."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from ctxfold.core.items import Call, Item
from ctxfold.core.tokens import estimate
from ctxfold.policies.calls import read_arguments
from ctxfold.policies.strings import Strings, strings_in

_LONGEST_PASSAGE = 200_000
"""Characters. What comes after can be recalled, but is never kept in a note."""
_WIDTHS = {"key": "i8", "kind": "i1", "comment": "i1", "deleted": "i1"}
_RECORD = np.dtype([(name, _WIDTHS.get(name, "i4")) for name in Strings._fields])


class Origin(IntEnum):
    RESULT = 0
    REASONING = 1
    SHORT_ARGUMENTS = 2
    LONG_ARGUMENT = 3
    PROSE = 4
    OTHER = 5
    """The user's, the host's or our own."""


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
    records: bytes = field(init=False)
    """Its `Strings`, packed. `scan` fills this in, and `rows`."""

    def __post_init__(self) -> None:
        if len(self.text) > _LONGEST_PASSAGE:
            self.text = self.text[: max(self.text.rfind("\n", 0, _LONGEST_PASSAGE), 0)]
        self.tokens_per_character = estimate(self.text) / max(len(self.text), 1)

    @property
    def string_count(self) -> int:
        return len(self.records) // _RECORD.itemsize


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
    """Find the strings of these passages, all in one batch."""
    if not passages:
        return
    strings = strings_in("\n".join([passage.text for passage in passages]))
    rows = np.array([passage.text.count("\n") + 1 for passage in passages])
    sizes = np.array([len(passage.text) + 1 for passage in passages])
    ends = np.searchsorted(strings.row, np.cumsum(rows))
    counts = np.diff(ends, prepend=0)
    strings.row[:] -= np.repeat(np.cumsum(rows) - rows, counts)
    strings.start[:] -= np.repeat(np.cumsum(sizes) - sizes, counts)
    records = np.empty(len(strings.key), _RECORD)
    for name, column in strings._asdict().items():
        records[name] = column
    packed, start = records.tobytes(), 0
    stops = (ends * _RECORD.itemsize).tolist()
    for passage, length, stop in zip(passages, rows.tolist(), stops, strict=True):
        passage.rows, passage.records, start = length, packed[start:stop], stop


def strings_of(passages: Iterable[Passage]) -> Strings:
    """Return the strings of scanned passages. Rows and starts count within each passage."""
    records = np.frombuffer(b"".join([passage.records for passage in passages]), _RECORD)
    return Strings(*(records[name].astype(np.int64) for name in Strings._fields))
