"""What ctxfold needs to know about a model."""

from __future__ import annotations

import math
from dataclasses import dataclass

from ctxfold.core.errors import invalid
from ctxfold.core.usage import Usage

_LONGEST_DEFAULT_REPLY = 32_000


@dataclass(frozen=True, slots=True, kw_only=True)
class Profile:
    """A model's window in tokens, and its prices in dollars per million tokens.

    The default prices are a common ratio for a provider with a prefix cache, not a real bill.
    """

    window: int
    input: float = 1.0
    cache_read: float | None = None
    """A tenth of `input` if not given."""
    cache_write: float | None = None
    """Equals `input` if not given."""
    output: float = 4.0
    cache_seconds: float = 12 * 3600
    """How long an unused prefix stays cached."""
    binds_reasoning: bool = False
    """The provider rejects a reasoning block once anything before it has changed."""

    def __post_init__(self) -> None:
        if type(self.window) is not int or self.window <= 0:
            raise invalid(f"Profile.window must be a positive whole number, not {self.window!r}.")
        for name in ("input", "cache_read", "cache_write", "output", "cache_seconds"):
            value = getattr(self, name)
            if value is None and name in ("cache_read", "cache_write"):
                continue
            if not isinstance(value, int | float) or math.isnan(value) or value < 0:
                raise invalid(f"Profile.{name} must be a number from 0 up, not {value!r}.")

    @property
    def read_price(self) -> float:
        return self.input / 10 if self.cache_read is None else self.cache_read

    @property
    def write_price(self) -> float:
        return self.input if self.cache_write is None else self.cache_write

    def dollars(self, usage: Usage) -> float:
        fresh = usage.prompt - usage.cache_read - usage.cache_write
        cached = usage.cache_read * self.read_price + usage.cache_write * self.write_price
        return (fresh * self.input + cached + usage.output * self.output) / 1_000_000


def default_reserve(window: int) -> int:
    """Return the tokens kept free for the reply when the caller names no limit."""
    return min(window // 16, _LONGEST_DEFAULT_REPLY)
