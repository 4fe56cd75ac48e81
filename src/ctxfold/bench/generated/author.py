"""The seeded material that the families are written with: ids, names and noisy pages."""

from __future__ import annotations

import math
from collections.abc import Sequence
from random import Random

from ctxfold.bench.design import Design

# No 0, 1, I, L or O: the task is to keep an id, not to tell glyphs apart.
_ID_ALPHABET = "ABCDEFGHJKMNPQRSTUVWXYZ23456789"
_SYLLABLES = [consonant + vowel for consonant in "bdfgkmnprstvz" for vowel in "aeiou"]
_PARTS = ("cache", "queue", "index", "proxy", "store", "relay", "worker", "ledger")
_EVENTS = ("finished a sweep", "renewed a lease", "flushed a buffer", "passed a probe")
_MOST_CHARACTERS_PER_TOKEN = 4


class Author:
    def __init__(self, task_id: str, design: Design) -> None:
        self.design = design
        self.random = Random(task_id)
        # Noise has its own generator, so that --noise leaves a task's facts as they are.
        self._noise = Random(f"{task_id} noise")

    def code(self, length: int = 20) -> str:
        return "".join(self.random.choices(_ID_ALPHABET, k=length))

    def names(self, count: int) -> list[str]:
        """Return distinct words of equal length, so that none contains another."""
        names: dict[str, None] = {}
        while len(names) < count:
            names["".join(self.random.choices(_SYLLABLES, k=3))] = None
        return list(names)

    def page(self, facts: Sequence[str] = ()) -> str:
        return "\n".join([*self.block(), *(f"FACT {fact}" for fact in facts), *self.block()])

    def padding(self, pages: Sequence[str] = ()) -> list[str]:
        """Return the noise that takes `pages` past the trigger, where pressure does the cutting."""
        if self.design.cut_by == "force":
            return []
        missing = self.design.trigger * _MOST_CHARACTERS_PER_TOKEN - sum(map(len, pages))
        return [self.page() for _ in range(math.ceil(missing / len(self.page())))]

    def block(self) -> list[str]:
        return [self._line() for _ in range(self.design.noise)]

    def _line(self) -> str:
        pick, number = self._noise.choice, self._noise.randrange
        source, trace = f"{pick(_PARTS)}-{number(100)}", f"{number(16**6):06x}"
        return f"log {source} {pick(_EVENTS)} in {number(1000)} ms with no errors, trace {trace}"
