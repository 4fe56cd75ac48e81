"""What a provider reports about a call, in one shape."""

from __future__ import annotations

from typing import NamedTuple


class Usage(NamedTuple):
    """The tokens that a call is billed for. Usages can be added up field by field."""

    prompt: int = 0
    """All prompt tokens, cached ones included."""
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0
    cache_write_long: int = 0
    """The part of `cache_write` that was written for the long lifetime, which costs more."""
    inner_prompt: int = 0
    """The part of `prompt` that went to further model calls inside the provider, as in its own
    tool loop. It is all of `prompt` where the provider reports only their sum."""

    @property
    def request_size(self) -> int | None:
        """The tokens that took up the window, or None if the report does not tell."""
        return self.prompt - self.inner_prompt or None
