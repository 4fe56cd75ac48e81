"""One request beside the history that it was made from.

What the model saw is read back from the rendered request, so that repairs show too. The surface
only says which originals each part stands for, and why.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from heapq import merge

from ctxfold.core.edits import Append, Edit, Mask, Replace, Restore
from ctxfold.core.items import Item, Json, Unit
from ctxfold.core.quoting import speaker, whole_text
from ctxfold.core.refs import span_ref
from ctxfold.inspector.stretches import ExplainedEdit, Key, State, Stretch, in_sent_order
from ctxfold.inspector.timeline import PastRequest, Timeline
from ctxfold.pages import reason
from ctxfold.sessions.rendering import Renderer


class Comparison:
    """In shadow mode, `stretches` show what would have been sent, and `messages` what was."""

    def __init__(self, timeline: Timeline, request: PastRequest) -> None:
        self.request, self.branch = request, timeline.branch_of(request)
        branch, self._surface = self.branch, self.branch.surface
        self._newest_edit: dict[str, ExplainedEdit] = {}
        self.edits = [self._explain(*entry) for entry in timeline.edits_behind(request)]
        history = [*branch.system, *branch.messages]
        rendering, self.repairs = Renderer(branch, self._surface, request.rules).request(history)
        if request.sent_whole:
            dropped = set(self._dropped_by_the_agent())
            kept = (index for index in range(len(branch.messages)) if index not in dropped)
            self.messages: list[Json] = [*branch.system, *(branch.messages[i] for i in kept)]
        else:
            self.messages = rendering.messages
        self.stretches = [
            Stretch("unchanged", "", "system", [item], [item])
            for message in branch.system
            for item in branch.format.read(message)
        ]
        if request.sent_whole and not request.is_shadow:
            self.repairs = ()
            sent = (item for item in self._surface.transcript if item.origin not in dropped)
            self.stretches += (Stretch("unchanged", i.ref, speaker(i), [i], [i]) for i in sent)
        else:
            skip = len(branch.system)
            self.stretches += self._aligned(rendering.messages[skip:], rendering.positions[skip:])

    def find(self, number: int) -> int:
        """Return the index of the stretch that holds a message or stands for it."""
        holders = (
            index
            for index, stretch in enumerate(self.stretches)
            if stretch.originals and stretch.originals[-1].number >= number
        )
        return next(holders, len(self.stretches) - 1)

    def newest_edited(self) -> int | None:
        """Return the index of the largest stretch among those that were edited last."""
        ranked = [
            (stretch.edits[0].request, stretch.tokens[0], index)
            for index, stretch in enumerate(self.stretches)
            if stretch.edits
        ]
        return max(ranked)[-1] if ranked else None

    def _explain(self, request: int, edit: Edit) -> ExplainedEdit:
        assert isinstance(edit, Replace | Mask | Append | Restore)
        why = reason(edit.cause)
        if isinstance(edit, Mask):
            key, hides = edit.ref, edit.text is not None
            first = last = self._surface.original(key).number
            what = f"{key} was {'shortened' if hides else 'given back whole'}"
            if not hides and edit.cause in ("repeat", "duplicate"):
                why = "the text that it pointed to was hidden"
        else:
            key = edit.ref if isinstance(edit, Restore) else edit.note.ref
            unit, hides = self._surface.notes[key], isinstance(edit, Replace)
            first, last = unit.number, unit.last
            span = span_ref(first, last) if first <= last else "an earlier note"
            if isinstance(edit, Restore):
                what = f"{span} was given back in place of {key}"
            elif isinstance(edit, Append):
                what = f"{key}, a {edit.note.kind}, was added"
            else:
                what = f"{span} was {f'replaced by {key}' if edit.note.text else 'left out'}"
                why = "the agent no longer sent it" if _is_dropped(unit) else why
        self._newest_edit[key] = explained = ExplainedEdit(request, what, why, first, last, hides)
        return explained

    def _dropped_by_the_agent(self) -> Iterator[int]:
        """Yield the messages that are kept only for recall, because the history lacked them."""
        for ref, unit in self._surface.notes.items():
            if _is_dropped(unit) and self._surface.hidden_by.get(ref) != "":
                yield from (item.origin for item in self._originals(unit))

    def _originals(self, unit: Unit) -> list[Item]:
        return list(self._surface.transcript[unit.number - 1 : unit.last])

    def _planned(self) -> Iterator[tuple[Stretch, Item | None]]:
        """Yield what the surface holds, each with the item that it means to send."""
        for unit in self._surface.units:
            if note := unit.note:
                originals, edits = self._originals(unit), [self._newest_edit[note.ref]]
                state: State = "left out" if not note.text else "replaced" if originals else "added"
                title = span_ref(unit.number, unit.last) if originals else note.ref
                stretch = Stretch(state, title, f"{note.kind} {note.ref}", originals, edits=edits)
                if originals or note.text:
                    yield stretch, unit.items[0] if note.text else None
                continue
            for item in unit.items:
                state = (
                    "left out" if item.dropped else "shortened" if item.original else "unchanged"
                )
                stretch = Stretch(state, item.ref, speaker(item), [item.unmasked])
                stretch.repair = item.repair and f"it {item.repair}"
                if item.original and item.ref in self._newest_edit:
                    stretch.edits.append(self._newest_edit[item.ref])
                yield stretch, None if item.dropped else item

    def _aligned(self, messages: Sequence[Json], positions: Sequence[int | None]) -> list[Stretch]:
        """Match the planned items with the sent ones: by number if untouched, else by text."""
        skip, by_origin = len(self.branch.system), defaultdict(list)
        for item in self._surface.transcript:
            by_origin[item.origin].append(item)
        untouched = {position - skip for position in positions if position is not None}
        sent: list[Item] = []
        for message, position in zip(messages, positions, strict=True):
            read = self.branch.format.read
            sent += read(message) if position is None else by_origin[position - skip]

        def keys(items: Iterable[Item]) -> list[Key]:
            return [i.number if i.origin in untouched else text_of(i) for i in items]

        planned = list(self._planned())
        to_send = [stretch for stretch, item in planned if item]
        planned_keys = keys(item for _, item in planned if item)
        shown = in_sent_order(to_send, planned_keys, sent, keys(sent))
        left_out = [stretch for stretch, item in planned if not item]
        return list(
            merge(left_out, shown, key=lambda s: s.originals[0].number if s.originals else 0)
        )


def text_of(item: Item) -> str:
    """Return a message's text, and a line for each part that text cannot show."""
    others = [f"({media.kind}, about {media.tokens:,} tokens)" for media in item.media]
    if item.opaque_tokens and not (others or item.enclosed):
        others.append(f"(parts that are not text, about {item.opaque_tokens:,} tokens)")
    return "\n".join(filter(None, [whole_text(item), *others]))


def _is_dropped(unit: Unit) -> bool:
    return bool(unit.note and unit.note.topic == "dropped")
