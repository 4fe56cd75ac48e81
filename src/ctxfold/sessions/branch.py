"""One line of a session's tree, and the surface that its messages and plans give."""

from __future__ import annotations

import sys
from bisect import bisect_left
from collections.abc import Iterable
from operator import attrgetter
from typing import Any, NamedTuple

from ctxfold.core.draft import Planned
from ctxfold.core.edits import Edit, Remember, Replace, Restore
from ctxfold.core.items import Item, Json
from ctxfold.core.protection import PINNED
from ctxfold.core.surface import Surface
from ctxfold.core.tool_names import ToolNames
from ctxfold.formats import Format
from ctxfold.formats.marks import marks_in
from ctxfold.sessions.events import Event, PlanMade
from ctxfold.sessions.rendering import REFUSED_REASONING, LastRendering
from ctxfold.sessions.session import NO_PLAN, ROOT, Session

_NEWEST_MESSAGES = 32


class Arrival(NamedTuple):
    """One of the caller's messages, read."""

    message: Json
    meaning: bytes
    copy: Any
    """Equals the caller's object for as long as that does not change."""
    items: list[Item]
    enveloped: bool
    """It came as a whole response, which cannot be sent back."""


class _Built(NamedTuple):
    surface: Surface
    messages: int
    items: int
    plan: int


