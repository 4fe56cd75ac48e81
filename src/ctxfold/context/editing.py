"""Reads and edits the current path between requests, for the model's tools and for people."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from ctxfold.context.conversation import Conversation
from ctxfold.context.options import Options
from ctxfold.core.conditions import Conditions
from ctxfold.core.draft import Draft
from ctxfold.core.errors import Refused, invalid
from ctxfold.core.surface import Surface

T = TypeVar("T")
History = Sequence[Any] | None
"""The path to act on; None for the current one."""


@dataclass(frozen=True, slots=True)
class Editor:
    conversation: Conversation
    options: Options

    def read(self, look: Callable[[Surface], T], history: History = None) -> T:
        conversation = self.conversation

        def attempt() -> T:
            if history is None:
                return look(conversation.current().view.surface)
            events = conversation.follow(history)
            conversation.commit([event for event in events if event[0] != "tip"])
            return look(conversation.path.view.refresh())

        with conversation.lock:
            try:
                return conversation.retrying(attempt)
            except Refused as refusal:
                raise invalid(str(refusal).removesuffix(".") + ".") from None

    def edit(
        self, act: Callable[[Surface, Conditions], tuple[T, Draft]], history: History = None
    ) -> T:
        conversation = self.conversation

        def write(surface: Surface) -> tuple[T, Draft]:
            result, draft = act(surface, self._conditions())
            conversation.commit(conversation.path.view.plan_events(draft))
            return result, draft

        result, draft = self.read(write, history)
        self.options.report(draft.changes)
        return result

    def change(self, act: Callable[[Draft], None]) -> None:
        def drafted(surface: Surface, conditions: Conditions) -> tuple[None, Draft]:
            act(draft := Draft(surface))
            return None, draft

        self.edit(drafted)

    def _conditions(self) -> Conditions:
        """Return the conditions of the last request, as they stand now."""
        session, options = self.conversation.session, self.options
        last = session.last_request
        sizes = (last.overhead, last.max_output) if last else (options.engine.own_overhead, None)
        return session.gauge.conditions(options.profile, *sizes, options.clock())
