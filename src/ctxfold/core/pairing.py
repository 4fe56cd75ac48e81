"""Joins each result to its call. Calls are told apart by position, since ids get reused."""

from __future__ import annotations

from ctxfold.core.items import Item, Unit


def attach(units: list[Unit], item: Item) -> bool:
    """Add `item` to the unit that it belongs to and return True, if there is such a unit."""
    if item.role == "result":
        return _answer(units, item)
    if item.role != "assistant" or not units:
        return False
    before = units[-1].items[-1]
    if before.role != "assistant":
        return False
    if item.calls and item.calls == before.calls and item.text == before.text:
        item.dropped, item.repair = True, "repeats the message before it and was left out"
    elif not item.continues:
        return False
    units[-1] = units[-1].with_items((*units[-1].items, item))
    return True


def _answer(units: list[Unit], result: Item) -> bool:
    for position in range(len(units) - 1, -1, -1):
        unit = units[position]
        if unit.covers:
            break
        if unit.role != "assistant":
            continue
        for call in unit.unanswered():
            if call.id == result.call_id:
                result.answers = call
                _merge(units, position, result)
                return True
        # Only replies that came back to back can still be waiting for this result.
        if position == 0 or units[position - 1].items[-1].role != "assistant":
            break
    result.dropped = True
    result.repair = f"answers no open call (id {result.call_id!r}) and was left out"
    return False


def _merge(units: list[Unit], position: int, result: Item) -> None:
    items = units[position].items
    for unit in units[position + 1 :]:
        if not unit.note and not unit.items[0].dropped:
            result.repair = "stood apart from its call and was moved next to it"
        items += unit.items
    units[position:] = [units[position].with_items((*items, result))]
