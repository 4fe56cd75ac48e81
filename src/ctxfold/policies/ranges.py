"""Which ranges the model may compress. A cut is named by the first message after it."""

from __future__ import annotations

from bisect import bisect_left
from operator import attrgetter

from ctxfold.core.conditions import Conditions
from ctxfold.core.errors import Refused
from ctxfold.core.items import Unit
from ctxfold.core.protection import Protection
from ctxfold.core.quoting import one_line
from ctxfold.core.refs import message_ref, parse_span
from ctxfold.core.settings import Compress
from ctxfold.core.spans import last_opening, loop_thinks, runs, why_tied
from ctxfold.core.surface import Surface
from ctxfold.core.tokens import estimate
from ctxfold.policies.blocks import PRIOR_BLOCK_TOKENS

_BLOCK_TOKENS = 120
"""A heading, a receipt and a summary of a sentence or two."""


class Ranges:
    def __init__(
        self, surface: Surface, conditions: Conditions, rules: Compress, protection: Protection
    ) -> None:
        self._surface, self._conditions = surface, conditions
        self._rules, self._protection = rules, protection
        self.end = surface.recent_start(rules.retain_recent_steps)
        """The position from which on nothing may be compressed."""
        # The step that calls `compress` may not be here yet, and may bring no thinking of its own.
        if surface.units and (surface.units[-1].unanswered() or loop_thinks(surface, conditions)):
            self.end = min(self.end, len(surface.units) - 1)

    def cut(self, position: int) -> str:
        units = self._surface.units
        at_end = position == len(units)
        return message_ref(len(self._surface.transcript) + 1 if at_end else units[position].number)

    def resolve(self, start_ref: str, end_ref: str | None) -> tuple[int, int]:
        """Return the positions of a range that may be compressed; without an end, of one unit."""
        surface, start = self._surface, self._position(start_ref)
        end = self._position(end_ref) if end_ref else self._after_one_message(start)
        if start >= end:
            raise Refused(f"startRef {start_ref} must come before endRef {end_ref}")
        if end > self.end:
            steps = self._rules.retain_recent_steps
            raise Refused(f"the last {steps} steps, from {self.cut(self.end)} on, must stay")
        for unit in surface.units[start:end]:
            if reason := self._protection.why_fixed(surface, unit):
                raise Refused(f"{unit.ref} is {reason} and must stay")
        if reason := why_tied(surface, start, end):
            raise Refused(reason)
        if last_opening(surface, self._conditions, start, end) != end:
            raise Refused(f"{self.cut(end)} needs the thinking of the step before it")
        return start, end

    def largest(self) -> tuple[int, int] | None:
        """Return the range that saves most, if any saves enough with a short summary."""
        surface = self._surface
        spans = runs(
            surface,
            self._conditions,
            0,
            self.end,
            lambda u: not self._protection.why_fixed(surface, u),
        )
        best, most = None, self._rules.min_net_savings_tokens + _BLOCK_TOKENS - 1
        for start, end in spans:
            units = surface.units[start:end]
            if self.cut(start) != self.cut(end) and (saving := self._saving(units)) > most:
                best = self._position(self.cut(start)), self._position(self.cut(end))
                most = saving
        return best

    def advice(self) -> str:
        """Say what would be accepted, in the form that `compress` takes."""
        if not (best := self.largest()):
            return "Nothing can be compressed yet."
        start, end = map(self.cut, best)
        return f'Largest range that would be accepted: {{"startRef": "{start}", "endRef": "{end}"}}'

    def _saving(self, units: list[Unit]) -> int:
        originals = self._surface.transcript[units[0].number - 1 : units[-1].last]
        carried = sum(map(estimate, self._protection.quotations(self._surface, originals)))
        priors = (u.tokens for u in units if u.note and u.note.kind in ("block", "native"))
        return sum(unit.tokens for unit in units) - carried - min(sum(priors), PRIOR_BLOCK_TOKENS)

    def _after_one_message(self, start: int) -> int:
        if self._rules.mode != "message":
            raise Refused("endRef is missing")
        units = self._surface.units
        return next(
            (i + 1 for i in range(start, len(units)) if units[i].last >= units[i].number), 0
        )

    def _position(self, ref: str) -> int:
        surface = self._surface
        if ref in surface.notes:
            if ref in surface.hidden_by:
                raise Refused(f"{ref} is no longer in the context")
            return surface.position(ref)
        span = parse_span(ref)
        if not span or span[0] != span[1] or not 0 < span[0] <= len(surface.transcript) + 1:
            raise Refused(f"{one_line(ref, 40)} is an unknown ref")
        position = bisect_left(surface.units, span[0], key=attrgetter("number"))
        if self.cut(position) != message_ref(span[0]):
            holder = surface.units[surface.holder(span[0])]
            inside = "already hidden" if holder.note else "between a call and its result"
            nearest = f"{message_ref(holder.number)} or {self.cut(position)}"
            raise Refused(f"{ref} is {inside}; the nearest cuts are {nearest}")
        return position
