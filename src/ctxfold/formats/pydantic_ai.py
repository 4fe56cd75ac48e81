"""What a model is sent of Pydantic AI's messages, one entry for each part.

The framework merges and splits its messages between runs, but their parts stay as they were.
An entry has the part's `part_kind`, its text as `content`, and its files as `other`.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest

from ctxfold.core.items import Call, Item, Json, Role
from ctxfold.formats.base import Format
from ctxfold.formats.parts import MEDIA_PARTS, Parts, text_field

FILE_DETAILS = "pydantic_ai_files"
"""The key for what it takes to show the files in `other` again. It is no part of an entry's
identity, so an entry that was stored without it is still the same one."""
_REPLIES = frozenset({"text", "file", "builtin-tool-call", "builtin-tool-return"})
_RETRIES = frozenset({"retry-prompt", "retry-feedback"})


class PydanticAIParts(Format):
    name = "pydantic-ai"
    writes_marks = False

    def read(self, message: Json) -> list[Item]:
        kind, text = text_field(message, "part_kind"), message.get("content", "")
        if kind == "tool-call":
            call_id, name = text_field(message, "tool_call_id"), text_field(message, "tool_name")
            call = Call(call_id, name, text_field(message, "args"))
            return [Item("assistant", "", calls=(call,), continues=True)]
        if kind == "thinking":
            signed, continues = bool(message.get("signed")), not message.get("opens_reply")
            return [Item("assistant", "", text, signed=signed, continues=continues)]
        if is_reply(message):
            return [_parts("assistant", message).item(continues=True)]
        if kind == "tool-return" or (kind in _RETRIES and message.get("tool_name")):
            call_id, failed = (
                text_field(message, "tool_call_id"),
                message.get("outcome") != "success",
            )
            return [_parts("result", message).item(call_id=call_id, failed=failed)]
        if kind in ("user-prompt", "speech"):
            return [_parts("user", message).item()]
        if kind in _RETRIES or message.get("scope") == "request":
            return [_parts("host", message).item(source=kind)]
        # Other parts hold the framework's own state, which must stay where it is.
        return [_parts("system", message).item()]

    def patch(self, message: Json, items: Sequence[Item]) -> Json:
        if not items[0].is_rewritten:
            return message
        files = [media.part for media in items[0].media if media.part]
        return {**message, "content": items[0].text, "other": files, FILE_DETAILS: []}

    def result(self, call: Call, message: Json, text: str) -> Json:
        answer = {"tool_call_id": call.id, "tool_name": call.name, "outcome": "interrupted"}
        return {"part_kind": "tool-return", "content": text, **answer}

    def tool(self, name: str, description: str, parameters: Json) -> Json:
        return {"name": name, "description": description, "parameters": parameters}

    def note(self, text: str) -> Json:
        return {"part_kind": "user-prompt", "content": text}

    def media_note(self, text: str, item: Item) -> Json:
        return self.note(text) | {"other": [media.part for media in item.media]}

    def filler(self, text: str) -> Json:
        return {"part_kind": "text", "content": text}

    def turn(self, message: Json) -> str:
        return {"user-prompt": "user", "text": "assistant"}.get(message["part_kind"], "")

    def merge(self, messages: Sequence[Json]) -> Json:
        files = [file for message in messages for file in files_of(message)]
        return super().merge(messages) | {"other": files, FILE_DETAILS: []}

    def is_system(self, message: Json) -> bool:
        return message.get("part_kind") in ("system-prompt", "instruction-baseline")

    def without_reasoning(self, message: Json) -> Json | None:
        return None


def is_reply(entry: Json) -> bool:
    return entry["part_kind"] in _REPLIES or entry.get("speaker") == "assistant"


def files_of(entry: Json) -> list[Json]:
    no_more: Json = {}
    pairs = zip_longest(entry.get("other", ()), entry.get(FILE_DETAILS, ()), fillvalue=no_more)
    return [file | attachment for file, attachment in pairs]


def _parts(role: Role, entry: Json) -> Parts:
    parts, kind, text = Parts(role), entry["part_kind"], entry.get("content", "")
    if kind.startswith("builtin-tool"):
        (parts.start if kind.endswith("call") else parts.end)(entry.get("tool_call_id"))
        parts.enclose(text)
    else:
        parts.texts.append(text)
    for file in files_of(entry):
        media_type = file.get("media_type") or file["type"]
        can_be_shown = any(file.get(key) for key in ("data", "url", "file_id"))
        media = MEDIA_PARTS.get(file["type"], "document")
        parts.attach(media, file.get("data", ""), media_type, file if can_be_shown else {})
    if entry.get("tool_kind"):  # the framework reads it again, as it does a tool search's result
        parts.stays, parts.maskable = True, False
    return parts
