"""What a script receives and what it answers, whatever the protocol."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

Json = dict[str, Any]
Vendor = Literal[
    "anthropic", "openai", "deepseek", "gemini", "bedrock", "openrouter", "llama.cpp", "ollama"
]


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    id: str | None = None
    """In a reply, None asks for a fresh id."""
    is_async: bool = False
    """In a request: its result may come in any later turn, or not yet."""
    namespace: str | None = None
    """In a Responses reply: the namespace that the tool was offered in."""
    custom_input: str | None = None
    """In a Responses reply: free text for a custom tool, in place of `arguments`."""

    @property
    def arguments_json(self) -> str:
        return json.dumps(dict(self.arguments))


@dataclass(frozen=True)
class ToolResult:
    id: str
    """The id of the call that it answers."""
    text: str
    name: str = ""
    """The tool that was called; filled in by `Request.results`."""
    more_may_follow: bool = False


@dataclass(frozen=True)
class Turn:
    """One message, or one Responses item."""

    role: str
    """`system`, `user`, `assistant`, `tool`, or `reference` for an item that is sent by id only.
    Anthropic's, Gemini's and Bedrock's results come in a `user` turn."""
    text: str = ""
    thinking: str = ""
    calls: Sequence[ToolCall] = ()
    results: Sequence[ToolResult] = ()

    @property
    def all_text(self) -> str:
        """The results, then the turn's own text."""
        return "\n".join(filter(None, [*(result.text for result in self.results), self.text]))


@dataclass(frozen=True)
class Reply:
    text: str = ""
    thinking: str = ""
    calls: Sequence[ToolCall] = ()
    stop_reason: str | None = None
    """In Anthropic's words on every protocol, such as `max_tokens`. None is a normal end."""

    @property
    def tokens(self) -> int:
        calls = sum(len(call.name) + len(call.arguments_json) for call in self.calls)
        return (len(self.text) + len(self.thinking) + calls) // 4 + 1


@dataclass(frozen=True)
class HttpError:
    status: int
    message: str
    type: str = "invalid_request_error"
    code: str | None = None


@dataclass
class Request:
    """One received request and what became of it."""

    index: int
    protocol: str
    """`anthropic`, `openai`, `responses`, `gemini` or `bedrock`."""
    vendor: Vendor
    model: str
    streamed: bool
    headers: dict[str, str] = field(repr=False)
    """Lower-case names; credentials are left out."""
    body: Json = field(repr=False)
    """Shares its unchanged messages with earlier requests, so treat it as read-only."""
    turns: list[Turn] = field(repr=False)
    instructions: str = field(repr=False)
    """The system prompt, where the protocol keeps it outside the messages."""
    tool_names: list[str] = field(repr=False)
    prompt_tokens: int
    digest: str = field(repr=False)
    """Identifies the whole prompt."""
    cached_tokens: int = 0
    written_tokens: int = 0
    """What it added to the cache."""
    written_long_tokens: int = 0
    """The part of that which has the long lifetime."""
    outcome: Reply | HttpError | None = None
    """None until the script has answered."""

    @property
    def status(self) -> int | None:
        if self.outcome is None:
            return None
        return self.outcome.status if isinstance(self.outcome, HttpError) else 200

    @property
    def tag(self) -> str:
        """A stem for ids: the same on every run, and distinct even across servers."""
        return f"{self.digest[:12]}{self.index}"

    @property
    def messages(self) -> list[Json]:
        """The messages, or the Responses items, as they were sent."""
        keys = ("messages", "input", "contents")
        return as_messages(next(filter(None, map(self.body.get, keys)), []))

    @property
    def uncached_tokens(self) -> tuple[int, int, int]:
        """Plain input, and the writes for the short and for the long lifetime."""
        fresh = self.prompt_tokens - self.cached_tokens  # a script may have set these two
        written = min(self.written_tokens, fresh)
        long = min(self.written_long_tokens, written)
        return fresh - written, written - long, long

    @property
    def system(self) -> str:
        """The system text, wherever the protocol puts it."""
        said = (turn.text for turn in self.turns if turn.role == "system")
        return "\n".join(filter(None, [self.instructions, *said]))

    @property
    def text(self) -> str:
        """Text of all messages, tool results included."""
        return "\n".join(turn.all_text for turn in self.turns)

    @property
    def last_text(self) -> str:
        """The user text and tool results since the model last spoke."""
        said: list[str] = []
        for turn in reversed(self.turns):
            if turn.role in ("user", "tool"):
                said.append(turn.all_text)
            elif turn.role == "assistant" and said:
                break
        return "\n".join(reversed(said))

    @property
    def calls(self) -> list[ToolCall]:
        """Every tool call that the request shows, oldest first."""
        return [call for turn in self.turns for call in turn.calls]

    @property
    def results(self) -> list[ToolResult]:
        """Every tool result that the request shows, oldest first."""
        names: dict[str | None, str] = {}
        found: list[ToolResult] = []
        for turn in self.turns:
            names.update((call.id, call.name) for call in turn.calls)
            found += (replace(result, name=names.get(result.id, "")) for result in turn.results)
        return found


def as_messages(sent: str | list[Json]) -> list[Json]:
    return [{"role": "user", "content": sent}] if isinstance(sent, str) else list(sent)
