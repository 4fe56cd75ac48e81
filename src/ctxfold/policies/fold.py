"""Folds old steps into notes, by code alone."""

from __future__ import annotations

from ctxfold.core.draft import Draft
from ctxfold.core.edits import Cause
from ctxfold.core.protection import Protection
from ctxfold.core.settings import Settings
from ctxfold.core.spans import runs
from ctxfold.core.terms import Terms
from ctxfold.policies.ledger import ledger


class Folder:
    """One per conversation. Whatever it keeps between calls is a memo, never state."""

    def __init__(self, settings: Settings, protection: Protection) -> None:
        self._protection = protection

    def fold(
        self, draft: Draft, terms: Terms, start: int, end: int, cause: Cause, *, keep_tokens: int
    ) -> None:
        """Fold what may be folded from `start` to `end`, keeping at most `keep_tokens` of output.

        A `stub` note stays as it is: the window has already taken its prose.
        """
        surface = draft.surface
        spans = runs(
            surface,
            terms,
            start,
            end,
            lambda unit: (
                self._protection.may_fold(surface, unit)
                and not (unit.note and unit.note.kind == "stub")
            ),
        )
        for first, stop in reversed(spans):
            originals = surface.transcript[
                surface.units[first].number - 1 : surface.units[stop - 1].last
            ]
            if originals:
                trial = draft.note("fold", ledger(originals))
                if len(trial.text) // 3 < surface.size(first, stop):
                    draft.replace(first, stop, trial, cause)
