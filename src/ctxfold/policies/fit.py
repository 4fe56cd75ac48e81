"""Makes a request fit by code alone.

Each method is one rung of a ladder, and gives up no more than it must to reach its goal. In
order: an oversized result's middle, old tool output and images, old prose and large old pastes,
the recent steps, the middle of the newest results, and at last the user's short messages and task.
"""

from __future__ import annotations

from collections.abc import Iterator

from ctxfold.core.conditions import Conditions
from ctxfold.core.draft import Draft
from ctxfold.core.edits import Mask
from ctxfold.core.items import Item, Unit
from ctxfold.core.protection import (
    Protection,
    current_request,
    is_current_request,
    is_tool_screenshot,
    is_users_answer,
    task_number,
)
from ctxfold.core.quoting import MARK, describe_call, fence, heading, quote, without_middle
from ctxfold.core.refs import span_ref
from ctxfold.core.spans import last_opening, why_tied
from ctxfold.core.surface import Surface
from ctxfold.core.tokens import MESSAGE_TOKENS, estimate
from ctxfold.policies.calls import read_arguments
from ctxfold.policies.fold import FoldPolicy
from ctxfold.policies.fold_text import Detail
from ctxfold.policies.media import hide_media
from ctxfold.policies.outcomes import read_outcome
from ctxfold.policies.pastes import Pastes, is_large, shorten_message
from ctxfold.policies.stubs import STUB_TOKENS, Stubs

_SMALLEST_EXCERPT = 60
_QUOTING_TOKENS = 64
_ENDING_CHARACTERS = 160
_SHORT_MESSAGE_TOKENS = 200
# Shares of the room.
_LEAST_FOR_NEWEST = 1 / 16  # with less, an agent can no longer read what its tools return
_LONG_LOOP = 0.4
_LITTLE_PROSE = 0.15
_FEW_EXCERPTS = 0.02


