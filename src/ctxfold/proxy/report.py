"""What the user is told: problems as they happen, and the saving at the end."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from ctxfold.engine.accounts import Dollars

_MOST_WARNINGS = 50


@dataclass(slots=True)
class Report:
    shadow: bool
    show: Callable[[str], None] | None
    """Is told each warning at once. Without it, warnings wait for the end."""
    model_requests: int = 0
    tool_calls: int = 0
    managed_requests: int = 0
    dollars: Dollars = field(default_factory=Dollars)
    """Those of the managed requests."""
    warnings: Counter[str] = field(default_factory=Counter)

    def add_request(self, dollars: Dollars) -> None:
        self.managed_requests += 1
        self.dollars = self.dollars.plus(dollars)

    def warn(self, text: str) -> None:
        if text in self.warnings or len(self.warnings) < _MOST_WARNINGS:
            self.warnings[text] += 1
            if self.show and self.warnings[text] == 1:
                self.show(text)

    def closing_lines(self) -> list[str]:
        lines = [
            text if count == 1 else f"{text} ({count} times)"
            for text, count in self.warnings.items()
            if count > 1 or not self.show
        ]
        return [*lines, *self._totals()]

    def _totals(self) -> list[str]:
        from ctxfold.pages import Saving, counted  # would delay the agent's start

        if not self.model_requests:
            return ["No model request came through the proxy."]
        share = f"{self.managed_requests} of {counted(self.model_requests, 'model request')}"
        if not self.managed_requests:
            reason = "" if self.warnings else " Only answered turns that offer recall are managed."
            return [f"Managed {share}, and saved nothing.{reason}"]
        saving = Saving.of(self.dollars.with_ctxfold, self.dollars.without_ctxfold)
        if self.shadow:
            work, verb = f"Followed {share} in shadow mode, and changed none.", "would have cost"
        else:
            work = f"Managed {share}, and answered {counted(self.tool_calls, 'lookup')}."
            verb = "cost"
        return [
            work,
            f"They {verb} {saving.spent} at API prices, an estimated {saving} than without "
            "ctxfold. `ctxfold ui` shows each one.",
        ]
