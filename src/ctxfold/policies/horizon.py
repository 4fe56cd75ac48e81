"""Everything that the recent steps held, hidden or not, as one table of sightings."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from ctxfold.core.items import Item
from ctxfold.policies.passages import Passage, passages_of, scan, strings_of
from ctxfold.policies.strings import Flags, Ints

NEVER = 400
"""The age of what has not happened within the horizon."""
_STEPS = 200
_TOKENS = 200_000
"""With `_STEPS`, it bounds the time and memory of an appraisal, however long the run."""


class Horizon:
    """A *sighting* is one string in one place. `string` numbers the distinct strings."""

    def __init__(self, passages: list[Passage], ages: list[int]) -> None:
        self.passages = passages
        """Oldest first."""
        self.passage_age = np.array(ages)
        """In steps."""
        self.passage_origin = np.array([passage.origin for passage in passages])
        self.sightings = strings_of(passages)
        self.passage_size = np.array([passage.string_count for passage in passages])
        self.passage = np.repeat(np.arange(len(passages)), self.passage_size)
        self.age = self.passage_age[self.passage]
        self.origin = self.passage_origin[self.passage]
        self.keys, self.string = np.unique(self.sightings.key, return_inverse=True)
        self.latest = self.greatest(np.arange(len(self.string)), 0)
        """For each string, its newest sighting."""

    def least(self, values: Ints, default: int) -> Ints:
        """Return, for each string, the least of a value over its sightings."""
        found = np.full(len(self.keys), default)
        np.minimum.at(found, self.string, values)
        return found

    def greatest(self, values: Ints, default: int) -> Ints:
        return -self.least(-values, -default)

    def age_of(self, chosen: Flags) -> Ints:
        """Return, for each string, the age of the newest among the chosen sightings."""
        return self.least(np.where(chosen, self.age, NEVER), NEVER)

    def find(self, keys: Ints) -> Ints:
        """Return the numbers of those strings that the horizon knows."""
        places = np.searchsorted(self.keys, keys)
        inside = places < len(self.keys)
        known: Ints = places[inside][self.keys[places[inside]] == keys[inside]]
        return known


class Reader:
    """Scans each message once, and forgets it when it is no longer asked for."""

    def __init__(self) -> None:
        self._known: dict[Item, list[Passage]] = {}

    def read(self, items: Iterable[Item]) -> dict[Item, list[Passage]]:
        known = self._known
        found = {item: known[item] if item in known else [*passages_of(item)] for item in items}
        scan([passage for item in found if item not in known for passage in found[item]])
        self._known = found
        return found

    def horizon(self, transcript: Sequence[Item]) -> Horizon | None:
        """Return the horizon that ends with the transcript, unless it holds no text."""
        ages = dict(reversed([*_recent(transcript)]))
        passages = [passage for group in self.read(ages).values() for passage in group]
        return Horizon(passages, [ages[p.item] for p in passages]) if passages else None


def _recent(transcript: Sequence[Item]) -> Iterator[tuple[Item, int]]:
    """Yield messages with their ages, newest first."""
    age = tokens = 0
    for index in range(len(transcript) - 1, -1, -1):
        item = transcript[index]
        if age >= _STEPS or tokens >= _TOKENS:
            return
        yield item, age
        tokens += min(item.tokens, _TOKENS // 8)  # one huge result must not blind us to the rest
        joins = item.continues and transcript[index - 1].role == "assistant"
        age += item.role == "assistant" and not joins
