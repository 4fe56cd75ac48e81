"""Makes a request fit by code alone.

Each method is one rung of a ladder, and gives up no more than it must to reach its goal. In
order: an oversized result's middle, old tool output, old prose, the recent steps, the middle of
the newest results, and the oldest protected text.
"""

from __future__ import annotations

from collections.abc import Callable

from ctxfold.core.draft import Draft
from ctxfold.core.edits import Mask
from ctxfold.core.items import Item, Unit
from ctxfold.core.protection import Protection
from ctxfold.core.quoting import MARK, fence, heading, without_middle
from ctxfold.core.refs import span_ref
from ctxfold.core.spans import last_opening, runs
from ctxfold.core.terms import Terms
from ctxfold.core.tokens import MESSAGE_TOKENS, estimate
from ctxfold.policies.fold import Folder

_SMALLEST_EXCERPT = 60
_STUB_TOKENS = 32
_QUOTING_TOKENS = 64


class Ladder:
    def __init__(
        self, draft: Draft, terms: Terms, protection: Protection, folder: Folder, recent: int
    ) -> None:
        self._draft, self._terms, self._recent_steps = draft, terms, recent
        self._protection, self._folder = protection, folder

    def excerpt_oversized(self) -> None:
        """Cut each result that could not be sent even if everything else gave way."""
        surface = self._draft.surface
        spoken = (unit for unit in surface.units if unit.role in ("user", "system"))
        free = max(self._terms.room - sum(unit.tokens for unit in spoken), self._terms.room // 4)
        for item in self._results(0, len(surface.units)):
            if item.tokens > free:
                self._excerpt(item, free // 3)

    def hide_old_output(self, goal: int) -> None:
        surface, end = self._draft.surface, self._old_end()
        spare = max(goal - surface.size(end), 0)
        self._folder.fold(self._draft, self._terms, 0, end, "window", keep_tokens=spare // 3)
        self._mask(self._old_end(), goal)

    def drop_kept_output(self, goal: int) -> None:
        if self._excess(goal):
            self._folder.fold(self._draft, self._terms, 0, self._old_end(), "window", keep_tokens=0)

    def drop_old_prose(self, goal: int) -> None:
        self._stub(self._old_end, goal, self._is_unprotected)
        self._stub(self._old_end, goal, lambda u: self._is_unprotected(u) or self._is_bare_block(u))

    def drop_recent_steps(self) -> None:
        room = self._terms.room
        self._mask(self._newest_start(), room)
        if self._excess(room):
            end = self._newest_start()
            self._folder.fold(self._draft, self._terms, 0, end, "window", keep_tokens=0)
        self._stub(self._newest_start, room, self._is_unprotected)

    def excerpt_newest(self) -> None:
        """Share what room there is among the newest results. Recalled pages are cut last."""
        surface, room = self._draft.surface, self._terms.room
        for spare_recalls in (True, False):
            results = [
                item
                for item in self._results(self._newest_start(), len(surface.units))
                if not (spare_recalls and item.answers and item.answers.name == "recall")
            ]
            share = _fair_share([item.tokens for item in results], self._excess(room))
            for item in results:
                if item.tokens > share:
                    self._excerpt(item, share)
        self._stub(lambda: len(surface.units), room, self._is_unprotected)

    def drop_protected(self, goal: int) -> None:
        """Let the oldest protected text go, down to `goal` so that the room lasts."""
        surface, room = self._draft.surface, self._terms.room
        current = surface.latest.get("user", 0)

        def is_past(unit: Unit) -> bool:
            if unit.note:
                return unit.note.kind != "foreign"
            return unit.role != "system" and not unit.number <= current <= unit.last

        def everything() -> int:
            return len(surface.units)

        self._stub(self._newest_start, goal, is_past, keep_tagged=True)
        for end in (self._newest_start, everything):
            self._stub(end, room, is_past)
        if self._excess(room) and current and (request := surface.shown(current)):
            self._shorten_request(request)

    def _excess(self, goal: int) -> int:
        return max(self._draft.surface.tokens - goal, 0)

    def _old_end(self) -> int:
        return self._draft.surface.recent_start(max(self._recent_steps, 1))

    def _newest_start(self) -> int:
        """Where the results that the model has not seen begin; the end, if there are none."""
        surface = self._draft.surface
        start = surface.recent_start(1)
        return start if any(unit.results for unit in surface.units[start:]) else len(surface.units)

    def _results(self, start: int, end: int) -> list[Item]:
        units = self._draft.surface.units[start:end]
        return [item for unit in units for item in unit.results if item.maskable]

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

    def _is_bare_block(self, unit: Unit) -> bool:
        """Tell whether a note is a summary that carries no protected text."""
        if not unit.note or unit.note.kind in ("foreign", "restatement"):
            return False
        surface = self._draft.surface
        originals = surface.transcript[unit.number - 1 : unit.last]
        return not any(self._protection.quotations(surface, originals))

    def _excerpt(self, item: Item, tokens: int) -> None:
        original = item.unmasked
        text = without_middle(original.text, tokens - MESSAGE_TOKENS, item.ref)
        if original.opaque_tokens:
            text += f"\n{MARK} parts of {item.ref} that are not text were left out to fit]"
        if estimate(text) + MESSAGE_TOKENS < item.tokens:
            self._draft.apply(Mask(item.ref, text, "window"))

    def _mask(self, end: int, goal: int) -> None:
        surface = self._draft.surface
        for item in self._results(0, end):
            if not self._excess(goal):
                return
            if item.tokens > _STUB_TOKENS and not self._protection.is_verbatim(surface, item):
                text = f"{MARK} result hidden to make room; recall {item.ref}]"
                self._draft.apply(Mask(item.ref, text, "window"))

    def _stub(
        self,
        end: Callable[[], int],
        goal: int,
        eligible: Callable[[Unit], bool],
        *,
        keep_tagged: bool = False,
    ) -> None:
        """Replace eligible units, oldest first, by bare refs until the goal is met."""
        surface = self._draft.surface
        if not self._excess(goal):
            return
        shift = 0
        for start, stop in runs(surface, self._terms, 0, end(), eligible):
            if not self._excess(goal):
                return
            start, stop = start - shift, stop - shift
            stop = self._enough(start, stop, self._excess(goal))
            text = self._stub_text(surface.units[start:stop], keep_tagged)
            if estimate(text) + MESSAGE_TOKENS < surface.size(start, stop):
                note = self._draft.note("restatement" if "\n" in text else "stub", text)
                self._draft.replace(start, stop, note, "window")
                shift += stop - start - 1

    def _enough(self, start: int, stop: int, excess: int) -> int:
        """Return the first position at which a stub from `start` frees `excess`, else `stop`."""
        surface, freed = self._draft.surface, -_STUB_TOKENS
        for position in range(start + 1, stop):
            freed += surface.units[position - 1].tokens
            if freed >= excess and last_opening(surface, self._terms, 0, position) == position:
                return position
        return stop

    def _stub_text(self, units: list[Unit], keep_tagged: bool) -> str:
        first, last = units[0].number, units[-1].last
        if last < first:
            return ""
        lines = [heading(f"{span_ref(first, last)} hidden; use recall")]
        if keep_tagged:
            for item in self._draft.surface.transcript[first - 1 : last]:
                lines += self._protection.quoted_spans(item)
        return "\n".join(lines)

    def _shorten_request(self, request: Item) -> None:
        surface = self._draft.surface
        position = surface.holder(request.number)
        others = surface.tokens - surface.units[position].tokens
        # Leave room to work in, or the next step would have to cut it again.
        tokens = (self._terms.room - others) // 2 - _QUOTING_TOKENS
        if tokens >= _SMALLEST_EXCERPT:
            text = heading(f"the user's message {request.ref} is too long to send whole")
            text += "\n" + fence(without_middle(request.text, tokens, request.ref))
            self._draft.replace(
                position, position + 1, self._draft.note("restatement", text), "window"
            )


def _fair_share(sizes: list[int], excess: int) -> int:
    """Return the largest cap on each size that cuts their sum by `excess`."""
    left = sum(sizes) - excess
    for done, size in enumerate(sorted(sizes)):
        share = left // (len(sizes) - done)
        if size > share:
            return max(share, _SMALLEST_EXCERPT)
        left -= size
    return max(sizes, default=0)
