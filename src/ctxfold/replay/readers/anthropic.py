"""Anthropic messages. The provider's own tools have other block types, and are left out."""

from __future__ import annotations

from ctxfold.replay import run
from ctxfold.replay.readers.recorder import Recorder
from ctxfold.replay.readers.shapes import (
    Json,
    blocks,
    json_text,
    of_type,
    optional,
    prose,
    required,
    text_of,
)


def owns(message: Json) -> bool:
    """Whether it has a block that only this format has. Plain text reads alike in all."""
    kinds = ("tool_use", "tool_result", "thinking", "redacted_thinking", "server_tool_use")
    return not message.get("tool_calls") and bool(of_type(blocks(message), *kinds))


def read_message(message: Json, recorder: Recorder) -> None:
    role, parts = required(message, "role", str), blocks(message)
    if role == "assistant":
        key = optional(message, "id", str)
        thoughts = (optional(part, "thinking", str) for part in of_type(parts, "thinking"))
        calls = [_call(part) for part in of_type(parts, "tool_use")]
        recorder.reply(
            prose(parts), reasoning="\n".join(thoughts), calls=calls, key=key, continues=not key
        )
        return
    for part in of_type(parts, "tool_result"):
        call_id = required(part, "tool_use_id", str)
        recorder.result(call_id, text_of(blocks(part)), is_error=bool(part.get("is_error")))
    recorder.say(role, text_of([part for part in parts if part.get("type") != "tool_result"]))


def _call(part: Json) -> run.Message:
    arguments = json_text(part.get("input") or {})
    return run.call(required(part, "id", str), required(part, "name", str), arguments)
