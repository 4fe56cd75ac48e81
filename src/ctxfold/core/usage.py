"""What a provider reports about a call, in one shape."""

from __future__ import annotations

from typing import NamedTuple


class Usage(NamedTuple):
    prompt: int = 0
    """The whole prompt, cached tokens included."""
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0
