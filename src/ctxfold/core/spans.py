"""Finds the stretches of a surface that one note may replace."""

from __future__ import annotations

from collections.abc import Callable
from itertools import takewhile

from ctxfold.core.conditions import Conditions
from ctxfold.core.items import Unit
from ctxfold.core.surface import Surface


def runs(
    surface: Surface, conditions: Conditions, start: int, end: int, eligible: Callable[[Unit], bool]
) -> list[tuple[int, int]]:
    """Return the longest half-open spans of eligible units within `start` to `end`, in order."""
    found, begin = [], start
    for position in range(start, end + 1):
        if position == end or not eligible(surface.units[position]):
            stop = last_opening(surface, conditions, begin, position)
            if stop > begin:
                found.append((begin, stop))
            begin = position + 1
    return found


def last_opening(surface: Surface, conditions: Conditions, start: int, end: int) -> int:
    """Return the last position up to `end` before which a note may stand, or else `start`.

    A note starts a new turn. Anthropic wants the turn in progress to begin with its thinking
    block, so while one does, a note may precede only a step that has thinking of its own.
    """
    units = surface.units
    if conditions.binds_reasoning or end <= start or end >= len(units):
        return end
    if units[end].role != "assistant" or _thinks(units[end]):
        return end
    if units[end].number < surface.latest.get("user", 0):
        return end
    for position in range(end - 1, -1, -1):
        if units[position].role != "assistant":
            break
        if _thinks(units[position]):
            return end if _turn_ends(units[end:]) else max(position, start)
    return end


def loop_thinks(surface: Surface, conditions: Conditions) -> bool:
    """Tell whether a tool loop is in progress whose thinking the provider will look for."""
    if conditions.binds_reasoning or not surface.units[-1].results:
        return False
    loop = takewhile(lambda unit: unit.role == "assistant", reversed(surface.units))
    return any(map(_thinks, loop))


def _turn_ends(units: list[Unit]) -> bool:
    """A note that stands for messages ends the turn before it for good, unlike a nudge."""
    return any(unit.covers and unit.tokens for unit in units)


def _thinks(unit: Unit) -> bool:
    return unit.items[0].signed and not unit.items[0].continues
