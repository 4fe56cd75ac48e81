"""Keeps our placeholders out of users' files. A model may copy one as if it were content."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ctxfold.core.items import Call, Unit
from ctxfold.core.quoting import CUT
from ctxfold.core.refs import span_ref
from ctxfold.core.surface import Surface

PLACEHOLDER_START = "[ctxfold"
SIGNS = (PLACEHOLDER_START, CUT, "\\u2026")
"""Arguments that hold none of these need no check, so hosts look for them before they ask."""
_CUT_TEXT = re.compile(rf"{CUT}/[^\s\"']{{3,200}}|[^\n{CUT}]{{12}}{CUT}|{CUT} \(\d+ more lines?\)")
"""A shortened path, argument or command, as the entries of a fold write them."""
_PLACEHOLDER = re.compile(r"\[ctxfold[:,][^\n]{1,500}")
_REF = re.compile(r"\bm\d{1,9}(?:-m\d{1,9})?\b")
_ENTRY = re.compile(r"^\[m(\d{1,9}) ", re.MULTILINE)
_CUT_MIDDLE = re.compile(r"\[ctxfold: \d+ characters left out to fit; ")
_MOST_CHECKED = 50


def may_hold_placeholder(arguments: str) -> bool:
    return any(sign in arguments for sign in SIGNS)


def refusal(surface: Surface, call: Call) -> str | None:
    """Say why a call must not run, if it holds text that we wrote in this conversation."""
    if not may_hold_placeholder(call.arguments):
        return None
    texts = [text for _, text in call.strings()]
    if not (copied := _copied_line(surface, texts) or _copied_cut(surface, texts)):
        return None
    placeholder, ref = copied
    return (
        f"This call was not run: its arguments contain the placeholder {placeholder!r}, which "
        f"stands for hidden text and is not that text. Use {surface.names.recall} with "
        f"the ref {ref}, then call again with the real text."
    )


def _copied_line(surface: Surface, texts: list[str]) -> tuple[str, str] | None:
    """Find a note's heading or a pointer, and the ref of what it stands for."""
    found = [line for text in texts for line in _PLACEHOLDER.findall(text)][:_MOST_CHECKED]
    for line in sorted(_own_lines(surface)) if found else ():
        if any(text.startswith(line) for text in found) and (refs := _REF.findall(line)):
            return line, refs[-1]
    return None


def _copied_cut(surface: Surface, texts: list[str]) -> tuple[str, str] | None:
    """Find an argument as an entry cut it short, and the step that holds the whole."""
    found = [cut for text in texts if CUT in text for cut in _CUT_TEXT.findall(text)]
    folds = [unit for unit in surface.units if unit.note and unit.note.kind in ("fold", "stub")]
    for cut in found[:_MOST_CHECKED]:
        for unit in folds:
            note = unit.items[0].text
            entries = _ENTRY.findall(note, 0, max(note.find(cut), 0))
            # A note also quotes the model's prose and tools' output, whose own "…" is no cut.
            if entries and not any(cut in text for text in _originals(surface, unit)):
                step = int(entries[-1]) - 1
                while step and not surface.transcript[step - 1].calls:
                    step -= 1
                return cut, span_ref(max(step, 1), int(entries[-1]))
    return None


def _originals(surface: Surface, unit: Unit) -> Iterator[str]:
    for item in surface.transcript[unit.number - 1 : unit.last]:
        yield item.text
        yield from (text for call in item.calls for _, text in call.strings())


def _own_lines(surface: Surface) -> set[str]:
    lines = {unit.items[0].text.partition("\n")[0] for unit in surface.notes.values()}
    for note in surface.notes.values():  # a note may quote a message without its middle
        marks = _PLACEHOLDER.findall(note.items[0].text)
        lines.update(line for line in marks if _CUT_MIDDLE.match(line))
    hidden = (unit for note in surface.notes.values() for unit in note.covers)
    for unit in (*surface.units, *hidden):
        for item in unit.items:
            if item.original:
                marks = _PLACEHOLDER.findall(item.text)
                lines.update(line for line in marks if line not in item.original.text)
    return {line[:500] for line in lines if line.startswith(PLACEHOLDER_START)}
