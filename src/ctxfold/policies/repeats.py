"""Shortens a result that repeats visible text, before it is first sent. That breaks no cache.

A run of lines that the model can already read elsewhere keeps its first line, and the rest becomes
a *pointer*. Every other line stays as it came, because agents copy from results into edits.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from ctxfold.core.draft import Draft
from ctxfold.core.edits import Mask
from ctxfold.core.items import Item
from ctxfold.core.quoting import MARK
from ctxfold.core.refs import parse_span
from ctxfold.core.surface import Surface
from ctxfold.policies.calls import gist, tool_name
from ctxfold.policies.sources import Source, Sources, Text, repeated_lines

_POINTER = re.compile(
    rf"^{re.escape(MARK)} (?P<what>the same|\d{{1,9}} more lines) as .*"
    r" \((?P<source>[mn]\d{1,9})\); recall m\d+\]$",
    re.MULTILINE,
)
_FEWEST_LINES = 3
_FEWEST_CHARACTERS = 160
_LINES_PER_POINTER = 8
"""Beyond the first, so that a result is never riddled with small gaps."""


class _Gap(NamedTuple):
    start: int
    end: int
    source: Source


def pointer(item: Item, source: Item) -> str:
    """Return the text for a result that is equal to `source`, which is visible whole."""
    return f"{MARK} the same as {_result_of(source)} ({source.ref}); recall {item.ref}]"


class Repeats:
    """One per conversation. Whatever it keeps between calls is a memo, never state."""

    def __init__(self) -> None:
        self._sources = Sources()

    def pack(self, surface: Surface, item: Item) -> str | None:
        """Return shorter text for a new result, which need not be on the surface yet."""
        if len(item.text) < _FEWEST_CHARACTERS:
            return None
        step = self._sources.look_before(surface, item.number)
        if twin := self._sources.equal_result(item.text):
            shorter = pointer(item, twin)
            return shorter if len(shorter) < len(item.text) else None
        text = self._sources.read(item.text)
        gaps = _legible(list(self._gaps(text)))
        lines = text.lines.copy()
        for start, end, source in reversed(gaps):
            where = f"{_describe(source, step)} ({source.ref})"
            lines[start:end] = [
                f"{MARK} {end - start} more lines as in {where}; recall {item.ref}]"
            ]
        shorter = "\n".join(lines) if gaps else item.text
        return shorter if len(shorter) < len(item.text) else None

    def mend(self, draft: Draft, *, whole_from: int) -> None:
        """Correct each pointer whose source has left the surface.

        A result at position `whole_from` or later gets the text back; any other keeps a ref.
        """
        surface = draft.surface
        for position, unit in enumerate(surface.units):
            if unit.note:
                continue
            for item in unit.items:
                if item.original and (broken := _broken_pointers(surface, item)):
                    if position >= whole_from:
                        text = self.pack(surface, item.original)
                    else:
                        text = _with_bare_refs(item, broken)
                    draft.apply(Mask(item.ref, text, "repeat"))

    def _gaps(self, text: Text) -> Iterator[_Gap]:
        done = 0
        for row, places in self._sources.matches(text):
            if row < done:
                continue
            count, source = max(
                ((repeated_lines(text, row, source.text, at), source) for source, at in places),
                key=lambda match: match[0],
            )
            start, end = row + 1, row + count
            if (
                end - start >= _FEWEST_LINES
                and sum(map(len, text.lines[start:end])) >= _FEWEST_CHARACTERS
            ):
                yield _Gap(start, end, source)
                done = end


def _legible(gaps: list[_Gap]) -> list[_Gap]:
    """Give up the smallest gaps until the rest are long enough on average."""
    kept = sorted(gaps, key=lambda gap: gap.start - gap.end)
    lines = sum(gap.end - gap.start for gap in kept)
    while lines < _LINES_PER_POINTER * (len(kept) - 1):
        smallest = kept.pop()
        lines -= smallest.end - smallest.start
    return sorted(kept, key=lambda gap: gap.start)


def _result_of(item: Item) -> str:
    call = item.answers
    return f"the result of {tool_name(call)} {gist(call)}".rstrip() if call else "a result"


def _describe(source: Source, step: int) -> str:
    """Say where a source is in words, since the model sees no ref on it."""
    item, back = source.item, step - source.step
    if item.role == "note":
        return "ctxfold's note above"
    if source.call:
        what = f"your call {tool_name(source.call)} {gist(source.call)}".rstrip()
    elif item.role == "result":
        what = _result_of(item)
    else:
        what = "your reply" if item.role == "assistant" else f"the {item.role} message"
    return f"{what}, {back} step{'s' * (back > 1)} back" if back else f"{what} just above"


def _broken_pointers(surface: Surface, item: Item) -> list[re.Match[str]]:
    found = [match for match in _POINTER.finditer(item.text) if not _holds(surface, match)]
    if not found:
        return []
    imitations = set(item.unmasked.text.split("\n"))
    return [match for match in found if match[0] not in imitations]


def _holds(surface: Surface, match: re.Match[str]) -> bool:
    """Tell whether a pointer's source still shows what it showed."""
    ref = match["source"]
    if not (span := parse_span(ref)):
        return ref in surface.notes and ref not in surface.hidden_by
    source = surface.shown(span[0]) if 0 < span[0] <= len(surface.transcript) else None
    if source is None or source.original is None:
        return source is not None
    if match["what"] == "the same":
        return False
    # The source has gaps of its own. It serves while it shows the line above this pointer, and
    # as many lines after it.
    above = match.string[match.string.rfind("\n", 0, match.start() - 1) + 1 : match.start() - 1]
    return Text(source.text).has_run(above, int(match["what"].split()[0]))


def _with_bare_refs(item: Item, broken: list[re.Match[str]]) -> str:
    parts, done = [], 0
    for match in broken:
        what = "result" if match["what"] == "the same" else match["what"]
        parts += [item.text[done : match.start()], f"{MARK} {what} hidden; recall {item.ref}]"]
        done = match.end()
    return "".join([*parts, item.text[done:]])
