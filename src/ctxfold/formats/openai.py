"""OpenAI's chat completions, which DeepSeek, vLLM and most others speak too."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from ctxfold.core.items import Call, Item, Json
from ctxfold.formats.base import Format, Malformed, read_content, text_field, with_text


class OpenAIChat(Format):
    name = "openai"

    def read(self, message: Json) -> list[Item]:
        if "role" not in message and "type" in message:
            raise Malformed('role is missing; an item with a type needs format="responses"')
        role = text_field(message, "role")
        text, opaque = read_content(message.get("content"))
        if role == "tool":
            call_id, failed = text_field(message, "tool_call_id"), bool(message.get("is_error"))
            return [Item("result", text, call_id=call_id, failed=failed, opaque_tokens=opaque)]
        if role == "assistant":
            reasoning = message.get("reasoning_content") or message.get("reasoning")
            calls = message.get("tool_calls")
            if not isinstance(calls, list | None):
                raise Malformed(f"tool_calls must be a list, not {type(calls).__name__}")
            made = tuple([_call(call, index) for index, call in enumerate(calls)]) if calls else ()
            thought = reasoning if isinstance(reasoning, str) else ""
            return [Item("assistant", text, thought, made, opaque_tokens=opaque)]
        if role not in ("user", "system", "developer"):
            raise Malformed(
                f"role must be system, developer, user, assistant or tool, not {role!r}"
            )
        if message.get("content") is None:
            raise Malformed("content is missing")
        return [Item("user" if role == "user" else "system", text, opaque_tokens=opaque)]

    def patch(self, message: Json, items: Sequence[Item]) -> Json:
        if not items[0].original:
            return message
        return {**message, "content": with_text(message.get("content"), items[0].text)}

    def result(self, call: Call, message: Json, text: str) -> Json:
        return {"role": "tool", "tool_call_id": call.id, "content": text}

    def tool(self, name: str, description: str, parameters: Json) -> Json:
        function = {"name": name, "description": description, "parameters": parameters}
        return {"type": "function", "function": function}


def _call(call: Any, index: int) -> Call:
    where = f"tool_calls[{index}]"
    body = (call.get("function") or call.get("custom")) if isinstance(call, dict) else None
    if not isinstance(body, dict):
        raise Malformed(f"{where} must be an object with a function")
    arguments = body.get("arguments", body.get("input")) or ""
    return Call(
        text_field(call, "id", where),
        text_field(body, "name", f"{where}.function"),
        arguments if isinstance(arguments, str) else json.dumps(arguments, default=repr),
    )
