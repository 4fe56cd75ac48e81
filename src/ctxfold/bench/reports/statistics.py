"""Paired comparisons in which the task, not the trial, is the unit.

Repeats of one task are not independent, so they are averaged first. The interval is a bootstrap
over tasks, and the test flips the sign of each task's difference.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from scipy import stats

ALPHA = 0.05
RESAMPLES = 9_999
_BATCH = 1_000
_DIGITS = 10


@dataclass(frozen=True, slots=True)
class Estimate:
    """A mean over tasks with its 95% interval, which is None if the data cannot give one."""

    mean: float
    low: float | None
    high: float | None


def by_task(pairs: Iterable[tuple[str, float]]) -> list[float]:
    """Average each task's values."""
    values: defaultdict[str, list[float]] = defaultdict(list)
    for task, value in pairs:
        values[task].append(value)
    return [round(fmean(values[task]), _DIGITS) for task in sorted(values)]


def estimate(values: Sequence[float], bounds: tuple[float, float] | None = None) -> Estimate:
    """Estimate the mean of one value a task. `bounds` are the least and most that one can be."""
    mean = fmean(values)
    if len(set(values)) > 1:
        interval = stats.bootstrap(
            (values,),
            np.mean,
            n_resamples=RESAMPLES,
            batch=_BATCH,
            confidence_level=1 - ALPHA,
            method="percentile",
            rng=0,
        ).confidence_interval
        return _rounded(mean, interval.low, interval.high)
    if bounds is None:
        return Estimate(round(mean, _DIGITS), None, None)
    # Resampling equal values would claim certainty. So take the largest share of unlike tasks
    # that a sample of this size could have missed, and put them at either bound.
    missed = 1 - (ALPHA / 2) ** (1 / len(values))
    return _rounded(mean, *(mean + missed * (bound - mean) for bound in bounds))


def p_value(differences: Sequence[float]) -> float:
    """Return the two-sided chance of so large a mean if the arms were exchangeable."""
    untied = [difference for difference in differences if difference]
    if len(untied) < 2:
        return 1.0
    test = stats.permutation_test(
        (untied,), np.mean, permutation_type="samples", n_resamples=RESAMPLES, batch=_BATCH, rng=0
    )
    return round(float(test.pvalue), _DIGITS)


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjust for making several comparisons at once."""
    adjusted, floor = [0.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        floor = max(floor, min(1.0, p_values[index] * (len(p_values) - rank)))
        adjusted[index] = round(floor, _DIGITS)
    return adjusted


def is_conclusive(difference: Estimate, p: float) -> bool:
    """The bootstrap is too narrow on few tasks, so the test must agree with it."""
    if difference.low is None or difference.high is None:
        return False
    return p < ALPHA and not difference.low <= 0 <= difference.high


def _rounded(*numbers: float) -> Estimate:
    return Estimate(*(round(float(number), _DIGITS) for number in numbers))
