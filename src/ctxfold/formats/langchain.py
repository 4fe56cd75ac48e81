"""What a model is sent of LangChain's messages: a role, content blocks, calls and reasoning.

The blocks are those of whichever provider wrote them, or LangChain's standard ones.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ctxfold.core.items import Call, Item, Json
from ctxfold.formats.base import (
    Format,
    Malformed,
    is_openai_reasoning,
    json_text,
    opaque_tokens,
    text_field,
    with_text,
)

_REASONING = frozenset({"thinking", "redacted_thinking", "reasoning", "reasoning_content"})
_CALLS = frozenset({"tool_use", "tool_call", "invalid_tool_call", "function_call"})
"""Blocks that repeat an entry of `tool_calls`."""


class LangChainMessages(Format):
    name = "langchain"

    def read(self, message: Json) -> list[Item]:
        role, blocks = text_field(message, "role"), _blocks(message)
        text = "\n".join(block["text"] for block in blocks if _is_text(block))
        others = [block for block in blocks if not _is_text(block)]
        if role == "assistant":
            return [_reply(message, text, others)]
        size = sum(map(opaque_tokens, others))
        if role == "tool":
            call_id, failed = text_field(message, "tool_call_id"), message.get("status") == "error"
            return [Item("result", text, call_id=call_id, failed=failed, opaque_tokens=size)]
        is_system = role in ("system", "developer")
        return [Item("system" if is_system else "user", text, opaque_tokens=size)]

    def patch(self, message: Json, items: Sequence[Item]) -> Json:
        if not items[0].original:
            return message
        content = _blocks(message) if isinstance(message["content"], list) else None
        return {**message, "content": with_text(content, items[0].text)}

    def result(self, call: Call, message: Json, text: str) -> Json:
        answer = {"tool_call_id": call.id, "name": call.name, "status": "error"}
        return {"role": "tool", "content": text, **answer}

    def tool(self, name: str, description: str, parameters: Json) -> Json:
        return {"name": name, "description": description, "parameters": parameters}

    def without_reasoning(self, message: Json) -> Json | None:
        content = [block for block in _blocks(message) if not is_reasoning(block)]
        return {**message, "content": content} if content or message.get("tool_calls") else None


def is_reasoning(block: Any) -> bool:
    if not isinstance(block, dict):
        return False
    # The standard form has no type of its own for Anthropic's redacted thinking.
    wrapped = block.get("type") == "non_standard" and is_reasoning(block.get("value"))
    return wrapped or block.get("type") in _REASONING


def _blocks(message: Json) -> list[Json]:
    content = message.get("content")
    parts = [content] if isinstance(content, str) else content
    if not isinstance(parts, list) or not all(isinstance(part, str | dict) for part in parts):
        raise Malformed("content must be text or a list of texts and blocks")
    return [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]


def _is_text(block: Json) -> bool:
    return block.get("type") in ("text", "input_text", None) and isinstance(block.get("text"), str)


def _reply(message: Json, text: str, blocks: list[Json]) -> Item:
    thoughts, size = [message.get("reasoning")], 0
    for block in blocks:
        if is_reasoning(block) and (thought := block.get("thinking") or block.get("reasoning")):
            thoughts.append(thought)
        elif block.get("type") not in _CALLS:
            size += opaque_tokens(block)
    reasoning = "\n".join(thought for thought in thoughts if thought and isinstance(thought, str))
    calls = tuple(map(_call, message.get("tool_calls") or ()))
    signed = any(is_reasoning(block) and not is_openai_reasoning(block) for block in blocks)
    return Item("assistant", text, reasoning, calls, opaque_tokens=size, signed=signed)


def _call(call: Json) -> Call:
    arguments = call.get("args") or {}
    text = arguments if isinstance(arguments, str) else json_text(arguments)
    return Call(call.get("id") or "", call.get("name") or "", text)
