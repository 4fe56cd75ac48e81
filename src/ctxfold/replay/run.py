"""A recorded run, in the one shape that the replay works on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

Message = dict[str, Any]
"""An OpenAI chat message whose content is plain text."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Step:
    """One request of the recorded run."""

    inputs: Sequence[Message]
    """The system and user messages that came since the previous step."""
    reply: Message
    results: Sequence[Message]
    """Exactly one for each of the reply's calls."""
    time: float | None
    """When the request was sent, in seconds since 1970."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Run:
    name: str
    source: str
    """The format that it was read from."""
    steps: Sequence[Step]
    tools: Sequence[Message] = ()
    """The agent's own tool schemas, where the log has them."""
    model: str | None = None
    first_prompt_tokens: int | None = None
    """What the provider counted for the first request, where the log says."""
    hour_cache: bool = False
    """Whether the agent paid for Anthropic's one-hour cache."""
    notices: Sequence[str] = ()

    @property
    def tool_calls(self) -> int:
        return sum(len(step.results) for step in self.steps)

    @property
    def timed(self) -> bool:
        return any(step.time is not None for step in self.steps)


def call(call_id: str, name: str, arguments: str) -> Message:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def reply(text: str, calls: Sequence[Message] = (), reasoning: str = "") -> Message:
    message: Message = {"role": "assistant", "content": text}
    if reasoning:
        message["reasoning_content"] = reasoning
    if calls:
        message["tool_calls"] = list(calls)
    return message


def result(call_id: str, text: str, *, is_error: bool = False) -> Message:
    message: Message = {"role": "tool", "tool_call_id": call_id, "content": text}
    if is_error:
        message["is_error"] = True
    return message
