"""What a format must provide. The defaults are those of OpenAI's chat completions."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ctxfold.core.items import Call, Item, Json
from ctxfold.formats.parts import Malformed, json_text

__all__ = ["Body", "Format", "Malformed", "is_openai_reasoning", "json_text", "message_list"]


class Body(NamedTuple):
    """What matters to us in a whole request. The values are the caller's own objects."""

    model: str | None
    history: list[Any]
    tools: Any
    system: Any
    max_output: int | None
    is_whole: bool = True
    """False if the provider holds the start of the conversation, so that we cannot manage it."""


class Format(ABC):
    """Messages are plain JSON values, and no method changes one."""

    name: str
    mutable = True
    """Whether the caller might change a message in place, which every step then looks for."""
    unsent = frozenset[str]()
    """Fields that `dump` leaves out, and within which no change is looked for."""
    writes_marks = True
    """False leaves it to the host to write the cache marks that `Request.marks` lists."""
    history_field = "messages"
    media_in_results = False
    """Whether a tool's result may hold any of the media that a user's message may."""
    alternates_roles = False
    """Whether the API itself, whatever the model, wants user and assistant to take turns."""
    system_precedes_reply = False
    """Whether a later system message must stand between a user's turn and the reply to it."""

    @abstractmethod
    def read(self, message: Json) -> list[Item]:
        """Return at least one item: a message's results first, then the rest of it."""

    @abstractmethod
    def patch(self, message: Json, items: Sequence[Item]) -> Json:
        """Return the message with only these of its items, each rewritten if it says so."""

    @abstractmethod
    def result(self, call: Call, message: Json, text: str) -> Json | None:
        """Return a failed result for a call that `message` made; None if none can be text."""

    @abstractmethod
    def tool(self, name: str, description: str, parameters: Json) -> Json:
        """Return a tool's schema."""

    def read_body(self, body: Mapping[str, Any]) -> Body:
        """Read the keyword arguments of the SDK's call. Raises Malformed."""
        limit = body.get("max_completion_tokens") or body.get("max_tokens") or None
        history = message_list(body, self.history_field)
        tools = body.get("tools") or body.get("functions") or None
        return Body(body.get("model") or None, history, tools, body.get("system") or None, limit)

    def with_messages(self, body: Mapping[str, Any], messages: list[Any]) -> Json:
        """Return a shallow copy of `body` that sends these messages."""
        return {**body, self.history_field: messages}

    def loaded_tools(self, tools: Any) -> Any:
        """Return the tools that take room in the prompt. A deferred one takes none until found."""
        if not isinstance(tools, list | tuple):
            return tools
        loaded = [t for t in tools if not (isinstance(t, Mapping) and t.get("defer_loading"))]
        return [
            {**tool, "tools": self.loaded_tools(tool["tools"])}
            if isinstance(tool, Mapping) and "tools" in tool
            else tool
            for tool in loaded
        ]

    def dump(self, message: Any) -> Any:
        """Return a caller's message as something that holds only JSON values and SDK objects."""
        return message

    def unwrap(self, given: Any) -> Json | None:
        """Return the message within an SDK's whole response, or None for anything else."""
        return None

    def note(self, text: str) -> Json:
        return {"role": "user", "content": text}

    def media_note(self, text: str, item: Item) -> Json:
        """Return a note that shows an item's media."""
        parts = [media.part for media in item.media]
        return {"role": "user", "content": [{"type": "text", "text": text}, *parts]}

    def filler(self, text: str) -> Json:
        """Return an assistant's message, for where a template wants one between two others."""
        return {"role": "assistant", "content": text}

    def turn(self, message: Json) -> str:
        """Return "user", "assistant" or "system", or "" for what takes no turn of its own."""
        role = message.get("role")
        return "" if role in ("tool", "function") or message.get("tool_calls") else str(role or "")

    def is_system(self, message: Json) -> bool:
        return message.get("role") in ("system", "developer")

    def without_reasoning(self, message: Json) -> Json | None:
        """Return an assistant message without its signed reasoning; None if nothing is left."""
        return message

    def detached(self, message: Json) -> Json:
        """Return a message of a reply whose reasoning, a message of its own, is left out."""
        return message

    def gather(self, messages: Sequence[Json]) -> Json | None:
        """Return one message for all that answer a reply, where they must share one."""
        return None

    def merge(self, messages: Sequence[Json]) -> Json:
        """Return one user message with the content of several."""
        contents = [message["content"] for message in messages]
        if all(isinstance(content, str) for content in contents):
            return {**messages[0], "content": "\n\n".join(contents)}
        lists = ([{"type": "text", "text": c}] if isinstance(c, str) else c for c in contents)
        return {**messages[0], "content": [part for parts in lists for part in parts]}


def message_list(body: Mapping[str, Any], field: str) -> list[Any]:
    if not isinstance(messages := body.get(field), list | tuple):
        state = "is missing" if messages is None else f"is a {type(messages).__name__}"
        raise Malformed(f"{field} must be a list of messages, and {state}")
    return list(messages)


def is_openai_reasoning(block: Json) -> bool:
    """Unlike Claude's thinking, it asks nothing of the messages around it."""
    return str(block.get("id")).startswith("rs_")
