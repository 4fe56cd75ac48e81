"""OpenAI chat messages."""

from __future__ import annotations

from ctxfold.replay import run
from ctxfold.replay.readers.recorder import Recorder
from ctxfold.replay.readers.shapes import (
    Json,
    blocks,
    json_text,
    objects,
    optional,
    required,
    text_of,
)


def read_message(message: Json, recorder: Recorder) -> None:
    text = text_of(blocks(message))
    match required(message, "role", str):
        case "assistant":
            reasoning = text_of(
                blocks(message, "reasoning_content") or blocks(message, "reasoning")
            )
            recorder.reply(text, reasoning=reasoning, calls=_calls(message))
        case "tool":
            call_id = required(message, "tool_call_id", str)
            recorder.result(call_id, text, is_error=bool(message.get("is_error")))
        case "function":
            recorder.result(required(message, "name", str), text)
        case role:
            recorder.say(role, text)


def _calls(message: Json) -> list[run.Message]:
    if legacy := optional(message, "function_call", dict):
        return [_call(required(legacy, "name", str), legacy)]
    return [
        _call(required(call, "id", str), required(call, _kind(call), dict))
        for call in objects(message, "tool_calls")
    ]


def _kind(call: Json) -> str:
    return "custom" if call.get("type") == "custom" else "function"


def _call(call_id: str, function: Json) -> run.Message:
    arguments = json_text(function.get("arguments") or function.get("input") or {})
    return run.call(call_id, required(function, "name", str), arguments)
