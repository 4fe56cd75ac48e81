"""What the model sees, derived from the original messages and the edits made so far.

A surface changes in two ways only: `extend` takes the next originals and `apply` makes an edit.
Replaying the same calls gives the same surface, which is all the recovery that a host needs.
Units stay in transcript order, so a message number finds its unit by bisection.
"""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, MutableSequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from operator import attrgetter

from ctxfold.core.edits import Append, Edit, Mask, Note, Remember, Replace, Restore
from ctxfold.core.items import Item, Unit
from ctxfold.core.pairing import Joiner
from ctxfold.core.quoting import MARK
from ctxfold.core.refs import parse_span
from ctxfold.core.ties import Ties
from ctxfold.core.tool_names import DEFAULT_NAMES, ToolNames

Place = tuple[int, int, int]
"""A unit's `number`, `last` and `step`."""
MEDIA_ATTACHED = MARK + " the media of {ref} are attached]"
"""A line in a result of `recall`. The request then holds those media, whatever the host."""
_MEDIA_ATTACHED = re.compile(re.escape(MEDIA_ATTACHED).replace(r"\{ref\}", r"m(\d{1,9})"))
_NUMBER = attrgetter("number")


@dataclass(slots=True, eq=False)
class Surface:
    names: ToolNames = DEFAULT_NAMES
    transcript: MutableSequence[Item] = field(default_factory=list)
    """Every original; `transcript[6]` is `m0007`."""
    units: list[Unit] = field(default_factory=list)
    ties: Ties = field(default_factory=Ties)
    tokens: int = 0
    steps: int = 0
    cached: int = 0
    """How many leading units the last answered request sent as they are now."""
    plain_tokens: int = 0
    """The size of the conversation had nothing been hidden, and so nothing recalled."""
    notes: dict[str, Unit] = field(default_factory=dict)
    """Every note ever made, visible or not."""
    hidden_by: dict[str, str] = field(default_factory=dict)
    """For a note that left: the note that covers it, or "" if it was restored."""
    issued: dict[str, int] = field(default_factory=lambda: defaultdict(int))
    """The highest number given to a ref, by its first letter."""
    latest: dict[str, int] = field(default_factory=dict)
    """The newest message number of each role, `source:` and `tool:`."""
    latest_note: dict[str, Unit] = field(default_factory=dict)
    """The newest note of each kind."""
    lowest_since_nudge: int = 0
    """The smallest request since the last nudge."""
    memory: dict[str, str] = field(default_factory=dict)
    saved: dict[str, int] = field(default_factory=lambda: defaultdict(int))
    """Tokens taken out of the request by cause, net of the text put in their place."""
    disturbed: list[tuple[int, int]] = field(default_factory=list)
    """Disjoint ranges of messages that had been written when something before them changed."""

    def copy(self) -> Surface:
        """Return a surface whose edits leave this one alone. The transcript is shared."""
        return Surface(
            names=self.names,
            transcript=self.transcript,
            units=self.units.copy(),
            ties=self.ties.copy(),
            tokens=self.tokens,
            steps=self.steps,
            cached=self.cached,
            plain_tokens=self.plain_tokens,
            notes=self.notes.copy(),
            hidden_by=self.hidden_by.copy(),
            issued=self.issued.copy(),
            latest=self.latest.copy(),
            latest_note=self.latest_note.copy(),
            lowest_since_nudge=self.lowest_since_nudge,
            memory=self.memory.copy(),
            saved=self.saved.copy(),
            disturbed=self.disturbed.copy(),
        )

    def add(self, item: Item) -> None:
        self.extend((item,))

    def extend(self, items: Iterable[Item]) -> None:
        """Take the next originals. A step's items cost least if they are given together."""
        joiner = Joiner(self.units, self.transcript, self.ties)
        for item in items:
            self.transcript.append(item)
            item.number = number = len(self.transcript)
            joined = joiner.attach(item)
            if item.answers and item.answers.name == self.names.recall:
                self._bring_media(item)
            if not joined:
                joiner.finish()
                if item.role == "assistant":
                    self._note_answer()
                    self.steps += 1
                size = 0 if item.dropped else item.tokens
                self.units.append(Unit((item,), number, number, self.steps, size))
            if not item.dropped:
                self.ties.take(item, self.steps, self.transcript)
                self._count(item)
        joiner.finish()

    def apply(self, edit: Edit) -> None:
        """Make an edit that `validate` has passed, now or in an earlier process."""
        if isinstance(edit, Remember):
            known = self.memory.pop(edit.key, "")
            if text := (known if edit.append else "") + edit.text:
                self.memory[edit.key] = text
            return
        start, end = self.extent(edit)
        old = self.units[start:end]
        new = self._outcome(edit, old)
        self.units[start:end] = new
        freed = sum([unit.tokens for unit in old]) - sum([unit.tokens for unit in new])
        self.tokens -= freed
        self.saved[edit.cause] += freed
        self.cached = min(self.cached, start)
        if old:
            self._disturb(old[0].last if isinstance(edit, Mask) else old[0].number - 1)

    def replay(self, edit: Edit) -> None:
        """Make a stored edit, which may be older than the way that its messages are read today.

        An upgrade can join two units into one. A stored note then covers more than it did, so a
        later edit may name what is already hidden, and is fitted to what is left in view.
        """
        try:
            self.apply(edit)
        except LookupError:
            if isinstance(edit, Replace):
                self._replace_what_is_left(edit)

    def enter(self, note: Note, place: Place, covers: Iterable[Unit]) -> Unit:
        """Make a note known, without showing it."""
        item = Item("note", note.text)
        unit = Unit((item,), *place, item.tokens if note.text else 0, note, covers)
        self.notes[note.ref] = self.latest_note[note.kind] = unit
        self.issued[note.ref[0]] = max(self.issued[note.ref[0]], int(note.ref[1:]))
        return unit

    def extent(self, edit: Replace | Mask | Append | Restore) -> tuple[int, int]:
        """Return the half-open positions of the units that an edit changes."""
        if isinstance(edit, Append):
            return len(self.units), len(self.units)
        if isinstance(edit, Replace):
            return self.position(edit.first), self.position(edit.last) + 1
        position = self.position(edit.ref)
        return position, position + 1

    def position(self, ref: str) -> int:
        """Return where a visible message or note is. Raises LookupError for any other ref."""
        if (note := self.notes.get(ref)) and ref not in self.hidden_by:
            return self.units.index(note, bisect_left(self.units, note.number, key=_NUMBER))
        if (span := parse_span(ref)) and 0 < span[0] <= len(self.transcript):
            position = self.holder(span[0])
            if not self.units[position].note:
                return position
        raise LookupError(ref)

    def holder(self, number: int) -> int:
        """Return the position of the unit that holds a message or stands for it."""
        position = bisect_right(self.units, number, key=_NUMBER) - 1
        while self.units[position].last < number:
            position -= 1
        return position

    def original(self, ref: str) -> Item:
        """Return a message as it arrived, by a ref that we made ourselves."""
        return self.transcript[int(ref[1:]) - 1]

    def shown(self, number: int) -> Item | None:
        """Return a message as the model sees it, masked or not, or None if it is covered."""
        unit = self.units[self.holder(number)]
        return None if (index := unit.index(number)) is None else unit.items[index]

    def recent_start(self, steps: int) -> int:
        """Return the position where the last `steps` replies, as far as visible, begin."""
        start = len(self.units)
        for position in range(len(self.units) - 1, -1, -1):
            unit = self.units[position]
            if unit.role == "assistant":
                if unit.step <= self.steps - steps:
                    break
                start = position
            elif unit.covers and unit.step <= self.steps - steps:
                break
        return start

    def size(self, start: int = 0, end: int | None = None) -> int:
        return sum([unit.tokens for unit in self.units[start:end]])

    def is_disturbed(self, number: int) -> bool:
        """Tell whether anything before a message has changed since it was written."""
        after = bisect_left(self.disturbed, (number, 0))
        return after > 0 and number <= self.disturbed[after - 1][1]

    def _bring_media(self, page: Item) -> None:
        numbers = _MEDIA_ATTACHED.findall(page.text)
        if numbers and 0 < int(numbers[-1]) < page.number and not page.media:
            page.show_media_of(self.transcript[int(numbers[-1]) - 1])

    def _count(self, item: Item) -> None:
        self.tokens += item.tokens
        if not self.names.is_own_exchange(item):
            self.plain_tokens += item.tokens
        self.latest[item.role] = item.number
        if item.answers and not item.failed:
            self.latest[f"tool:{item.answers.name}"] = item.number
        elif item.source:
            self.latest[f"source:{item.source}"] = item.number

    def _replace_what_is_left(self, edit: Replace) -> None:
        def nearest(ref: str, step: int) -> int:
            with suppress(LookupError):
                return self.position(ref)
            return self.holder((self.notes.get(ref) or self.original(ref)).number) + step

        start, last = nearest(edit.first, 1), nearest(edit.last, -1)
        if start <= last:
            self.apply(replace(edit, first=self.units[start].ref, last=self.units[last].ref))
        else:  # its ref is still given out, and recalls the messages of the note that took them
            taker = self.units[min(start - 1, last + 1)]
            self.enter(edit.note, (taker.number, taker.last, self.steps), ())
            self.hidden_by[edit.note.ref] = taker.ref

    def _outcome(self, edit: Replace | Mask | Append | Restore, old: list[Unit]) -> list[Unit]:
        if isinstance(edit, Mask):
            return [old[0].with_masked(int(edit.ref[1:]), edit.text)]
        if isinstance(edit, Restore):
            self.hidden_by[edit.ref] = ""
            for unit in filter(attrgetter("note"), old[0].covers):
                self.notes[unit.ref] = unit  # covers that were read late are equal, not the same
                del self.hidden_by[unit.ref]
            return list(old[0].covers)
        self.hidden_by.update((unit.ref, edit.note.ref) for unit in old if unit.note)
        return [self._note_unit(edit.note, old)]

    def _note_unit(self, note: Note, old: list[Unit]) -> Unit:
        end = len(self.transcript)
        first, last = (old[0].number, old[-1].last) if old else (end + 1, end)
        if note.kind == "nudge":
            self.lowest_since_nudge = self.tokens
        return self.enter(note, (first, last, self.steps), tuple(old))

    def _disturb(self, after: int) -> None:
        while self.disturbed and self.disturbed[-1][1] >= after:
            after = min(after, self.disturbed.pop()[0])
        self.disturbed.append((after, len(self.transcript)))

    def _note_answer(self) -> None:
        """A reply has arrived, so all that is visible now has been sent."""
        self.cached = len(self.units)
        self.lowest_since_nudge = min(self.lowest_since_nudge, self.tokens)
