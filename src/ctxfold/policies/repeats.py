"""Shortens a result that repeats visible text, before it is first sent. That breaks no cache.

A run of lines that the model can already read elsewhere keeps its first and its last line, and the
rest becomes a *pointer*. Every other line stays as it came, because agents copy from results into
edits. A result that is short, reports a failure, or ends otherwise than last time is sent whole.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from ctxfold.core.draft import Draft
from ctxfold.core.edits import Mask
from ctxfold.core.items import Call, Item
from ctxfold.core.quoting import MARK
from ctxfold.core.surface import Surface
from ctxfold.policies import pointers
from ctxfold.policies.calls import read_arguments
from ctxfold.policies.lines import bare, repeated_lines
from ctxfold.policies.outcomes import read_outcome, without_timings
from ctxfold.policies.revisions import call_identity
from ctxfold.policies.sources import Source, Sources, Text, split

_SHORT_RESULT = 500
_FEWEST_CHARACTERS = 200
"""In one gap. A pointer itself takes over half as many."""
_LONGEST_SHARE = 0.95
"""Of the original. A smaller gain is not worth a gap, nor a second copy to hold and to store."""
_LINES_PER_POINTER = 8
"""On average, beyond the first pointer, so that a result is never riddled with small gaps."""
_MOST_TRIES = 400
"""Of first lines in one result, since each is looked for in the whole of its source."""
_REACH = 400
"""Messages, within which an earlier run of the same call is looked for."""
_UNCHANGED = re.compile(r"File unchanged since last read\b.{0,300}")
"""Claude Code's answer to a repeated read. It points at a result that we may have hidden."""


class _Gap(NamedTuple):
    start: int
    end: int
    source: Source
    where: str


class Repeats:
    """One per conversation. Whatever it keeps between calls is a memo, never state."""

    def __init__(self, recent_steps: int) -> None:
        self._sources, self._recent_steps = Sources(), max(recent_steps, 1)

    def pack(self, surface: Surface, item: Item) -> str | None:
        """Return other text for a new result, which need not be on the surface yet."""
        if len(item.text) < _SHORT_RESULT or not item.answers:
            return _with_ref_of_hidden_read(surface, item)
        self._sources.look_before(surface, item.number)
        twin = self._sources.equal_result(item.text)
        shorter = pointers.same_as(surface, item, twin) if twin else None
        if not shorter:
            text = self._sources.read(item.text)
            if not (gaps := _legible(list(self._gaps(surface, text, item.number)))):
                return None
            shorter = "\n".join(_with_pointers(text.lines, gaps, item, surface.names.recall))
        if len(shorter) >= _LONGEST_SHARE * len(item.text) or _is_news(surface, item, item.answers):
            return None
        return shorter

    def mend(self, draft: Draft, keep_recent_whole: bool = False) -> None:
        """Correct each pointer whose source the model can no longer find.

        The result keeps a ref, or gets the text back if it is recent and is to be kept whole.
        """
        surface = draft.surface
        recent = surface.recent_start(self._recent_steps)
        for position, unit in enumerate(surface.units):
            for item in () if unit.note else unit.items:
                if item.original and (broken := pointers.broken_pointers(surface, item)):
                    if keep_recent_whole and position >= recent:
                        text = self.pack(surface, item.original)
                    else:
                        text = pointers.with_bare_refs(item, broken, surface.names.recall)
                    draft.apply(Mask(item.ref, text, "repeat"))
                elif position >= recent and (text := _with_ref_of_hidden_read(surface, item)):
                    draft.apply(Mask(item.ref, text, "repeat"))

    def _gaps(self, surface: Surface, text: Text, number: int) -> Iterator[_Gap]:
        done, tries = 0, 0
        lines_of, places_of = dict[str, list[str]](), dict[int, str | None]()
        for row in self._sources.known_rows(text):
            if row < done or not (places := self._sources.find(text, row, _FEWEST_CHARACTERS)):
                continue
            for old, _ in places:
                if id(old) not in places_of:
                    places_of[id(old)] = pointers.describe(surface, old, number)
                    lines_of[old.text] = split(old.text)
            matches = [
                (repeated_lines(text.lines, row, lines_of[old.text], at), at, old, where)
                for old, at in places
                if (where := places_of[id(old)])
            ]
            if not matches:
                continue
            count, at, old, where = max(matches, key=lambda match: match[0])
            start, end = row + 1, row + count - 1
            if sum(map(len, text.lines[start:end])) < _FEWEST_CHARACTERS:
                continue
            if (tries := tries + 1) > _MOST_TRIES:
                return
            if _stands_once(text.lines[row], lines_of[old.text][at], old):
                yield _Gap(start, end, old, where)
                done = end + 1


