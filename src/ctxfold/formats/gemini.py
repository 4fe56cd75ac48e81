"""Google's `generateContent`, as google-genai takes it: dicts in either spelling, or its objects.

A thought signature belongs to its part, and holds whatever comes before it. So a reply is always
sent back with its signatures, and is not `signed` in the sense of Claude's thinking.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cache
from itertools import groupby
from typing import Any

from ctxfold.core.items import Call, Item, Json, Role
from ctxfold.formats.base import Body
from ctxfold.formats.blocks import BlockFormat
from ctxfold.formats.media import Rates
from ctxfold.formats.parts import Malformed, Parts, json_text, require_object, text_field

MEDIA_FIELDS = ("inline_data", "file_data")
QUOTED_FIELDS = ("executable_code", "code_execution_result", "audio_transcription")
READ_FIELDS = frozenset(
    {"text", "function_call", "function_response", "tool_call", "tool_response"}
    | {*MEDIA_FIELDS, *QUOTED_FIELDS}
)
_METADATA = "audio document image part speech spreadsheet video".split()
QUALIFIERS = frozenset(
    {"thought", "thought_signature", "media_resolution", "media_processing"}
    | {f"{about}_metadata" for about in _METADATA}
)
"""Fields that say something about a part's content, and go wherever that goes."""
_RATES = Rates(page=560, smallest_image=1_120, largest_image=1_120)
"""Gemini 3 at its default resolution."""


class GeminiContents(BlockFormat):
    name = "gemini"
    history_field = "contents"
    blocks_field = "parts"
    results_lead = False

    def read(self, message: Json) -> list[Item]:
        if "content" in message:
            raise Malformed("it has content where Gemini has parts, and needs another format")
        if not isinstance(blocks := message.get("parts") or [], list):
            raise Malformed(f"parts must be a list, not {type(blocks).__name__}")
        for index, block in enumerate(blocks):
            require_object(block, f"parts[{index}]")
        role = message.get("role") or "user"
        if role not in ("user", "model", "tool", "function"):
            raise Malformed(f"role must be user or model, not {role!r}")
        if role == "model" and not any(map(self._is_result, blocks)):
            return [self._read_reply(blocks)]
        return self._read_input(blocks, "user")

    def result(self, call: Call, message: Json, text: str) -> Json:
        response: Json = {"name": call.name, "response": {"error": text}}
        if call.id != call.name:
            response["id"] = call.id
        is_camel = any("functionCall" in part for part in self._blocks(message))
        key = "functionResponse" if is_camel else "function_response"
        return {"role": "user", "parts": [{key: response}]}

    def tool(self, name: str, description: str, parameters: Json) -> Json:
        schema = {"name": name, "description": description, "parameters_json_schema": parameters}
        return {"function_declarations": [schema]}

    def read_body(self, body: Mapping[str, Any]) -> Body:
        config = body.get("config") or body  # over HTTP, its fields stand beside the contents
        limits = _field(body, "generation_config") or config
        return Body(
            body.get("model"),
            _contents(body.get("contents")),
            _field(config, "tools") or None,
            _field(config, "system_instruction") or None,
            _field(limits, "max_output_tokens") or None,
        )

    def with_messages(self, body: Mapping[str, Any], messages: list[Any]) -> Json:
        is_same = messages == _contents(body.get("contents"))
        return dict(body) if is_same else super().with_messages(body, messages)

    def loaded_tools(self, tools: Any) -> Any:
        """The SDK also takes Python functions and MCP sessions, and declares them by itself."""
        return [
            tool
            if isinstance(tool, Mapping) or hasattr(tool, "model_dump")
            else f"{getattr(tool, '__name__', '')} {tool.__doc__}"
            for tool in tools or ()
        ]

    def dump(self, message: Any) -> Any:
        return _contents(message)[0] if isinstance(message, list) or _is_part(message) else message

    def unwrap(self, given: Any) -> Json | None:
        if not (candidates := getattr(given, "candidates", None)):
            return None
        return {"role": "model", "parts": getattr(candidates[0].content, "parts", None)}

    def note(self, text: str) -> Json:
        return {"role": "user", "parts": [{"text": text}]}

    def media_note(self, text: str, item: Item) -> Json:
        return {"role": "user", "parts": [{"text": text}, *(media.part for media in item.media)]}

    def filler(self, text: str) -> Json:
        return {"role": "model", "parts": [{"text": text}]}

    def turn(self, message: Json) -> str:
        return "assistant" if message.get("role") == "model" else "user"

    def _parts(self, role: Role) -> Parts:
        return Parts(role, _RATES)

    def _is_result(self, block: Json) -> bool:
        return bool(block.get("function_response") or block.get("functionResponse"))

    def _read_reply(self, blocks: list[Json]) -> Item:
        parts, calls = self._parts("assistant"), []
        for index, block in enumerate(blocks):
            if call := _field(block, "function_call"):
                where = f"parts[{index}].function_call"
                name = text_field(require_object(call, where), "name", where)
                arguments = json_text(call.get("args") or {})
                calls.append(Call(str(call.get("id") or name), name, arguments))
            self._read_block(parts, block, f"parts[{index}]")
        # The SDK's chat keeps each chunk of a stream as a message of its own.
        return parts.item(calls=tuple(calls), continues=True)

    def _read_block(self, parts: Parts, block: Json, where: str) -> None:
        for key, value in block.items():
            if value is None or (name := _snake(key)) in QUALIFIERS:
                continue
            if name == "text":
                said = parts.thoughts if block.get("thought") else parts.texts
                said.append(text_field(block, "text", where))
            elif name in MEDIA_FIELDS:
                file = require_object(value, f"{where}.{key}")
                data = file["data"] if isinstance(file.get("data"), str | bytes) else ""
                shown = {k: v for k, v in block.items() if _snake(k) != "thought_signature"}
                parts.attach("document", data, str(_field(file, "mime_type") or ""), shown)
            elif name in ("tool_call", "tool_response"):
                work = require_object(value, f"{where}.{key}").get("id") or "tool_call"
                (parts.start if name == "tool_call" else parts.end)(work)
                parts.enclose(f"{name}: {json_text(value)}")
            elif name in QUOTED_FIELDS:
                parts.quote(value)
            elif name != "function_call" or parts.role != "assistant":
                parts.keep_unknown({key: value})

    def _read_result(self, block: Json, index: int) -> Item:
        where, parts = f"parts[{index}].function_response", self._parts("result")
        answer = require_object(_field(block, "function_response"), where)
        name, response = text_field(answer, "name", where), answer.get("response") or {}
        key = _text_key(response)
        parts.texts.append(response[key] if key else json_text(response))
        for part in answer.get("parts") or ():
            self._read_block(parts, require_object(part, f"{where}.parts"), where)
        return parts.item(
            call_id=str(answer.get("id") or name),
            tool=name,
            failed=isinstance(response, dict) and bool(response.get("error")),
            pending=bool(_field(answer, "will_continue")),
            part=index,
        )

    def _rewrite_result(self, block: Json, item: Item) -> Json:
        field = "function_response" if block.get("function_response") else "functionResponse"
        answer = {key: value for key, value in block[field].items() if key != "parts"}
        key = _text_key(answer.get("response")) or ("error" if item.failed else "output")
        answer["response"] = {key: item.text}
        if unknown := _unknown(block[field].get("parts") or []):
            answer["parts"] = unknown
        return {**block, field: answer}

    def _rewrite_rest(self, blocks: list[Json], item: Item) -> list[Json]:
        return [{"text": item.text}, *_unknown(blocks)]


