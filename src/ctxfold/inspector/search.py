"""Finds a phrase in all that a session has stored: hidden messages and abandoned branches too."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from ctxfold.core.edits import Replace
from ctxfold.inspector.comparison import text_of
from ctxfold.inspector.sessions import format_of, setup_of
from ctxfold.inspector.timeline import Timeline

_AROUND = 120


@dataclass(frozen=True, slots=True)
class Occurrence:
    speaker: str
    request: int
    """The first that had the text; 0 if none has yet."""
    node: bytes
    """Empty for a summary."""
    before: str
    found: str
    after: str


def occurrences(timeline: Timeline, phrase: str) -> Iterator[Occurrence]:
    """Yield the first place in each text, ignoring case and the kind of white space."""
    pattern = re.compile(r"\s+".join(map(re.escape, phrase.split())), re.IGNORECASE)
    for speaker, request, node, text in _texts(timeline):
        if found := pattern.search(text):
            start, end = found.span()
            before, after = text[max(start - _AROUND, 0) : start], text[end : end + _AROUND]
            yield Occurrence(speaker, request, node, before, found[0], after)


def _texts(timeline: Timeline) -> Iterator[tuple[str, int, bytes, str]]:
    format = format_of(setup_of(timeline.session))
    for node, message in timeline.session.messages.items():
        for item in format.read(message):
            yield item.role, timeline.first_sent.get(node, 0), node, text_of(item)
    for request in timeline.requests:
        for edit in request.edits:
            if isinstance(edit, Replace) and edit.note.summary:
                yield f"summary {edit.note.ref}", request.number, b"", edit.note.summary
