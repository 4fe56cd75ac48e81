"""What each wire protocol supplies, and the reading that they have in common."""

from __future__ import annotations

import hashlib
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from ctxfold.scripted.exchange import HttpError, Json, Reply, Request, Turn, Vendor

_IMAGES = ("image", "image_url", "input_image", "computer_screenshot")
_OTHER_MEDIA = ("file", "input_file", "input_audio", "video_url")


class Piece(NamedTuple):
    """A part of a prompt after which a cache entry can lie."""

    content: Any
    kind: str
    """Its role, or `tool` for a definition, `call`, `result`, `thinking` or `empty`."""
    cache_points: tuple[Json, ...] = ()


class Prefix(NamedTuple):
    """The prompt up to the end of one piece."""

    digest: str
    tokens: int
    kind: str
    images: int
    marks: tuple[tuple[str, Json], ...] = ()
    """The name and value of each cache mark on that piece."""
    in_messages: bool = False
    ends_message: bool = False


@dataclass(frozen=True, slots=True)
class Entry:
    """One message of a prompt, read once and shared by the requests that repeat it."""

    message: Json
    turn: Turn
    follows: str
    """The digest of everything before it."""
    prefixes: Sequence[Prefix]


@dataclass(frozen=True, kw_only=True)
class Rules:
    """The rules that only some models have."""

    model: str
    require_reasoning: bool
    bind_thinking: bool


class Protocol(ABC):
    name: ClassVar[str]
    route: ClassVar[str]
    """A pattern for the end of the path. It may have the groups `model` and `stream`."""
    vendor: ClassVar[Vendor] = "openai"
    messages_key: ClassVar[str] = "messages"
    system_key: ClassVar[str] = "system"
    splits_replies: ClassVar[bool] = False
    """Whether one reply arrives as several assistant turns."""
    max_bytes: ClassVar[int | None] = None
    stream_type: ClassVar[str] = "text/event-stream"

    def tool_names(self, body: Json) -> list[str]:
        tools = (tool.get("function", tool) for tool in body.get("tools") or [])
        return [tool.get("name") or tool["type"] for tool in tools]

    def instructions(self, body: Json) -> str:
        return text_of(body.get(self.system_key))

    def head(self, body: Json) -> list[Piece]:
        """What comes before the messages, in the order in which it is cached."""
        tools = [Piece(tool, "tool") for tool in body.get("tools") or []]
        return tools + [Piece(block, "system") for block in blocks(body.get(self.system_key))]

    @abstractmethod
    def read(self, message: Json) -> Turn: ...

    def pieces(self, message: Json) -> list[Piece]:
        turn, key = self.read(message), "output" if "output" in message else "content"
        kind = "result" if turn.role == "tool" else "call" if turn.calls else turn.role
        match message.get(key):
            case [first, *middle, last]:
                # A mark on the message as a whole, as LiteLLM takes it, belongs to its end.
                fields = {name: value for name, value in message.items() if name != "cache_control"}
                end = [last, {"cache_control": message.get("cache_control")}]
                rest = [*([block, {}] for block in middle), end]
                return [Piece(content, kind) for content in (fields | {key: [first]}, *rest)]
        return [Piece(message, kind)]

    def medium(self, block: Json) -> str | None:
        """Return `image` or another word if `block` is a medium, whose bytes are not text."""
        match block:
            case {"type": kind} if kind in _IMAGES:
                return "image"
            case {"type": "document", "source": {"type": "base64"}}:
                return "file"
        return "file" if block.get("type") in _OTHER_MEDIA else None

    def signed_thinking(self, message: Json) -> list[tuple[str, str | None]]:
        """The text and the signature of each of Claude's thinking blocks."""
        return []

    def order_error(self, body: Json, entries: Sequence[Entry]) -> str | None:
        """Say which of the API's own rules on order and references is broken, if any."""
        return None

    def reasoning_error(self, body: Json, entries: Sequence[Entry], rules: Rules) -> str | None:
        """platform.claude.com/docs/en/build-with-claude/preserved-thinking"""
        thinking = body.get("additionalModelRequestFields", body).get("thinking") or {}
        binding = thinking.get("block_binding") or {}
        if not rules.bind_thinking or binding.get("prefix_mismatch_behavior") == "drop_block":
            return None
        for position, entry in enumerate(entries):
            for index, (text, signed) in enumerate(self.signed_thinking(entry.message)):
                if signed != signature(entry.follows, text):
                    return (
                        f"messages.{position}.content.{index}: Invalid `signature` in `thinking` "
                        "block. The block is bound to a different conversation."
                    )
        return None

    @abstractmethod
    def whole(self, request: Request, reply: Reply) -> Json:
        """The body of a reply that is not streamed."""

    @abstractmethod
    def stream(self, request: Request, reply: Reply) -> Iterator[str | bytes]:
        """The events of a streamed reply."""

    def error(self, error: HttpError) -> Json:
        fields = {"message": error.message, "type": error.type, "param": None, "code": error.code}
        return {"error": fields}

    def error_stream(self, error: HttpError) -> Iterator[str] | None:
        """Events for an error that a streaming client gets under status 200, if it is one."""
        return None


def signature(bound_to: str, thinking: str) -> str:
    return hashlib.sha256(json.dumps([bound_to, thinking]).encode()).hexdigest()[:24]


def model_version(model: str, family: str) -> tuple[int, int] | None:
    found = re.search(rf"{family}-(\d)(?!\d)(?:[.-](\d)(?!\d))?", model)
    return (int(found[1]), int(found[2] or 0)) if found else None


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


def cache_writes(request: Request) -> Json:
    """The fields of a usage's details, as OpenAI gives them, or LiteLLM for Claude."""
    _, short, long = request.uncached_tokens
    writes: Json = {"cache_write_tokens": short + long}
    if long and "claude" in request.model:
        writes["cache_creation_token_details"] = {"ephemeral_1h_input_tokens": long}
    elif long:
        writes["cache_write_tokens_details"] = {"ttl_12h_tokens": long}
    return writes


def named_events(events: Iterable[Json]) -> Iterator[str]:
    return (f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)


def halves(text: str) -> list[str]:
    """Two deltas where there is room, so that a client has to join them."""
    middle = len(text) // 2
    return [half for half in (text[:middle], text[middle:]) if half]
