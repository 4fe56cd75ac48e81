"""Says protected text again after the host's own compaction has dropped it."""

from __future__ import annotations

from ctxfold.core.conditions import Conditions
from ctxfold.core.draft import Draft
from ctxfold.core.edits import Append
from ctxfold.core.protection import Protection
from ctxfold.core.quoting import heading
from ctxfold.core.tokens import estimate


def restate(draft: Draft, conditions: Conditions, protection: Protection) -> None:
    surface = draft.surface
    native = surface.latest_note.get("native")
    if not native or native.ref in surface.hidden_by or native.step < surface.steps - 1:
        return
    said = surface.latest_note.get("restatement")
    if said and said.note and said.note.part_of == native.ref:
        return
    # The host supplies its own standing instructions again.
    dropped = (i for i in surface.transcript[native.number - 1 : native.last] if i.role != "system")
    kept, room = [], (conditions.room - surface.tokens) // 2
    for text in reversed(list(protection.quotations(surface, dropped))):
        if (size := estimate(text)) <= room:
            room -= size
            kept.append(text)
    if kept and not surface.ties.is_busy:
        title = heading("earlier text that the summary above must not lose, verbatim")
        text = "\n".join([title, *reversed(kept)])
        draft.apply(Append(draft.note("restatement", text, part_of=native.ref), "host"))
