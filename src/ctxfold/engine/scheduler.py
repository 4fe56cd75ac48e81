"""Decides when an edit to text that was already sent pays for the cache that it breaks.

Text that is no longer needed pays *rent*: one cache read in every request. Hiding it makes the
provider write everything after it afresh. The scheduler waits until the rent already paid covers
that rewrite, and then makes every edit after the break in the same batch.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import accumulate, islice

from ctxfold.core.conditions import Conditions
from ctxfold.core.draft import Draft
from ctxfold.core.edits import Mask
from ctxfold.core.items import Unit
from ctxfold.core.protection import Protection
from ctxfold.core.settings import Settings
from ctxfold.core.surface import Surface
from ctxfold.core.tokens import estimate
from ctxfold.policies.duplicates import duplicates
from ctxfold.policies.economics import is_in_dearer_tier
from ctxfold.policies.fold import FoldPolicy
from ctxfold.policies.fold_text import has_excerpts
from ctxfold.policies.purge import failed_steps

_FOLD_EVERY = 6
"""Steps. Looking more often costs time and saves nothing."""
_SWEEP_EVERY = 8
"""A sweep reads the whole surface, so it is considered only every so many steps."""
_SWEEP_PRESSURE = 0.8
_LONG_HISTORY = 50_000
"""Tokens. A first request of this size is worth a look before the provider caches all of it."""
_NOTES_SEARCHED = 40


class Scheduler:
    def __init__(
        self, settings: Settings, protection: Protection, folds: FoldPolicy | None
    ) -> None:
        self._settings, self._protection, self._folds = settings, protection, folds
        # Beside folds, and with repeats shortened on arrival, hiding duplicates saves nothing.
        self._sweeps = not folds or settings.strategies.purge_errors.enabled

    def run(self, draft: Draft, conditions: Conditions) -> None:
        """Make the edits that pay now. Usually there are none."""
        surface = draft.surface
        is_resumed = not conditions.spent and surface.tokens > _LONG_HISTORY
        is_urgent = is_resumed or conditions.cache_expired or is_in_dearer_tier(surface, conditions)
        if self._folds and (is_urgent or surface.steps % _FOLD_EVERY == 0):
            self._folds.fold_if_it_pays(draft, conditions, self._old_end(surface))
        pressed = surface.tokens > _SWEEP_PRESSURE * conditions.room
        if pressed and not self._folds:
            self.sweep(draft, conditions, 0)
        elif conditions.cache_expired:
            self.sweep(draft, conditions, _first_unserved(surface, conditions))
        elif surface.steps % _SWEEP_EVERY == 0 and self._sweeps:
            self.sweep(draft, conditions, self._paying_start(surface, conditions))

    def likely_starts(self, surface: Surface) -> list[int]:
        """A fold starts at the excerpts that the last one kept, or at the first step after them."""
        units = surface.units
        notes = (
            at for at in range(len(units) - 1, -1, -1) if units[at].covers and units[at].tokens
        )
        last_note = next(notes, -1)
        steps = (at for at in range(last_note + 1, len(units)) if units[at].role == "assistant")
        starts = [next(steps, len(units))]
        if last_note >= 0:
            kept = [
                at for at in (last_note, *islice(notes, _NOTES_SEARCHED)) if has_excerpts(units[at])
            ]
            starts = [*kept[-1:], *starts]
        return starts

    def sweep(self, draft: Draft, conditions: Conditions, start: int) -> None:
        """Hide duplicates and failed arguments from position `start` on, whatever it costs."""
        for position, _, edit in list(self._proposals(draft.surface, conditions)):
            if position < start:
                continue
            if isinstance(edit, Mask):
                if not draft.surface.units[position].note:
                    draft.apply(edit)
            else:
                draft.replace(position, position + 1, draft.note("purge", edit), "error")

    def _old_end(self, surface: Surface) -> int:
        return surface.recent_start(max(self._settings.compress.retain_recent_steps, 1))

    def _proposals(
        self, surface: Surface, conditions: Conditions
    ) -> Iterator[tuple[int, int, Mask | str]]:
        """Yield a position, the tokens freed there, and a mask or the text of a purged step."""
        rules, end = self._settings.strategies, self._old_end(surface)
        if rules.purge_errors.enabled:
            for unit, text in failed_steps(
                surface, conditions, rules.purge_errors, self._protection, end
            ):
                yield surface.position(unit.ref), unit.tokens - estimate(text), text
        if rules.deduplication.enabled:
            for mask in duplicates(surface, rules.deduplication, self._protection, end):
                freed = surface.original(mask.ref).tokens - estimate(mask.text or "")
                yield surface.position(mask.ref), freed, mask

    def _paying_start(self, surface: Surface, conditions: Conditions) -> int:
        """Return the position from which a sweep gains most; the end if none gains."""
        freed: dict[int, int] = {}
        for position, tokens, _ in self._proposals(surface, conditions):
            freed[position] = freed.get(position, 0) + tokens
        best, gain, best_gain = len(surface.units), 0.0, 0.0
        for position in range(len(surface.units) - 1, min(freed, default=best) - 1, -1):
            unit, gone = surface.units[position], freed.get(position, 0)
            gain += gone * _idle(surface, unit) / 2
            if position < surface.cached:
                gain -= conditions.rewrite_cost * (unit.tokens - gone)
            if gone and gain > best_gain:
                best, best_gain = position, gain
        return best


def _first_unserved(surface: Surface, conditions: Conditions) -> int:
    """Return the position from which the provider will write the request afresh in any case."""
    ends = accumulate((unit.tokens for unit in surface.units), initial=conditions.overhead)
    served = conditions.readable(conditions.overhead + surface.size(0, surface.cached))
    return sum(end < served for end in ends)


def _idle(surface: Surface, unit: Unit) -> int:
    return surface.steps - unit.step
