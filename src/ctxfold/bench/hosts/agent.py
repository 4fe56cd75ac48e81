"""What a trial needs from a host."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from inspect_ai.model import ChatMessage

from ctxfold.bench.meter import Meter
from ctxfold.bench.task import Tool


@dataclass(frozen=True, slots=True)
class Assignment:
    arm: str
    system: str
    tools: Sequence[Tool]
    meter: Meter
    history: list[ChatMessage]
    """The host appends the whole conversation here, whatever the arm hides from the model."""


class Agent(Protocol):
    async def say(self, prompt: str) -> None:
        """Send a user message and let the model work until it stops calling tools."""

    async def cut(self) -> None:
        """Make the arm start a new window now."""
