"""OpenAI's chat completions, which DeepSeek, vLLM, gateways and most others speak too."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ctxfold.core.items import Call, Item, Json, Role
from ctxfold.formats.anthropic import THINKING, read_block
from ctxfold.formats.base import Format
from ctxfold.formats.parts import (
    Malformed,
    Parts,
    json_text,
    part_type,
    read_item,
    require_object,
    rewritten,
    text_field,
)

_SPEAKERS: dict[str, Role] = {"user": "user", "system": "system", "developer": "system"}
_PLAIN_REPLY = frozenset({"role", "content", "tool_calls", "reasoning_content", "reasoning"})
_GATEWAY_FIELDS = "provider_specific_fields"
"""Where LiteLLM keeps what Claude's reply had beyond the chat format."""


class OpenAIChat(Format):
    name = "openai"

    def read(self, message: Json) -> list[Item]:
        if "role" not in message and "type" in message:
            raise Malformed('role is missing; an item with a type needs format="responses"')
        role, content = text_field(message, "role"), message.get("content")
        if role == "assistant":
            return [_reply(message)]
        if role in ("tool", "function"):
            call_id = text_field(message, "tool_call_id" if role == "tool" else "name")
            failed = bool(message.get("is_error"))
            return [read_item("result", content, call_id=call_id, failed=failed)]
        if role not in _SPEAKERS:
            raise Malformed(
                f"role must be system, developer, user, assistant or tool, not {role!r}"
            )
        if content is None:
            raise Malformed("content is missing")
        return [read_item(_SPEAKERS[role], content)]

    def patch(self, message: Json, items: Sequence[Item]) -> Json:
        if not items[0].is_rewritten:
            return message
        return {**message, "content": rewritten(message.get("content"), items[0])}

    def result(self, call: Call, message: Json, text: str) -> Json:
        if not message.get("tool_calls"):
            return {"role": "function", "name": call.name, "content": text}
        return {"role": "tool", "tool_call_id": call.id, "content": text}

    def tool(self, name: str, description: str, parameters: Json) -> Json:
        function = {"name": name, "description": description, "parameters": parameters}
        return {"type": "function", "function": function}

    def without_reasoning(self, message: Json) -> Json | None:
        kept = _without_thinking(message)
        if isinstance(kept.get(_GATEWAY_FIELDS), dict):
            kept[_GATEWAY_FIELDS] = _without_thinking(kept[_GATEWAY_FIELDS])
        if isinstance(content := kept.get("content"), list):
            kept["content"] = [part for part in content if part["type"] not in THINKING] or None
        return kept if kept.get("content") or kept.get("tool_calls") else None


def _without_thinking(fields: Json) -> Json:
    """A gateway would make an unsigned block of the bare text, which Claude refuses too."""
    thinking = ("thinking_blocks", "reasoning_details", "reasoning_content", "reasoning")
    return {key: value for key, value in fields.items() if key not in thinking}


def _reply(message: Json) -> Item:
    content, given = message.get("content"), message.get("tool_calls")
    if not isinstance(given, list | None):
        raise Malformed(f"tool_calls must be a list, not {type(given).__name__}")
    reasoning = message.get("reasoning_content") or message.get("reasoning")
    thought = reasoning if isinstance(reasoning, str) else ""
    calls = tuple([_call(call, index) for index, call in enumerate(given or ())])
    strange = [call for call in given or () if not (call.get("function") or call.get("custom"))]
    if isinstance(content, str | None) and _PLAIN_REPLY.issuperset(message) and not strange:
        return Item("assistant", content or "", thought, calls)

    parts, blocks = Parts("assistant"), _claudes_thinking(message)
    if isinstance(content, list):
        for index, part in enumerate(content):
            if part_type(part, where := f"content[{index}]") not in THINKING:
                read_block(parts, part, where)
            elif part.get("signature") or part.get("data"):
                blocks.append(part)
            else:  # Mistral's, which nobody checks
                parts.quote(part)
    else:
        parts.read(content)
    details = [*blocks, *_objects(message.get("reasoning_details"))]
    said = (d.get("thinking") or d.get("text") or d.get("summary") for d in details)
    thought = thought or "\n".join(dict.fromkeys(text for text in said if isinstance(text, str)))
    parts.think(thought, "".join(str(b.get("signature") or b.get("data") or "") for b in blocks))
    if isinstance(refusal := message.get("refusal"), str):
        parts.texts.append(refusal)
    if isinstance(audio := message.get("audio"), dict):
        parts.attach("audio", "", "", {})
        parts.quote(audio.get("transcript"))
    parts.quote(_objects(message.get("images")))
    if not calls and isinstance(legacy := message.get("function_call"), dict):
        calls = (_call({"id": legacy.get("name"), "function": legacy}, 0),)
    parts.stays = parts.stays or bool(strange)
    if isinstance(extra := message.get(_GATEWAY_FIELDS), dict):
        parts.quote([extra.get("web_search_results"), extra.get("tool_results")])
        if compaction := extra.get("compaction_blocks"):
            parts.keep(compaction)
    return parts.item(calls=calls, signed=bool(blocks))


def _claudes_thinking(message: Json) -> list[Json]:
    """Return Claude's signed blocks, as LiteLLM or OpenRouter carries them.

    Other models' reasoning asks nothing of the messages before it, and must be sent back.
    """
    details = _objects(message.get("reasoning_details"))
    signed = [detail for detail in details if str(detail.get("format")).startswith("anthropic")]
    return [*_objects(message.get("thinking_blocks")), *signed]


def _objects(value: Any) -> list[Json]:
    return [part for part in value if isinstance(part, dict)] if isinstance(value, list) else []


def _call(call: Any, index: int) -> Call:
    where = f"tool_calls[{index}]"
    body = require_object(call, where).get("function") or call.get("custom")
    if body is None and call.get("type") not in (None, "function", "custom"):
        return Call(text_field(call, "id", where), str(call["type"]), json_text(call))
    if not isinstance(body, dict):
        raise Malformed(f"{where} must be an object with a function")
    arguments = body.get("arguments", body.get("input")) or ""
    return Call(
        text_field(call, "id", where),
        text_field(body, "name", f"{where}.function"),
        arguments if isinstance(arguments, str) else json_text(arguments),
    )
