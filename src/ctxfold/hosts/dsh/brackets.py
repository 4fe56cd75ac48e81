"""Follows `compaction/start` to `compaction/end`, and says how each attempt ended."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

Outcome = Literal[
    "committed",
    "failed",  # closed with an error, and nothing replaced
    "orphan",  # cut off after the start
    "uncommitted",  # cut off after the summary; the surface did not change
    "recovered-unclosed",  # cut off after the replacement, which counts
]


@dataclass(slots=True)
class Brackets:
    if_cut_off: Outcome | None = None
    """What the open bracket would come to if the log ended here; None if none is open."""
    outcomes: Counter[Outcome] = field(default_factory=Counter)

    def started(self) -> None:
        self.cut_off()
        self.if_cut_off = "orphan"

    def summarised(self) -> None:
        self.if_cut_off = "uncommitted"

    def replaced(self) -> None:
        if self.if_cut_off == "uncommitted":
            self.if_cut_off = "recovered-unclosed"

    def ended(self) -> None:
        replaced, self.if_cut_off = self.if_cut_off == "recovered-unclosed", None
        self.outcomes["committed" if replaced else "failed"] += 1

    def cut_off(self) -> None:
        """A new life of the session begins, so whoever held the bracket is gone."""
        if self.if_cut_off:
            self.outcomes[self.if_cut_off] += 1
        self.if_cut_off = None
