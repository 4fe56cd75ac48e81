"""Makes a request fit by code alone.

Each method is one rung of a ladder, and gives up no more than it must to reach its goal. In
order: an oversized result's middle, old tool output, old prose, the recent steps, the middle of
the newest results, and the oldest protected text.
"""

from __future__ import annotations

from ctxfold.core.conditions import Conditions
from ctxfold.core.draft import Draft
from ctxfold.core.edits import Mask
from ctxfold.core.items import Item, Unit
from ctxfold.core.protection import Protection
from ctxfold.core.quoting import MARK, describe_call, fence, heading, without_middle
from ctxfold.core.refs import span_ref
from ctxfold.core.spans import last_opening
from ctxfold.core.surface import Surface
from ctxfold.core.tokens import MESSAGE_TOKENS, estimate
from ctxfold.policies.fold import Folder
from ctxfold.policies.ledger import has_excerpts
from ctxfold.policies.stubs import STUB_TOKENS, Stubs

_SMALLEST_EXCERPT = 60
_QUOTING_TOKENS = 64
# Shares of the room.
_LEAST_FOR_NEWEST = 1 / 16  # with less, an agent can no longer read what its tools return
_LONG_LOOP = 0.4
_LITTLE_PROSE = 0.15
_SHORT_RESULTS = 0.02  # enough for one-line findings, and too little to make room with


class Ladder:
    def __init__(
        self,
        draft: Draft,
        conditions: Conditions,
        protection: Protection,
        folder: Folder,
        recent: int,
    ) -> None:
        self._draft, self._conditions, self._recent_steps = draft, conditions, recent
        self._protection, self._folder = protection, folder
        self._stubs = Stubs(draft, conditions, protection)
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
        kept = max(spare // 3, int(_SHORT_RESULTS * self._conditions.room))
        self._folder.fold(self._draft, self._conditions, 0, end, "window", keep_tokens=kept)
        self._mask(self._old_end(), goal)
        if self._excess(goal):  # well below the goal, so that the next fold is far off
            self._stubs.replace(self._old_end(), goal // 2, self._lists_only_calls)

    def drop_kept_output(self, goal: int) -> None:
        old = self._draft.surface.size(0, self._old_end())
        if self._excess(goal) and old > 2 * _SHORT_RESULTS * self._conditions.room:
            self._folder.fold(
                self._draft, self._conditions, 0, self._old_end(), "window", keep_tokens=0
            )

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
        # A few lines of plans are not given up where that would not spare the recent steps.
        if (
            size > _LITTLE_PROSE * self._conditions.room
            or 0 < self._excess(self._conditions.room) < size
        ):
            self._stubs.replace(self._old_end(), goal, is_prose)
            self._stubs.replace(self._old_end(), goal, is_prose_or_summary)

    def drop_recent_steps(self, goal: int) -> None:
        """From here on, what a person has restored gives way too."""
        self._mask(self._newest_start(), goal, restored=True)
        if self._excess(goal):
            end = self._newest_start()
            self._folder.fold(self._draft, self._conditions, 0, end, "window", keep_tokens=0)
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
        """Let the oldest protected text go, down to `goal` so that the room lasts."""
        surface, room = self._draft.surface, self._conditions.room
        current = surface.latest.get("user", 0)

        def is_past(unit: Unit) -> bool:
            if unit.note:
                return unit.note.kind != "foreign"
            return unit.role != "system" and not unit.number <= current <= unit.last

        self._stubs.replace(self._newest_start(), goal, is_past, keep_tagged=True)
        self._stubs.replace(self._newest_start(), room, is_past)
        self.excerpt_newest(room, last_resort=True)
        self._stubs.replace(len(surface.units), room, self._is_unprotected)
        self._stubs.replace(len(surface.units), room, is_past)
        if self._excess(room) and current and (request := surface.shown(current)):
            self._shorten_request(request)

    def _excess(self, goal: int) -> int:
        return max(self._draft.surface.tokens - goal, 0)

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

    def _lists_only_calls(self, unit: Unit) -> bool:
        note, transcript = unit.note, self._draft.surface.transcript
        if not note or note.kind not in ("fold", "stub") or note.part_of or has_excerpts(unit):
            return False
        originals = () if note.kind == "stub" else transcript[unit.number - 1 : unit.last]
        return not any(item.role == "assistant" and item.text.strip() for item in originals)

    def _is_unprotected(self, unit: Unit) -> bool:
        surface, protection = self._draft.surface, self._protection
        if unit.note:
            return unit.note.kind == "expansion" or protection.may_fold(surface, unit)
        return not any(
            item.role == "system"
            or item.number == surface.latest.get("user")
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
        if not unit.note or unit.note.kind in ("foreign", "restatement"):
            return False
        surface = self._draft.surface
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
            if item.tokens > STUB_TOKENS and not self._protection.is_verbatim(surface, item):
                text = f"{MARK} result hidden to make room; {self._recall} {item.ref}]"
                self._draft.apply(Mask(item.ref, text, "window"))

    def _shorten_request(self, request: Item) -> None:
        surface = self._draft.surface
        position = surface.holder(request.number)
        others = surface.tokens - surface.units[position].tokens
        # Leave room to work in, or the next step would have to cut it again.
        tokens = (self._conditions.room - others) // 2 - _QUOTING_TOKENS
        if tokens >= _SMALLEST_EXCERPT:
            unit = surface.units[position]
            beside = f" (with {span_ref(unit.number, unit.last)})" * (len(unit.items) > 1)
            text = heading(f"the user's message {request.ref}{beside} is too long to send whole")
            text += "\n" + fence(without_middle(request.text, tokens, request.ref, self._recall))
            self._draft.replace(
                position, position + 1, self._draft.note("restatement", text), "window"
            )


def free_room(surface: Surface, conditions: Conditions) -> int:
    """Return the room that the user's and the system's messages leave for everything else."""
    return conditions.room - sum(u.tokens for u in surface.units if u.role in ("user", "system"))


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
            lines.append(f"{item.ref} {describe_call(call)}{' (failed)' * item.failed}:")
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
