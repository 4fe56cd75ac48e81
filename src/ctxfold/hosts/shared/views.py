"""Shows a framework's objects to a `Context`, which compares all of them at every step."""

from __future__ import annotations

from collections.abc import Iterable

from ctxfold.core.items import Json


def views_of(objects: Iterable[object], *, without: str) -> list[Json]:
    """Return each object's own dict of fields: that copies nothing, and is quick to compare.

    `without` names the field for the application's own use, which can hold any object at all.
    """
    return [
        fields if fields.get(without) is None else {**fields, without: None}
        for fields in map(vars, objects)
    ]
