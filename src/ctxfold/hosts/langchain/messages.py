"""Shows LangChain's messages to a `Context`, and gets the same objects back."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, HumanMessage, ToolMessage

from ctxfold.core.items import Json
from ctxfold.core.usage import Usage
from ctxfold.formats.langchain import is_reasoning

_ROLES = {"human": "user", "HumanMessageChunk": "user", "function": "user"}


def view(message: Any) -> Json:
    """Return what the model is sent of a message, without copying any of it.

    Ids, artifacts and metadata are left out: they change between runs, and can be any object.
    """
    fields = vars(message)
    kind, content = fields["type"], fields["content"]
    if "tool_call_id" in fields:
        return {
            "role": "tool",
            "content": content,
            "tool_call_id": fields["tool_call_id"],
            "name": fields["name"],
            "status": fields["status"],
        }
    if "tool_calls" in fields:
        return {
            "role": "assistant",
            "content": content,
            "tool_calls": fields["tool_calls"] + fields["invalid_tool_calls"],
            "reasoning": fields["additional_kwargs"].get("reasoning_content"),
        }
    return {"role": fields.get("role") or _ROLES.get(kind, "system"), "content": content}


class History:
    def __init__(self, messages: Sequence[AnyMessage]) -> None:
        self._messages = messages
        self.views = list(map(view, messages))

    def natives(self, sent: list[Json]) -> list[AnyMessage]:
        """Return the message behind each view, and a new one for whatever ctxfold wrote."""
        known = dict(zip(map(id, self.views), self._messages, strict=True))
        replies = (message for message in self._messages if isinstance(message, AIMessage))
        return [known.get(id(entry)) or _written(entry, replies) for entry in sent]


def usage_of(reply: BaseMessage | None) -> Usage | None:
    if not (counts := getattr(reply, "usage_metadata", None)):
        return None
    details = counts.get("input_token_details") or {}
    # Providers prefix these with a service tier, or split the writes by their lifetime.
    read = sum(count or 0 for name, count in details.items() if name.endswith("cache_read"))
    written = sum(count or 0 for name, count in details.items() if name.endswith("cache_creation"))
    timed = sum(count or 0 for name, count in details.items() if name.startswith("ephemeral_"))
    return Usage(counts["input_tokens"], read, written or timed, counts["output_tokens"])


def _written(entry: Json, replies: Iterator[AIMessage]) -> AnyMessage:
    if entry["role"] == "tool":
        answer = {key: entry[key] for key in ("tool_call_id", "name", "status")}
        return ToolMessage(entry["content"], **answer)
    if entry["role"] == "assistant":
        return _without_reasoning(entry, replies)
    return HumanMessage(entry["content"])


def _without_reasoning(entry: Json, replies: Iterator[AIMessage]) -> AIMessage:
    """Replies keep their order, so each search goes on where the last one ended."""
    for reply in replies:
        if isinstance(reply.content, list) and view(reply)["tool_calls"] == entry["tool_calls"]:
            content = [block for block in reply.content if not is_reasoning(block)]
            if content == entry["content"]:
                return reply.model_copy(update={"content": content})
    return AIMessage(entry["content"], tool_calls=entry["tool_calls"])
