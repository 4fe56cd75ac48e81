"""Decides whether the next trial may start."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import anyio
from inspect_ai.scorer import SampleScore
from inspect_ai.util import EarlyStop

from ctxfold.bench.schedule import PlannedTrial

_POLL_SECONDS = 0.05
Scores = dict[str, SampleScore]
SampleKey = tuple[str | int | None, int]  # Its id and its epoch.


class Gate:
    """A trial starts only if its worst case can be paid for, so the run's budget never ends one
    half-way, and trials under way finish when the run halts."""

    def __init__(self, worst_cases: Mapping[str, float], spent: float, budget: float) -> None:
        self.halted: str | None = None
        self.spent = spent
        self._worst_cases = worst_cases
        self._budget = budget
        self._running: set[str] = set()

    def halt(self, reason: str) -> None:
        self.halted = self.halted or reason

    async def admit(self, trial: str) -> bool:
        while not self.halted and not self._can_pay(trial):
            if self._running:
                await anyio.sleep(_POLL_SECONDS)
            else:
                self.halt(
                    f"${self.spent:.4f} is spent and the next trial could cost "
                    f"${self._worst_cases[trial]:.4f}, which would pass --max-dollars"
                )
        if not self.halted and (task := asyncio.current_task()):
            # Inspect runs each sample in a task of its own, and reports none that fails.
            self._running.add(trial)
            task.add_done_callback(lambda _: self._running.discard(trial))
        return not self.halted

    def _can_pay(self, trial: str) -> bool:
        reserved = sum(self._worst_cases[name] for name in [*self._running, trial])
        return self.spent + reserved <= self._budget


@dataclass(frozen=True, slots=True)
class GateHook:
    """Inspect's early-stopping hook. It passes over the samples that are not trials to be run."""

    gate: Gate
    trials: Mapping[SampleKey, PlannedTrial]
    on_scored: Callable[[PlannedTrial, Scores], None]

    async def schedule_sample(self, id: str | int, epoch: int) -> EarlyStop | None:
        if (trial := self.trials.get((id, epoch))) and await self.gate.admit(trial.id):
            return None
        return EarlyStop(id=id, epoch=epoch, reason=self.gate.halted)

    async def complete_sample(self, id: str | int, epoch: int, scores: Scores) -> None:
        self.on_scored(self.trials[id, epoch], scores)

    async def start_task(self, *_: Any, **__: Any) -> str:
        return "ctxfold"

    async def complete_task(self) -> dict[str, Any]:
        return {"halted": self.gate.halted}
