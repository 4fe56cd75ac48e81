"""One line of a session's tree, which follows the history that the caller hands over."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import compress, count
from operator import eq, not_
from typing import Any, NamedTuple

from ctxfold.context.bulk import in_bulk
from ctxfold.context.session import ROOT, Event, Session
from ctxfold.context.values import node_hash, plain, witness
from ctxfold.context.view import View
from ctxfold.context.watch import Watch
from ctxfold.core.errors import invalid
from ctxfold.core.items import Item, Json
from ctxfold.formats.base import Format, Malformed

_SLIDE_OVERLAP = 3
_SLIDE_WEIGHT = 4
"""A slide counts as much as this many plain extensions, and a second one within them tells."""


class _Arrival(NamedTuple):
    message: Json
    witness: Any
    node: bytes
    items: list[Item]
    enveloped: bool


class Path:
    def __init__(self, session: Session, format: Format) -> None:
        self.session, self.format = session, format
        self.system = session.system
        self.nodes = session.lineage(session.tip)
        self.messages = [session.messages[node] for node in self.nodes]
        self.view = View(session, format, self.nodes, self.messages)
        self.revision = 0
        """Changes whenever a message that was already here does."""
        self.enveloped: set[int] = set()
        """The messages that the caller gave as a whole response, which cannot be sent back."""
        self._sliding = session.sliding
        self._witnesses: list[Any] = self.messages.copy()
        self._watch = Watch(format)
        self._shares_strings = not self.messages

    @property
    def tip(self) -> bytes:
        return self.nodes[-1] if self.nodes else ROOT

    @property
    def is_sliding(self) -> bool:
        return self._sliding > _SLIDE_WEIGHT

    def lend(self) -> None:
        """Note that the caller's history shares its strings with ours."""
        self._shares_strings = True

    def follow(self, history: Sequence[Any]) -> list[Event]:
        """Become the path of `history`, and return the events that would store it.

        Nothing changes if a message is malformed.
        """
        system = self._leading_system(history)
        skip = len(system)
        body = history[skip:] if skip else history
        kept, variants = self._compare(body, skip)
        arrivals, parent = [], self.nodes[kept - 1] if kept else ROOT
        for index in range(kept, len(body)):
            arrivals.append(self._read(body[index], parent, index + skip))
            parent = arrivals[-1].node
        self._sliding = self.session.sliding
        if kept < len(self.nodes) and self._has_slid(kept, arrivals):
            self._sliding = min(self._sliding + _SLIDE_WEIGHT, 2 * _SLIDE_WEIGHT)
        elif arrivals and self._sliding:
            self._sliding -= 1
        self._take(system, body, kept, variants, arrivals)
        self._watch.settle(body, kept)
        return list(self._news([*variants, *range(kept, len(body))]))

    def _leading_system(self, history: Sequence[Any]) -> list[Json]:
        """Return the system prompt. It may change at any time, so it is no part of the tree."""
        system: list[Json] = []
        for index, given in enumerate(history):
            if index < len(self.system) and self.system[index] == given:
                system.append(self.system[index])
                continue
            if index == len(self.system) and self._witnesses and self._witnesses[0] == given:
                break
            if not self.format.is_system(message := self._read(given, ROOT, index).message):
                break
            system.append(message)
        return system

    def _compare(self, body: Sequence[Any], skip: int) -> tuple[int, dict[int, _Arrival]]:
        """Return how many messages still stand, and those whose form alone has changed."""
        variants: dict[int, _Arrival] = {}
        for index in self._unequal(body):
            arrival = self._read(
                body[index], self.nodes[index - 1] if index else ROOT, index + skip
            )
            if arrival.node != self.nodes[index]:
                return index, variants
            variants[index] = arrival
        return min(len(body), len(self.nodes)), variants

    def _unequal(self, body: Sequence[Any]) -> Iterator[int]:
        for part in self._watch.doubtful(body, min(len(body), len(self.nodes))):
            witnesses, given = self._witnesses[part], body[part]
            if witnesses != given:
                yield from compress(count(part.start), map(not_, map(eq, witnesses, given)))

    def _read(self, given: Any, parent: bytes, index: int) -> _Arrival:
        try:
            inner = self.format.unwrap(given)
            message = plain(self.format.dump(given) if inner is None else inner)
            if not isinstance(message, dict):
                raise Malformed(f"it must be an object, not {type(given).__name__}")
            node, items = node_hash(parent, message), self.format.read(message)
        except ValueError as error:
            raise invalid(
                f"history[{index}] is not a valid {self.format.name} message: {error}."
            ) from None
        proof = message if message == given else witness(given, self.format.unsent)
        return _Arrival(message, proof, node, items, inner is not None)

    def _has_slid(self, kept: int, arrivals: list[_Arrival]) -> bool:
        """Tell whether our newest messages have come again, nearer the start."""
        newest = self.messages[max(kept + 1, len(self.messages) - _SLIDE_OVERLAP) :]
        given = [arrival.message for arrival in arrivals[: len(self.messages) - kept - 1]]
        starts = range(len(given) - len(newest) + 1) if len(newest) == _SLIDE_OVERLAP else ()
        return any(given[start : start + _SLIDE_OVERLAP] == newest for start in starts)

    def _take(
        self,
        system: list[Json],
        body: Sequence[Any],
        kept: int,
        variants: dict[int, _Arrival],
        arrivals: list[_Arrival],
    ) -> None:
        self.system = system
        for index, arrival in variants.items():
            self.messages[index], self._witnesses[index] = arrival.message, arrival.witness
            self.view.note_mark(index)
            self.revision += 1
        for index, arrival in (*variants.items(), *enumerate(arrivals, kept)):
            (self.enveloped.add if arrival.enveloped else self.enveloped.discard)(index)
        self.nodes[kept:] = [arrival.node for arrival in arrivals]
        self.messages[kept:] = [arrival.message for arrival in arrivals]
        self._witnesses[kept:] = [arrival.witness for arrival in arrivals]
        self.view.moved(kept, [arrival.items for arrival in arrivals])
        if not self._shares_strings:
            self._shares_strings = True
            with in_bulk():
                self._borrow_strings(body, kept)

    def _borrow_strings(self, body: Sequence[Any], kept: int) -> None:
        """Swap what was read from the store for the caller's equal text, and so hold it once."""
        for index in range(kept):
            if self._witnesses[index] is self.messages[index]:
                self.messages[index] = self._witnesses[index] = plain(body[index])
            self.session.messages[self.nodes[index]] = self.messages[index]

    def _news(self, indices: list[int]) -> Iterator[Event]:
        session = self.session
        if self.system != session.system:
            yield ["system", self.system]
        for index in indices:
            node, message = self.nodes[index], self.messages[index]
            if session.messages.get(node) != message:
                yield ["message", self.nodes[index - 1] if index else ROOT, node, message]
        if self._sliding != session.sliding:
            yield ["sliding", self._sliding]
        if self.tip != session.tip:
            yield ["tip", self.tip]