def _unknown(blocks: list[Json]) -> list[Json]:
    known = READ_FIELDS | QUALIFIERS
    return [block for block in blocks if not known.issuperset(map(_snake, block))]


def _text_key(response: Any) -> str:
    """Return the key of a response that is one text, such as {"output": "..."}, or else ""."""
    if isinstance(response, dict) and len(response) == 1:
        ((key, value),) = response.items()
        return str(key) if isinstance(value, str) else ""
    return ""


def _contents(given: Any) -> list[Any]:
    """Return the messages that the SDK would make of `contents`, which may hold bare parts."""
    if not given:
        raise Malformed("contents is missing")
    messages: list[Any] = []
    for role, run in groupby(given if isinstance(given, list | tuple) else [given], _role_of_part):
        if role:
            messages.append({"role": role, "parts": list(map(_part, run))})
        else:
            messages += (_contents(entry)[0] if isinstance(entry, list) else entry for entry in run)
    return messages


def _is_part(entry: Any) -> bool:
    if isinstance(entry, Mapping):
        return bool(entry) and not ("parts" in entry or "role" in entry)
    return isinstance(entry, str) or hasattr(entry, "inline_data") or hasattr(entry, "uri")


def _role_of_part(entry: Any) -> str:
    return "" if not _is_part(entry) else "model" if _field(entry, "function_call") else "user"


def _part(entry: Any) -> Any:
    if isinstance(entry, str):
        return {"text": entry}
    if uri := _field(entry, "uri") or _field(entry, "file_uri"):
        return {"file_data": {"file_uri": uri, "mime_type": _field(entry, "mime_type")}}
    return entry


def _field(holder: Any, name: str) -> Any:
    """Read a field of an SDK's object, or of a dict in either spelling."""
    if not isinstance(holder, Mapping):
        return getattr(holder, name, None)
    return holder.get(name) or holder.get(_camel(name))


@cache
def _camel(name: str) -> str:
    return re.sub("_(.)", lambda letter: letter[1].upper(), name)


def _snake(key: Any) -> str:
    name = str(key)
    return name if name.islower() else re.sub("(?=[A-Z])", "_", name).lower()
