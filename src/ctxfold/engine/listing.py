"""Tables of the context and of the history, for the model and for people."""

from __future__ import annotations

from ctxfold.core.conditions import Conditions
from ctxfold.core.items import Item, Unit
from ctxfold.core.quoting import describe_call, one_line, speaker
from ctxfold.core.refs import message_ref
from ctxfold.core.surface import Surface
from ctxfold.policies.ranges import Ranges

_TOKENS_PER_ROW = 40


def _rows(conditions: Conditions) -> int:
    return min(max(conditions.room // 8 // _TOKENS_PER_ROW, 6), 60)


def context_table(surface: Surface, conditions: Conditions, ranges: Ranges, excerpt: int) -> str:
    """List the cuts with what follows each. On a long surface, a row spans several units."""
    lines = [
        f"About {surface.tokens + conditions.overhead} of {conditions.window} tokens are in use. "
        "Each row: a cut, the tokens up to the next cut, and how they begin."
    ]
    units, most = surface.units[: ranges.end], _rows(conditions)
    least = 1 if len(units) <= most else surface.size(0, ranges.end) // most + 1
    row: list[Unit] = []
    for position, unit in enumerate(units):
        row.append(unit)
        size = sum(member.tokens for member in row)
        if (size >= least and unit.last >= unit.number) or position == len(units) - 1:
            blocks = [u.ref for u in row[1:] if u.note and u.note.kind == "block"]
            holds = f" (holds {', '.join(blocks[:8])})" if blocks else ""
            lines.append(f"{message_ref(row[0].number)} {size} {_gist(row[0], excerpt)}{holds}")
            row = []
    lines.append(f"{ranges.cut(ranges.end)} the last cut; the recent steps after it stay")
    return "\n".join([*lines, ranges.advice()])


def history_table(surface: Surface, conditions: Conditions, first: int, excerpt: int) -> str:
    items = surface.transcript[first - 1 : first - 1 + _rows(conditions)]
    lines = [f"{item.ref} {item.tokens} tokens, {_item_gist(item, excerpt)}" for item in items]
    if (following := first + len(items)) <= len(surface.transcript):
        last = message_ref(len(surface.transcript))
        tool = surface.names.list_history
        lines.append(f"More, up to {last}: {tool} with start {message_ref(following)}")
    return "\n".join(lines) or "There are no messages from there on."


def _gist(unit: Unit, length: int) -> str:
    if not unit.note:
        return _item_gist(next((i for i in unit.items if i.calls or i.text), unit.items[0]), length)
    if unit.note.kind == "block":
        return f"block {unit.ref}: {one_line(unit.note.topic, length)}"
    return f"{unit.note.kind} note"


def _item_gist(item: Item, length: int) -> str:
    if item.calls:
        return f"call: {describe_call(item.calls[0], length)}"
    return f"{speaker(item)}: {one_line(item.text, length)}"
