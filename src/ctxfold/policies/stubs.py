"""Replaces units by bare refs, which is all that is left of them when room is short."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from ctxfold.core.conditions import Conditions
from ctxfold.core.draft import Draft
from ctxfold.core.items import Unit
from ctxfold.core.protection import Protection
from ctxfold.core.quoting import heading
from ctxfold.core.spans import last_opening, runs
from ctxfold.core.tokens import MESSAGE_TOKENS, estimate
from ctxfold.policies.blocks import named_span

STUB_TOKENS = 32


@dataclass(frozen=True, slots=True)
class Stubs:
    draft: Draft
    conditions: Conditions
    protection: Protection

    def replace(
        self, end: int, goal: int, eligible: Callable[[Unit], bool], *, keep_tagged: bool = False
    ) -> None:
        """Replace eligible units before position `end`, oldest first, until the goal is met."""
        draft, surface, shift = self.draft, self.draft.surface, 0
        spans = runs(surface, self.conditions, 0, end, eligible) if surface.tokens > goal else []
        for start, stop in spans:
            if surface.tokens <= goal:
                return
            start, stop = start - shift, stop - shift
            stop = self._enough(start, stop, surface.tokens - goal)
            text = self._text(surface.units[start:stop], keep_tagged)
            if estimate(text) + MESSAGE_TOKENS < surface.size(start, stop):
                note = draft.note("restatement" if "\n" in text else "stub", text)
                draft.replace(start, stop, note, "window")
                shift += stop - start - 1

    def _enough(self, start: int, stop: int, excess: int) -> int:
        """Return the first position at which a stub from `start` frees `excess`, else `stop`."""
        surface, freed = self.draft.surface, -STUB_TOKENS
        for position in range(start + 1, stop):
            freed += surface.units[position - 1].tokens
            if freed >= excess and last_opening(surface, self.conditions, 0, position) == position:
                return position
        return stop

    def _text(self, units: list[Unit], keep_tagged: bool) -> str:
        first, last = units[0].number, units[-1].last
        if last < first:
            return ""
        lines = [heading(f"{named_span(units)} hidden; use {self.draft.surface.names.recall}")]
        if keep_tagged:
            for item in self.draft.surface.transcript[first - 1 : last]:
                lines += self.protection.quoted_spans(item)
        return "\n".join(lines)
