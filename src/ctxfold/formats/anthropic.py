"""Anthropic's Messages API. Results are blocks of a user message, and must come first in it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ctxfold.core.items import Call, Item, Json
from ctxfold.formats.base import (
    Format,
    Malformed,
    json_text,
    opaque_tokens,
    part_type,
    read_content,
    text_field,
    with_text,
)

_THINKING = ("thinking", "redacted_thinking")


class AnthropicMessages(Format):
    name = "anthropic"

    def read(self, message: Json) -> list[Item]:
        role, content = text_field(message, "role"), message.get("content")
        if role == "tool" or message.get("tool_calls"):
            raise Malformed('a tool role or tool_calls needs format="openai"')
        if role not in ("user", "assistant", "system"):
            raise Malformed(f"role must be user, assistant or system, not {role!r}")
        if not isinstance(content, str | list):
            raise Malformed("content must be text or a list of blocks")
        blocks = _blocks(message)
        kinds = [part_type(block, f"content[{index}]") for index, block in enumerate(blocks)]
        misplaced = "tool_result" if role == "assistant" else "tool_use"
        if misplaced in kinds or (role == "system" and "tool_result" in kinds):
            raise Malformed(f"a message of the role {role} cannot hold this tool block")
        if role == "assistant":
            return [_reply(blocks, kinds)]
        items = [_result(blocks[i], i) for i, kind in enumerate(kinds) if kind == "tool_result"]
        if items and items[-1].part >= len(items):
            items[-1].repair = "came after other content and was moved before it"
        if len(items) < len(blocks) or not items:
            text, opaque = read_content([b for b in blocks if b["type"] != "tool_result"])
            items.append(Item("user" if role == "user" else "system", text, opaque_tokens=opaque))
        return items

    def patch(self, message: Json, items: Sequence[Item]) -> Json:
        blocks, content = _blocks(message), []
        for item in items:
            if item.role != "result":
                content += [block for block in blocks if block["type"] != "tool_result"]
            elif item.original:
                block = blocks[item.part]
                content.append({**block, "content": with_text(block.get("content"), item.text)})
            else:
                content.append(blocks[item.part])
        return {**message, "content": content}

    def result(self, call: Call, message: Json, text: str) -> Json:
        block = {"type": "tool_result", "tool_use_id": call.id, "content": text, "is_error": True}
        return {"role": "user", "content": [block]}

    def tool(self, name: str, description: str, parameters: Json) -> Json:
        return {"name": name, "description": description, "input_schema": parameters}

    def unwrap(self, given: Any) -> Json | None:
        # The SDK would send a `Message` with its id and usage, which the API refuses.
        is_response = hasattr(given, "stop_reason") and hasattr(given, "content")
        return {"role": "assistant", "content": given.content} if is_response else None

    def without_reasoning(self, message: Json) -> Json | None:
        content = [block for block in _blocks(message) if block["type"] not in _THINKING]
        return {**message, "content": content} if content else None

    def join(self, before: Json, after: Json) -> Json | None:
        if before["role"] != "user":
            return None
        blocks = sorted(_blocks(before) + _blocks(after), key=lambda b: b["type"] != "tool_result")
        return {**after, "content": blocks}


def _blocks(message: Json) -> list[Any]:
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _reply(blocks: list[Json], kinds: list[str]) -> Item:
    texts, thoughts, calls, opaque = [], [], [], 0
    for index, (block, kind) in enumerate(zip(blocks, kinds, strict=True)):
        where = f"content[{index}]"
        if kind == "text":
            texts.append(text_field(block, "text", where))
        elif kind == "thinking":
            thoughts.append(text_field(block, "thinking", where))
        elif kind == "tool_use":
            call_id, name = text_field(block, "id", where), text_field(block, "name", where)
            calls.append(Call(call_id, name, json_text(block.get("input", {}))))
        else:
            opaque += opaque_tokens(block)
    signed = any(kind in _THINKING for kind in kinds)
    text, reasoning = "\n".join(texts), "\n".join(thoughts)
    return Item("assistant", text, reasoning, tuple(calls), opaque_tokens=opaque, signed=signed)


def _result(block: Json, index: int) -> Item:
    where = f"content[{index}]"
    text, opaque = read_content(block.get("content"), f"{where}.content")
    call_id, failed = text_field(block, "tool_use_id", where), bool(block.get("is_error"))
    return Item("result", text, call_id=call_id, failed=failed, opaque_tokens=opaque, part=index)
