"""Keeps something that fails from being tried, and paid for, at every step."""

from __future__ import annotations

from dataclasses import dataclass

_MOST_SKIPS = 64


@dataclass(slots=True)
class Backoff:
    """After the second failure in a row, the next try is skipped; then 3 are, then 7 and so on."""

    failures: int = 0
    skips_left: int = 0

    def note(self, outcome: str) -> None:
        """Take the outcome of a try. Any but these three says nothing about the next one."""
        if outcome == "skipped":
            self.skips_left = max(self.skips_left - 1, 0)
        elif outcome == "failed":
            self.skips_left = min(2 ** min(self.failures, 16) - 1, _MOST_SKIPS)
            self.failures += 1
        elif outcome == "committed":
            self.failures = self.skips_left = 0
