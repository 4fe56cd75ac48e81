"""Finds the stretches of a surface that one note may replace."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import takewhile

from ctxfold.core.conditions import Conditions
from ctxfold.core.items import Unit
from ctxfold.core.refs import span_ref
from ctxfold.core.surface import Surface
from ctxfold.core.ties import Tie


def runs(
    surface: Surface, conditions: Conditions, start: int, end: int, eligible: Callable[[Unit], bool]
) -> list[tuple[int, int]]:
    """Return the longest half-open spans of eligible units that a note may replace, in order."""
    found = []
    pending = _split(surface, start, end, eligible)[::-1]
    while pending:
        begin, stop = pending.pop()
        stop = last_opening(surface, conditions, begin, stop)
        if held := {unit for unit, _ in _held(surface, begin, stop)}:
            # Each part is looked at again, since the split may have cut another tie.
            pending += _split(surface, begin, stop, partial(_is_outside, held))[::-1]
        elif stop > begin:
            found.append((begin, stop))
    return found


def may_replace(surface: Surface, conditions: Conditions, start: int, end: int) -> bool:
    """Tell whether the request stays valid with a note for exactly these units."""
    opens_turn = last_opening(surface, conditions, start, end) == end
    return opens_turn and not why_tied(surface, start, end)


def may_append(surface: Surface) -> bool:
    """Tell whether a note may follow the newest message."""
    if not surface.units or surface.ties.is_busy:
        return False
    last = surface.units[-1]
    # After the assistant's own message, a note would start a turn that nobody asked for.
    return last.items[-1].role != "assistant" and not last.unanswered()


def why_tied(surface: Surface, start: int, end: int) -> str:
    """Say why these units cannot leave without others, or return "" if they can."""
    for unit, tie in _held(surface, start, end):
        if tie.is_open:
            return f"{unit.ref} must stay, because the provider still needs it"
        return f"{unit.ref} can only leave with all of {span_ref(tie.first, tie.last)}"
    return ""


def self_contained(surface: Surface, units: Sequence[Unit]) -> Sequence[Unit]:
    """Return those of some visible units that make a valid request with a note after them."""
    if not (surface.ties and units):
        return units
    kept, lost_sources, end = {unit.number for unit in units}, set[str](), units[-1].last
    for unit in surface.units:
        ties = [tie for item in unit.items for tie in surface.ties.of(item.number)]
        if any(item.opens for item in unit.items) and any(
            tie.last > end or (tie.last == end and tie.is_open and surface.ties.is_busy)
            for tie in ties
        ):  # the note would stand inside the provider's unfinished work
            return [other for other in units if other.number in kept and other.number < unit.number]
        has_starts = all(surface.units[surface.holder(tie.first)].number in kept for tie in ties)
        if not has_starts or any(lost_sources.intersection(item.cites) for item in unit.items):
            kept.discard(unit.number)
        if unit.number not in kept:
            lost_sources.update(source for item in unit.items for source in item.sources)
    return [unit for unit in units if unit.number in kept]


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


def _split(
    surface: Surface, start: int, end: int, eligible: Callable[[Unit], bool]
) -> list[tuple[int, int]]:
    spans, begin = [], start
    for position in range(start, end + 1):
        if position == end or not eligible(surface.units[position]):
            if position > begin:
                spans.append((begin, position))
            begin = position + 1
    return spans


def _is_outside(units: set[Unit], unit: Unit) -> bool:
    return unit not in units


def _held(surface: Surface, start: int, end: int) -> Iterator[tuple[Unit, Tie]]:
    """Yield each unit of a span with a tie that is open, or reaches out of the span.

    A later message that is hidden already, such as a reply with a citation, holds nothing back.
    """
    if not surface.ties or end <= start:
        return
    units = surface.units[start:end]
    first, last = units[0].number, units[-1].last
    for unit in units:
        for item in unit.items:
            for tie in surface.ties.of(item.number):
                reaches_on = tie.last > last and surface.shown(tie.last)
                if tie.is_open or tie.first < first or reaches_on:
                    yield unit, tie


def _turn_ends(units: list[Unit]) -> bool:
    """A note that stands for messages ends the turn before it for good, unlike a nudge."""
    return any(unit.covers and unit.tokens for unit in units)


def _thinks(unit: Unit) -> bool:
    return unit.items[0].signed and not unit.items[0].continues
