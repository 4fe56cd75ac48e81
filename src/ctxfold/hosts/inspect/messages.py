"""Shows Inspect's messages to a `Context`, and gets the same objects back.

Inspect's content blocks have the shape of LangChain's standard ones, so that format reads them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from inspect_ai.model import (
    ChatMessage,
    ChatMessageAssistant,
    ChatMessageTool,
    ChatMessageUser,
    Content,
    ModelOutput,
)
from pydantic import TypeAdapter

from ctxfold.core.items import Json
from ctxfold.core.usage import Usage
from ctxfold.formats import FORMATS

FORMAT = FORMATS["langchain"]
_CONTENT: TypeAdapter[str | list[Content]] = TypeAdapter(str | list[Content])
_SERVER_CALL = "server_tool_call"
"""LangChain's name for what Inspect calls `tool_use`: a tool that the provider ran itself."""


def view(message: ChatMessage) -> Json:
    """Return what the model is sent of a message."""
    content = message.content
    entry: Json = {
        "role": message.role,
        "content": content if isinstance(content, str) else [_block(part) for part in content],
    }
    if message.role == "assistant":
        calls = message.tool_calls or []
        entry["tool_calls"] = [{"id": c.id, "name": c.function, "args": c.arguments} for c in calls]
    elif message.role == "tool":
        entry |= {"tool_call_id": message.tool_call_id, "name": message.function}
        entry["status"] = "error" if message.error else "success"
        if message.error:  # Inspect's providers send the error in place of the content.
            entry["content"] = message.error.message
    return entry


def natives(
    history: Sequence[ChatMessage], sent: Sequence[Json], positions: Sequence[int | None]
) -> list[ChatMessage]:
    """Return the message behind each view, and a new one for whatever ctxfold wrote."""
    replies = (message for message in history if message.role == "assistant")
    return [
        _written(entry, replies) if position is None else history[position]
        for entry, position in zip(sent, positions, strict=True)
    ]


def reported_usage(output: ModelOutput) -> Usage | None:
    usage = output.usage
    if usage is None or not usage.total_tokens:
        return None
    read, written = usage.input_tokens_cache_read or 0, usage.input_tokens_cache_write or 0
    return Usage(usage.input_tokens + read + written, read, written, usage.output_tokens)


def _block(part: Content) -> Json:
    block = part.model_dump(mode="json", exclude_none=True, exclude={"cache_breakpoint"})
    return block | {"type": _SERVER_CALL} if part.type == "tool_use" else block


def _written(entry: Json, replies: Iterator[ChatMessageAssistant]) -> ChatMessage:
    if entry["role"] == "assistant":
        return _without_reasoning(entry, replies)
    content = _CONTENT.validate_python(entry["content"])
    if entry["role"] == "tool":
        return ChatMessageTool(
            content=content, tool_call_id=entry["tool_call_id"], function=entry["name"]
        )
    return ChatMessageUser(content=content)


def _without_reasoning(entry: Json, replies: Iterator[ChatMessageAssistant]) -> ChatMessage:
    """ctxfold changes a reply only to drop reasoning that the provider would now refuse.

    Replies keep their order, so each search goes on where the last one ended.
    """
    for reply in replies:
        if not isinstance(reply.content, str):
            content = [part for part in reply.content if part.type != "reasoning"]
            if view(bare := reply.model_copy(update={"content": content})) == entry:
                return bare
    raise AssertionError("ctxfold sent a reply that is not in the history")
