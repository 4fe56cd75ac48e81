"""The boundary that every model call crosses: reserve, send, settle. Nothing is refunded."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ctxfold.core.errors import ContextError
from ctxfold.core.items import Json
from ctxfold.core.settings import Budget
from ctxfold.core.usage import Usage

Purpose = Literal["request", "summary"]
_UNLIMITED = Budget()


class Charge(NamedTuple):
    purpose: Purpose
    usage: Usage
    dollars: float


@dataclass(slots=True)
class Totals:
    requests: int = 0
    prompt_tokens: int = 0
    cache_read_tokens: int = 0
    output_tokens: int = 0
    dollars: float = 0.0

    def add(self, charge: Charge, sign: int = 1) -> None:
        self.requests += sign
        self.prompt_tokens += sign * charge.usage.prompt
        self.cache_read_tokens += sign * charge.usage.cache_read
        self.output_tokens += sign * charge.usage.output
        self.dollars += sign * charge.dollars


@dataclass(slots=True)
class Meter:
    billed: Totals = field(default_factory=Totals)
    estimated: Totals = field(default_factory=Totals)
    """Calls for which the provider's usage is not known, at the size reserved for them."""
    open: dict[int, Charge] = field(default_factory=dict)
    issued: int = 0
    summaries: int = 0

    def require(self, budget: Budget, charge: Charge) -> None:
        """Raise if one more call of this size would pass the run's budget."""
        if budget == _UNLIMITED:
            return
        total = Totals()
        total.add(charge)
        parts = (self.billed, self.estimated, total)
        needs = {
            "requests": sum(part.requests for part in parts),
            "tokens": sum(part.prompt_tokens + part.output_tokens for part in parts),
            "dollars": sum(part.dollars for part in parts),
        }
        for name, needed in needs.items():
            if (limit := getattr(budget, name)) is not None and needed > limit:
                raise ContextError(
                    "budget_exhausted",
                    f"This {charge.purpose} would bring the run to {needed:g} {name}; "
                    f"budget.{name} is {limit:g}.",
                )

    def reserve(self, charge: Charge) -> int:
        self.issued += 1
        self.summaries += charge.purpose == "summary"
        self.open[self.issued] = charge
        self.estimated.add(charge)
        return self.issued

    def settle(self, ticket: int, usage: Usage | None, dollars: float) -> None:
        """Close a reservation. Without usage, its figures stay estimated."""
        if (reserved := self.open.pop(ticket, None)) and usage:
            self.estimated.add(reserved, -1)
            self.billed.add(Charge(reserved.purpose, usage, dollars))

    def report(self) -> Json:
        def figures(totals: Totals) -> Json:
            values = {name: getattr(totals, name) for name in totals.__slots__}
            return values | {"dollars": abs(round(totals.dollars, 9))}

        return {
            "billed": figures(self.billed),
            "estimated": figures(self.estimated),
            "summary_requests": self.summaries,
        }
