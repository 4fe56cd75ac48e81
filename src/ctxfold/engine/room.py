"""Under `auto`: what happens when the window, not the price, calls for an edit."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import replace
from operator import attrgetter

from ctxfold.core.conditions import Conditions
from ctxfold.core.draft import Draft
from ctxfold.core.errors import ContextError
from ctxfold.core.protection import Protection
from ctxfold.core.settings import Settings
from ctxfold.core.surface import Surface
from ctxfold.engine.effects import Steps
from ctxfold.engine.summaries import SMALLEST_BLOCK_TOKENS, Summariser, block_maker
from ctxfold.engine.transitions import announce
from ctxfold.policies.fit import Ladder
from ctxfold.policies.fold import FoldPolicy
from ctxfold.policies.media import keep_within_limits
from ctxfold.policies.pastes import Pastes
from ctxfold.policies.windows import Clearing

# Shares of the room. The first is below the point at which dsh starts its own compaction.
_TRIGGER = 0.88
_STILL_CROWDED = 0.8
_GOAL = 0.55
_WORTHWHILE = 0.08


Mend = Callable[[Draft, bool], None]
"""Corrects pointers after an edit. The flag asks for recent results to stay whole."""


class RoomMaker:
    def __init__(
        self, settings: Settings, protection: Protection, folds: FoldPolicy, mend: Mend
    ) -> None:
        self._settings, self._protection = settings, protection
        self._folds, self._mend = folds, mend

    def run(self, draft: Draft, conditions: Conditions, requested: bool) -> Steps[None]:
        conditions = conditions._replace(room=keep_within_limits(draft, conditions))
        before = draft.surface.tokens
        if before <= _TRIGGER * conditions.room and not requested:
            return
        trial = draft.branch()
        yield from self._shrink(trial, draft.surface, conditions, requested)
        # Short of the limit, a small gain is not worth a broken cache at every step.
        gained = before - trial.surface.tokens >= _WORTHWHILE * conditions.room
        paid_for = any(change.cause == "summary" for change in trial.changes)
        if gained or paid_for or requested or before > conditions.room:
            draft.adopt(trial)

    def _shrink(
        self, draft: Draft, sent: Surface, conditions: Conditions, requested: bool
    ) -> Steps[None]:
        steps = self._settings.compress.retain_recent_steps
        ladder = Ladder(draft, conditions, self._protection, self._folds, steps)
        goal, crowded = int(_GOAL * conditions.room), int(_STILL_CROWDED * conditions.room)
        ladder.excerpt_oversized()
        # A summary that was asked for comes first, or a fold would leave it nothing to save.
        summarised = requested and (yield from self._summarise(draft, sent, conditions, requested))
        if (requested and not summarised) or draft.surface.tokens > crowded:
            ladder.hide_old_output(goal)
            if draft.surface.tokens > crowded and ladder.close_open_loop():
                ladder.hide_old_output(goal)
            ladder.drop_kept_output(crowded)
            self._mend(draft, True)
        if draft.surface.tokens > crowded and not requested:
            summarised = yield from self._summarise(draft, sent, conditions, requested)
        if draft.surface.tokens > (conditions.room if summarised else crowded):
            ladder.drop_old_prose(goal)
        # A corrected pointer can be longer than the one that it replaces, hence two rounds.
        for _ in range(2):
            _force_fit(draft, ladder, conditions.room)
            self._mend(draft, False)

    def _summarise(
        self, draft: Draft, sent: Surface, conditions: Conditions, requested: bool
    ) -> Steps[bool]:
        """Replace the old notes by one summary. If that fails, the ladder goes on without it."""
        surface, settings = draft.surface, self._settings
        if not (conditions.can_summarize and settings.fold.summarize):
            return False
        end = surface.recent_start(max(settings.compress.retain_recent_steps, 1))
        trial, rules = draft.branch(), settings.transition
        if surface.tokens > conditions.room:
            Pastes(trial, conditions, self._protection, end).release(int(_GOAL * conditions.room))
        clearing = Clearing(trial.surface, conditions, self._protection, end)
        least = SMALLEST_BLOCK_TOKENS if requested else 2 * _WORTHWHILE * conditions.room
        if clearing.tokens < least:
            return False
        if not (yield announce("summary", sent, conditions, requested)):
            return False
        end = clearing.spans[-1][1]
        last = surface.units[end - 1].last
        sent_end = bisect_right(sent.units, last, key=attrgetter("number"))
        if not requested:  # a longer summary would be paid for and then be of no use
            rules = replace(
                rules, summary_tokens=min(rules.summary_tokens, clearing.tokens * 2 // 3)
            )
        try:
            summariser = Summariser(rules, conditions)
            summary = yield from summariser.losing_nothing(sent, sent_end, surface.units[:end])
            clearing.apply(trial, block_maker(trial, summary, last), "summary")
        except ContextError as error:
            if error.code == "cancelled" or error.code == "storage_failed":
                raise
        if trial.surface.tokens >= surface.tokens:
            return False
        draft.adopt(trial)
        return True


def _force_fit(draft: Draft, ladder: Ladder, room: int) -> None:
    """Go down the rungs that cost the model something. Each leaves slack for a wrong estimate."""
    goal = int(_TRIGGER * room)
    if draft.surface.tokens > room:
        ladder.shorten_pastes(int(_GOAL * room))
    if draft.surface.tokens > room:
        ladder.drop_recent_steps(goal)
    if draft.surface.tokens > room and ladder.drop_newest_arguments():
        ladder.drop_recent_steps(goal)
    if draft.surface.tokens > room:
        ladder.excerpt_newest(goal)
    if draft.surface.tokens > room:
        ladder.drop_protected(int(_STILL_CROWDED * room))
