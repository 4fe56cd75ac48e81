"""What a model is sent of LangChain's messages: a role, content blocks, calls and reasoning.

The blocks are those of whichever provider wrote them, or LangChain's standard ones.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ctxfold.core.items import Call, Item, Json
from ctxfold.formats.anthropic import read_block
from ctxfold.formats.base import Format, is_openai_reasoning
from ctxfold.formats.parts import Malformed, Parts, json_text, program_of, rewritten, text_field
from ctxfold.formats.responses import (
    HOSTED_CALLS,
    HOSTED_OUTPUTS,
    HOSTED_STEPS,
    STATE_ITEMS,
    read_hosted,
)

_REASONING = frozenset({"thinking", "redacted_thinking", "reasoning", "reasoning_content"})
_CALLS = frozenset(
    {"tool_use", "tool_call", "invalid_tool_call", "function_call", "custom_tool_call"}
)
"""Blocks that repeat an entry of `tool_calls`."""
_COMPUTER_CALL = "computer_call"
"""A block that a tool message answers, though it has no entry in `tool_calls`."""
_CUSTOM_OUTPUT = "custom_tool_call_output"


class LangChainMessages(Format):
    name = "langchain"

    def read(self, message: Json) -> list[Item]:
        role, blocks = text_field(message, "role"), _blocks(message)
        if role == "assistant":
            return [_reply(message, blocks)]
        is_system = role in ("system", "developer")
        parts = Parts("result" if role == "tool" else "system" if is_system else "user")
        for block in blocks:
            _read_block(parts, block)
        if role != "tool":
            return [parts.item()]
        call_id, failed = text_field(message, "tool_call_id"), message.get("status") == "error"
        kinds = {_unwrapped(block).get("type") for block in blocks}
        if message.get("is_screenshot") or "computer_call_output" in kinds:
            parts.maskable = False  # the provider takes nothing but an image in its place
        return [parts.item(call_id=call_id, failed=failed)]

    def patch(self, message: Json, items: Sequence[Item]) -> Json:
        if not items[0].is_rewritten:
            return message
        if any(_unwrapped(block).get("type") == _CUSTOM_OUTPUT for block in _blocks(message)):
            return {**message, "content": [{"type": _CUSTOM_OUTPUT, "output": items[0].text}]}
        content = _blocks(message) if isinstance(message["content"], list) else None
        return {**message, "content": rewritten(content, items[0])}

    def result(self, call: Call, message: Json, text: str) -> Json | None:
        blocks = map(_unwrapped, _blocks(message))
        kind = next((b.get("type") for b in blocks if b.get("call_id") == call.id), None)
        if kind == _COMPUTER_CALL:
            return None
        content = [{"type": _CUSTOM_OUTPUT, "output": text}] if kind == "custom_tool_call" else text
        answer = {"tool_call_id": call.id, "name": call.name, "status": "error"}
        return {"role": "tool", "content": content, **answer}

    def tool(self, name: str, description: str, parameters: Json) -> Json:
        return {"name": name, "description": description, "parameters": parameters}

    def without_reasoning(self, message: Json) -> Json | None:
        content = [block for block in _blocks(message) if not is_reasoning(block)]
        return {**message, "content": content} if content or message.get("tool_calls") else None


def is_reasoning(block: Any) -> bool:
    return isinstance(block, dict) and _unwrapped(block).get("type") in _REASONING


def _unwrapped(block: Json) -> Json:
    """Return the provider's own block, where LangChain's standard form has no type for it."""
    value = block.get("value")
    return value if block.get("type") == "non_standard" and isinstance(value, dict) else block


def _blocks(message: Json) -> list[Json]:
    content = message.get("content")
    parts = [content] if isinstance(content, str) else content
    if not isinstance(parts, list) or not all(isinstance(part, str | dict) for part in parts):
        raise Malformed("content must be text or a list of texts and blocks")
    blocks = [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]
    if not all(isinstance(_unwrapped(block).get("type"), str | None) for block in blocks):
        raise Malformed("a block's type must be text")
    return blocks


def _read_block(parts: Parts, block: Json) -> None:
    block = _unwrapped(block)
    kind = block.get("type")
    if kind in ("text", "input_text", None) and isinstance(block.get("text"), str):
        parts.texts.append(block["text"])
    elif kind == _CUSTOM_OUTPUT and isinstance(block.get("output"), str):
        parts.texts.append(block["output"])
    elif not isinstance(kind, str):
        if "cachePoint" not in block:
            parts.keep_unknown(block)
    elif kind in ("server_tool_call", "server_tool_result"):
        is_call = kind == "server_tool_call"
        parts.start(block.get("id")) if is_call else parts.end(block.get("tool_call_id"))
        loads_tools = "tool_search" in str(block.get("name")) + str(block.get("extras"))
        (parts.keep if loads_tools else parts.quote)(block)
    elif kind in ("executable_code", "code_execution_result"):
        parts.quote(block)
    elif kind in HOSTED_CALLS or kind in HOSTED_OUTPUTS or kind in HOSTED_STEPS:
        read_hosted(parts, block, kind)
    elif kind in STATE_ITEMS:
        parts.keep(block)
    elif kind in ("tool_use", "tool_result", _CUSTOM_OUTPUT, "computer_call_output"):
        parts.quote(block)
    else:
        read_block(parts, block, "a block of content")


def _reply(message: Json, blocks: list[Json]) -> Item:
    parts, by_program, actions = Parts("assistant"), set(), list[Call]()
    parts.think(reasoning if isinstance(reasoning := message.get("reasoning"), str) else "")
    for block in blocks:
        if is_reasoning(block):
            thought = block.get("thinking") or block.get("reasoning")
            if isinstance(thought, str):
                parts.think(thought, block.get("signature"))
            else:
                parts.quote(block)
        elif (action := _unwrapped(block)).get("type") == _COMPUTER_CALL:
            arguments = json_text(action.get("action") or action.get("actions"))
            actions.append(Call(text_field(action, "call_id"), "computer", arguments))
        elif _unwrapped(block).get("type") not in _CALLS:
            _read_block(parts, block)
        elif program := program_of(block) or program_of(block.get("extras") or {}):
            parts.go_on(program)
            by_program.add(block.get("call_id") or block.get("id"))
    calls = tuple(_call(call, by_program) for call in message.get("tool_calls") or ())
    signed = any(is_reasoning(block) and not is_openai_reasoning(block) for block in blocks)
    return parts.item(calls=(*calls, *actions), signed=signed)


def _call(call: Json, by_program: set[Any]) -> Call:
    arguments = call.get("args") or {}
    text = arguments if isinstance(arguments, str) else json_text(arguments)
    return Call(call.get("id") or "", call.get("name") or "", text, call.get("id") in by_program)
