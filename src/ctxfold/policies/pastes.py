"""Lets large old protected messages give way when the window is full: pasted logs, attachments,
long reports. Each is *released* from protection for good, and only its two ends are quoted."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from ctxfold.core.conditions import Conditions
from ctxfold.core.draft import Draft
from ctxfold.core.edits import Mask, Note, Remember
from ctxfold.core.items import Item, Unit
from ctxfold.core.protection import ENDS_TOKENS, RELEASED, Protection, current_request, task_number
from ctxfold.core.quoting import fence, heading, speaker, without_middle
from ctxfold.core.refs import span_ref
from ctxfold.core.spans import why_tied
from ctxfold.core.surface import Surface
from ctxfold.core.tokens import estimate
from ctxfold.policies.blocks import compose
from ctxfold.policies.media import hide_media

_LARGE_TOKENS = 3 * ENDS_TOKENS
_LARGE_SHARE = 0.01
"""Of the room. A large message passes both."""


class _Paste(NamedTuple):
    item: Item
    tokens: int
    """What it takes now, which is less than its size if it has been cut before."""


class Pastes:
    """The large protected messages before a position, in the order in which they give way."""

    def __init__(
        self, draft: Draft, conditions: Conditions, protection: Protection, end: int
    ) -> None:
        self._draft, self._protection, self._room = draft, protection, conditions.room
        surface = draft.surface
        current, self._task = current_request(surface), task_number(surface)
        pastes = [
            _Paste(item, tokens)
            for unit in surface.units[:end]
            if is_large(unit.tokens, conditions)
            for item, tokens in _shown_by(surface, unit)
            if is_large(tokens, conditions) and item.role != "system" and item.number != current
            if protection.is_verbatim(surface, item) or protection.is_released(surface, item)
            if item.maskable and not item.stays and not protection.is_pinned(surface, item)
        ]
        self._pastes = sorted(pastes, key=lambda paste: paste.item.number == self._task)
        self.tokens = sum(paste.tokens for paste in pastes)

    def release(self, goal: int) -> None:
        """Let a summary stand for as many as it takes to reach `goal`."""
        for item, _ in self._giving_way(goal):
            self._release(item)

    def shorten(self, goal: int) -> None:
        """Hide their media and cut out their middles, as far as it takes to reach `goal`."""
        draft, surface = self._draft, self._draft.surface
        blocks: dict[Unit, Note] = {}
        for item, tokens in self._giving_way(goal):
            unit = surface.units[surface.holder(item.number)]
            if item.media and not unit.note and item.role in ("user", "result"):
                hide_media(draft, item, "window")
                if estimate(item.text) <= max(tokens, _LARGE_TOKENS):
                    continue
            self._release(item)
            if unit.note and unit.note.kind == "block":
                blocks[unit] = unit.note
            else:
                shorten_message(draft, self._protection, item, tokens)
        for unit, old in blocks.items():
            at, block = surface.position(old.ref), replace(old, ref=draft.next_block)
            draft.replace(at, at + 1, compose(surface, self._protection, [unit], block), "window")

    def _giving_way(self, goal: int) -> Iterator[tuple[Item, int]]:
        """Yield each message with the tokens that it may keep. The task goes only if it must."""
        total = self._draft.surface.tokens
        for item, tokens in self._pastes:
            if total > (self._room if item.number == self._task else goal):
                yield item, max(tokens - (total - goal) - ENDS_TOKENS, ENDS_TOKENS)
                total -= tokens - ENDS_TOKENS

    def _release(self, item: Item) -> None:
        if not self._protection.is_released(self._draft.surface, item):
            self._draft.apply(Remember(f"{RELEASED}{item.number}", "released"))


def is_large(tokens: int, conditions: Conditions) -> bool:
    return tokens > max(_LARGE_TOKENS, _LARGE_SHARE * conditions.room)


def _shown_by(surface: Surface, unit: Unit) -> list[tuple[Item, int]]:
    """Return the messages that a unit holds or quotes, each with the tokens that it takes there."""
    if not unit.note:
        return [(item, item.tokens) for item in unit.items]
    originals = surface.transcript[unit.number - 1 : unit.last]
    if unit.note.kind == "restatement" and len(originals) == 1:
        return [(originals[0], unit.tokens)]
    if unit.note.kind != "block":
        return []
    large = (item for item in originals if _LARGE_TOKENS < item.tokens < unit.tokens)
    return [(item, item.tokens) for item in large if item.text and item.text in unit.note.text]


def shorten_message(draft: Draft, protection: Protection, item: Item, tokens: int) -> None:
    """Cut out the middle of a message. One that is no result is quoted in a note of ours."""
    surface = draft.surface
    text = without_middle(item.unmasked.text, tokens, item.ref, surface.names.recall)
    position = surface.holder(item.number)
    if item.answers and not surface.units[position].note:
        draft.apply(Mask(item.ref, text, "window"))
    elif not why_tied(surface, position, position + 1):
        unit = surface.units[position]
        beside = f" (with {span_ref(unit.number, unit.last)})" * (unit.last > unit.number)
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
