"""What a step asks its driver to do. The driver sends back the outcome, or the exception."""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from ctxfold.core.items import Unit


@dataclass(frozen=True, slots=True)
class Transition:
    """A summary or reset is about to start. Answer False to cancel it."""

    kind: Literal["summary", "reset"]
    cause: Literal["pressure", "overflow", "requested"]
    window: str
    """The id of the window that it would close."""
    tokens: int


@dataclass(frozen=True, slots=True)
class SummaryCall:
    """Send `units` and then `instruction` to the model, and answer with a `Summary`."""

    units: tuple[Unit, ...]
    """Sent after the usual system prompt and tools, so that the cache serves them. If there are
    none, the instruction stands alone and holds its own input."""
    instruction: str
    prompt_tokens: int
    max_output: int


@dataclass(frozen=True, slots=True)
class Summary:
    """A summariser's reply."""

    text: str
    usage: object = None
    """The provider's usage, as a dict or the SDK's object."""
    stop_reason: str | None = None
    """The provider's word for why it stopped. Only a natural end is accepted."""


T = TypeVar("T")
Steps = Generator[Transition | SummaryCall, Any, T]
