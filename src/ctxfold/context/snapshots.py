"""A surface written down, so that reopening a long session need not replay it from the start.

A snapshot is a shortcut and never the truth. It holds no text, only where the text stands in the
messages and the plans. What lies under its notes is replayed if it is ever asked for.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import astuple, dataclass
from typing import Any, NamedTuple

from ctxfold.context.transcript import Outline, Transcript, outline_of
from ctxfold.core.edits import Append, Edit, Mask, Remember, Replace
from ctxfold.core.items import Item, Unit
from ctxfold.core.surface import Account, Place, Surface
from ctxfold.store.codec import pack, unpack

_LAYOUT = b"\x01"
"""Starts a snapshot. One that starts otherwise is ignored, so a new layout needs no migration."""
_COPIED = ("steps", "cached", "hidden_by", "latest", "lowest_since_nudge")


class Snapshot(NamedTuple):
    node: bytes
    """The last message that it includes."""
    messages: int
    plan: int
    outdated: list[int]
    surface: bytes

    def encode(self) -> bytes:
        return _LAYOUT + pack(self)

    @classmethod
    def decode(cls, encoded: bytes) -> Snapshot | None:
        return cls(*unpack(encoded[1:])) if encoded.startswith(_LAYOUT) else None


def freeze(surface: Surface, items: int) -> bytes | None:
    """Describe a surface that has taken so many items; None if a unit has swallowed a note."""
    if any(not u.note and len(u.items) != u.last - u.number + 1 for u in surface.units):
        return None
    fields = {
        "outline": outline_of(surface.transcript, items),
        "units": [unit.ref if unit.note else _place(unit) for unit in surface.units],
        "notes": {ref: _place(unit) for ref, unit in surface.notes.items()},
        "account": astuple(surface.account),
        "saved": surface.saved,
        "disturbed": surface.disturbed,
    }
    return pack(fields | {name: getattr(surface, name) for name in _COPIED})


def thaw(
    frozen: bytes,
    read: Callable[[int], list[Item]],
    edits: Iterable[Edit],
    replayed: Callable[[], Surface],
) -> Surface:
    """Return the frozen surface, given every edit that it had taken, and a way to replay it."""
    fields: dict[str, Any] = unpack(frozen)
    surface = Surface(
        transcript=Transcript(Outline(*fields["outline"]), read),
        account=Account(*fields["account"]),
        disturbed=[(after, last) for after, last in fields["disturbed"]],
    )
    masks: dict[str, str | None] = {}
    for edit in edits:
        if isinstance(edit, Mask):
            masks[edit.ref] = edit.text
        elif isinstance(edit, Remember):
            surface.apply(edit)
        elif isinstance(edit, Replace | Append):
            ref = edit.note.ref
            covers = _Covers(ref, replayed) if isinstance(edit, Replace) else ()
            surface.enter(edit.note, fields["notes"][ref], covers)
    for unit in fields["units"]:
        is_note = isinstance(unit, str)
        surface.units.append(surface.notes[unit] if is_note else _unit(surface, unit, masks))
    for name in _COPIED:
        setattr(surface, name, fields[name])
    surface.saved.update(fields["saved"])
    surface.tokens = surface.size()
    return surface


def _place(unit: Unit) -> Place:
    return unit.number, unit.last, unit.step


def _unit(surface: Surface, place: Place, masks: dict[str, str | None]) -> Unit:
    number, last, step = place
    items = [item.masked(masks.get(item.ref)) for item in surface.transcript[number - 1 : last]]
    return Unit((), number, last, step, 0).with_items(tuple(items))


@dataclass(frozen=True, slots=True, eq=False)
class _Covers:
    """The units under a thawed note. There is at least one, and that is all that a step asks."""

    ref: str
    replayed: Callable[[], Surface]

    def __iter__(self) -> Iterator[Unit]:
        return iter(self.replayed().notes[self.ref].covers)