def _stands_once(line: str, model: str, source: Source) -> bool:
    """Tell whether a line can be taken for only one line of a source, namely `model`."""
    if source.argument:  # a list of edits has several arguments under one key
        call, key = source.argument
        texts = ["\n".join([text for other, text in call.strings() if other == key])]
    else:  # a source's own pointers may be undone later
        texts = [source.text, source.item.unmasked.text]
    words = bare(line)
    for text in texts:
        if text.count(words) > 1:
            alike = [other for other in text.split("\n") if words in other]
            if (alike.count(line) if line == model else [*map(bare, alike)].count(words)) > 1:
                return False
    return True


def _is_news(surface: Surface, item: Item, call: Call) -> bool:
    """Tell whether a result reports a failure, or ends otherwise than the same call's last one."""
    outcome = read_outcome(item)
    if outcome.failed or (not read_arguments(call).only_reads and outcome.has_trouble):
        return True
    earlier = next(_earlier_runs(surface, item, call), None)
    return earlier is not None and _ending(earlier) != _ending(item)


def _ending(result: Item) -> tuple[bool, list[str]]:
    outcome = read_outcome(result)
    return outcome.failed, [without_timings(bare(line)) for _, line in outcome.lines[-1:]]


def _earlier_runs(surface: Surface, item: Item, call: Call, reach: int = _REACH) -> Iterator[Item]:
    """Yield the results of the same call, newest first."""
    identity = call_identity(call)
    for other in reversed(surface.transcript[max(item.number - 1 - reach, 0) : item.number - 1]):
        answers = other.answers
        if answers and answers.name == call.name and call_identity(answers) == identity:
            yield other


def _with_ref_of_hidden_read(surface: Surface, item: Item) -> str | None:
    """Add a ref to a tool's own "unchanged since last read", if we have hidden that read."""
    if not (item.answers and item.maskable and _UNCHANGED.fullmatch(item.text)):
        return None
    paths = read_arguments(item.answers).paths
    reads = (
        other
        for other in reversed(surface.transcript[: item.number - 1])
        if other.answers and other.answers.name == item.answers.name
        if read_arguments(other.answers).paths == paths and not _UNCHANGED.fullmatch(other.text)
    )
    same_call = _earlier_runs(surface, item, item.answers, len(surface.transcript))
    read = next((r for r in same_call if not _UNCHANGED.fullmatch(r.text)), None) or next(
        reads, None
    )
    shown = surface.shown(read.number) if read else None
    if not read or (shown and not shown.original):
        return None
    return (
        f"{item.text}\n{MARK} that result is not in view whole; {surface.names.recall} {read.ref}]"
    )


def _legible(gaps: list[_Gap]) -> list[_Gap]:
    """Give up the smallest gaps until the rest are long enough on average."""
    kept = sorted(gaps, key=lambda gap: gap.start - gap.end)
    lines = sum(gap.end - gap.start for gap in kept)
    while lines < _LINES_PER_POINTER * (len(kept) - 1):
        smallest = kept.pop()
        lines -= smallest.end - smallest.start
    return sorted(kept, key=lambda gap: gap.start)


def _with_pointers(lines: list[str], gaps: list[_Gap], item: Item, recall: str) -> Iterator[str]:
    done, previous = 0, None
    for start, end, source, where in gaps:
        yield from lines[done:start]
        if source is previous:
            yield pointers.more_lines(end - start, "that same text", source)
        else:
            yield pointers.more_lines(end - start, where, source, f"{recall} {item.ref}")
        done, previous = end, source
    yield from lines[done:]
