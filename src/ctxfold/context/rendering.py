"""Turns a surface into native messages. One that needs no change is the caller's own object."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import compress, count, groupby
from operator import attrgetter, is_not
from typing import TYPE_CHECKING, Any, NamedTuple

from ctxfold.context.values import clone
from ctxfold.core.items import Item, Json, Unit
from ctxfold.core.profile import Profile
from ctxfold.core.quoting import MARK
from ctxfold.core.surface import Surface

if TYPE_CHECKING:
    from ctxfold.context.branch import Branch

REFUSED_REASONING = "refused_reasoning"
"""The memory key of the last message whose signed reasoning the provider may have refused."""
Positions = Sequence[int | None]
"""For each message that is sent, its index in the history; None if ctxfold wrote or changed it."""
Piece = int | Json
"""The index of a message that is sent as it came, or a message of ours."""
_INTERRUPTED = f"{MARK} this call was interrupted; no result was recorded]"


class Rendering(NamedTuple):
    messages: list[Any]
    positions: Positions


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
        self._branch, self._surface, self._profile = branch, surface, profile
        self._refused_reasoning = int(surface.memory.get(REFUSED_REASONING, 0))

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
        for group in _groups(units[start:]):
            last.starts.append((start, len(last.pieces), len(last.repairs)))
            last.pieces += self._render(group, last.repairs, intact=True)
            start += len(group)
        last.units = units.copy()
        return self._natives(last.pieces, history), tuple(last.repairs)

    def excerpt(self, units: Sequence[Unit], history: Sequence[Any]) -> Rendering:
        """Render some units for a summary request. With none, there is no system prompt either."""
        if not units:
            return Rendering([], [])
        intact = not any(map(is_not, units, self._surface.units))
        pieces = [piece for group in _groups(units) for piece in self._render(group, [], intact)]
        return self._natives(pieces, history)

    def _natives(self, pieces: list[Piece], history: Sequence[Any]) -> Rendering:
        skip = len(self._branch.system)
        body = [history[skip + piece] if type(piece) is int else clone(piece) for piece in pieces]
        positions = [skip + piece if type(piece) is int else None for piece in pieces]
        return Rendering([*history[:skip], *body], [*range(skip), *positions])

    def _render(self, group: list[Unit], repairs: list[str], intact: bool) -> list[Piece]:
        if group[0].note:
            return self._note(group[0])
        items = [item for unit in group for item in unit.items]
        repairs += [f"{self._name(item)} {item.repair}" for item in items if item.repair]
        items = [item for item in items if not item.dropped]
        missing = {id(call) for unit in group for call in unit.unanswered()}
        pieces: list[Piece] = []
        replies = list(_replies(items))
        for reply in replies:
            pieces += self._reply(reply, repairs, intact)
            calls = {id(call) for item in reply for call in item.calls}
            following = [item for item in items if id(item.answers) in calls]
            if reply is replies[-1]:
                made = {id(call) for item in items for call in item.calls}
                following += [
                    i for i in items if i.role != "assistant" and id(i.answers) not in made
                ]
            answers = [*self._interruptions(reply, missing, repairs), *self._parts(following)]
            pieces += self._joined(answers) if calls else answers
        return pieces if replies else list(self._parts(items))

    def _note(self, unit: Unit) -> list[Piece]:
        branch, text = self._branch, unit.items[0].text
        if not text:
            return []
        if self._branch.marked and unit.covers and unit.last >= unit.number:
            transcript = self._surface.transcript
            first, last = (transcript[n - 1].origin for n in (unit.number, unit.last))
            shared = any(i.origin == last for i in transcript[unit.last : unit.last + 1])
            if marked := [
                index for index in self._branch.marked if first <= index <= last - shared
            ]:
                mark = branch.format.cache_mark(branch.messages[max(marked)])
                return [branch.format.marked_note(text, mark)]
        return [branch.format.note(text)]

    def _reply(self, reply: list[Item], repairs: list[str], intact: bool) -> Iterator[Piece]:
        branch = self._branch
        for item in reply:
            dangling = item is reply[-1] and item.continues and item.signed and not item.text
            if dangling and not item.calls:
                repairs.append(f"{self._name(item)} is reasoning with no reply and was left out")
            elif (
                item.signed
                and self._profile.binds_reasoning
                and not (intact and self._is_valid(item))
            ):
                if message := branch.format.without_reasoning(branch.messages[item.origin]):
                    yield message
            else:
                yield (
                    branch.messages[item.origin] if item.origin in branch.enveloped else item.origin
                )

    def _is_valid(self, signed: Item) -> bool:
        """Tell whether all before a reply is still as it was when the reply was written."""
        outdated = (
            signed.origin in self._branch.outdated or signed.number <= self._refused_reasoning
        )
        return not (outdated or self._surface.is_disturbed(signed.number))

    def _interruptions(
        self, reply: list[Item], missing: set[int], repairs: list[str]
    ) -> Iterator[Piece]:
        for item in reply if missing else ():
            for call in item.calls:
                if id(call) in missing:
                    repairs.append(
                        f"{self._name(item)} has no result for its call {call.id!r}, which is "
                        "sent as interrupted"
                    )
                    message = self._branch.messages[item.origin]
                    if result := self._branch.format.result(call, message, _INTERRUPTED):
                        yield result

    def _parts(self, items: list[Item]) -> Iterator[Piece]:
        branch = self._branch
        for origin, members in groupby(items, attrgetter("origin")):
            parts = list(members)
            changed = any(part.original or part.repair for part in parts)
            if changed or len(parts) < parts[0].origin_size:
                message = branch.messages[origin]
                patched = branch.format.patch(message, parts)
                yield origin if patched is message else patched
            else:
                yield origin

    def _joined(self, pieces: list[Piece]) -> list[Piece]:
        branch = self._branch
        messages = [branch.messages[p] if isinstance(p, int) else p for p in pieces]
        return [one] if len(pieces) > 1 and (one := branch.format.gather(messages)) else pieces

    def _name(self, item: Item) -> str:
        return f"history[{item.origin + len(self._branch.system)}] ({item.ref})"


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


def _replies(items: list[Item]) -> Iterator[list[Item]]:
    reply: list[Item] = []
    for item in items:
        if item.role == "assistant":
            if reply and not item.continues:
                yield reply
                reply = []
            reply.append(item)
    if reply:
        yield reply
