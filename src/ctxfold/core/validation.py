"""The one check that every edit passes, whichever policy proposed it."""

from __future__ import annotations

from ctxfold.core.edits import Append, Edit, Mask, Remember, Replace, Restore
from ctxfold.core.spans import why_tied
from ctxfold.core.surface import Surface


class PlanRejected(Exception):
    """An edit would break the request. This is a fault of the policy that proposed it."""


def validate(surface: Surface, edit: Edit) -> None:
    """Raise unless `edit` leaves a valid request. Spans are whole units by construction."""
    if isinstance(edit, Remember):
        return
    try:
        start, end = surface.extent(edit)
    except LookupError as error:
        raise PlanRejected(f"{error} is not visible") from error
    units = surface.units[start:end]
    if isinstance(edit, Replace | Append) and edit.note.ref in surface.notes:
        raise PlanRejected(f"the ref {edit.note.ref} is taken")
    if isinstance(edit, Replace) and not units:
        raise PlanRejected(f"{edit.last} comes before {edit.first}")
    if any(unit.note and unit.note.kind == "foreign" for unit in units):
        raise PlanRejected("a note of an unknown version must be left alone")
    if isinstance(edit, Replace) and (reason := why_tied(surface, start, end)):
        raise PlanRejected(reason)
    if isinstance(edit, Append) and surface.ties.is_busy:
        raise PlanRejected("nothing may be added while the provider's own work is unfinished")
    if isinstance(edit, Mask) and not _takes_other_text(surface, edit.ref):
        raise PlanRejected(
            f"{edit.ref} is not a tool result, or a message with media, that can take other text"
        )
    if isinstance(edit, Restore) and not units[0].note:
        raise PlanRejected(f"{edit.ref} is not a note")


def _takes_other_text(surface: Surface, ref: str) -> bool:
    """Results do, and so does a user's message whose media have to give way."""
    item = None if ref in surface.notes else surface.shown(int(ref[1:]))
    if not item or not item.maskable:
        return False
    return bool(item.answers or (item.role == "user" and item.unmasked.media))
