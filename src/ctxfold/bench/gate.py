"""Decides whether the next trial may start."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import anyio
from inspect_ai.util import EarlyStop

_POLL_SECONDS = 0.05


class Gate:
    """Inspect's early-stopping hook. A trial starts only if its worst case can be paid for, so
    the run's budget never ends one half-way, and trials under way finish when the run halts."""

    def __init__(self, worst_cases: Mapping[str, float], spent: float, budget: float) -> None:
        self.halted: str | None = None
        self._worst_cases = worst_cases
        self._spent = spent
        self._budget = budget
        self._running: set[str] = set()

    def halt(self, reason: str) -> None:
        self.halted = self.halted or reason

    def settle(self, trial: str, dollars: float) -> None:
        self._spent += dollars
        self._running.discard(trial)

    async def schedule_sample(self, id: str | int, epoch: int) -> EarlyStop | None:
        while not self.halted and not self._can_pay(str(id)):
            if self._running:
                await anyio.sleep(_POLL_SECONDS)
            else:
                self.halt(
                    f"${self._spent:.4f} is spent and the next trial could cost "
                    f"${self._worst_cases[str(id)]:.4f}, which would pass --max-dollars"
                )
        if self.halted:
            return EarlyStop(id=id, epoch=epoch, reason=self.halted)
        self._running.add(str(id))
        return None

    async def start_task(self, *_: Any, **__: Any) -> str:
        return "ctxfold"

    async def complete_sample(self, *_: Any, **__: Any) -> None:
        """Trials settle by themselves, since Inspect does not report those that fail."""

    async def complete_task(self) -> dict[str, Any]:
        return {"halted": self.halted}

    def _can_pay(self, trial: str) -> bool:
        reserved = sum(self._worst_cases[name] for name in [*self._running, trial])
        return self._spent + reserved <= self._budget
