"""Inspect's compaction, driven as its `react` agent drives it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from inspect_ai.model import (
    Compact,
    CompactionEdit,
    CompactionStrategy,
    CompactionSummary,
    CompactionTrim,
    Model,
    ModelOutput,
    compaction,
)
from inspect_ai.tool import ToolInfo

from ctxfold.bench.arms.rival import History, Rival
from ctxfold.bench.design import arm_kind, arm_settings
from ctxfold.bench.meter import MeteredModel
from ctxfold.core.errors import ContextError


class DropEverything(CompactionStrategy):
    """The floor: a task that can be solved under this arm does not test memory."""

    async def compact(
        self, model: Model, messages: History, tools: list[ToolInfo]
    ) -> tuple[History, None]:
        return [message for message in messages if message.role == "system"], None


# Each arm's strategy, the name of its edits, and the settings without which a forced cut would
# spare a short task whole.
_STRATEGIES: dict[str, tuple[Any, str, dict[str, int]]] = {
    "inspect-summary": (CompactionSummary, "summary", {}),
    "inspect-trim": (CompactionTrim, "trim", {"preserve": 0}),
    "inspect-edit": (CompactionEdit, "clear", {"keep_tool_uses": 0}),
    "drop": (partial(DropEverything, type="trim"), "drop", {}),
}


class InspectCompaction(Rival):
    recovers = True

    def __init__(self, arm: str, meter: MeteredModel) -> None:
        super().__init__(meter)
        design = meter.design
        strategy, self.cause, when_forced = _STRATEGIES[arm_kind(arm)]
        defaults = {"threshold": design.trigger, "memory": False}
        defaults |= when_forced if design.forces_cuts else {}
        self._strategy = strategy(**arm_settings(arm, defaults))
        self._keeps_task = arm != "drop" and not design.forces_cuts
        self._compact: Compact | None = None

    async def view(self, history: History, tools: Sequence[ToolInfo], force: bool) -> History:
        if self._compact is None:
            prefix = [m for m in history if m.role == "system" or self._keeps_task]
            self._compact = compaction(self._strategy, prefix, list(tools), self.meter)
        try:
            return (await self._compact.compact_input(history, force))[0]
        except RuntimeError as error:  # Inspect's word for a history that stays too large.
            raise ContextError("context_exhausted", str(error)) from error

    async def record(self, output: ModelOutput) -> None:
        assert self._compact
        await self._compact.record_output(self.sent, output)
