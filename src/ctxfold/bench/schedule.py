"""Which trials a design has, in which order, and what each may spend."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ctxfold.bench.design import Design
from ctxfold.bench.task import Schedulable

BASE_REQUESTS = 16
BASE_TOKENS = 40_000
REQUESTS_PER_STEP = 6
WINDOWS_PER_STEP = 3
SECONDS_PER_REQUEST = 60


@dataclass(frozen=True, slots=True)
class TrialLimits:
    """What one trial may use, summaries included."""

    requests: int
    tokens: int
    seconds: int


@dataclass(frozen=True, slots=True)
class PlannedTrial:
    task: str
    family: str
    arm: str
    repeat: int
    pair: int
    """Numbers the trials that differ only in their arm. They run side by side."""
    limits: TrialLimits

    @property
    def id(self) -> str:
        return f"{self.task}.{self.arm.replace(':', '+')}.{self.repeat}"  # It names folders too.


def schedule(design: Design, tasks: Sequence[Schedulable]) -> list[PlannedTrial]:
    """Interleave the arms and rotate which goes first, so that drift favours none."""
    trials: list[PlannedTrial] = []
    for repeat in range(design.repeats):
        for position, task in enumerate(tasks):
            first = (position + repeat) % len(design.arms)
            pair, limits = repeat * len(tasks) + position, _limits(design, task)
            for arm in [*design.arms[first:], *design.arms[:first]]:
                trials.append(PlannedTrial(task.id, task.family, arm, repeat + 1, pair, limits))
    return trials


def most_dollars(design: Design, trial: PlannedTrial) -> float:
    """Return the trial's cost if it used its whole budget in the dearest way."""
    prices = design.profile.prices(design.window)
    # A request is admitted on an estimate of its prompt, so the last may overdraw the budget.
    tokens = trial.limits.tokens + design.window
    output = min(tokens, trial.limits.requests * design.output)
    prompt_price = max(prices.input, prices.cache_read, prices.cache_write)
    return (output * max(prices.output, prompt_price) + (tokens - output) * prompt_price) / 1e6


def _limits(design: Design, task: Schedulable) -> TrialLimits:
    more = task.steps - 1
    requests = design.requests or BASE_REQUESTS + more * REQUESTS_PER_STEP
    tokens = design.tokens or BASE_TOKENS + more * WINDOWS_PER_STEP * design.window
    seconds = design.seconds or task.seconds or requests * SECONDS_PER_REQUEST
    return TrialLimits(requests, tokens, seconds)
