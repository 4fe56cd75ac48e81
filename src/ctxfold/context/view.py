"""The surface that a path's messages and the deepest plan among them give."""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

from ctxfold.context.bulk import in_bulk
from ctxfold.context.session import NO_PLAN, ROOT, Event, Session, decode_edit, encode_edit
from ctxfold.context.snapshots import Snapshot, freeze, thaw
from ctxfold.core.draft import Draft
from ctxfold.core.edits import Remember, Replace, Restore
from ctxfold.core.items import Item, Json
from ctxfold.core.surface import Surface
from ctxfold.formats import Format

SNAPSHOT_EVERY = 500
"""Messages. In a long session it is a sixteenth of them, since each snapshot lists them all."""
_NEWEST_MESSAGES = 32


class _State(NamedTuple):
    surface: Surface
    messages: int
    items: int
    plan: int


class View:
    """Shares `nodes` and `messages` with its path, which calls `moved` when it changes them."""

    def __init__(
        self, session: Session, format: Format, nodes: list[bytes], messages: list[Json]
    ) -> None:
        self._session, self._format, self._nodes, self._messages = session, format, nodes, messages
        self.surface = Surface()
        self.plan, self.names = NO_PLAN, self.surface.names
        self.marked: set[int] = set()
        """The messages that carry a cache mark."""
        self.outdated: set[int] = set()
        """The signed replies that were written to another view than this path now gives."""
        self._built = self._agreed = self._plans_seen = 0
        self._checkpoint: _State | None = None
        self._unbuilt: dict[int, list[Item]] = {}

    def moved(self, kept: int, arrivals: list[list[Item]]) -> None:
        """The first `kept` messages stand, and those after them have been read as `arrivals`."""
        self._agreed = min(self._agreed, kept)
        self._unbuilt = dict(enumerate(arrivals, kept))

    def refresh(self) -> Surface:
        """Bring the surface up to the messages and their deepest plan, from the nearest start."""
        target = self._deepest_plan()
        live = _State(self.surface, self._built, len(self.surface.transcript), self.plan)
        if self._leads(live, target):
            self._build(live, target)
        elif self._checkpoint and self._leads(self._checkpoint, target):
            self._build(self._checkpoint, target)
        else:
            with in_bulk():
                self._build(self._thawed(target) or _State(Surface(), 0, 0, NO_PLAN), target)
        self._built = self._agreed = len(self._nodes)
        self._plans_seen = len(self._session.plans)
        self.surface.issued["b"] = self._session.blocks_issued
        return self.surface

    def plan_events(self, draft: Draft) -> list[Event]:
        """Store a draft as plans, each anchored no deeper than its edits need.

        What a step did to old messages then survives a retry or an edit of the newest ones. An
        edit may rest on any replacement before it, as a summary's empty notes rest on its block.
        """
        plans, transcript = self._session.plans, self.surface.transcript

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
            ["plan", self._nodes[deep - 1] if deep else ROOT, parent, deep, groups[deep]]
            for deep, parent in zip(sorted(groups), parents, strict=False)
        ]

    def snapshot_if_due(self) -> Snapshot | None:
        """A snapshot ends before the newest reply, where a retry or an edit would begin."""
        if not (state := self._checkpoint):
            return None
        since = state.messages - (last.messages if (last := self._snapshot()) else 0)
        is_due = since >= max(SNAPSHOT_EVERY, state.messages // 16)
        if not (is_due and (frozen := freeze(state.surface, state.items))):
            return None
        outdated = [index for index in self.outdated if index < state.messages]
        node = self._nodes[state.messages - 1]
        return Snapshot(node, state.messages, state.plan, outdated, frozen)

    def note_mark(self, index: int) -> None:
        if self._format.cache_mark(self._messages[index]):
            self.marked.add(index)
        else:
            self.marked.discard(index)

    def _deepest_plan(self) -> int:
        plan_at = self._session.plan_at
        unchanged = self._plans_seen == len(self._session.plans) and self._agreed == self._built
        for index in range(len(self._nodes) - 1, self._built - 1 if unchanged else -1, -1):
            if self._nodes[index] in plan_at:
                return plan_at[self._nodes[index]]
        return self.plan if unchanged and self._built else plan_at.get(ROOT, NO_PLAN)

    def _leads(self, state: _State, target: int) -> bool:
        is_ours = 0 < state.messages <= self._agreed
        return is_ours and self._plans_between(state.plan, state.messages, target) is not None

    def _plans_between(self, plan: int, messages: int, target: int) -> list[int] | None:
        """Return the plans after `plan` up to `target`, last first.

        None if it is not among their parents, or if one is anchored within so many messages.
        """
        plans, pending = self._session.plans, []
        while target != plan:
            if target == NO_PLAN or plans[target].depth < messages:
                return None
            pending.append(target)
            target = plans[target].parent
        return pending

    def _snapshot(self) -> Snapshot | None:
        """Return the newest stored snapshot, if it lies on this path."""
        if not (found := self._session.snapshot):
            return None
        return found if found.node in self._nodes[found.messages - 1 : found.messages] else None

    def _thawed(self, target: int) -> _State | None:
        found, session, format = self._snapshot(), self._session, self._format
        if not found or self._plans_between(found.plan, found.messages, target) is None:
            return None
        nodes, messages = self._nodes[: found.messages], self._messages[: found.messages]

        @cache
        def replayed() -> Surface:
            view = View(session, format, nodes, messages)
            with in_bulk():
                view._build(_State(Surface(), 0, 0, NO_PLAN), found.plan)
            return view.surface

        plans = reversed(self._plans_between(NO_PLAN, 0, found.plan) or ())
        edits = (decode_edit(edit) for plan in plans for edit in session.plans[plan].edits)
        surface = thaw(found.surface, lambda index: format.read(messages[index]), edits, replayed)
        self.outdated = set(found.outdated)
        self.marked = {index for index, mark in enumerate(map(format.cache_mark, messages)) if mark}
        return _State(surface, found.messages, len(surface.transcript), found.plan)

    def _build(self, state: _State, target: int) -> None:
        surface, plans, total = state.surface, self._session.plans, len(self._messages)
        surface.names = self.names
        if surface is not self.surface:
            self.surface, self.plan, self._checkpoint = surface, state.plan, None
            del surface.transcript[state.items :]
        pending = self._plans_between(state.plan, state.messages, target)
        unbuilt, self._unbuilt = self._unbuilt, {}
        for index in range(state.messages, total + 1):
            while pending and plans[pending[-1]].depth == index:
                self.plan = pending.pop()
                for edit in plans[self.plan].edits:
                    surface.apply(decode_edit(edit))
            if index == total:
                return
            items = unbuilt.get(index) or self._format.read(self._messages[index])
            # Callers often replace the newest step. From here that needs no replay from the start.
            if items[0].role == "assistant" and total - index <= _NEWEST_MESSAGES:
                self._checkpoint = _State(surface.copy(), index, len(surface.transcript), self.plan)
            for item in items:
                item.origin, item.origin_size = index, len(items)
                surface.add(item)
            if items[0].signed:
                self._note_view(index)
            self.note_mark(index)

    def _note_view(self, index: int) -> None:
        session, parent = self._session, self._nodes[index - 1] if index else ROOT
        if session.view_behind(parent, self._nodes[index]) == session.shows(self.plan):
            self.outdated.discard(index)
        else:
            self.outdated.add(index)
