"""Proposes to hide old copies of a result that a later, equal call gave again."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator
from itertools import chain, compress
from operator import attrgetter

from ctxfold.core.edits import Mask
from ctxfold.core.items import Call, Item
from ctxfold.core.protection import Protection
from ctxfold.core.settings import Deduplication
from ctxfold.core.surface import Surface
from ctxfold.policies.pointers import same_as

_SMALLEST_TOKENS = 64


def duplicates(
    surface: Surface, rules: Deduplication, protection: Protection, end: int
) -> Iterator[Mask]:
    """Yield a mask for each copy before position `end`. The newest copy stays visible."""
    # The newest results are no source: a caller may still retry the tools and replace them.
    units = surface.units[: surface.recent_start(1)]
    items = list(chain.from_iterable(map(attrgetter("items"), units)))
    texts = list(map(attrgetter("text"), items))
    repeated = {text for text, count in Counter(texts).items() if count > 1}
    newest: dict[str, list[Item]] = {}
    for item in reversed(list(compress(items, map(repeated.__contains__, texts)))):
        call = item.answers
        if not call or item.tokens < _SMALLEST_TOKENS or item.failed:
            continue
        if item.original or item.opaque_tokens or call.name in rules.protected_tools:
            continue
        copies = newest.setdefault(item.text, [])
        later = next((copy for copy in copies if _same(call, copy.answers)), None)
        if later is None:
            copies.append(item)
        elif surface.holder(item.number) < end and protection.may_mask(surface, item):
            if text := same_as(surface, item, later):
                yield Mask(item.ref, text, "duplicate")
            else:  # a note stands between the two, so this copy stays for those before it
                copies.insert(0, item)


def _same(call: Call, other: Call | None) -> bool:
    if other is None or call.name != other.name:
        return False
    return call.arguments == other.arguments or _canonical(call) == _canonical(other)


def _canonical(call: Call) -> str:
    return json.dumps(call.parsed(), sort_keys=True)
