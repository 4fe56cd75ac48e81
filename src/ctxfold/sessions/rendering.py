"""Turns a surface into native messages. One that needs no change is the caller's own object."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress, count, groupby
from operator import attrgetter, is_not
from typing import TYPE_CHECKING, Any, NamedTuple

from ctxfold.core.items import Item, Json, Unit
from ctxfold.core.profile import Profile
from ctxfold.core.quoting import MARK, describe_call, heading, quote
from ctxfold.core.spans import self_contained
from ctxfold.core.surface import Surface
from ctxfold.formats.marks import with_mark_of
from ctxfold.formats.order import Ordered, Piece, order
from ctxfold.sessions.values import clone

if TYPE_CHECKING:
    from ctxfold.sessions.branch import Branch

REFUSED_REASONING = "refused_reasoning"
"""The memory key of the last message whose signed reasoning the provider may have refused."""
Positions = Sequence[int | None]
"""For each message that is sent, its index in the history; None if ctxfold wrote or changed it."""
_INTERRUPTED = f"{MARK} this call was interrupted; no result was recorded]"


class Rendering(NamedTuple):
    messages: list[Any]
    positions: Positions
    starts: Sequence[tuple[int, int]] = ()
    """For each group of units, its position and its index in `messages`. Neither goes down."""


@dataclass(slots=True)
class LastRendering:
    """Kept with a branch, so that the next request is redone only from its first changed unit."""

    rules: tuple[object, ...] = ()
    """All else that it depends on. If any of that changes, it is redone from the start."""
    units: list[Unit] = field(default_factory=list)
    pieces: list[Piece] = field(default_factory=list)
    repairs: list[str] = field(default_factory=list)
    starts: list[tuple[int, int, int]] = field(default_factory=list)
    """For each group of units: its position, and the pieces and repairs before it."""


class Renderer:
    """Renders one surface of a branch, which may hold edits that are not stored yet."""

    def __init__(self, branch: Branch, surface: Surface, profile: Profile) -> None:
        self._branch, self._format = branch, branch.format
        self._surface, self._profile = surface, profile
        self._refused_reasoning = int(surface.memory.get(REFUSED_REASONING, 0))
        self._repairs: list[str] = []
        self._is_intact = True
        """Whether what is rendered begins as the surface does, which signed reasoning needs."""

    def request(self, history: Sequence[Any]) -> tuple[Rendering, tuple[str, ...]]:
        """Return the messages to send, and the repairs that they needed."""
        units, last = self._surface.units, self._branch.last_rendering
        changed = compress(count(), map(is_not, last.units, units))
        same = next(changed, min(len(units), len(last.units)))
        if last.rules != (rules := (self._profile, self._refused_reasoning)):
            same, last.rules = 0, rules
        if self._branch.changed_form < len(self._branch.messages):
            same = min(same, self._branch.position_of(self._surface, self._branch.changed_form))
        self._branch.changed_form = sys.maxsize
        # The group before the change may share a native message with what follows it.
        start, pieces, repairs = 0, 0, 0
        while last.starts:
            start, pieces, repairs = last.starts.pop()
            if start < same:
                break
        del last.pieces[pieces:], last.repairs[repairs:]
        self._repairs, self._is_intact = last.repairs, True
        for group in _groups(units[start:]):
            last.starts.append((start, len(last.pieces), len(last.repairs)))
            last.pieces += self._group(group)
            start += len(group)
        last.units = units.copy()
        (ordered, places), skip = self._ordered(last.pieces), len(self._branch.system)
        starts = [(at, skip + places[piece]) for at, piece, _ in last.starts if piece < len(places)]
        return Rendering(*self._natives(ordered, history), starts), tuple(last.repairs)

    def excerpt(self, units: Sequence[Unit], history: Sequence[Any], then: str = "") -> Rendering:
        """Render some units and `then` an instruction. With no units there is no system prompt."""
        pieces: list[Piece] = [self._format.note(then)] if then else []
        if not units:
            return Rendering(pieces, [None] * len(pieces))
        units = self_contained(self._surface, units)
        self._repairs, self._is_intact = [], not any(map(is_not, units, self._surface.units))
        pieces[:0] = [piece for group in _groups(units) for piece in self._group(group)]
        return Rendering(*self._natives(self._ordered(pieces).pieces, history))

    def _ordered(self, pieces: list[Piece]) -> Ordered:
        format, profile = self._format, self._profile
        alternate = format.alternates_roles or profile.alternates_roles
        hold = "system" in self._surface.latest and (
            format.system_precedes_reply or profile.system_messages == "before_reply"
        )
        if not (alternate or hold):
            return Ordered(pieces, range(len(pieces)))
        return order(format, self._branch.messages, pieces, alternate=alternate, hold=hold)

    def _natives(self, pieces: list[Piece], history: Sequence[Any]) -> tuple[list[Any], Positions]:
        skip = len(self._branch.system)
        body = [history[skip + piece] if type(piece) is int else clone(piece) for piece in pieces]
        positions = [skip + piece if type(piece) is int else None for piece in pieces]
        return [*history[:skip], *body], [*range(skip), *positions]

    def _group(self, group: list[Unit]) -> list[Piece]:
        """Send each reply, then the results of its calls, and after the last one all the rest."""
        if group[0].note:
            return self._note(group[0])
        replies: list[list[Item]] = []
        reply_of: dict[int, int] = {}
        answers: dict[int, list[Item]] = defaultdict(list)
        rest: list[Item] = []
        for item in (item for unit in group for item in unit.items):
            if item.repair:
                self._report(item, item.repair)
            if item.dropped:
                continue
            if item.role == "assistant" and not (item.mentions and (answers or rest)):
                if not (replies and item.continues):
                    replies.append([])
                replies[-1].append(item)
                for call in item.calls:
                    reply_of[id(call)] = len(replies) - 1
            else:
                index = reply_of.get(id(item.answers))
                (rest if index is None else answers[index]).append(item)
        if not replies:
            return list(self._inputs(rest))
        answers[len(replies) - 1] += rest
        missing = {id(call) for unit in group for call in unit.unanswered()}
        return [
            p for n, reply in enumerate(replies) for p in self._step(reply, answers[n], missing)
        ]

    def _step(self, reply: list[Item], inputs: list[Item], missing: set[int]) -> list[Piece]:
        stand_ins, notes, withdrawn = self._interruptions(reply, missing)
        following = [*stand_ins, *self._inputs(inputs), *notes]
        if len(following) > 1 and any(item.calls for item in reply):
            one = self._format.gather([self._message(piece) for piece in following])
            following = [one] if one else following
        return [*self._reply([item for item in reply if item not in withdrawn]), *following]

    def _note(self, unit: Unit) -> list[Piece]:
        branch, text = self._branch, unit.items[0].text
        if not text:
            return []
        if branch.marked and unit.covers and unit.last >= unit.number:
            transcript = self._surface.transcript
            first, last = (transcript[n - 1].origin for n in (unit.number, unit.last))
            shared = any(i.origin == last for i in transcript[unit.last : unit.last + 1])
            if marked := [index for index in branch.marked if first <= index <= last - shared]:
                source, note = branch.messages[max(marked)], self._format.note(text)
                return [with_mark_of(source, note, self._format.name)]
        return [self._format.note(text)]

    def _reply(self, reply: list[Item]) -> Iterator[Piece]:
        while reply and self._dangles(reply[-1]):
            self._report(reply.pop(), "is reasoning with no reply and was left out")
        has_lost_reasoning = False
        for item in reply:
            message = self._message(item.origin)
            if item.signed and self._is_stale(item):
                has_lost_reasoning = True
                yield from filter(None, [self._format.without_reasoning(message)])
            elif has_lost_reasoning and item.native_id:
                yield self._format.detached(message)
            elif item.origin in self._branch.enveloped:
                yield message
            else:
                yield item.origin

    def _dangles(self, item: Item) -> bool:
        """Tell whether an item is only reasoning, and what it led to is not sent."""
        if not (item.signed and item.continues) or item.text or item.calls:
            return False
        following = self._surface.transcript[item.number : item.number + 1]
        return not any(other.continues and other.role == "system" for other in following)

    def _is_stale(self, signed: Item) -> bool:
        """Tell whether the provider would refuse reasoning whose prefix has changed."""
        return signed.number <= self._refused_reasoning or (
            self._profile.binds_reasoning
            and (
                not self._is_intact
                or signed.origin in self._branch.outdated
                or self._surface.is_disturbed(signed.number)
            )
        )

    def _interruptions(
        self, reply: list[Item], missing: set[int]
    ) -> tuple[list[Piece], list[Piece], set[Item]]:
        """Return results for calls that have none. One that can have none gives way to a note."""
        results: list[Piece] = []
        notes: list[Piece] = []
        withdrawn: set[Item] = set()
        for item in reply if missing else ():
            for call in (call for call in item.calls if id(call) in missing):
                self._report(
                    item, f"has no result for its call {call.id!r}, which is sent as interrupted"
                )
                if result := self._format.result(call, self._message(item.origin), _INTERRUPTED):
                    results.append(result)
                else:
                    said = f"your call {item.ref} was interrupted: {describe_call(call)}"
                    notes.append(self._format.note(heading(said)))
                    withdrawn.add(item)
        return results, notes, withdrawn

    def _inputs(self, items: list[Item]) -> Iterator[Piece]:
        """Render what is not the assistant's. Our own messages wait until after the results."""
        format, ours = self._format, list[Piece]()
        for origin, members in groupby(items, attrgetter("origin")):
            parts = []
            for item in members:
                if item.stranded:
                    title = heading("a further result of a call that is hidden above")
                    ours.append(format.note(f"{title}\n{quote([item])}"))
                elif item.recalls and item.media and not format.media_in_results:
                    ours.append(format.media_note(heading(f"the media of {item.recalls}"), item))
                    parts.append(replace(item, recalls=""))
                else:
                    parts.append(item)
            if not parts:
                continue
            if len(parts) < parts[0].origin_size or any(p.is_rewritten or p.repair for p in parts):
                patched = format.patch(message := self._message(origin), parts)
                yield origin if patched is message else patched
            else:
                yield origin
        yield from ours

    def _message(self, piece: Piece) -> Json:
        return self._branch.messages[piece] if isinstance(piece, int) else piece

    def _report(self, item: Item, repair: str) -> None:
        index = item.origin + len(self._branch.system)
        self._repairs.append(f"history[{index}] ({item.ref}) {repair}")


def _groups(units: Sequence[Unit]) -> Iterator[list[Unit]]:
    """Group the units that were read from one native message."""
    group: list[Unit] = []
    for unit in units:
        if group and (unit.note or unit.items[0].origin != group[-1].items[-1].origin):
            yield group
            group = []
        group.append(unit)
    if group:
        yield group
