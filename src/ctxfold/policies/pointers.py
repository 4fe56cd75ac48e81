"""The lines that stand for repeated text, and how they say where that text is.

The model sees no refs on messages, so a pointer describes its source: by the call, and by the
steps between the two. Steps cannot be counted across a note, so no pointer reaches over one.
"""

from __future__ import annotations

import re

from ctxfold.core.items import Call, Item, Unit
from ctxfold.core.quoting import MARK, describe_call, one_line
from ctxfold.core.refs import parse_span
from ctxfold.core.surface import Surface
from ctxfold.policies.calls import read_arguments, tool_name
from ctxfold.policies.sources import Source

_POINTER = re.compile(
    rf"^{re.escape(MARK)} (?P<what>the same|\d{{1,9}} more lines) as .*"
    r" \((?P<source>[mn]\d{1,9})\)(?:, where they follow the line above)?(?:; [\w-]+ m\d+)?\]$",
    re.MULTILINE,
)
_OTHER_CUT = re.compile(rf"{re.escape(MARK)} (?!\d{{1,9}} more lines )")
_CALL_CHARACTERS = 60


def same_as(surface: Surface, item: Item, twin: Item) -> str | None:
    """Return the text for a result that equals `twin`, unless the model could not find that."""
    if not (place := _place(surface, twin, twin.answers, item.number)):
        return None
    recall = surface.names.recall
    return f"{MARK} the same as the result of {place} ({twin.ref}); {recall} {item.ref}]"


def describe(surface: Surface, source: Source, number: int) -> str | None:
    """Say where a source is, seen from message `number`, unless the model could not find it."""
    item = source.item
    if item.role == "note":
        return f"note {source.ref}"
    call = source.argument[0] if source.argument else item.answers
    if not (place := _place(surface, item, call, number)):
        return None
    if source.argument:
        return f"the {one_line(source.argument[1], 24) or 'input'} of your call {place}"
    if call:
        return f"the result of {place}"
    return f"{'your reply' if item.role == 'assistant' else f'the {item.role} message'} {place}"


def more_lines(count: int, where: str, source: Source, recall: str = "") -> str:
    """Return the pointer for the lines that follow, in `source`, the line that is above it."""
    ending = f"; {recall}" if recall else ""
    place = f"{where} ({source.ref}), where they follow the line above"
    return f"{MARK} {count} more lines as in {place}{ending}]"


def broken_pointers(surface: Surface, item: Item) -> list[re.Match[str]]:
    """Return the pointers of a result whose sources the model can no longer find."""
    pointers = list(_POINTER.finditer(item.text))
    sources = {match["source"] for match in pointers}
    gone = {ref for ref in sources if not _can_be_found(surface, ref, item.number)}
    imitations = set(item.unmasked.text.split("\n")) if gone else ()
    return [match for match in pointers if match["source"] in gone and match[0] not in imitations]


def with_bare_refs(item: Item, broken: list[re.Match[str]], recall: str) -> str:
    parts, done = [], 0
    for match in broken:
        what = "result" if match["what"] == "the same" else match["what"]
        parts += [item.text[done : match.start()], f"{MARK} {what} hidden; {recall} {item.ref}]"]
        done = match.end()
    return "".join([*parts, item.text[done:]])


def _place(surface: Surface, source: Item, call: Call | None, number: int) -> str | None:
    """Name the call, or else the place of the message, and count the steps to it."""
    units = _from_to(surface, source.number, number)
    if any(unit.covers for unit in units):
        return None
    unit = units[0 if source.number < number else -1]
    steps = sum(each.role == "assistant" for each in units) - 1
    direction = "back" if source.number < number else "later"
    distance = f"{steps} step{'s' * (steps > 1)} {direction}" if steps else "in this step"
    if not call:
        if unit.role == "assistant":
            return distance
        # Several messages may come before one step, and none of them has a name.
        alone = sum(each.step == unit.step and each.role == unit.role for each in units) == 1
        earlier = surface.units[: surface.holder(source.number)][-1:]
        if not alone or any(each.role == unit.role for each in earlier):
            return None
        return f"before your step {distance}" if steps else "before this step"
    calls = [each for item in unit.items for each in item.calls]
    nth = next((at for at, each in enumerate(calls, 1) if each is call), 0)
    which = f", call {nth} of {len(calls)}" if len(calls) > 1 else ""
    return f"{_name(call)}, {distance}{which}"


def _name(call: Call) -> str:
    arguments = read_arguments(call)
    if arguments.command:
        return f"{tool_name(call)} {one_line(arguments.command, _CALL_CHARACTERS)}"
    if arguments.files:
        return f"{tool_name(call)} {one_line(' '.join(arguments.files), _CALL_CHARACTERS)}"
    return describe_call(call, _CALL_CHARACTERS)


def _from_to(surface: Surface, one: int, other: int) -> list[Unit]:
    """Return the units from one message to another. A result may not be on the surface yet."""
    first, last = sorted((one, other))
    end = surface.holder(last) + 1 if last <= len(surface.transcript) else len(surface.units)
    return surface.units[surface.holder(first) : end]


def _can_be_found(surface: Surface, ref: str, number: int) -> bool:
    """Tell whether a source is still in place, with no gaps but for its own repeated lines."""
    if not (span := parse_span(ref)):
        return ref in surface.notes and ref not in surface.hidden_by
    source = surface.shown(span[0]) if 0 < span[0] <= len(surface.transcript) else None
    if source is None or (source.original and _OTHER_CUT.search(source.text)):
        return False
    return not any(unit.covers for unit in _from_to(surface, span[0], number))
