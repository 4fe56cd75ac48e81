"""Keeps a failing summariser from being paid for at every step."""

from __future__ import annotations

from dataclasses import dataclass

_LONGEST_WAIT = 64


@dataclass(slots=True)
class Backoff:
    """After the second failure in a row, one chance is passed over; then 3, 7 and so on."""

    failures: int = 0
    waits: int = 0

    def allows(self) -> bool:
        self.waits -= 1
        return self.waits < 0

    def failed(self) -> None:
        self.waits = min(2 ** min(self.failures, 16) - 1, _LONGEST_WAIT)
        self.failures += 1

    def succeeded(self) -> None:
        self.failures = self.waits = 0
