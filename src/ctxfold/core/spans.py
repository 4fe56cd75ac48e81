"""Finds the stretches of a surface that one note may replace."""

from __future__ import annotations

from collections.abc import Callable

from ctxfold.core.items import Unit
from ctxfold.core.surface import Surface
from ctxfold.core.terms import Terms


def runs(
    surface: Surface, terms: Terms, start: int, end: int, eligible: Callable[[Unit], bool]
) -> list[tuple[int, int]]:
    """Return the longest half-open spans of eligible units within `start` to `end`, in order."""
    found, begin = [], start
    for position in range(start, end + 1):
        if position == end or not eligible(surface.units[position]):
            stop = last_opening(surface, terms, begin, position)
            if stop > begin:
                found.append((begin, stop))
            begin = position + 1
    return found


def last_opening(surface: Surface, terms: Terms, start: int, end: int) -> int:
    """Return the last position up to `end` before which a note may stand, or else `start`.

    A note starts a new turn. Anthropic wants the turn in progress to begin with its thinking
    block, so while one does, a note may precede only a step that has thinking of its own.
    """
    units = surface.units
    if terms.binds_reasoning or end <= start or end >= len(units):
        return end
    if units[end].role != "assistant" or _thinks(units[end]):
        return end
    if units[end].number < surface.latest.get("user", 0):
        return end
    for position in range(end - 1, -1, -1):
        if units[position].role != "assistant":
            break
        if _thinks(units[position]):
            return max(position, start)
    return end


def _thinks(unit: Unit) -> bool:
    return unit.items[0].signed and not unit.items[0].continues
