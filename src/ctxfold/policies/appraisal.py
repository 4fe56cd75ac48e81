"""Chooses what a fold keeps: each string whose expected miss costs more than its tokens."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from ctxfold.core.surface import Surface
from ctxfold.core.terms import Terms
from ctxfold.policies import forecast
from ctxfold.policies.excerpts import Choice, excerpts
from ctxfold.policies.horizon import Horizon, Reader
from ctxfold.policies.ledger import has_excerpts
from ctxfold.policies.passages import Flags, Floats, Ints, Kind, Origin, strings_in

_MISS_TOKENS = 5_000.0
_STAY = 60
"""What a miss is worth in kept tokens, apart from the text that the recall brings back."""
_RECALLED_SHARE = 1.0
_OWN_SHARE = 0.3
"""A line that is far likelier than its neighbours is kept on this share of its own chance."""
_NAME_WEIGHT = 1.0
_SINGLE_WEIGHT = 1.0
_NOWHERE = 1 << 40


class Appraisal:
    """The strings worth keeping, of those that only the foldable units show."""

    def __init__(self, horizon: Horizon, holders: Ints, scale: float) -> None:
        """`holders` gives, for each string, the first position that shows it."""
        chosen = np.sort(horizon.latest[holders < _NOWHERE])
        worth, tokens = _worth_and_tokens(horizon, chosen)
        keep = worth * scale > tokens
        self._horizon, self._chosen = horizon, chosen[keep]
        self._tokens, self._merit = tokens[keep], (worth / tokens)[keep]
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
        is_line = sightings.kind[chosen] == Kind.LINE
        shown = np.zeros(len(horizon.keys), bool)
        shown[horizon.string[_on_lines_of(horizon, chosen[is_line])]] = True
        shown[horizon.find(strings_in(ledgers)[0])] = True
        chosen = chosen[is_line | ~shown[horizon.string[chosen]]]
        columns = (horizon.passage, sightings.kind, sightings.row, sightings.start, sightings.size)
        rows = zip(*(column[chosen].tolist() for column in columns), strict=True)
        return excerpts([Choice(horizon.passages[index], *rest) for index, *rest in rows])


class Appraiser:
    """One per conversation. Its readers are memos."""

    def __init__(self, caution: float) -> None:
        self._caution = caution
        self._originals, self._notes = Reader(), Reader()

    def appraise(
        self, surface: Surface, terms: Terms, foldable: Collection[int]
    ) -> Appraisal | None:
        """Appraise the units at these positions, if any text is recent enough to judge."""
        if not (horizon := self._originals.horizon(surface.transcript)):
            return None
        scale = self._caution * (25 + _STAY) / (terms.rewrite_cost + _STAY)
        return Appraisal(horizon, self._holders(surface, horizon, foldable), scale)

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
        for item, (passage,) in self._notes.read(notes).items():
            strings = horizon.find(passage.table[0])
            place = notes[item] if notes[item] in foldable else -1
            holders[strings] = np.minimum(holders[strings], place)
        return np.where(holders < 0, _NOWHERE, holders)


def _worth_and_tokens(horizon: Horizon, chosen: Ints) -> tuple[Floats, Floats]:
    sightings, passage = horizon.sightings, horizon.passage[chosen]
    inputs = forecast.as_inputs(forecast.evidence(horizon, chosen))
    chance = forecast.shipped_network().chance(inputs)
    is_line = sightings.kind[chosen] == Kind.LINE
    tokens = string_tokens(horizon, chosen)
    # Lines are needed in runs, so each takes the mean chance per token of its passage.
    pooled = is_line & (horizon.origin[chosen] != Origin.SHORT_ARGUMENTS)
    group = np.where(pooled, passage + 1, 0)
    mean = np.bincount(group, chance)[group] / np.bincount(group, tokens)[group]
    chance = np.where(
        pooled,
        np.maximum(mean * tokens, _OWN_SHARE * chance),
        chance * np.where(is_line, _SINGLE_WEIGHT, _NAME_WEIGHT),
    )
    recalled = np.array([each.item.tokens for each in horizon.passages])[passage]
    return chance * (_MISS_TOKENS + _RECALLED_SHARE * recalled), tokens


def string_tokens(horizon: Horizon, chosen: Ints) -> Floats:
    """Return about what each sighting takes in a note."""
    sightings = horizon.sightings
    margin = np.where(sightings.kind[chosen] == Kind.LINE, sightings.indent[chosen] + 3, 1)
    density = np.array([passage.tokens_per_character for passage in horizon.passages])
    tokens: Floats = (sightings.size[chosen] + margin) * density[horizon.passage[chosen]]
    return tokens


def _on_lines_of(horizon: Horizon, lines: Ints) -> Flags:
    """Tell for each sighting whether it shares its line with one of these."""
    rows = np.array([passage.rows for passage in horizon.passages])
    line = (np.cumsum(rows) - rows)[horizon.passage] + horizon.sightings.row
    marked = np.zeros(rows.sum(), bool)
    marked[line[lines]] = True
    return marked[line]
