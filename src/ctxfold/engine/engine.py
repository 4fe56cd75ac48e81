"""One conversation's strategy, with its settings: the step, and the model's tools."""

from __future__ import annotations

import json

from ctxfold.core.conditions import Conditions
from ctxfold.core.draft import Draft
from ctxfold.core.edits import Mask
from ctxfold.core.errors import ContextError, invalid
from ctxfold.core.items import Item, Json
from ctxfold.core.protection import Protection
from ctxfold.core.settings import Settings, Strategy
from ctxfold.core.surface import Surface
from ctxfold.core.tokens import estimate
from ctxfold.core.tool_names import ToolNames
from ctxfold.engine import prompts
from ctxfold.engine.compress import Compressor, leave_receipt
from ctxfold.engine.effects import Steps
from ctxfold.engine.room import RoomMaker
from ctxfold.engine.scheduler import Scheduler
from ctxfold.engine.stats import surface_stats
from ctxfold.engine.tools import ToolRun, offered
from ctxfold.engine.transitions import Transitions, take_request
from ctxfold.policies.fold import FoldPolicy
from ctxfold.policies.nudges import nudge
from ctxfold.policies.repeats import Repeats
from ctxfold.policies.restatement import restate

MANUAL = "manual"
"""The memory key of manual mode: "on" or "off", once a person has chosen."""


class Engine:
    def __init__(self, strategy: Strategy, settings: Settings) -> None:
        self.strategy: Strategy = strategy if settings.enabled else "off"
        self.settings = settings
        self.changes_requests = self.strategy != "off" and not settings.shadow
        self.protection = Protection(settings)
        tools = offered(self.strategy, settings)
        self.names = ToolNames(settings.tools, [tool.name for tool in tools])
        self.tools = tuple(tool.named(self.names) for tool in tools)
        self.tool_names = frozenset(tool.name for tool in self.tools)
        guidance = prompts.RESET_GUIDANCE if strategy == "reset" else prompts.GUIDANCE
        self.guidance = guidance.format_map(self.names) if self.tools else ""
        self.own_overhead = estimate(self.guidance + json.dumps(self.tools)) if self.tools else 0

        folds = FoldPolicy(settings, self.protection)
        self._saves = self.strategy == "auto" and settings.fold.enabled
        self._repeats = Repeats(settings.compress.retain_recent_steps)
        self.mend = self._repeats.mend
        self._scheduler = Scheduler(settings, self.protection, folds if self._saves else None)
        self._compressor = Compressor(settings.compress, self.protection, self.mend)
        self._room: RoomMaker | Transitions | None = None
        if self.strategy == "auto":
            self._room = RoomMaker(settings, self.protection, folds, self.mend)
        elif self.strategy in ("summary", "reset"):
            self._room = Transitions(self.strategy, settings, self.protection)

    def step(self, surface: Surface, conditions: Conditions) -> Steps[Draft]:
        """Plan the edits for the next request. `surface` itself is not changed."""
        draft = Draft(surface)
        if self.strategy == "off":
            return draft
        room = conditions.room + _benefit_of_doubt(surface, conditions)
        conditions = conditions._replace(own_overhead=self.own_overhead, room=room)
        prunes = self.strategy in ("auto", "dcp")
        requested = take_request(draft)
        if prunes:
            self._prune(draft, conditions)
        if self._room:
            if conditions.room > 0:
                yield from self._room.run(draft, conditions, requested)
            _require_fit(draft.surface, conditions)
        if self.names.compress in self.tool_names and not self.is_manual(surface):
            nudge(draft, conditions, self.settings, self.protection)
        return draft

    def run_tool(
        self,
        surface: Surface,
        conditions: Conditions,
        name: str,
        arguments: object,
        alone: bool | None = None,
    ) -> tuple[str, Draft]:
        if name not in self.tool_names:
            known = ", ".join(sorted(self.tool_names)) or "none"
            raise invalid(
                f"{name!r} is not a tool of the strategy {self.strategy}; it has {known}."
            )
        draft = Draft(surface)
        run = ToolRun(draft, conditions, self.settings, self.protection, self._compressor, alone)
        return run(self.names.default(name) or name, arguments), draft

    def shorten(self, surface: Surface, result: Item) -> str | None:
        """Return shorter text for a result that has not been sent yet, if it repeats itself."""
        call = result.answers
        if not (self._saves and self._is_automatic(surface) and call) or result.opaque_tokens:
            return None
        if call.name in self.tool_names or not self.protection.may_mask(surface, result):
            return None
        rules = self.settings.strategies.deduplication
        if not rules.enabled or call.name in rules.protected_tools:
            return None
        return self._repeats.pack(surface, result)

    def shorten_arrivals(self, draft: Draft) -> None:
        surface = draft.surface
        for unit in surface.units[surface.recent_start(1) :]:
            for item in unit.results:
                if not item.original and (text := self.shorten(surface, item)) is not None:
                    draft.apply(Mask(item.ref, text, "repeat"))

    def sweep(self, surface: Surface, conditions: Conditions, steps: int | None = None) -> Draft:
        """Hide duplicates and failed arguments now, among the last `steps` or everywhere."""
        draft = Draft(surface)
        self._scheduler.sweep(
            draft, conditions, 0 if steps is None else surface.recent_start(steps)
        )
        self.mend(draft)
        return draft

    def fold_starts(self, surface: Surface) -> list[int]:
        """Return the positions at which the next edit is likely to start, likeliest first."""
        return self._scheduler.likely_starts(surface)

    def is_manual(self, surface: Surface) -> bool:
        chosen = surface.memory.get(MANUAL)
        return chosen == "on" if chosen else self.settings.manual_mode.default

    def stats(self, surface: Surface) -> Json:
        figures = surface_stats(surface, self.own_overhead)
        return {"strategy": self.strategy, **figures}

    def _is_automatic(self, surface: Surface) -> bool:
        return self.settings.manual_mode.automatic_strategies or not self.is_manual(surface)

    def _prune(self, draft: Draft, conditions: Conditions) -> None:
        leave_receipt(draft, conditions, self.protection)
        restate(draft, conditions, self.protection)
        if not conditions.shortened_on_arrival:
            self.shorten_arrivals(draft)
        surface, planned = draft.surface, len(draft.plan)
        if self._is_automatic(surface):
            self._scheduler.run(draft, conditions)
        # Someone else's edit, such as the host's compaction, can hide a source too.
        if len(draft.plan) > planned or surface.cached < surface.recent_start(1):
            self.mend(draft, keep_recent_whole=True)


def _benefit_of_doubt(surface: Surface, conditions: Conditions) -> int:
    """Return the extra room that lets the media of the user's request through.

    Their size is a rough guess. It is for the provider to say that they do not fit.
    """
    number = surface.latest.get("user")
    if conditions.refused or not (request := number and surface.shown(number)):
        return 0
    guess = sum(media.tokens for media in request.media)
    return guess - conditions.room // 2 if guess > conditions.room * 0.6 > 0 else 0


def _require_fit(surface: Surface, conditions: Conditions) -> None:
    window, overhead, room = conditions.window, conditions.overhead, conditions.room
    if surface.tokens > room:
        raise ContextError(
            "context_exhausted",
            f"The request cannot be made to fit. Of a window of about {window} tokens, the "
            f"system prompt and tools take {overhead}, the reply and the margin "
            f"{window - overhead - room}, and the messages that must stay {surface.tokens}.",
        )