class Ladder:
    def __init__(
        self,
        draft: Draft,
        conditions: Conditions,
        protection: Protection,
        folds: FoldPolicy,
        recent: int,
    ) -> None:
        self._draft, self._conditions, self._recent_steps = draft, conditions, recent
        self._protection, self._folds = protection, folds
        self._stubs = Stubs(draft, conditions)
        self._quoted, self._recall = "", draft.surface.names.recall

    def excerpt_oversized(self) -> None:
        """Cut each result that could not be sent even if everything else gave way."""
        surface = self._draft.surface
        free = max(free_room(surface, self._conditions), self._conditions.room // 4)
        oversized = [
            item
            for item in self._results(0, len(surface.units))
            if item.tokens > (self._conditions.room if _is_page(item, self._recall) else free)
        ]
        for item in oversized:
            self._excerpt(item, max(free * 2 // 3 // max(len(oversized), 2), _SMALLEST_EXCERPT))

    def hide_old_output(self, goal: int) -> None:
        surface, end = self._draft.surface, self._old_end()
        spare = max(goal - surface.size(end), 0)
        kept = max(spare // 3, int(_FEW_EXCERPTS * self._conditions.room))
        self._folds.fold(self._draft, self._conditions, end, kept)
        self._mask(self._old_end(), goal)
        if self._excess(goal) and self._has_much_old():
            # Go well below the goal, so that the next fold is far off.
            self._folds.thin(self._draft, self._old_end(), goal // 2, Detail.NO_READS)
            self._stubs.replace(self._old_end(), goal // 2, _is_bare_heading)

    def drop_kept_output(self, goal: int) -> None:
        if self._excess(goal) and self._has_much_old():
            self._folds.fold(self._draft, self._conditions, self._old_end(), 0)
            self._folds.thin(self._draft, self._old_end(), goal, Detail.NO_READS)

    def close_open_loop(self) -> bool:
        """End a long tool loop whose only thinking is at its start, so that it can be folded."""
        surface, end = self._draft.surface, self._old_end()
        opening = last_opening(surface, self._conditions, 0, end)
        return (
            surface.size(opening, end) > _LONG_LOOP * self._conditions.room and self._quote_newest()
        )

    def drop_old_prose(self, goal: int) -> None:
        def is_prose(unit: Unit) -> bool:
            return self._is_unprotected(unit) and not self._is_restored(unit)

        def is_prose_or_summary(unit: Unit) -> bool:
            return is_prose(unit) or self._is_bare_block(unit)

        old = self._draft.surface.units[: self._old_end()]
        size = sum(unit.tokens for unit in old if is_prose_or_summary(unit))
        pastes = Pastes(self._draft, self._conditions, self._protection, self._newest_start())
        if pastes.tokens > size:  # they go first, but only once the window is really full
            if not self._excess(self._conditions.room):
                return
            pastes.shorten(goal)
        # A few lines of plans are not given up where that would not spare the recent steps.
        if (
            size > _LITTLE_PROSE * self._conditions.room
            or 0 < self._excess(self._conditions.room) < size
        ):
            self._folds.thin(self._draft, self._old_end(), goal, Detail.NO_PROSE)
            self._stubs.replace(self._old_end(), goal, is_prose)
            self._stubs.replace(self._old_end(), goal, is_prose_or_summary)

    def shorten_pastes(self, goal: int) -> None:
        Pastes(self._draft, self._conditions, self._protection, self._newest_start()).shorten(goal)

    def drop_recent_steps(self, goal: int) -> None:
        """From here on, what a person has restored gives way too."""
        self._mask(self._newest_start(), goal, restored=True)
        if self._excess(goal):
            self._folds.fold(self._draft, self._conditions, self._newest_start(), 0)
        self._stubs.replace(self._newest_start(), goal, self._is_unprotected)

    def drop_newest_arguments(self) -> bool:
        """Quote the newest step if its own message, or the loop it holds open, does not fit."""
        surface, start = self._draft.surface, self._newest_start()
        held = surface.units[last_opening(surface, self._conditions, 0, start) : start + 1]
        own = sum(item.tokens for unit in held for item in unit.items if item.role == "assistant")
        free = max(free_room(surface, self._conditions), 4 * _QUOTING_TOKENS)
        return own > free * 3 // 4 and self._quote_newest()

    def excerpt_newest(self, goal: int, *, last_resort: bool = False) -> None:
        """Share what room there is among the newest results. Recalled pages are cut last."""
        results = self._results(self._newest_start(), len(self._draft.surface.units))
        results = [item for item in results if last_resort or not _is_page(item, self._recall)]
        sizes = [item.tokens for item in results]
        least = 0 if last_resort else int(_LEAST_FOR_NEWEST * self._conditions.room)
        share = _fair_share(sizes, min(self._excess(goal), sum(sizes) - least))
        for item in results:
            if item.tokens > share:
                self._excerpt(item, share)

    def drop_protected(self, goal: int) -> None:
        """Let protected text go, down to `goal` so that the room lasts. The task goes last."""
        surface, room = self._draft.surface, self._conditions.room
        current, task = current_request(surface), task_number(surface)

        def is_past(unit: Unit) -> bool:
            if unit.note:
                return unit.note.kind != "foreign"
            return unit.role != "system" and not unit.number <= current <= unit.last

        def is_not_task(unit: Unit) -> bool:
            return is_past(unit) and unit.items[0].number != task

        def is_not_rule(unit: Unit) -> bool:
            return is_not_task(unit) and not any(map(self._is_short_message, unit.items))

        def tagged(unit: Unit) -> Iterator[str]:
            for item in surface.transcript[unit.number - 1 : unit.last]:
                yield from self._protection.quoted_spans(item)

        def tagged_and_rules(unit: Unit) -> Iterator[str]:
            for item in surface.transcript[unit.number - 1 : unit.last]:
                is_quoted = unit.note and item.text in unit.note.text
                if self._is_short_message(item) and (is_quoted or not unit.note):
                    yield quote([item])
                else:
                    yield from self._protection.quoted_spans(item)

        self._stubs.replace(self._newest_start(), goal, is_not_rule, tagged_and_rules)
        for eligible in (is_not_task, is_past):
            if self._excess(room):
                self._stubs.replace(self._newest_start(), goal, eligible, tagged)
        self._stubs.replace(self._newest_start(), room, is_past)
        self.excerpt_newest(room, last_resort=True)
        self._stubs.replace(len(surface.units), room, self._is_unprotected)
        self._stubs.replace(len(surface.units), room, is_past)
        if self._excess(room) and current and (request := surface.shown(current)):
            self._shorten_request(request)

    def _excess(self, goal: int) -> int:
        return max(self._draft.surface.tokens - goal, 0)

    def _has_much_old(self) -> bool:
        """A few findings are not given up, since they are too little to make room with."""
        notes = (unit.tokens for unit in self._draft.surface.units[: self._old_end()] if unit.note)
        return sum(notes) > 2 * _FEW_EXCERPTS * self._conditions.room

    def _old_end(self) -> int:
        recent = self._draft.surface.recent_start(max(self._recent_steps, 1))
        return min(recent, self._newest_start())

    def _newest_start(self) -> int:
        """Return where the newest step is, or the note that `_quote_newest` put in its place."""
        surface = self._draft.surface
        if self._quoted in surface.notes and self._quoted not in surface.hidden_by:
            return surface.position(self._quoted)
        return surface.recent_start(1)

    def _quote_newest(self) -> bool:
        surface, start = self._draft.surface, self._newest_start()
        if not (newest := surface.units[start : start + 1]) or newest[0].note:
            return False
        if not self._is_unprotected(newest[0]) or newest[0].unanswered():
            return False
        if why_tied(surface, start, start + 1):
            return False
        text = _quoted_step(
            newest[0], max(free_room(surface, self._conditions), 0) * 3 // 5, self._recall
        )
        note = self._draft.note("fold", text)
        self._draft.replace(start, start + 1, note, "window")
        self._quoted = note.ref
        return True

    def _results(self, start: int, end: int) -> list[Item]:
        units = self._draft.surface.units[start:end]
        return [item for unit in units for item in unit.results if item.maskable]

    def _is_short_message(self, item: Item) -> bool:
        """Tell whether these are the user's own words, and as few as a rule takes."""
        is_users = item.role == "user" or is_users_answer(item)
        is_short = item.tokens <= _SHORT_MESSAGE_TOKENS
        return is_users and is_short and not is_tool_screenshot(self._draft.surface, item)

    def _is_unprotected(self, unit: Unit) -> bool:
        surface, protection = self._draft.surface, self._protection
        if unit.note:
            return unit.note.kind == "expansion" or protection.may_fold(surface, unit)
        return not any(
            item.role == "system"
            or is_current_request(surface, item)
            or protection.is_verbatim(surface, item)
            or protection.spans(item)
            or (item.superseded_by_next and not protection.may_fold(surface, unit))
            for item in unit.items
        )

    def _is_restored(self, unit: Unit) -> bool:
        if unit.note:
            return unit.note.kind == "expansion"
        return any(self._protection.is_pinned(self._draft.surface, item) for item in unit.items)

    def _is_bare_block(self, unit: Unit) -> bool:
        """Tell whether a note is a summary that carries no protected text."""
        surface = self._draft.surface
        if not unit.note or unit.note.kind == "restatement":
            return False
        if self._protection.why_fixed(surface, unit) and unit.note.kind != "expansion":
            return False
        originals = surface.transcript[unit.number - 1 : unit.last]
        return not any(self._protection.quotations(surface, originals))

    def _excerpt(self, item: Item, tokens: int) -> None:
        original = item.unmasked
        text = without_middle(original.text, tokens - MESSAGE_TOKENS, item.ref, self._recall)
        if original.opaque_tokens:
            text += f"\n{MARK} parts of {item.ref} that are not text were left out to fit]"
        if estimate(text) + MESSAGE_TOKENS < item.tokens:
            self._draft.apply(Mask(item.ref, text, "window"))

    def _mask(self, end: int, goal: int, *, restored: bool = False) -> None:
        surface = self._draft.surface
        for item in self._results(0, end):
            if not self._excess(goal):
                return
            if not restored and self._protection.is_pinned(surface, item):
                continue
            if item.tokens <= STUB_TOKENS or self._protection.is_verbatim(surface, item):
                continue
            if (text := _only_ending(item, self._recall)) != item.text:
                self._draft.apply(Mask(item.ref, text, "window"))

    def _shorten_request(self, request: Item) -> None:
        surface = self._draft.surface
        if (
            request.media
            and request.maskable
            and request.number < surface.latest.get("assistant", 0)
        ):
            hide_media(self._draft, request, "window")
        others = surface.tokens - surface.units[surface.holder(request.number)].tokens
        # Leave room to work in, or the next step would have to cut it again.
        tokens = (self._conditions.room - others) // 2 - _QUOTING_TOKENS
        if tokens >= _SMALLEST_EXCERPT and self._excess(self._conditions.room):
            shorten_message(self._draft, self._protection, request, tokens)


def free_room(surface: Surface, conditions: Conditions) -> int:
    """Return the room that the user's and the system's messages leave for everything else.

    Large old pastes would give way, so they count only while a quarter of the room is left.
    """
    room, current = conditions.room, current_request(surface)
    said = [
        unit
        for unit in surface.units
        if unit.role in ("user", "system") and not is_tool_screenshot(surface, unit.items[0])
    ]
    free = room - sum(unit.tokens for unit in said)
    old = (unit for unit in said if unit.role == "user" and unit.number != current)
    pastes = sum(unit.tokens for unit in old if is_large(unit.tokens, conditions))
    return max(free, min(free + pastes, room // 4))


def _is_bare_heading(unit: Unit) -> bool:
    note = unit.note
    return bool(
        note and note.kind in ("fold", "stub") and not note.part_of and "\n" not in note.text
    )


def _only_ending(result: Item, recall: str) -> str:
    """Hide a result, but for how it ended if it failed or may have changed something."""
    assert result.answers
    outcome = read_outcome(result.unmasked)
    state = "FAILED result" if outcome.failed else "result"
    text = f"{MARK} {state} hidden to make room; {recall} {result.ref}]"
    if outcome.failed or not read_arguments(result.answers).only_reads:
        pieces = [piece.text for piece in outcome.ending(_ENDING_CHARACTERS)]
        longer = "\n".join(
            [f"{MARK} {state} cut to make room, only parts follow; {recall} {result.ref}]", *pieces]
        )
        if pieces:
            return longer if estimate(longer) + MESSAGE_TOKENS < result.tokens else result.text
    return text


def _is_page(item: Item, recall: str) -> bool:
    return bool(item.answers and item.answers.name == recall)


def _quoted_step(unit: Unit, tokens: int, recall: str) -> str:
    """Quote a step's prose and results in about `tokens`, without its arguments."""
    items = [item for item in unit.items if item.answers or (item.text and not item.dropped)]
    sizes = [item.tokens for item in items]
    share = _fair_share(sizes, sum(sizes) - tokens)
    lines = [
        heading(f"your latest step, {span_ref(unit.number, unit.last)}, quoted; go on from it")
    ]
    for item in items:
        text = (
            without_middle(item.unmasked.text, share, item.ref, recall)
            if item.tokens > share
            else item.text
        )
        if call := item.answers:
            lines.append(f"{item.ref} {describe_call(call)}{' (FAILED)' * item.failed}:")
        lines.append(fence(text))
    return "\n".join(lines)


def _fair_share(sizes: list[int], excess: int) -> int:
    """Return the largest cap on each size that cuts their sum by `excess`."""
    left = sum(sizes) - excess
    for done, size in enumerate(sorted(sizes)):
        share = left // (len(sizes) - done)
        if size > share:
            return max(share, _SMALLEST_EXCERPT)
        left -= size
    return max(sizes, default=0)
