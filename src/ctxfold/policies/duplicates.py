"""Proposes to hide old copies of a result that a later, equal call gave again."""

from __future__ import annotations

import json
from collections.abc import Iterator

from ctxfold.core.edits import Mask
from ctxfold.core.items import Call, Item
from ctxfold.core.protection import Protection
from ctxfold.core.settings import Deduplication
from ctxfold.core.surface import Surface
from ctxfold.policies.repeats import pointer

_SMALLEST_TOKENS = 64


def duplicates(
    surface: Surface, rules: Deduplication, protection: Protection, end: int
) -> Iterator[Mask]:
    """Yield a mask for each copy before position `end`. The newest copy stays visible."""
    newest: dict[str, list[Item]] = {}
    # The newest results are no source: a caller may still retry the tools and replace them.
    for position in range(surface.recent_start(1) - 1, -1, -1):
        for item in reversed(surface.units[position].items):
            call = item.answers
            if not call or item.tokens < _SMALLEST_TOKENS or item.failed:
                continue
            if item.original or item.opaque_tokens or call.name in rules.protected_tools:
                continue
            copies = newest.setdefault(item.text, [])
            later = next((copy for copy in copies if _same(call, copy.answers)), None)
            if later is None:
                copies.append(item)
            elif position < end and protection.may_mask(surface, item):
                yield Mask(item.ref, pointer(item, later), "duplicate")


def _same(call: Call, other: Call | None) -> bool:
    if other is None or call.name != other.name:
        return False
    return call.arguments == other.arguments or _canonical(call) == _canonical(other)


def _canonical(call: Call) -> str:
    return json.dumps(call.parsed(), sort_keys=True)
