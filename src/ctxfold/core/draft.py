"""A batch of edits, checked one by one on a private copy of the surface."""

from __future__ import annotations

from dataclasses import dataclass

from ctxfold.core.edits import Cause, Edit, Mask, Note, NoteKind, Remember, Replace
from ctxfold.core.items import Unit
from ctxfold.core.refs import span_ref
from ctxfold.core.surface import Surface
from ctxfold.core.validation import validate


@dataclass(frozen=True, slots=True)
class Change:
    """What one edit did, for programs and people."""

    cause: Cause
    ref: str
    """The messages that it hid or brought back, as `recall` takes them; "" for added text."""
    tokens_before: int
    tokens_after: int
    text: str
    """What the model sees in their place."""
    session: str = ""
    """Whose change it is, when it is given to `on_event`."""

    def describe(self) -> str:
        """Say what happened in one line that holds none of the conversation's text."""
        sizes = f"{self.tokens_before} to {self.tokens_after} tokens"
        return f"{self.ref or 'a new note'} went from {sizes} ({self.cause})"


@dataclass(frozen=True, slots=True)
class Planned:
    edit: Edit
    depth: int
    """The last message that the edit depends on."""
    change: Change | None


class Draft:
    """Policies edit `surface` through this class; the host then commits `plan`, or drops it."""

    def __init__(self, base: Surface) -> None:
        self.surface = base.copy()
        self.plan: list[Planned] = []

    def branch(self) -> Draft:
        """Return a draft for a trial, which `adopt` can take over."""
        return Draft(self.surface)

    def adopt(self, branch: Draft) -> None:
        self.surface = branch.surface
        self.plan += branch.plan

    def apply(self, edit: Edit) -> None:
        surface = self.surface
        validate(surface, edit)
        if isinstance(edit, Remember):
            surface.apply(edit)
            self.plan.append(Planned(edit, len(surface.transcript), None))
            return
        start, end = surface.extent(edit)
        old, total = surface.units[start:end], surface.tokens
        ref, before = _describe(edit, old)
        surface.apply(edit)
        text = edit.text if isinstance(edit, Mask) else getattr(edit, "note", _NO_NOTE).text
        change = Change(edit.cause, ref, before, before + surface.tokens - total, text or "")
        self.plan.append(Planned(edit, old[-1].last if old else len(surface.transcript), change))

    def note(self, kind: NoteKind, text: str, *, part_of: str = "") -> Note:
        """Return a note under the next free ref. Apply it before asking for another."""
        return Note(f"n{self.surface.issued['n'] + 1}", kind, text, part_of=part_of)

    @property
    def next_block(self) -> str:
        return f"b{self.surface.issued['b'] + 1}"

    def replace(self, start: int, end: int, note: Note, cause: Cause) -> None:
        """Replace the units at positions `start` to `end`, the end excluded."""
        units = self.surface.units
        self.apply(Replace(units[start].ref, units[end - 1].ref, note, cause))

    @property
    def changes(self) -> tuple[Change, ...]:
        return tuple(planned.change for planned in self.plan if planned.change)


_NO_NOTE = Note("", "stub", "")


def _describe(edit: Edit, old: list[Unit]) -> tuple[str, int]:
    if isinstance(edit, Mask):
        return edit.ref, old[0].items[old[0].index(int(edit.ref[1:])) or 0].tokens
    if not old or old[-1].last < old[0].number:
        return "", sum(unit.tokens for unit in old)
    return span_ref(old[0].number, old[-1].last), sum(unit.tokens for unit in old)
