"""Folds old steps into notes, by code alone.

Each stretch of steps between the user's messages becomes a ledger. What is worth keeping of their
output goes into the last one, or under pressure from the window into a note of its own.
"""

from __future__ import annotations

from bisect import bisect_left
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple

from ctxfold.core.conditions import Conditions
from ctxfold.core.draft import Draft
from ctxfold.core.edits import Cause
from ctxfold.core.items import Unit
from ctxfold.core.protection import Protection
from ctxfold.core.settings import Settings
from ctxfold.core.spans import runs
from ctxfold.core.surface import Surface
from ctxfold.core.tokens import MESSAGE_TOKENS, estimate
from ctxfold.policies.economics import best_start
from ctxfold.policies.ledger import has_excerpts, ledger, ledger_tokens, with_excerpts

if TYPE_CHECKING:
    from ctxfold.policies.appraisal import Appraisal, Appraiser

_REACH = 2_400
"""Messages. Only the window or an expired cache folds anything older."""
_KEPT_AT_FIRST = 0.3
_HALVING_STEPS = 20
"""With `_KEPT_AT_FIRST`, a guess at the share kept, which spares most steps an appraisal."""
_KEPT_OF_ROOM = 0.25

Span = tuple[int, int]


class _Ledger(NamedTuple):
    start: int
    stop: int
    text: str


class Folder:
    """One per conversation. Whatever it keeps between calls is a memo, never state."""

    def __init__(self, settings: Settings, protection: Protection) -> None:
        self._caution, self._protection = settings.fold.caution, protection
        self._appraiser: Appraiser | None = None

    def fold(
        self,
        draft: Draft,
        conditions: Conditions,
        start: int,
        end: int,
        cause: Cause,
        *,
        keep_tokens: int,
    ) -> None:
        """Fold what may be, from `start` to `end`, keeping at most `keep_tokens` of output."""
        surface = draft.surface
        # Writing the leading ledgers again would break the cache earlier and free nothing.
        while start < end and self._is_settled(surface, surface.units[start]):
            start += 1
        spans = self._spans(surface, conditions, start, end)
        appraisal = self._appraise(surface, conditions, spans) if spans and keep_tokens else None
        spans = _with_last_step_apart(surface, spans) if appraisal else spans
        _write(draft, spans, appraisal, keep_tokens, cause)

    def fold_if_it_pays(self, draft: Draft, conditions: Conditions, end: int) -> None:
        surface = draft.surface
        oldest = 0 if conditions.cache_expired else len(surface.transcript) - _REACH
        reach = bisect_left(surface.units, oldest, key=attrgetter("last"))
        spans = self._spans(surface, conditions, reach, end)
        units = {at: surface.units[at] for span in spans for at in range(*span)}
        bare = {at: ledger_tokens(unit) for at, unit in units.items()}
        guess = {at: _guess(surface, unit, bare[at]) for at, unit in units.items()}
        if best_start(surface, conditions, guess) is None:
            return
        appraisal = self._appraise(surface, conditions, spans)
        kept = appraisal.kept_tokens(end) if appraisal else [0.0] * end
        start = best_start(surface, conditions, {at: bare[at] + kept[at] for at in units})
        if start is not None:
            spans = [(max(first, start), stop) for first, stop in spans if stop > start]
            cause: Cause = "expired" if conditions.cache_expired else "cost"
            _write(draft, spans, appraisal, int(_KEPT_OF_ROOM * conditions.room), cause)

    def _is_settled(self, surface: Surface, unit: Unit) -> bool:
        if unit.note and unit.note.kind in ("fold", "stub"):
            return not has_excerpts(unit)
        return not self._protection.may_fold(surface, unit)

    def _spans(self, surface: Surface, conditions: Conditions, start: int, end: int) -> list[Span]:
        def eligible(unit: Unit) -> bool:
            # The window has already taken a stub's prose, and a ledger would bring it back.
            is_stub = unit.note and unit.note.kind == "stub"
            return not is_stub and self._protection.may_fold(surface, unit)

        spans = runs(surface, conditions, start, end, eligible)
        units = surface.units
        return [
            (first, stop) for first, stop in spans if units[stop - 1].last >= units[first].number
        ]

    def _appraise(
        self, surface: Surface, conditions: Conditions, spans: list[Span]
    ) -> Appraisal | None:
        if not self._appraiser:
            from ctxfold.policies.appraisal import Appraiser  # numpy is slow to import

            self._appraiser = Appraiser(self._caution)
        return self._appraiser.appraise(
            surface, conditions, {at for span in spans for at in range(*span)}
        )


def _guess(surface: Surface, unit: Unit, bare: int) -> float:
    share = _KEPT_AT_FIRST * _HALVING_STEPS / (_HALVING_STEPS + surface.steps - unit.step)
    return bare + (unit.tokens - bare) * share


def _write(
    draft: Draft, spans: list[Span], appraisal: Appraisal | None, tokens: int, cause: Cause
) -> None:
    """Replace the spans by notes, which together are smaller than what they replace."""
    surface = draft.surface
    notes = _with_kept_output(surface, spans, appraisal, tokens) if appraisal else []
    if not notes:
        notes = [note for span in spans if _saving(surface, note := _ledger(surface, span)) > 0]
    for start, stop, text in reversed(notes):
        old = surface.units[start].note
        if stop > start + 1 or not old or old.text != text:
            draft.replace(start, stop, draft.note("fold", text), cause)


def _with_kept_output(
    surface: Surface, spans: list[Span], appraisal: Appraisal, tokens: int
) -> list[_Ledger]:
    """Return ledgers of which the last has excerpts, or none if there is no room for any."""
    *earlier, last = [_ledger(surface, span) for span in spans]
    notes = [*(note for note in earlier if _saving(surface, note) > 0), last]
    budget = most = min(tokens, sum(_saving(surface, note) for note in notes) - 1)
    said = "\n".join(note.text for note in notes)
    while budget > 0 and (excerpts := appraisal.excerpts(spans[0][0], budget, said)):
        text = with_excerpts(last.text, excerpts)
        if (added := estimate(text) - estimate(last.text)) <= most:
            return [*notes[:-1], last._replace(text=text)]
        budget = int(0.9 * budget * most / added)
    return []


def _with_last_step_apart(surface: Surface, spans: list[Span]) -> list[Span]:
    """Give the excerpts a note of their own, so that the next fold can leave the ledger alone."""
    first, stop = spans[-1]
    holder = surface.holder(surface.units[stop - 1].last)
    if surface.units[holder].number > surface.units[first].number:
        return [*spans[:-1], (first, holder), (holder, stop)]
    return spans


def _ledger(surface: Surface, span: Span) -> _Ledger:
    first, last = surface.units[span[0]].number, surface.units[span[1] - 1].last
    return _Ledger(*span, ledger(surface.transcript[first - 1 : last], surface.names.recall))


def _saving(surface: Surface, note: _Ledger) -> int:
    return surface.size(note.start, note.stop) - estimate(note.text) - MESSAGE_TOKENS
