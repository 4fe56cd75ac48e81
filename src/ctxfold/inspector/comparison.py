"""One request beside the history that it was made from.

What the model saw is read back from the rendered request, so that repairs show too. The surface
only says which originals each part stands for, and why.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from typing import Literal

from ctxfold.context.rendering import Renderer
from ctxfold.core.edits import Append, Edit, Mask, Replace, Restore
from ctxfold.core.items import Item, Json, Unit
from ctxfold.core.quoting import speaker, whole_text
from ctxfold.core.refs import span_ref
from ctxfold.inspector.timeline import PastRequest, Timeline
from ctxfold.pages import reason

State = Literal["unchanged", "shortened", "replaced", "added", "left out", "repaired"]


@dataclass(frozen=True, slots=True)
class ExplainedEdit:
    request: int
    """The first that it applied to."""
    what: str
    why: str
    first: int
    """The number of the first message that it touched or followed."""
    last: int
    hides: bool


@dataclass(slots=True)
class Stretch:
    """A part of the request, and the part of the history that it stands for."""

    state: State
    title: str
    speaker: str
    originals: list[Item]
    seen: list[Item] = field(default_factory=list)
    edits: list[ExplainedEdit] = field(default_factory=list)
    repair: str = ""

    @property
    def tokens(self) -> tuple[int, int]:
        """In the history, and in the request."""
        return sum(i.tokens for i in self.originals), sum(i.tokens for i in self.seen)

    def reasons(self) -> list[str]:
        said = [f"Since request {e.request:,}, because {e.why}." for e in self.edits]
        return said + [f"Repaired: {self.repair}."] * bool(self.repair)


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

        def keys(items: Iterable[Item]) -> list[int | str]:
            return [i.number if i.origin in untouched else text_of(i) for i in items]

        planned = list(self._planned())
        sending = [(index, item) for index, (_, item) in enumerate(planned) if item]
        groups = [[stretch] for stretch, _ in planned] + [[]]
        matcher = SequenceMatcher(None, keys(item for _, item in sending), keys(sent))
        for tag, start, end, sent_start, sent_end in matcher.get_opcodes():
            places, items = [index for index, _ in sending[start:end]], sent[sent_start:sent_end]
            if len(places) == len(items):
                for place, item in zip(places, items, strict=True):
                    stretch = planned[place][0]
                    stretch.seen = [item]
                    if tag != "equal" or (stretch.repair and stretch.state == "unchanged"):
                        groups[place] = [_repaired([stretch], [item])]
                continue
            repaired = _repaired([groups[place].pop() for place in places], items)
            groups[sending[start][0] if start < len(sending) else -1].insert(0, repaired)
        return [stretch for group in groups for stretch in group]


def text_of(item: Item) -> str:
    """Return a message's text, and a line for each part that text cannot show."""
    others = [f"({media.kind}, about {media.tokens:,} tokens)" for media in item.media]
    if item.opaque_tokens and not (others or item.enclosed):
        others.append(f"(parts that are not text, about {item.opaque_tokens:,} tokens)")
    return "\n".join(filter(None, [whole_text(item), *others]))


def _is_dropped(unit: Unit) -> bool:
    return bool(unit.note and unit.note.topic == "dropped")


def _repaired(planned: list[Stretch], seen: list[Item]) -> Stretch:
    """Return one stretch for parts that went out otherwise than the edits alone would give."""
    originals = [item for stretch in planned for item in stretch.originals]
    if any(item.recalls for item in originals) or (not planned and seen[0].media):
        why = "the recalled images or files were attached"
    elif len(planned) == 1 and planned[0].state == "unchanged" and originals[0].signed:
        why = "its reasoning was left out, because the provider would have rejected it"
    else:
        why = "the provider would not have accepted the request otherwise"
    return Stretch(
        "repaired",
        ", ".join(stretch.title for stretch in planned),
        planned[0].speaker if planned else speaker(seen[0]),
        originals,
        seen,
        [edit for stretch in planned for edit in stretch.edits],
        "; ".join(filter(None, (stretch.repair for stretch in planned))) or why,
    )
