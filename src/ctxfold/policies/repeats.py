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
from ctxfold.core.items import Call, Item
from ctxfold.core.quoting import MARK
from ctxfold.core.refs import parse_span
from ctxfold.core.surface import Surface
from ctxfold.policies.calls import gist, tool_name
from ctxfold.policies.lines import repeated_lines
from ctxfold.policies.sources import Source, Sources, Text, split

_POINTER = re.compile(
    rf"^{re.escape(MARK)} (?P<what>the same|\d{{1,9}} more lines) as .*"
    r" \((?P<source>[mn]\d{1,9})\)(?:; [\w-]+ m\d+)?\]$",
    re.MULTILINE,
)
_OTHER_CUT = re.compile(rf"{re.escape(MARK)} (?!\d{{1,9}} more lines )")
_FEWEST_CHARACTERS = 130
_LONGEST_SHARE = 0.95
"""Of the original. A smaller gain is not worth a gap, nor a second copy to hold and to store."""
_LINES_PER_POINTER = 8
"""Beyond the first, so that a result is never riddled with small gaps."""


class _Gap(NamedTuple):
    start: int
    end: int
    source: Source


def pointer(item: Item, source: Item, recall: str) -> str:
    """Return the text for a result that is equal to `source`, which is visible whole."""
    what = f"the result of {_name(source.answers)}" if source.answers else "an earlier result"
    return f"{MARK} the same as {what} ({source.ref}); {recall} {item.ref}]"


class Repeats:
    """One per conversation. Whatever it keeps between calls is a memo, never state."""

    def __init__(self, recent_steps: int) -> None:
        self._sources, self._recent_steps = Sources(), max(recent_steps, 1)

    def pack(self, surface: Surface, item: Item) -> str | None:
        """Return shorter text for a new result, which need not be on the surface yet."""
        if len(item.text) < _FEWEST_CHARACTERS:
            return None
        step = self._sources.look_before(surface, item.number)
        if twin := self._sources.equal_result(item.text):
            shorter = pointer(item, twin, surface.names.recall)
            return shorter if len(shorter) < len(item.text) else None
        text = self._sources.read(item.text)
        if not (gaps := _legible(list(self._gaps(text)))):
            return None
        shorter = "\n".join(_with_pointers(text.lines, gaps, item, step, surface.names.recall))
        return shorter if len(shorter) < _LONGEST_SHARE * len(item.text) else None

    def mend(self, draft: Draft, keep_recent_whole: bool = False) -> None:
        """Correct each pointer whose source has left the surface.

        The result keeps a ref, or gets the text back if it is recent and is to be kept whole.
        """
        surface = draft.surface
        whole_from = surface.recent_start(self._recent_steps if keep_recent_whole else 0)
        for position, unit in enumerate(surface.units):
            if unit.note:
                continue
            for item in unit.items:
                if item.original and (broken := _broken_pointers(surface, item)):
                    if position >= whole_from:
                        text = self.pack(surface, item.original)
                    else:
                        text = _with_bare_refs(item, broken, surface.names.recall)
                    draft.apply(Mask(item.ref, text, "repeat"))

    def _gaps(self, text: Text) -> Iterator[_Gap]:
        done, lines_of = 0, dict[str, list[str]]()
        for row in self._sources.known_rows(text):
            if row < done or not (places := self._sources.find(text, row, _FEWEST_CHARACTERS)):
                continue
            lines_of |= {old.text: split(old.text) for old, _ in places if old.text not in lines_of}
            counts = [repeated_lines(text.lines, row, lines_of[old.text], at) for old, at in places]
            start, end = row + 1, row + max(counts)
            if sum(map(len, text.lines[start:end])) >= _FEWEST_CHARACTERS:
                yield _Gap(start, end, places[counts.index(max(counts))][0])
                done = end


def _legible(gaps: list[_Gap]) -> list[_Gap]:
    """Give up the smallest gaps until the rest are long enough on average."""
    kept = sorted(gaps, key=lambda gap: gap.start - gap.end)
    lines = sum(gap.end - gap.start for gap in kept)
    while lines < _LINES_PER_POINTER * (len(kept) - 1):
        smallest = kept.pop()
        lines -= smallest.end - smallest.start
    return sorted(kept, key=lambda gap: gap.start)


def _with_pointers(
    lines: list[str], gaps: list[_Gap], item: Item, step: int, recall: str
) -> Iterator[str]:
    done, previous = 0, None
    for start, end, source in gaps:
        yield from lines[done:start]
        if source is previous:
            yield f"{MARK} {end - start} more lines as in that text ({source.ref})]"
        else:
            where = f"{_describe(source, step)} ({source.ref})"
            yield f"{MARK} {end - start} more lines as in {where}; {recall} {item.ref}]"
        done, previous = end, source
    yield from lines[done:]


def _name(call: Call) -> str:
    return f"{tool_name(call)} {gist(call)}".rstrip()


def _describe(source: Source, step: int) -> str:
    """Say where a source is in words, since the model sees no ref on it."""
    item, back = source.item, step - source.step
    if item.role == "note":
        return "ctxfold's note above"
    if source.call:
        what = f"your call {_name(source.call)}"
    elif item.answers:
        what = f"the result of {_name(item.answers)}"
    else:
        what = "your reply" if item.role == "assistant" else f"the {item.role} message"
    return f"{what}, {back} step{'s' * (back > 1)} back" if back else f"{what} just above"


def _broken_pointers(surface: Surface, item: Item) -> list[re.Match[str]]:
    pointers = list(_POINTER.finditer(item.text))
    gone = {ref for ref in {match["source"] for match in pointers} if not _serves(surface, ref)}
    imitations = set(item.unmasked.text.split("\n")) if gone else ()
    return [match for match in pointers if match["source"] in gone and match[0] not in imitations]


def _serves(surface: Surface, ref: str) -> bool:
    """Tell whether a source is still visible, with no gaps but for its own repeated lines."""
    if not (span := parse_span(ref)):
        return ref in surface.notes and ref not in surface.hidden_by
    source = surface.shown(span[0]) if 0 < span[0] <= len(surface.transcript) else None
    return source is not None and not (source.original and _OTHER_CUT.search(source.text))


def _with_bare_refs(item: Item, broken: list[re.Match[str]], recall: str) -> str:
    parts, done = [], 0
    for match in broken:
        what = "result" if match["what"] == "the same" else match["what"]
        parts += [item.text[done : match.start()], f"{MARK} {what} hidden; {recall} {item.ref}]"]
        done = match.end()
    return "".join([*parts, item.text[done:]])
