"""One line of a session's tree, with the surface that its messages and plans give."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import compress, count
from operator import eq, not_
from typing import Any, NamedTuple

from ctxfold.context.session import NO_PLAN, ROOT, Event, Session, decode_edit, encode_edit
from ctxfold.context.values import node_hash, plain, witness
from ctxfold.context.watch import Watch
from ctxfold.core.draft import Draft
from ctxfold.core.edits import Remember, Replace, Restore
from ctxfold.core.errors import invalid
from ctxfold.core.items import Item, Json
from ctxfold.core.surface import Surface
from ctxfold.formats.base import Format, Malformed

_SLIDE_OVERLAP = 3
_SLIDE_WEIGHT = 4
"""A slide counts as much as this many plain extensions, and a second one within them tells."""
_NEWEST_MESSAGES = 32


class _State(NamedTuple):
    surface: Surface
    messages: int
    items: int
    plan: int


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
        self.surface = Surface()
        self.plan = NO_PLAN
        self.marked: set[int] = set()
        """The messages that carry a cache mark."""
        self.revision = 0
        """Changes whenever a message that was already here does."""
        self.enveloped: set[int] = set()
        """The messages that the caller gave as a whole response, which cannot be sent back."""
        self.outdated: set[int] = set()
        """The signed replies that were written to another view than this path now gives."""
        self._sliding = session.sliding
        self._witnesses: list[Any] = self.messages.copy()
        self._watch = Watch()
        self._shares_strings = not self.messages
        self._built = self._agreed = self._plans_seen = 0
        self._checkpoint: _State | None = None
        self._unbuilt: dict[int, list[Item]] = {}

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

    def refresh(self) -> Surface:
        """Bring the surface up to the messages and the deepest plan among them."""
        session = self.session
        target = self._deepest_plan()
        live = _State(self.surface, self._built, len(self.surface.transcript), self.plan)
        for state in (live, self._checkpoint, _State(Surface(), 0, 0, NO_PLAN)):
            if state and (pending := self._plans_after(state, target)) is not None:
                break
        assert state and pending is not None, "an empty surface can become any other"
        if state is not live:
            self.surface, self.plan, self._checkpoint = state.surface, state.plan, None
            del self.surface.transcript[state.items :]
        self._build(state.messages, pending)
        self._built = self._agreed = len(self.nodes)
        self._plans_seen = len(session.plans)
        self.surface.issued["b"] = session.blocks_issued
        return self.surface

    def plan_events(self, draft: Draft) -> list[Event]:
        """Store a draft as plans, each anchored no deeper than its edits need.

        What a step did to old messages then survives a retry or an edit of the newest ones. An
        edit may rest on any replacement before it, as a summary's empty notes rest on its block.
        """
        plans, transcript = self.session.plans, self.surface.transcript

        def depth(number: int) -> int:
            return transcript[number - 1].origin + 1 if number else 0

        floor = depth(self.surface.latest.get("assistant", 0))
        floor = max(floor, plans[self.plan].depth if self.plan != NO_PLAN else 0)
        groups: dict[int, list[Any]] = {}
        for planned in sorted(draft.plan, key=lambda planned: isinstance(planned.edit, Remember)):
            unseen = isinstance(planned.edit, Remember)
            deep = floor if unseen else max(floor, depth(planned.depth))
            groups.setdefault(deep, []).append(encode_edit(planned.edit))
            if isinstance(planned.edit, Replace | Restore):
                floor = deep
        parents = [self.plan, *range(len(plans), len(plans) + len(groups))]
        return [
            ["plan", self.nodes[deep - 1] if deep else ROOT, parent, deep, groups[deep]]
            for deep, parent in zip(sorted(groups), parents, strict=False)
        ]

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
        proof = message if message == given else witness(given)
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
        self.system, self._agreed = system, min(self._agreed, kept)
        for index, arrival in variants.items():
            self.messages[index], self._witnesses[index] = arrival.message, arrival.witness
            self._note_mark(index)
            self.revision += 1
        for index, arrival in (*variants.items(), *enumerate(arrivals, kept)):
            (self.enveloped.add if arrival.enveloped else self.enveloped.discard)(index)
        self.nodes[kept:] = [arrival.node for arrival in arrivals]
        self.messages[kept:] = [arrival.message for arrival in arrivals]
        self._witnesses[kept:] = [arrival.witness for arrival in arrivals]
        self._unbuilt = {index: arrival.items for index, arrival in enumerate(arrivals, kept)}
        if not self._shares_strings:
            self._shares_strings = True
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

    def _deepest_plan(self) -> int:
        plan_at = self.session.plan_at
        unchanged = self._plans_seen == len(self.session.plans) and self._agreed == self._built
        for index in range(len(self.nodes) - 1, self._built - 1 if unchanged else -1, -1):
            if self.nodes[index] in plan_at:
                return plan_at[self.nodes[index]]
        return self.plan if unchanged and self._built else plan_at.get(ROOT, NO_PLAN)

    def _plans_after(self, state: _State, target: int) -> list[int] | None:
        """Return the plans that lead from `state` to `target`, last first; None if none do."""
        if state.messages > self._agreed:
            return None
        pending = []
        while target != state.plan:
            if target == NO_PLAN or self.session.plans[target].depth < state.messages:
                return None
            pending.append(target)
            target = self.session.plans[target].parent
        return pending

    def _build(self, start: int, pending: list[int]) -> None:
        surface, plans, total = self.surface, self.session.plans, len(self.messages)
        unbuilt, self._unbuilt = self._unbuilt, {}
        for index in range(start, total + 1):
            while pending and plans[pending[-1]].depth == index:
                self.plan = pending.pop()
                for edit in plans[self.plan].edits:
                    surface.apply(decode_edit(edit))
            if index == total:
                return
            items = unbuilt.get(index) or self.format.read(self.messages[index])
            # Callers often replace the newest step. From here that needs no replay from the start.
            if items[0].role == "assistant" and total - index <= _NEWEST_MESSAGES:
                self._checkpoint = _State(surface.copy(), index, len(surface.transcript), self.plan)
            for item in items:
                item.origin = index
                surface.add(item)
            if items[0].signed:
                self._note_view(index)
            self._note_mark(index)

    def _note_view(self, index: int) -> None:
        session, parent = self.session, self.nodes[index - 1] if index else ROOT
        if session.view_behind(parent, self.nodes[index]) == session.shows(self.plan):
            self.outdated.discard(index)
        else:
            self.outdated.add(index)

    def _note_mark(self, index: int) -> None:
        if self.format.cache_mark(self.messages[index]):
            self.marked.add(index)
        else:
            self.marked.discard(index)
