"""OpenAI Responses items. The provider's own tools have no `call_id`, and are left out."""

from __future__ import annotations

from ctxfold.replay import run
from ctxfold.replay.readers.recorder import Recorder
from ctxfold.replay.readers.shapes import Json, blocks, json_text, optional, required, text_of

ARGUMENT_KEYS = ("arguments", "input", "action", "operation")


def owns(item: Json) -> bool:
    kind = item.get("type")
    return isinstance(kind, str) and (
        (kind == "message" and "role" in item and not item.keys() & {"tool_calls", "tool_call_id"})
        or kind in ("reasoning", "compaction")
        or kind.endswith(("_call", "_output"))
    )


def read_item(item: Json, recorder: Recorder) -> None:
    kind = required(item, "type", str)
    if kind == "message":
        role, text = required(item, "role", str), text_of(blocks(item))
        if role == "assistant":
            recorder.reply(text, continues=True)
        else:
            recorder.say(role, text)
    elif kind == "reasoning":
        recorder.reply(reasoning=text_of(blocks(item) or blocks(item, "summary")), continues=True)
    elif _ran_on_client(item, kind):
        call_id = required(item, "call_id", str)
        if kind.endswith("_output"):
            recorder.result(call_id, text_of(blocks(item, "output")))
        elif kind.endswith("_call"):
            arguments: object = next((item[key] for key in ARGUMENT_KEYS if item.get(key)), {})
            name = optional(item, "name", str) or kind.removesuffix("_call")
            recorder.reply(calls=[run.call(call_id, name, json_text(arguments))], continues=True)


def _ran_on_client(item: Json, kind: str) -> bool:
    if kind.startswith(("function_call", "custom_tool_call")):
        return True
    return bool(item.get("call_id")) and item.get("execution") != "server"
