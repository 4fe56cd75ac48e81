"""Whether a fold pays, and where it should start.

Text that is no longer needed pays *rent*: one cache read in every request. Hiding it makes the
provider write everything after it afresh. As with any choice between renting and buying under an
unknown future, the time to buy is when the rent already paid has reached the price. Amounts are
in cache reads of one token.
"""

from __future__ import annotations

from collections.abc import Mapping

from ctxfold.core.conditions import Conditions
from ctxfold.core.surface import Surface

_RENT = 1.6
"""Per token and idle step. Above 1, since a run that has lasted will likely last longer."""
_USEFUL_STEPS = 12
"""For so long, output earns its rent."""
_USEFUL_STEPS_OF_NOTES = 400
"""What a note keeps was chosen to last, and dropping it early brings misses."""
_RECENT_WEIGHT = 1.4
"""Every fold resends the recent steps to no gain, so it is worth waiting until they are small."""
_FEWEST_TOKENS = 3_000
_FIXED_COST = 20_000
"""With `_FEWEST_TOKENS`, it keeps folds apart even where rewriting is free."""
_MARGIN = 1.1
"""For the error in what a fold is expected to write."""
_OVERSPEND = 0.045
"""A fold may leave the bill so far this much above that of no management, and no more."""


def best_start(surface: Surface, conditions: Conditions, after: Mapping[int, float]) -> int | None:
    """Return the position from which a fold gains most, or None if none gains.

    `after` gives the tokens that each foldable unit would leave behind, by position.
    """
    if not after:
        return None
    price, end = conditions.rewrite_cost, max(after) + 1
    cached = 0 if conditions.cache_expired else surface.cached
    outlay = price * surface.size(end, cached)
    gain, allowance = -_RECENT_WEIGHT * outlay - _FIXED_COST, _allowance(surface, conditions)
    best, best_gain, freed = None, 0.0, 0.0
    for position in range(end - 1, min(after) - 1, -1):
        unit = surface.units[position]
        gone = max(unit.tokens - after.get(position, unit.tokens), 0)
        idle = surface.steps - unit.step
        wasted = max(idle - _USEFUL_STEPS_OF_NOTES, 0) if unit.note else idle - _USEFUL_STEPS
        cost = price * (unit.tokens - gone if position < cached else -gone)
        gain, outlay, freed = gain + _RENT * gone * wasted - cost, outlay + cost, freed + gone
        affordable = _MARGIN * outlay - freed <= max(allowance, 0)
        if gone and gain > best_gain and freed >= _FEWEST_TOKENS and affordable:
            best, best_gain = position, gain
    return best


def _allowance(surface: Surface, conditions: Conditions) -> float:
    """Return what a fold may cost, given that the run could end with this very request."""
    account, price = surface.account, conditions.rewrite_cost
    requests = surface.steps + 1 + price  # the overhead is written once and read ever after
    plain = account.plain_read + (1 + price) * account.plain_written
    plain += account.plain_tokens + price * (account.plain_tokens - account.plain_cached)
    plain += requests * (conditions.overhead - conditions.own_overhead)
    spent = account.read + (1 + price) * account.written
    spent += surface.tokens + price * surface.size(surface.cached) + requests * conditions.overhead
    return (1 + _OVERSPEND) * plain - spent
