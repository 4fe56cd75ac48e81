"""Lets old images and other media give way. The text of their messages stays."""

from __future__ import annotations

from collections.abc import Iterator

from ctxfold.core.conditions import Conditions
from ctxfold.core.draft import Draft
from ctxfold.core.edits import Cause, Mask
from ctxfold.core.items import Item
from ctxfold.core.protection import Protection, current_request, is_tool_screenshot, task_number
from ctxfold.core.quoting import MARK, describe_media
from ctxfold.core.surface import Surface

_NEWEST_FEW = 3
"""Messages with media. They stay unless the request cannot be sent with them."""
_GOAL = 0.6
"""Of a limit that was passed. The next images then fit without another break of the cache."""
_BYTES_PER_TOKEN = 12
"""More than any text takes, even escaped."""
_BYTES_PER_ITEM = 200
_ESCAPING = 1.15
_LEAST_ROOM = 2_000


def old_user_images(surface: Surface, protection: Protection, end: int) -> dict[int, Item]:
    """Return the user's messages before `end` whose images a fold may hide, by position."""
    found = [
        (position, item)
        for position, unit in enumerate(surface.units)
        if (item := unit.items[0]).media and item.role == "user"
        if not is_tool_screenshot(surface, item)
    ][:-_NEWEST_FEW]
    stay = (task_number(surface), current_request(surface)) if found else ()
    return {
        position: item
        for position, item in found
        if position < end and item.number not in stay and item.maskable and not item.enclosed
        if all(media.kind == "image" for media in item.media)
        if not protection.is_pinned(surface, item)
    }


def hide_media(draft: Draft, item: Item, cause: Cause) -> None:
    line = f"{MARK} {describe_media(item)} hidden; {draft.surface.names.recall} {item.ref}]"
    draft.apply(Mask(item.ref, f"{item.text}\n{line}" if item.text else line, cause))


def keep_within_limits(draft: Draft, conditions: Conditions) -> int:
    """Hide the oldest media if the provider would refuse so many images or bytes.

    Return the room in tokens, which is less than usual if the text itself has too many bytes.
    """
    surface = draft.surface
    most_images = conditions.max_images or 1 << 60
    most_bytes = conditions.max_bytes or 1 << 60
    media = [each for unit in surface.units for item in unit.items for each in item.media]
    images, size = sum(each.kind == "image" for each in media), sum(each.bytes for each in media)
    text = _BYTES_PER_TOKEN * (surface.tokens + conditions.overhead)
    if images <= most_images and size + text <= most_bytes:
        return conditions.room
    text = _text_bytes(surface, conditions)
    too_many, too_large = images > most_images, size + text > most_bytes
    for item, share in list(_in_order_of_giving_way(surface)):
        own_images = sum(each.kind == "image" for each in item.media)
        own_size = sum(each.bytes for each in item.media)
        if (too_many and own_images and images > share * most_images) or (
            too_large and own_size and size + text > share * most_bytes
        ):
            hide_media(draft, item, "window")
            images, size = images - own_images, size - own_size
    if size < most_bytes < size + text:
        tokens = (surface.tokens + conditions.overhead) * (most_bytes - size) // text
        return min(conditions.room, max(tokens - conditions.overhead, _LEAST_ROOM))
    return conditions.room


def _in_order_of_giving_way(surface: Surface) -> Iterator[tuple[Item, float]]:
    """Yield messages with media, each with the share of a limit above which it gives way.

    What the user has just sent is not among them: only the provider may refuse that.
    """
    newest = surface.latest.get("assistant", 0)
    items = [
        item
        for unit in surface.units
        for item in unit.items
        if item.media and item.maskable and not item.dropped
        if item.answers
        or (item.role == "user" and (item.number < newest or is_tool_screenshot(surface, item)))
    ]
    asked = (task_number(surface), current_request(surface))
    old, few = items[:-_NEWEST_FEW], items[-_NEWEST_FEW:]
    yield from ((item, _GOAL) for item in old if item.number not in asked)
    yield from ((item, 1.0) for item in few[:-1] if item.number not in asked)
    yield from ((item, 1.0) for item in items if item.number in asked)
    yield from ((item, 1.0) for item in few[-1:] if item.number not in asked)


def _text_bytes(surface: Surface, conditions: Conditions) -> int:
    items = [item for unit in surface.units for item in unit.items]
    texts = [text for item in items for text in (item.text, item.reasoning, item.enclosed)]
    texts += [call.arguments for item in items for call in item.calls]
    size = sum([len(text.encode("ascii", "backslashreplace")) for text in texts])
    return int(_ESCAPING * size) + _BYTES_PER_ITEM * len(items) + 5 * conditions.overhead
