"""Keeps our placeholders out of users' files. A model may copy one as if it were content."""

from __future__ import annotations

import re

from ctxfold.core.items import Call
from ctxfold.core.surface import Surface

PLACEHOLDER_START = "[ctxfold"
"""Arguments without this need no check, so hosts look for it before they ask."""
_PLACEHOLDER = re.compile(r"\[ctxfold[:,][^\n]{1,500}")
_REF = re.compile(r"\bm\d{1,9}(?:-m\d{1,9})?\b")
_MOST_CHECKED = 50


def refusal(surface: Surface, call: Call) -> str | None:
    """Say why a call must not run, if it holds a line that we wrote in this conversation."""
    if PLACEHOLDER_START not in call.arguments:
        return None
    found = [line for _, text in call.strings() for line in _PLACEHOLDER.findall(text)]
    for line in _own_lines(surface):
        if any(text.startswith(line) for text in found[:_MOST_CHECKED]) and (
            refs := _REF.findall(line)
        ):
            return (
                f"This call was not run: its arguments contain the placeholder {line!r}, which "
                f"stands for hidden text and is not that text. Use {surface.names.recall} with "
                f"the ref {refs[-1]}, then call again with the real text."
            )
    return None


def _own_lines(surface: Surface) -> set[str]:
    lines = {unit.items[0].text.partition("\n")[0] for unit in surface.notes.values()}
    hidden = (unit for note in surface.notes.values() for unit in note.covers)
    for unit in (*surface.units, *hidden):
        for item in unit.items:
            if item.original:
                marks = _PLACEHOLDER.findall(item.text)
                lines.update(line for line in marks if line not in item.original.text)
    return {line[:500] for line in lines if line.startswith(PLACEHOLDER_START)}
