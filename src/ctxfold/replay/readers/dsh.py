"""DeepSeek Harness's session logs, from format 0 to format 4.

Only appended messages are read. A replacement is some manager's edit, and the replay wants the
run as it was before any. For the same reason, ctxfold's own notes are left out, and a result that
it shortened on arrival is read from the record of its original.
"""

from __future__ import annotations

from ctxfold.replay import run
from ctxfold.replay.readers.recorder import Recorder
from ctxfold.replay.readers.shapes import (
    Json,
    blocks,
    count,
    json_text,
    moment,
    of_type,
    optional,
    prose,
    required,
    text_of,
)

MESSAGES = ("system/message", "user/message", "assistant/message", "tool/result")
OWN_ID = "ctxfold:"
ORIGINAL = "plugin:ctxfold/original"
PROMPT_COUNTS = ("inputTokens", "cacheReadTokens", "cacheWriteTokens")


def owns(record: Json) -> bool:
    kind = record.get("type")
    return (kind == "session" and "createdAt" in record) or (kind in MESSAGES and "data" in record)


class Reader:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._has_header = False
        self._originals: dict[str, str] = {}

    def __call__(self, record: Json) -> None:
        kind = record.get("type")
        if kind == "request/header" and not self._has_header:
            self._has_header = True
            self._read_header(required(required(record, "data", dict), "header", dict))
        elif kind == ORIGINAL:
            data = required(record, "data", dict)
            self._originals[required(data, "callId", str)] = required(data, "text", str)
        elif kind in MESSAGES and record.get("surfaceOp", "append") == "append":
            self._recorder.at(moment(record, "time"))
            self._read_message(kind, required(record, "data", dict))

    def _read_header(self, header: Json) -> None:
        self._recorder.model = optional(optional(header, "config", dict), "model", str)
        self._recorder.instruct(optional(header, "system", str))
        # dsh's own snapshots hold a placeholder here, and the schemas only add to the size.
        self._recorder.offer([tool for tool in blocks(header, "tools") if "name" in tool])

    def _read_message(self, kind: str, data: Json) -> None:
        message = optional(data, "message", dict) or data
        parts = blocks(message)
        if kind == "assistant/message":
            thoughts = (required(part, "text", str) for part in of_type(parts, "reasoning"))
            calls = [_call(part) for part in of_type(parts, "tool-call")]
            self._recorder.reply(prose(parts), reasoning="\n".join(thoughts), calls=calls)
            self._recorder.counted(count(optional(data, "usage", dict), *PROMPT_COUNTS))
        elif kind == "tool/result":
            # Older formats wrap the result in a block of a user message.
            for result in of_type(parts, "tool-result") or [message]:
                call_id = required(result, "callId" if "callId" in result else "toolCallId", str)
                failed = bool(result.get("isError"))
                text = self._originals.pop(call_id, None) or text_of(blocks(result))
                self._recorder.result(call_id, text, is_error=failed)
        elif not optional(message, "id", str).startswith(OWN_ID):
            self._recorder.say(kind.removesuffix("/message"), text_of(parts))


def _call(part: Json) -> run.Message:
    arguments = json_text(part.get("arguments") or {})
    return run.call(required(part, "id", str), required(part, "name", str), arguments)
