"""Proposes to drop the arguments of calls that failed long ago. The errors stay word for word."""

from __future__ import annotations

from collections.abc import Iterator

from ctxfold.core.conditions import Conditions
from ctxfold.core.items import Unit
from ctxfold.core.protection import Protection
from ctxfold.core.quoting import fence, heading, quote
from ctxfold.core.settings import PurgeErrors
from ctxfold.core.spans import may_replace
from ctxfold.core.surface import Surface
from ctxfold.core.tokens import MESSAGE_TOKENS, estimate


def failed_steps(
    surface: Surface, conditions: Conditions, rules: PurgeErrors, protection: Protection, end: int
) -> Iterator[tuple[Unit, str]]:
    """Yield each old step before position `end` that has a failed call, with its shorter text."""
    for position, unit in enumerate(surface.units[:end]):
        if unit.note or surface.steps - unit.step < rules.turns:
            continue
        failed = [item.answers.name for item in unit.items if item.answers and item.failed]
        if not failed or set(failed) & set(rules.protected_tools):
            continue
        if any(item.opaque_tokens or item.original for item in unit.results):
            continue
        if protection.may_fold(surface, unit) and may_replace(
            surface, conditions, position, position + 1
        ):
            text = _without_failed_arguments(unit)
            if estimate(text) + MESSAGE_TOKENS < unit.tokens:
                yield unit, text


def _without_failed_arguments(unit: Unit) -> str:
    lines = [heading(f"your step {unit.ref}, without the arguments of its failed calls")]
    for item in unit.items:
        if item.answers:
            if not item.failed:
                lines.append(f"call of {item.answers.name}:\n{fence(item.answers.arguments)}")
            lines.append(quote([item]))
        elif item.role == "assistant" and item.text.strip():
            lines.append(item.text)
    return "\n".join(lines)
