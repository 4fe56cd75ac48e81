"""Turns a surface into native messages. One that needs no change is the caller's own object."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import compress, count, groupby
from operator import attrgetter, is_not
from typing import Any, NamedTuple

from ctxfold.context.path import Path
from ctxfold.context.requests import Positions
from ctxfold.context.values import clone
from ctxfold.core.items import Item, Json, Unit
from ctxfold.core.quoting import MARK

Piece = int | Json
"""The index of a message that is sent as it came, or a message of ours."""
_INTERRUPTED = f"{MARK} this call was interrupted; no result was recorded]"


class Rendering(NamedTuple):
    messages: list[Any]
    positions: Positions


class Renderer:
    """Keeps the last rendering, and redoes it only from the first unit that has changed."""

    def __init__(self, path: Path, binds_reasoning: bool) -> None:
        self._path, self._view, self._binds_reasoning = path, path.view, binds_reasoning
        self._revision = path.revision
        self._units: list[Unit] = []
        self._pieces: list[Piece] = []
        self._repairs: list[str] = []
        self._starts: list[tuple[int, int, int]] = []
        """For each group of units: its position, and the pieces and repairs before it."""

    def request(self, history: Sequence[Any]) -> tuple[Rendering, tuple[str, ...]]:
        """Return the messages to send, and the repairs that they needed."""
        units = self._view.surface.units
        changed = compress(count(), map(is_not, self._units, units))
        same = next(changed, min(len(units), len(self._units)))
        if self._revision != self._path.revision:
            same, self._revision = 0, self._path.revision
        # The group before the change may share a native message with what follows it.
        start, pieces, repairs = 0, 0, 0
        while self._starts:
            start, pieces, repairs = self._starts.pop()
            if start < same:
                break
        del self._pieces[pieces:], self._repairs[repairs:]
        for group in _groups(units[start:]):
            self._starts.append((start, len(self._pieces), len(self._repairs)))
            self._pieces += self._render(group, self._repairs, intact=True)
            start += len(group)
        self._units = units.copy()
        return self._natives(self._pieces, history), tuple(self._repairs)

    def excerpt(self, units: Sequence[Unit], history: Sequence[Any]) -> Rendering:
        """Render some units for a summary request. With none, there is no system prompt either."""
        if not units:
            return Rendering([], [])
        intact = not any(map(is_not, units, self._view.surface.units))
        pieces = [piece for group in _groups(units) for piece in self._render(group, [], intact)]
        return self._natives(pieces, history)

    def _natives(self, pieces: list[Piece], history: Sequence[Any]) -> Rendering:
        skip = len(self._path.system)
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
        path, text = self._path, unit.items[0].text
        if not text:
            return []
        if self._view.marked and unit.covers and unit.last >= unit.number:
            transcript = self._view.surface.transcript
            first, last = (transcript[n - 1].origin for n in (unit.number, unit.last))
            shared = any(i.origin == last for i in transcript[unit.last : unit.last + 1])
            if marked := [index for index in self._view.marked if first <= index <= last - shared]:
                mark = path.format.cache_mark(path.messages[max(marked)])
                return [path.format.marked_note(text, mark)]
        return [path.format.note(text)]

    def _reply(self, reply: list[Item], repairs: list[str], intact: bool) -> Iterator[Piece]:
        path = self._path
        for item in reply:
            dangling = item is reply[-1] and item.continues and item.signed and not item.text
            if dangling and not item.calls:
                repairs.append(f"{self._name(item)} is reasoning with no reply and was left out")
            elif item.signed and self._binds_reasoning and not (intact and self._is_valid(item)):
                if message := path.format.without_reasoning(path.messages[item.origin]):
                    yield message
            else:
                yield path.messages[item.origin] if item.origin in path.enveloped else item.origin

    def _is_valid(self, signed: Item) -> bool:
        """Tell whether all before a reply is still as it was when the reply was written."""
        view = self._view
        return not (view.surface.is_disturbed(signed.number) or signed.origin in view.outdated)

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
                    message = self._path.messages[item.origin]
                    if result := self._path.format.result(call, message, _INTERRUPTED):
                        yield result

    def _parts(self, items: list[Item]) -> Iterator[Piece]:
        path = self._path
        for origin, members in groupby(items, attrgetter("origin")):
            parts = list(members)
            changed = any(part.original or part.repair for part in parts)
            if changed or len(parts) < parts[0].origin_size:
                message = path.messages[origin]
                patched = path.format.patch(message, parts)
                yield origin if patched is message else patched
            else:
                yield origin

    def _joined(self, pieces: list[Piece]) -> list[Piece]:
        path = self._path
        messages = [path.messages[p] if isinstance(p, int) else p for p in pieces]
        return [one] if len(pieces) > 1 and (one := path.format.gather(messages)) else pieces

    def _name(self, item: Item) -> str:
        return f"history[{item.origin + len(self._path.system)}] ({item.ref})"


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
