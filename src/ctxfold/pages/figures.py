"""How numbers are written, on pages and in the terminal."""

from __future__ import annotations

import math
from dataclasses import dataclass

_DIGITS = 4
"""With this many digits, a percentage worked out from two printed amounts is right to 0.1."""
_FEWEST_DECIMALS, _MOST_DECIMALS = 2, 6


def number(value: float) -> str:
    return f"{value:,.0f}"


def compact(value: float) -> str:
    """Write a count in a few characters, for an axis: 950, 2.5k, 120k, 1.2M."""
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size * 0.9995:
            return f"{value / size:.3g}{suffix}"
    return f"{value:.3g}"


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def percent(share: float) -> str:
    return f"{share:z.1%}"


@dataclass(frozen=True, slots=True)
class DollarFormat:
    """Writes amounts that stand side by side, all with the same number of decimals."""

    decimals: int = _FEWEST_DECIMALS

    @classmethod
    def fitting(cls, *amounts: float) -> DollarFormat:
        """Choose the decimals that give the largest amount four digits, and at least cents."""
        if not (largest := max(map(abs, amounts), default=0)):
            return cls()
        decimals = _DIGITS - 1 - math.floor(math.log10(largest))
        return cls(min(max(decimals, _FEWEST_DECIMALS), _MOST_DECIMALS))

    def __call__(self, amount: float) -> str:
        rounded = round(amount, self.decimals)
        return f"{'-' if rounded < 0 else ''}${abs(rounded):,.{self.decimals}f}"


@dataclass(frozen=True, slots=True)
class Saving:
    """Two bills and their difference, written so that the printed figures add up."""

    spent: str
    baseline: str
    saved: str
    """Negative for a loss, like `percent`."""
    percent: str
    """Of the baseline; "n/a" if that is zero."""
    is_loss: bool

    @classmethod
    def of(cls, spent: float, baseline: float, dollars: DollarFormat | None = None) -> Saving:
        """Pass `dollars` to give all the rows of a table one precision."""
        dollars = dollars or DollarFormat.fitting(spent, baseline)
        saved = round(baseline, dollars.decimals) - round(spent, dollars.decimals)
        share = percent(1 - spent / baseline) if baseline else "n/a"
        is_loss = saved < 0 or share.startswith("-")
        return cls(dollars(spent), dollars(baseline), dollars(saved), share, is_loss)

    def __str__(self) -> str:
        """Return "$0.0058 (2.9%) less", which reads on with "than ..."."""
        amount, share = self.saved.removeprefix("-"), self.percent.removeprefix("-")
        return f"{amount} ({share}) {'more' if self.is_loss else 'less'}"
