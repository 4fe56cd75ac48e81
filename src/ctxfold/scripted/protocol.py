"""What each wire protocol supplies, and the reading that they have in common."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from ctxfold.scripted.exchange import HttpError, Json, Reply, Request, Turn, Vendor


@dataclass(frozen=True, slots=True)
class Entry:
    """One message of a prompt, read once and shared by the requests that repeat it."""

    message: Json
    turn: Turn
    follows: str
    """The digest of everything before it."""
    prefixes: Sequence[tuple[str, int]]
    """A digest and a running token count for the prompt up to each of its parts."""


@dataclass(frozen=True, kw_only=True)
class Rules:
    """The rules that only some models have."""

    require_reasoning: bool
    bind_thinking: bool


class Protocol(ABC):
    name: ClassVar[str]
    route: ClassVar[str]
    vendor: ClassVar[Vendor] = "openai"
    messages_key: ClassVar[str] = "messages"
    system_key: ClassVar[str] = "system"
    splits_replies: ClassVar[bool] = False
    """Whether one reply arrives as several assistant turns."""

    @abstractmethod
    def read(self, message: Json) -> Turn: ...

    def parts(self, message: Json) -> list[Any]:
        """The pieces of a message that are cached one by one."""
        return [message]

    @abstractmethod
    def reasoning_error(self, body: Json, entries: Sequence[Entry], rules: Rules) -> str | None: ...

    @abstractmethod
    def whole(self, request: Request, reply: Reply) -> Json:
        """The body of a reply that is not streamed."""

    @abstractmethod
    def stream(self, request: Request, reply: Reply) -> Iterator[str]:
        """The server-sent events of a streamed reply."""

    def error(self, error: HttpError) -> Json:
        fields = {"message": error.message, "type": error.type, "param": None, "code": error.code}
        return {"error": fields}

    def error_stream(self, error: HttpError) -> Iterator[str] | None:
        """Events for an error that a streaming client gets under status 200, if it is one."""
        return None


def blocks(content: str | list[Json] | None) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def text_of(content: str | list[Json] | None) -> str:
    return "\n".join(block["text"] for block in blocks(content) if "text" in block)


def role_of(message: Json) -> str:
    return "system" if message["role"] == "developer" else str(message["role"])


def parse_arguments(text: str) -> Json:
    """Providers accept any text as past arguments, so what is no object is kept as `raw`."""
    try:
        parsed = json.loads(text)
    except ValueError:
        parsed = None
    return parsed if isinstance(parsed, dict) else {"raw": text}


def named_events(events: Iterable[Json]) -> Iterator[str]:
    return (f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)


def halves(text: str) -> list[str]:
    """Two deltas where there is room, so that a client has to join them."""
    middle = len(text) // 2
    return [half for half in (text[:middle], text[middle:]) if half]