class Branch:
    def __init__(self, session: Session, format: Format, names: ToolNames, tip: bytes) -> None:
        self.session, self.format, self.system = session, format, session.system
        self.nodes = session.lineage(tip)
        self.messages = [session.messages[node] for node in self.nodes]
        self.copies: list[Any] = self.messages.copy()
        """What the caller's next history is compared with."""
        self.enveloped: set[int] = set()
        self.marked: set[int] = set()
        """The messages that carry a cache mark."""
        self.outdated: set[int] = set()
        """The signed replies that were written to another view than this branch now gives."""
        self.surface, self.plan = Surface(names), NO_PLAN
        self.last_rendering, self.changed_form = LastRendering(), sys.maxsize
        """`changed_form` is the first message that has changed since the last rendering."""
        self._built = self._still_valid = 0
        """How many messages the surface has taken, and how many of those are still the same."""
        self._searched: tuple[int, int] | None = None
        """The number of plans and the window, when `plan` was found."""
        self._checkpoint: _Built | None = None
        self._unbuilt: dict[int, list[Item]] = {}

    @property
    def tip(self) -> bytes:
        return self.node_before(len(self.nodes))

    def node_before(self, index: int) -> bytes:
        return self.nodes[index - 1] if index else ROOT

    def role_at(self, index: int) -> str:
        return self.format.read(self.messages[index])[0].role

    def number_of(self, index: int) -> int:
        """Return the number of the first item of the message at `index`."""
        return bisect_left(self.surface.transcript, index, key=attrgetter("origin")) + 1

    def position_of(self, surface: Surface, index: int) -> int:
        return surface.holder(self.number_of(index))

    def put(self, index: int, arrival: Arrival, *, same_meaning: bool) -> None:
        """Take another form of a message that is here already."""
        self.messages[index], self.copies[index] = arrival.message, arrival.copy
        (self.enveloped.add if arrival.enveloped else self.enveloped.discard)(index)
        self._note_mark(index)
        self.changed_form = min(self.changed_form, index)
        if not same_meaning:
            self._still_valid = min(self._still_valid, index)

    def replace_from(self, start: int, nodes: list[bytes], arrivals: list[Arrival]) -> None:
        self.nodes[start:] = nodes
        self.messages[start:] = [arrival.message for arrival in arrivals]
        self.copies[start:] = [arrival.copy for arrival in arrivals]
        for index, arrival in enumerate(arrivals, start):
            (self.enveloped.add if arrival.enveloped else self.enveloped.discard)(index)
        self._still_valid = min(self._still_valid, start)
        self._unbuilt = {index: arrival.items for index, arrival in enumerate(arrivals, start)}

    def move_to(self, tip: bytes) -> None:
        self.nodes = self.session.lineage(tip)
        self.messages = [self.session.messages[node] for node in self.nodes]
        self.copies, self.enveloped = self.messages.copy(), set()
        self._still_valid, self._unbuilt = 0, {}

    def refresh(self, window: int) -> Surface:
        """Bring the surface up to the messages, and to the plan for a model with this window."""
        self.show(self._best_plan(window))
        self._searched = len(self.session.plans), window
        return self.surface

    def show(self, plan: int) -> Surface:
        """Bring the surface up to the messages and this plan, from the nearest start."""
        live = _Built(self.surface, self._built, len(self.surface.transcript), self.plan)
        for start in (live, self._checkpoint):
            usable = start and 0 < start.messages <= self._still_valid
            if start and usable and (pending := self._plans_after(start, plan)) is not None:
                break
        else:
            start = _Built(Surface(self.surface.names), 0, 0, NO_PLAN)
            pending = self._plans_after(start, plan) or []
        self._build(start, pending)
        self._built = self._still_valid = len(self.nodes)
        self._searched = None
        self.surface.issued["b"] = self.session.blocks_issued
        return self.surface

    def memory_of(self, other: int, window: int) -> list[Planned]:
        """Return the edits that copy the notes of the `other` window's view into this one's."""
        if other == window or self._best_plan(other) <= self._best_plan(window):
            return []
        theirs, ours = self.refresh(other).memory.copy(), self.refresh(window).memory
        keys = [key for key in ours | theirs if not key.startswith((PINNED, REFUSED_REASONING))]
        changed = [key for key in keys if ours.get(key) != theirs.get(key)]
        return [Planned(Remember(key, theirs.get(key, "")), 0, None) for key in changed]

    def plan_events(self, edits: Iterable[Planned], window: int | None = None) -> list[Event]:
        """Return edits as plans, each anchored no deeper than its edits need.

        What a step did to old messages then survives a retry or an edit of the newest ones. An
        edit may rest on any replacement before it, as a summary's empty notes rest on its block.
        """
        plans, transcript = self.session.plans, self.surface.transcript

        def depth(number: int) -> int:
            return transcript[number - 1].origin + 1 if number else 0

        floor = depth(self.surface.latest.get("assistant", 0))
        if self.plan != NO_PLAN:
            floor, window = max(floor, plans[self.plan].depth), window or plans[self.plan].window
        groups: dict[int, list[Edit]] = {}
        for planned in sorted(edits, key=lambda planned: isinstance(planned.edit, Remember)):
            unseen = isinstance(planned.edit, Remember)
            deep = floor if unseen else max(floor, depth(planned.depth))
            groups.setdefault(deep, []).append(planned.edit)
            if isinstance(planned.edit, Replace | Restore):
                floor = deep
        parents = [self.plan, *range(len(plans), len(plans) + len(groups))]
        return [
            PlanMade(self.node_before(deep), parent, deep, groups[deep], window)
            for deep, parent in zip(sorted(groups), parents, strict=False)
        ]

    def _best_plan(self, window: int) -> int:
        """Return the deepest plan made for this window, or else for a larger one or for all.

        So two models that take turns each keep their own view, and with it their own cache.
        """
        plan_at = self.session.plan_at
        if self._searched == (len(self.session.plans), window):
            fresh = self.nodes[self._built :]
            known = any(node in anchors for node in fresh for anchors in plan_at.values())
            if self._still_valid == self._built and not known:
                return self.plan
        larger = [anchors for size, anchors in plan_at.items() if not size or size > window]
        for tables in filter(None, ([plan_at[window]] if window in plan_at else [], larger)):
            for index in range(len(self.nodes), -1, -1):
                node = self.node_before(index)
                if found := [anchors[node] for anchors in tables if node in anchors]:
                    return max(found)
        return NO_PLAN

    def _plans_after(self, start: _Built, target: int) -> list[int] | None:
        """Return the plans that lead from `start` to `target`, last first; None if none do."""
        plans, pending = self.session.plans, []
        while target != start.plan:
            if target == NO_PLAN or plans[target].depth < start.messages:
                return None
            pending.append(target)
            target = plans[target].parent
        return pending

    def _build(self, start: _Built, pending: list[int]) -> None:
        surface, plans, total = start.surface, self.session.plans, len(self.messages)
        if surface is not self.surface:
            self.surface, self.plan, self._checkpoint = surface, start.plan, None
            del surface.transcript[start.items :]
        unbuilt, self._unbuilt = self._unbuilt, {}
        waiting: list[Item] = []
        """Items are given to the surface in batches, which keeps many parallel calls cheap."""
        role = ""
        for index in range(start.messages, total + 1):
            while pending and plans[pending[-1]].depth == index:
                _extend(surface, waiting)
                self.plan = pending.pop()
                for edit in plans[self.plan].edits:
                    surface.replay(edit)
            if index == total:
                break
            items = unbuilt.get(index) or self.format.read(self.messages[index])
            # Callers often replace the newest step. From here that needs no replay from the start.
            if items[0].role == "assistant" != role and total - index <= _NEWEST_MESSAGES:
                _extend(surface, waiting)
                self._checkpoint = _Built(surface.copy(), index, len(surface.transcript), self.plan)
            for item in items:
                item.origin, item.origin_size, role = index, len(items), item.role
            waiting += items
            if items[0].signed:
                seen = self.session.view_behind(self.node_before(index), self.nodes[index])
                is_current = seen == self.session.shows[self.plan]
                (self.outdated.discard if is_current else self.outdated.add)(index)
            self._note_mark(index)
        _extend(surface, waiting)

    def _note_mark(self, index: int) -> None:
        is_marked = marks_in(self.messages[index])
        (self.marked.add if is_marked else self.marked.discard)(index)


def _extend(surface: Surface, waiting: list[Item]) -> None:
    if waiting:
        surface.extend(waiting)
        waiting.clear()
