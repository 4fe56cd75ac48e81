"""Chooses what a fold keeps: each string whose expected miss costs more than its tokens."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from ctxfold.core.conditions import Conditions
from ctxfold.core.surface import Surface
from ctxfold.policies import forecast
from ctxfold.policies.excerpts import Choice, excerpts
from ctxfold.policies.horizon import Horizon, Reader
from ctxfold.policies.ledger import has_excerpts
from ctxfold.policies.passages import Origin, strings_of
from ctxfold.policies.strings import Flags, Floats, Ints, Kind, strings_in

_MISS = 610_000
"""The price put on a miss, in cache reads of one token, apart from the text that it recalls."""
_STAY_OF_KEPT = 130
_STAY_OF_RECALLED = 70
"""With `_STAY_OF_KEPT`, the requests for which text is expected to pay rent."""
_OWN_SHARE = 0.45
"""A line that is far likelier than its neighbours is kept on this share of its own chance."""
_CROWDED = 0.8
_FINDING_TOKENS = 32
_FINDING_MERIT = 1_000.0
_NOWHERE = 1 << 40


class Appraisal:
    """The strings worth keeping, of those that only the foldable units show."""

    def __init__(self, horizon: Horizon, chosen: Ints, merit: Floats, holders: Ints) -> None:
        """`merit` is worth over cost; `holders` is the first position that shows each string."""
        keep = merit > 1
        keep[keep] = ~_names_within_lines(horizon, chosen[keep])
        self._horizon, self._chosen, self._merit = horizon, chosen[keep], merit[keep]
        self._tokens = string_tokens(horizon, self._chosen)
        self._holder = holders[horizon.string[self._chosen]]

    def kept_tokens(self, positions: int) -> list[float]:
        """Return, by position, the tokens that would be kept from the unit there."""
        totals: list[float] = np.bincount(self._holder, self._tokens, positions).tolist()
        return totals

    def excerpts(self, start: int, tokens: int, ledgers: str) -> str:
        """Write out the best of what position `start` and later hold, in about `tokens`."""
        horizon = self._horizon
        wanted = np.flatnonzero(self._holder >= start)
        wanted = wanted[np.argsort(-self._merit[wanted], kind="stable")]
        chosen = np.sort(self._chosen[wanted[np.cumsum(self._tokens[wanted]) <= tokens]])
        sightings = horizon.sightings
        listed = np.zeros(len(horizon.keys), bool)
        listed[horizon.find(strings_in(ledgers).key)] = True
        chosen = chosen[~listed[horizon.string[chosen]]]
        columns = (horizon.passage, sightings.kind, sightings.row, sightings.start, sightings.size)
        rows = zip(*(column[chosen].tolist() for column in columns), strict=True)
        return excerpts([Choice(horizon.passages[index], *rest) for index, *rest in rows])


class Appraiser:
    """One per conversation. Its readers are memos."""

    def __init__(self, caution: float) -> None:
        self._caution = caution
        self._originals, self._notes = Reader(), Reader()

    def appraise(
        self, surface: Surface, conditions: Conditions, foldable: Collection[int]
    ) -> Appraisal | None:
        """Appraise the units at these positions, if any text is recent enough to judge."""
        if not (horizon := self._originals.horizon(surface.transcript)):
            return None
        holders = self._holders(surface, horizon, foldable)
        chosen = np.sort(horizon.latest[holders < _NOWHERE])
        merit = self._caution * _merit(horizon, chosen, conditions.rewrite_cost)
        if surface.tokens > _CROWDED * conditions.room:
            # Where little can stay, a result of one sentence says more than a piece of a long one.
            merit[_in_short_results(horizon, chosen)] += _FINDING_MERIT
        return Appraisal(horizon, chosen, merit, holders)

    def _holders(self, surface: Surface, horizon: Horizon, foldable: Collection[int]) -> Ints:
        """Return the first position that shows each string, if it would go with a fold."""
        first = surface.holder(horizon.passages[0].item.number)
        units = dict(enumerate(surface.units[first:], first))
        places = {
            item.number: position if position in foldable else -1
            for position, unit in units.items()
            for item in unit.items
        }
        held = np.array([places.get(p.item.number, _NOWHERE) for p in horizon.passages])
        held[horizon.passage_origin == Origin.PROSE] = -1  # a ledger quotes it
        holders = horizon.least(held[horizon.passage], _NOWHERE)
        notes = {unit.items[0]: at for at, unit in units.items() if has_excerpts(unit)}
        for item, passages in self._notes.read(notes).items():
            strings = horizon.find(strings_of(passages).key)
            place = notes[item] if notes[item] in foldable else -1
            holders[strings] = np.minimum(holders[strings], place)
        return np.where(holders < 0, _NOWHERE, holders)


def _merit(horizon: Horizon, chosen: Ints, rewrite_cost: float) -> Floats:
    """Return the expected cost of losing each string, over the cost of keeping it."""
    inputs = forecast.as_inputs(forecast.evidence(horizon, chosen))
    chance, tokens = forecast.shipped_network().chance(inputs), string_tokens(horizon, chosen)
    passage, own = horizon.passage[chosen], chance / tokens
    # Lines are needed in runs, so each takes the mean chance per token of its passage.
    pooled = horizon.sightings.kind[chosen] == Kind.LINE
    pooled &= horizon.origin[chosen] != Origin.SHORT_ARGUMENTS
    group = np.where(pooled, passage + 1, 0)
    mean = np.bincount(group, chance)[group] / np.bincount(group, tokens)[group]
    per_token = np.where(pooled, np.maximum(mean, _OWN_SHARE * own), own)
    recalled = np.array([each.item.tokens for each in horizon.passages])[passage]
    miss = _MISS + recalled * (rewrite_cost + _STAY_OF_RECALLED)
    merit: Floats = per_token * miss / (rewrite_cost + _STAY_OF_KEPT)
    return merit


def _in_short_results(horizon: Horizon, chosen: Ints) -> Flags:
    short = np.array([each.item.tokens <= _FINDING_TOKENS for each in horizon.passages])
    short &= horizon.passage_origin == Origin.RESULT
    return short[horizon.passage[chosen]]


def string_tokens(horizon: Horizon, chosen: Ints) -> Floats:
    """Return about what each sighting takes in a note."""
    sightings = horizon.sightings
    margin = np.where(sightings.kind[chosen] == Kind.LINE, sightings.indent[chosen] + 3, 1)
    density = np.array([passage.tokens_per_character for passage in horizon.passages])
    tokens: Floats = (sightings.size[chosen] + margin) * density[horizon.passage[chosen]]
    return tokens


def _names_within_lines(horizon: Horizon, chosen: Ints) -> Flags:
    """Tell which of the chosen are names that one of the chosen lines holds anyway."""
    is_line = horizon.sightings.kind[chosen] == Kind.LINE
    rows = np.array([passage.rows for passage in horizon.passages])
    row = (np.cumsum(rows) - rows)[horizon.passage] + horizon.sightings.row
    kept_rows, held = np.zeros(rows.sum(), bool), np.zeros(len(horizon.keys), bool)
    kept_rows[row[chosen[is_line]]] = True
    held[horizon.string[kept_rows[row]]] = True
    within: Flags = held[horizon.string[chosen]] & ~is_line
    return within
