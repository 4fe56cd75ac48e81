"""Reads a provider's data alike from a dict and from its SDK's object."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any


def field_of(holder: object, name: str) -> Any:
    return holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)
