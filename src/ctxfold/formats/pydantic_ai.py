"""What a model is sent of Pydantic AI's messages, one entry for each part.

The framework merges and splits its messages between runs, but their parts stay as they were.
An entry has the part's `part_kind`, its text as `content`, and all that is not text as `other`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ctxfold.core.items import Call, Item, Json
from ctxfold.formats.base import Format, opaque_tokens, text_field

_REPLIES = frozenset({"text", "file", "builtin-tool-call", "builtin-tool-return"})
_RETRIES = frozenset({"retry-prompt", "retry-feedback"})


class PydanticAIParts(Format):
    name = "pydantic-ai"

    def read(self, message: Json) -> list[Item]:
        kind, text = text_field(message, "part_kind"), message.get("content", "")
        size = sum(map(opaque_tokens, message.get("other", ())))
        if kind == "tool-call":
            call = Call(*(text_field(message, k) for k in ("tool_call_id", "tool_name", "args")))
            return [Item("assistant", "", calls=(call,), continues=True)]
        if kind == "thinking":
            signed, continues = bool(message.get("signed")), not message.get("opens_reply")
            return [Item("assistant", "", text, signed=signed, continues=continues)]
        if is_reply(message):
            return [Item("assistant", text, opaque_tokens=size, continues=True)]
        if kind == "tool-return" or (kind in _RETRIES and message.get("tool_name")):
            return [_result(message, text, size)]
        if kind in ("user-prompt", "speech"):
            return [Item("user", text, opaque_tokens=size)]
        if kind in _RETRIES or message.get("scope") == "request":
            return [Item("host", text, opaque_tokens=size, source=kind)]
        # Other parts hold the framework's own state, which must stay where it is.
        return [Item("system", text, opaque_tokens=size)]

    def patch(self, message: Json, items: Sequence[Item]) -> Json:
        if not items[0].original:
            return message
        return {**message, "content": items[0].text, "other": []}

    def result(self, call: Call, message: Json, text: str) -> Json:
        answer = {"tool_call_id": call.id, "tool_name": call.name, "outcome": "interrupted"}
        return {"part_kind": "tool-return", "content": text, **answer}

    def tool(self, name: str, description: str, parameters: Json) -> Json:
        return {"name": name, "description": description, "parameters": parameters}

    def note(self, text: str) -> Json:
        return {"part_kind": "user-prompt", "content": text}

    def is_system(self, message: Json) -> bool:
        return message.get("part_kind") in ("system-prompt", "instruction-baseline")

    def without_reasoning(self, message: Json) -> Json | None:
        return None

    def cache_mark(self, message: Json) -> Any:
        return None


def is_reply(entry: Json) -> bool:
    return entry["part_kind"] in _REPLIES or entry.get("speaker") == "assistant"


def _result(message: Json, text: str, size: int) -> Item:
    return Item(
        "result",
        text,
        call_id=text_field(message, "tool_call_id"),
        failed=message.get("outcome") != "success",
        opaque_tokens=size,
        # The framework reads a result that has a kind, such as that of a tool search.
        maskable=not message.get("tool_kind"),
    )
