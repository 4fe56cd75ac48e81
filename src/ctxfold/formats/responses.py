"""OpenAI's Responses API. One reply is several items, which stay or leave together."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from ctxfold.core.items import Call, Item, Json
from ctxfold.formats.base import (
    Format,
    Malformed,
    json_text,
    opaque_tokens,
    read_content,
    text_field,
    with_text,
)

_TEXT_OUTPUTS = ("function_call_output", "custom_tool_call_output")
_CLIENT_CALLS = (
    "function_call",
    "custom_tool_call",
    "computer_call",
    "local_shell_call",
    "shell_call",
    "apply_patch_call",
)
_STANDING = ("compaction", "item_reference", "mcp_list_tools", "mcp_approval_response")
"""Items whose meaning we cannot see, and which must therefore stay where they are."""


class OpenAIResponses(Format):
    name = "responses"

    def read(self, message: Json) -> list[Item]:
        kind = text_field(message, "type") if message.get("type") is not None else "message"
        if kind == "message":
            return [_message(message)]
        if kind in _CLIENT_CALLS:
            return [Item("assistant", "", calls=(_call(message, kind),), continues=True)]
        if kind.removesuffix("_output") in _CLIENT_CALLS:
            return [_output(message, kind)]
        if kind == "reasoning":
            parts = [*_list(message.get("summary")), *_list(message.get("content"))]
            thought = "\n".join(
                str(part.get("text", "")) for part in parts if isinstance(part, dict)
            )
            size = opaque_tokens(message.get("encrypted_content"), "encrypted_content")
            return [Item("assistant", "", thought, opaque_tokens=size, signed=True, continues=True)]
        if kind in _STANDING or kind == "mcp_approval_request":
            return [Item("system", "", opaque_tokens=opaque_tokens(message))]
        return [Item("assistant", "", opaque_tokens=opaque_tokens(message), continues=True)]

    def patch(self, message: Json, items: Sequence[Item]) -> Json:
        if not items[0].original:
            return message
        return {**message, "output": with_text(message.get("output"), items[0].text, "input_text")}

    def result(self, call: Call, message: Json, text: str) -> Json:
        return {"type": f"{message['type']}_output", "call_id": call.id, "output": text}

    def tool(self, name: str, description: str, parameters: Json) -> Json:
        # This API takes schemas as strict unless told, and strict ones allow no optional argument.
        schema = {"name": name, "description": description, "parameters": parameters}
        return {"type": "function", **schema, "strict": False}

    def without_reasoning(self, message: Json) -> Json | None:
        return None

    def cache_mark(self, message: Json) -> Any:
        return None


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _message(message: Json) -> Item:
    role = text_field(message, "role")
    if role == "tool" or message.get("tool_calls"):
        raise Malformed('a tool role or tool_calls needs format="openai"')
    if role not in ("user", "assistant", "system", "developer"):
        raise Malformed(f"role must be system, developer, user or assistant, not {role!r}")
    if message.get("content") is None:
        raise Malformed("content is missing")
    text, opaque = read_content(message["content"])
    if role == "assistant":
        return Item("assistant", text, opaque_tokens=opaque, continues=True)
    return Item("user" if role == "user" else "system", text, opaque_tokens=opaque)


def _call(message: Json, kind: str) -> Call:
    call_id = text_field(message, "call_id")
    if kind == "function_call":
        return Call(call_id, text_field(message, "name"), text_field(message, "arguments"))
    if kind == "custom_tool_call":
        return Call(call_id, text_field(message, "name"), text_field(message, "input"))
    action = message.get("action", message.get("operation"))
    return Call(call_id, kind, json.dumps(action, default=repr))


def _output(message: Json, kind: str) -> Item:
    key = "id" if kind == "local_shell_call_output" and "call_id" not in message else "call_id"
    call_id, output = text_field(message, key), message.get("output")
    if kind in _TEXT_OUTPUTS or isinstance(output, str):
        text, opaque = read_content(output, "output")
        return Item("result", text, call_id=call_id, opaque_tokens=opaque)
    if kind == "computer_call_output":
        size = opaque_tokens(output)
        return Item("result", "", call_id=call_id, opaque_tokens=size, maskable=False)
    text = json_text(output)
    return Item("result", text, call_id=call_id, maskable=False)
