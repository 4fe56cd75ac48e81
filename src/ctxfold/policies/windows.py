"""Clears the conversation for a new window, around the text that has to stay."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from ctxfold.core.conditions import Conditions
from ctxfold.core.draft import Draft
from ctxfold.core.edits import Cause, Note, NoteKind
from ctxfold.core.items import Unit
from ctxfold.core.protection import Protection, is_tool_screenshot
from ctxfold.core.quoting import fence, heading, without_middle
from ctxfold.core.spans import runs
from ctxfold.core.surface import Surface

_SMALLEST_EXCERPT = 80


class Clearing:
    """What would leave the surface before position `end`, and the edits that make it leave."""

    def __init__(
        self,
        surface: Surface,
        conditions: Conditions,
        protection: Protection,
        end: int,
        *,
        user_tokens: int = 0,
        keep_request: bool = True,
        keep_restored: bool = True,
    ) -> None:
        """`user_tokens` is the allowance for unprotected user messages, newest first."""
        self._protection = protection
        kept, self._boundary = _newest_user_messages(surface, end, user_tokens)

        def leaves(unit: Unit) -> bool:
            if unit in kept:
                return False
            if unit.role == "user" and not keep_request:
                return not protection.is_verbatim(surface, unit.items[0])
            fixed = protection.why_fixed(surface, unit)
            if not keep_restored and any(protection.is_pinned(surface, i) for i in unit.items):
                fixed = ""
            return not (fixed or any(protection.is_verbatim(surface, i) for i in unit.items))

        spans = runs(surface, conditions, 0, end, leaves)
        self.spans = [(start, stop) for start, stop in spans if surface.size(start, stop)]
        self.tokens = sum(surface.size(start, stop) for start, stop in self.spans)

    def apply(self, draft: Draft, make_note: Callable[[], Note], cause: Cause) -> None:
        """Put the note in place of the last span, and leave only protected text of the others."""
        owner = ""
        for start, stop in reversed(self.spans):
            carried = self._carried(draft.surface, draft.surface.units[start:stop])
            if owner:
                lines = [heading("kept from earlier messages"), *carried] if carried else []
                kind: NoteKind = "restatement" if carried else "stub"
                note = draft.note(kind, "\n".join(lines), part_of=owner)
            else:
                note = make_note()
                note, owner = replace(note, text="\n".join([note.text, *carried])), note.ref
            draft.replace(start, stop, note, cause)

    def _carried(self, surface: Surface, units: list[Unit]) -> list[str]:
        originals = surface.transcript[units[0].number - 1 : units[-1].last]
        carried = list(self._protection.quotations(surface, originals))
        unit, tokens = self._boundary or (None, 0)
        if unit in units and unit and not self._protection.is_verbatim(surface, unit.items[0]):
            text = without_middle(unit.items[0].text, tokens, unit.ref, surface.names.recall)
            carried.append(f"{unit.ref} user, shortened:\n{fence(text)}")
        return carried


def _newest_user_messages(
    surface: Surface, end: int, tokens: int
) -> tuple[set[Unit], tuple[Unit, int] | None]:
    """Return those that fit whole, and the one at the boundary with the tokens left for it."""
    kept: set[Unit] = set()
    for unit in reversed(surface.units[:end]):
        if unit.role == "user" and not is_tool_screenshot(surface, unit.items[0]):
            if unit.tokens > tokens:
                return kept, (unit, tokens) if tokens >= _SMALLEST_EXCERPT else None
            kept.add(unit)
            tokens -= unit.tokens
    return kept, None
