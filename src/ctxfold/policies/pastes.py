"""Lets large old protected messages give way when the window is full: pasted logs, attachments,
long reports. Each is *released* from protection for good, and only its two ends are quoted."""

from __future__ import annotations

from collections.abc import Iterator

from ctxfold.core.conditions import Conditions
from ctxfold.core.draft import Draft
from ctxfold.core.edits import Mask, Remember
from ctxfold.core.items import Item
from ctxfold.core.protection import ENDS_TOKENS, RELEASED, Protection, current_request, task_number
from ctxfold.core.quoting import fence, heading, speaker, without_middle
from ctxfold.core.refs import span_ref
from ctxfold.core.spans import why_tied
from ctxfold.policies.media import hide_media

_LARGE_TOKENS = 3 * ENDS_TOKENS
_LARGE_SHARE = 0.01
"""Of the room. A large message passes both."""


class Pastes:
    """The large protected messages before a position, in the order in which they give way."""

    def __init__(
        self, draft: Draft, conditions: Conditions, protection: Protection, end: int
    ) -> None:
        self._draft, self._protection, self._room = draft, protection, conditions.room
        surface = draft.surface
        current, self._task = current_request(surface), task_number(surface)
        items = [
            item
            for unit in surface.units[:end]
            for item in unit.items
            if is_large(item, conditions) and item.role != "system" and item.number != current
            if protection.is_verbatim(surface, item) or protection.is_released(surface, item)
            if item.maskable and not item.stays and not protection.is_pinned(surface, item)
        ]
        self._items = sorted(items, key=lambda item: item.number == self._task)
        self.tokens = sum(item.tokens for item in items)

    def release(self, goal: int) -> None:
        """Let a summary stand for as many as it takes to reach `goal`."""
        for item, _ in self._giving_way(goal):
            self._release(item)

    def shorten(self, goal: int) -> None:
        """Hide their media and cut out their middles, as far as it takes to reach `goal`."""
        draft = self._draft
        for item, excess in self._giving_way(goal):
            if item.media and (item.answers or item.role == "user"):
                hide_media(draft, item, "window")
                if not (shown := draft.surface.shown(item.number)) or shown.tokens < _LARGE_TOKENS:
                    continue
                item, excess = shown, excess - (item.tokens - shown.tokens)
            if excess > 0:
                tokens = max(item.tokens - excess - ENDS_TOKENS, ENDS_TOKENS)
                self._release(item)
                shorten_message(draft, self._protection, item, tokens)

    def _giving_way(self, goal: int) -> Iterator[tuple[Item, int]]:
        """Yield each message with the tokens still to be freed. The task goes only if it must."""
        tokens = self._draft.surface.tokens
        for item in self._items:
            if tokens > (self._room if item.number == self._task else goal):
                yield item, tokens - goal
                tokens -= item.tokens - ENDS_TOKENS

    def _release(self, item: Item) -> None:
        if not self._protection.is_released(self._draft.surface, item):
            self._draft.apply(Remember(f"{RELEASED}{item.number}", "released"))


def is_large(item: Item, conditions: Conditions) -> bool:
    return item.tokens > max(_LARGE_TOKENS, _LARGE_SHARE * conditions.room)


def shorten_message(draft: Draft, protection: Protection, item: Item, tokens: int) -> None:
    """Cut out the middle of a message. One that is no result is quoted in a note of ours."""
    surface = draft.surface
    text = without_middle(item.unmasked.text, tokens, item.ref, surface.names.recall)
    position = surface.holder(item.number)
    if item.answers:
        draft.apply(Mask(item.ref, text, "window"))
    elif not why_tied(surface, position, position + 1):
        unit = surface.units[position]
        beside = f" (with {span_ref(unit.number, unit.last)})" * (len(unit.items) > 1)
        whose = "the user's" if speaker(item) == "user" else f"the {speaker(item)}"
        title = heading(f"{whose} message {item.ref}{beside} is too long to send whole")
        is_cut = any(span not in text for span in protection.spans(item))
        spans = (
            protection.quoted_spans(item)
            if is_cut and item.number != current_request(surface)
            else []
        )
        note = draft.note("restatement", "\n".join([title, fence(text), *spans]))
        draft.replace(position, position + 1, note, "window")
