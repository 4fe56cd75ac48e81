"""Shortens a result that repeats visible text, before it is first sent."""

from __future__ import annotations

import re

from ctxfold.core.draft import Draft
from ctxfold.core.edits import Mask
from ctxfold.core.items import Item
from ctxfold.core.quoting import MARK, describe_call
from ctxfold.core.surface import Surface

_SOURCE = re.compile(r"^\[ctxfold: the same as the result of .* \(m(\d+)\); recall m\d+\]$")
_SHORTEST = 400


def pointer(item: Item, source: Item) -> str:
    """Return the text for a result that is equal to `source`, which is visible whole."""
    assert source.answers
    call = describe_call(source.answers)
    return f"{MARK} the same as the result of {call} ({source.ref}); recall {item.ref}]"


class Repeats:
    """One per conversation. Whatever it keeps between calls is a memo, never state."""

    def pack(self, surface: Surface, item: Item) -> str | None:
        """Return shorter text for a new result, which need not be on the surface yet."""
        if len(item.text) >= _SHORTEST:
            for unit in surface.units:
                for source in unit.results:
                    if source.number < item.number and source.text == item.text:
                        return pointer(item, source)
        return None

    def mend(self, draft: Draft, *, whole_from: int) -> None:
        """Correct each pointer whose source has left the surface.

        A result at position `whole_from` or later gets the text back; any other keeps a ref.
        """
        surface = draft.surface
        for position, unit in enumerate(surface.units):
            for item in unit.results:
                if item.original and (match := _SOURCE.match(item.text)):
                    source = surface.shown(int(match[1]))
                    if source is None or source.original:
                        text: str | None = f"{MARK} result hidden; recall {item.ref}]"
                        if position >= whole_from:
                            text = self.pack(surface, item.original)
                        draft.apply(Mask(item.ref, text, "repeat"))
