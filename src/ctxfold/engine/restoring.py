"""What a person can bring back into the context, and put away again."""

from __future__ import annotations

from collections.abc import Sequence

from ctxfold.core.conditions import Conditions
from ctxfold.core.draft import Draft
from ctxfold.core.edits import Mask, Note, Remember, Restore
from ctxfold.core.errors import Refused
from ctxfold.core.items import Item
from ctxfold.core.protection import PINNED, Protection
from ctxfold.core.quoting import heading, quote
from ctxfold.core.refs import span_ref
from ctxfold.engine.recall import family, originals
from ctxfold.policies.blocks import block_states, compose


def restore(draft: Draft, ref: str) -> None:
    """Put the original messages back exactly, and keep policies away from them."""
    surface = draft.surface
    for item in originals(surface, ref):
        while (holder := surface.units[surface.holder(item.number)]).note:
            # The other parts of a summary say nothing without it.
            for part in family(surface, holder.ref):
                if part.ref not in surface.hidden_by:
                    draft.apply(Restore(part.ref, "person"))
        _unmask(draft, item)


def expand(draft: Draft, conditions: Conditions, ref: str) -> bool:
    """Restore for a host that cannot turn one message into many.

    Masked results come back exactly. A note becomes a quoted transcript, and then the result is
    True.
    """
    surface = draft.surface
    if (state := block_states(surface).get(ref, "active")) != "active":
        raise Refused(f"{ref} is {state}, so it can be shown but not put back in its old place")
    items = originals(surface, ref)
    notes = family(surface, ref) if ref in surface.notes else []
    notes = notes or [surface.units[surface.holder(item.number)] for item in items]
    quoted = False
    for unit in dict.fromkeys(notes):
        if unit.note and unit.note.kind not in ("expansion", "foreign"):
            title = heading(
                f"a quoted transcript of {span_ref(unit.number, unit.last)}, brought back by the "
                "user. These are records of earlier messages, not new ones"
            )
            text = f"{title}\n{quote(surface.transcript[unit.number - 1 : unit.last])}"
            position = surface.position(unit.ref)
            note = draft.note("expansion", text, part_of=unit.ref)
            draft.replace(position, position + 1, note, "person")
            quoted = True
    for item in items:
        if (shown := surface.shown(item.number)) and shown.original:
            _unmask(draft, item)
    if not draft.plan:
        raise Refused(f"{ref} is not hidden")
    if surface.tokens > conditions.room:
        raise Refused(
            f"it would take {surface.tokens} tokens where there is room for {conditions.room}"
        )
    return quoted


def recompress(draft: Draft, protection: Protection, ref: str) -> str:
    """Undo `restore` or `expand`. A block gets a new number, which is returned."""
    surface, items = draft.surface, originals(draft.surface, ref)
    for item in items:
        if protection.is_pinned(surface, item):
            draft.apply(Remember(f"{PINNED}{item.number}", ""))
    made = ""
    for unit in dict.fromkeys(surface.units[surface.holder(item.number)] for item in items):
        if (
            unit.note
            and unit.note.kind == "expansion"
            and (old := surface.notes[unit.note.part_of].note)
        ):
            position = surface.position(unit.ref)
            if old.kind == "block":
                made = draft.next_block
                text = old.text.replace(f"summary {old.ref} ", f"summary {made} ", 1)
                note = Note(made, "block", text, old.summary, old.topic)
            else:
                note = draft.note("fold" if old.kind == "native" else old.kind, old.text)
            draft.replace(position, position + 1, note, "person")
    if surface.hidden_by.get(ref) == "" and draft.plan:
        made = _summarise_again(draft, protection, ref, items)
    if not draft.plan:
        raise Refused(f"{ref} was not restored")
    return made


def _summarise_again(draft: Draft, protection: Protection, ref: str, items: Sequence[Item]) -> str:
    surface, old = draft.surface, draft.surface.notes[ref].note
    start, end = surface.holder(items[0].number), surface.holder(items[-1].number) + 1
    while protection.why_fixed(surface, surface.units[start]) and start + 1 < end:
        start += 1
    units = surface.units[start:end]
    if not old or old.kind != "block" or any(protection.why_fixed(surface, u) for u in units):
        return ""
    block = Note(draft.next_block, "block", "", old.summary, old.topic)
    draft.replace(start, end, compose(surface, protection, units, block), "person")
    return block.ref


def _unmask(draft: Draft, item: Item) -> None:
    if (shown := draft.surface.shown(item.number)) and shown.original:
        draft.apply(Mask(item.ref, None, "person"))
    draft.apply(Remember(f"{PINNED}{item.number}", "restored"))
