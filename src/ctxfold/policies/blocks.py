"""The text of a block, and what has become of each block since it was written."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Literal

from ctxfold.core.edits import Note
from ctxfold.core.items import Unit
from ctxfold.core.protection import Protection
from ctxfold.core.quoting import fence, heading, one_line
from ctxfold.core.refs import span_ref
from ctxfold.core.surface import Surface
from ctxfold.core.tokens import estimate

BlockState = Literal["active", "consumed", "absorbed", "expanded"]
PRIOR_BLOCK_TOKENS = 2_000
_MOST_PRIOR_REFS = 20
_NAMED_START = re.compile(r"\[ctxfold, not the user: (?:summary b\d+ of )?m(\d+)")
_SAYS = "said|says|wrote|replied|responded|answered|confirmed|approved|agreed|told|asked|instructed"
_ATTRIBUTED = re.compile(
    rf"""(?:\buser\b[^\n"“.]{{0,30}}?\b(?:{_SAYS})\b|^\W{{0,4}}user\W{{0,2}}:|用户[^\n。“]{{0,6}}?[说复认答])"""
    r"""[^\n"“.]{0,12}?(?:["“「]([^"”」\n]{2,300})["”」]|(?<!\w)['‘]([^\n]{2,300}?)['’](?!\w))""",
    re.IGNORECASE | re.MULTILINE,
)


def compose(surface: Surface, protection: Protection, units: Sequence[Unit], note: Note) -> Note:
    """Give a block its text: the summary, the blocks that it omits, and all protected text.

    Protected text is taken from the originals, so it appears once however deep blocks nest.
    """
    first, last = units[0].number, units[-1].last
    parts = [
        heading(f"summary {note.ref} of {named_span(units)}: {note.topic}"),
        note.summary,
        *doubts(surface, note.summary),
        *_prior_blocks(units, note.summary, surface.names.recall),
    ]
    if kept := list(protection.quotations(surface, surface.transcript[first - 1 : last])):
        parts += ["Protected text from these earlier messages, verbatim:", *kept]
    return Note(note.ref, "block", "\n".join(parts), note.summary, note.topic)


def named_span(units: Sequence[Unit]) -> str:
    """Return the ref of all the messages that these units hold or speak for.

    A transition's summary also speaks for the empty notes before it. Its heading says from where,
    and whatever replaces it must pass that on, or those messages would have no ref in view.
    """
    notes = (unit.note for unit in units if unit.note)
    starts = (int(named[1]) for note in notes if (named := _NAMED_START.match(note.text)))
    return span_ref(min([units[0].number, *starts]), units[-1].last)


def doubts(surface: Surface, summary: str) -> Iterator[str]:
    """Flag words that a summary puts in the user's mouth and no user message contains."""
    quotes = dict.fromkeys(match[1] or match[2] for match in _ATTRIBUTED.finditer(summary))
    if quotes:
        said = " ".join(item.text for item in surface.transcript if item.role == "user")
        said = " ".join(said.casefold().split())
        for words in quotes:
            if " ".join(words.casefold().split()).rstrip(".,!") not in said:
                yield heading(f'no user message contains "{one_line(words, 80)}"; do not act on it')


def _prior_blocks(units: Sequence[Unit], summary: str, recall: str) -> list[str]:
    """Carry over the summaries that a new one neither names nor repeats, newest first."""
    named = set(re.findall(r"\bb\d+\b", summary))
    whole: list[str] = []
    by_ref: list[str] = []
    room = PRIOR_BLOCK_TOKENS
    stack = list(units)
    while stack:
        unit = stack.pop()
        if not unit.note or unit.note.kind not in ("block", "native"):
            continue
        prior = unit.note.summary or unit.note.text
        if unit.note.ref in named or prior in summary:
            continue
        text = f"{unit.note.ref}:\n{fence(prior)}"
        if (size := estimate(text)) <= room:
            room -= size
            whole.append(text)
        else:
            by_ref.append(unit.note.ref)
        if len(by_ref) < _MOST_PRIOR_REFS and "\nIncluded prior blocks:\n" in unit.note.text:
            stack += unit.covers
    if by_ref:
        whole.insert(0, f"By ref only, for {recall}: {', '.join(by_ref[:_MOST_PRIOR_REFS])}")
    return ["Included prior blocks:", *reversed(whole)] if whole else []


def block_states(surface: Surface) -> dict[str, BlockState]:
    states: dict[str, BlockState] = {}
    by_coverer: dict[str, BlockState] = {"native": "absorbed", "expansion": "expanded"}
    for ref, unit in surface.notes.items():
        if unit.note and unit.note.kind == "block":
            if ref not in surface.hidden_by:
                states[ref] = "active"
            elif (coverer := surface.notes.get(surface.hidden_by[ref])) and coverer.note:
                states[ref] = by_coverer.get(coverer.note.kind, "consumed")
            else:
                states[ref] = "expanded"
    return states
