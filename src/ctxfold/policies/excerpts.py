"""Writes out the lines and names that a fold keeps, so that a model can tell what each is."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from ctxfold.core.quoting import one_line
from ctxfold.policies.calls import gist, tool_name
from ctxfold.policies.lines import read_line
from ctxfold.policies.passages import Origin, Passage
from ctxfold.policies.strings import Kind

GAP = "…"
_SMALL_GAP_LINES = 4
_SMALL_GAP_CHARACTERS = 24
"""Braces and blank lines cost little more than the mark of a gap, and keep code readable."""


class Choice(NamedTuple):
    passage: Passage
    kind: int
    row: int
    start: int
    size: int


def excerpts(choices: Sequence[Choice]) -> str:
    """Quote lines under their sources, oldest first; then short arguments; then names by file."""
    quoted: list[str] = []
    arguments: list[str] = []
    lines = (choice for choice in choices if choice.kind == Kind.LINE)
    for passage, group in groupby(lines, attrgetter("passage")):
        text, rows = passage.text.split("\n"), [choice.row for choice in group]
        if passage.origin == Origin.SHORT_ARGUMENTS:
            arguments += [text[row] for row in rows]
        else:
            quoted += [f"From {_source(passage)}:", *_quote(text, rows)]
    if arguments:
        quoted += ["Arguments of your calls:", *arguments]
    return "\n".join([*quoted, *_names(choices)])


def _source(passage: Passage) -> str:
    ref, call = passage.item.ref, passage.call
    if not call:
        return f"{ref}, {'your reasoning' if passage.origin == Origin.REASONING else 'a message'}"
    about = passage.files[0] if len(passage.files) == 1 else gist(call)
    if passage.origin == Origin.RESULT:
        return f"{ref}, {about or tool_name(call)}"
    return f"{ref}, your {one_line(passage.argument, 24) or 'input'} for {about}"


def _quote(text: list[str], rows: list[int]) -> Iterator[str]:
    """Yield the lines with their indentation. Each run gives its path and its number once."""
    last, path = -1, None
    for row in rows:
        begins = last < 0 or (row > last + 1 and not _is_small(text[last + 1 : row]))
        if begins and last >= 0:
            yield GAP
        previous = None if begins else read_line(text[last]).number
        for line in map(read_line, text[row if begins else last + 1 : row + 1]):
            if line.path and line.path != path:
                yield f"{line.path}:"
                path, previous = line.path, None
            counted = line.number is None or line.number - 1 == previous
            yield line.content if counted else f"{line.number}:{line.content}"
            previous = line.number
        last = row


def _is_small(gap: list[str]) -> bool:
    return len(gap) <= _SMALL_GAP_LINES and (
        sum(len(read_line(line).content.strip()) for line in gap) <= _SMALL_GAP_CHARACTERS
    )


def _names(choices: Sequence[Choice]) -> Iterator[str]:
    by_source: dict[str, list[str]] = {}
    for passage, kind, _, start, size in choices:
        if kind != Kind.LINE:
            source = passage.files[0] if passage.files else passage.item.ref
            by_source.setdefault(source, []).append(passage.text[start : start + size])
    if by_source:
        yield "Bare names, by file or ref; recall before you rely on one:"
    for source, names in by_source.items():
        yield f"{source}: {' '.join(names)}"
