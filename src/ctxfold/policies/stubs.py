"""Replaces units by bare refs, which is all that is left of them when room is short."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ctxfold.core.conditions import Conditions
from ctxfold.core.draft import Draft
from ctxfold.core.items import Unit
from ctxfold.core.quoting import heading
from ctxfold.core.spans import may_replace, runs
from ctxfold.core.tokens import MESSAGE_TOKENS, estimate
from ctxfold.policies.blocks import named_span

STUB_TOKENS = 32
Carry = Callable[[Unit], Iterable[str]]
"""Gives the quotations that must outlast a unit."""


@dataclass(frozen=True, slots=True)
class Stubs:
    draft: Draft
    conditions: Conditions

    def replace(
        self, end: int, goal: int, eligible: Callable[[Unit], bool], carry: Carry | None = None
    ) -> None:
        """Replace eligible units before position `end`, oldest first, until the goal is met."""
        draft, surface, shift = self.draft, self.draft.surface, 0
        spans = runs(surface, self.conditions, 0, end, eligible) if surface.tokens > goal else []
        for start, stop in spans:
            if surface.tokens <= goal:
                return
            start, stop = start - shift, stop - shift
            stop = self._enough(start, stop, surface.tokens - goal)
            text = self._text(surface.units[start:stop], carry)
            if estimate(text) + MESSAGE_TOKENS < surface.size(start, stop):
                note = draft.note("restatement" if "\n" in text else "stub", text)
                draft.replace(start, stop, note, "window")
                shift += stop - start - 1

    def _enough(self, start: int, stop: int, excess: int) -> int:
        """Return the first position at which a stub from `start` frees `excess`, else `stop`."""
        surface, freed = self.draft.surface, -STUB_TOKENS
        for position in range(start + 1, stop):
            freed += surface.units[position - 1].tokens
            if freed >= excess and may_replace(surface, self.conditions, start, position):
                return position
        return stop

    def _text(self, units: list[Unit], carry: Carry | None) -> str:
        first, last = units[0].number, units[-1].last
        if last < first:
            return ""
        lines = [heading(f"{named_span(units)} hidden; use {self.draft.surface.names.recall}")]
        if carry:
            lines += [text for unit in units for text in carry(unit)]
        return "\n".join(lines)
