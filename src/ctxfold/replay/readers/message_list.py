"""Messages as a program would send them: one a line, a bare list, or a request body.

A message may also carry the `timestamp`, `model` and `usage` of its request.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from ctxfold.replay.readers import cline
from ctxfold.replay.readers.reader import LogReader
from ctxfold.replay.readers.recorder import Recorder
from ctxfold.replay.readers.shapes import (
    Damage,
    Json,
    as_object,
    blocks,
    moment,
    objects,
    optional,
    reported,
)
from ctxfold.replay.run import RecordedRun

ANTHROPIC_BLOCKS = ("tool_use", "tool_result", "thinking", "redacted_thinking", "server_tool_use")
SYSTEM_FIELDS = ("system", "instructions", "system_prompt")


class MessageReader(LogReader):
    source = "messages"

    @staticmethod
    def owns(record: Json) -> bool:
        return "role" in record or _is_responses_item(record)

    def read(self, record: Json) -> None:
        _read_message(record, self.recorder)


def messages_in(value: object) -> list[object]:
    """Return the messages of a bare list or a request body; of anything else, none."""
    if isinstance(value, dict):
        value = value.get("messages", value.get("input", value.get("contents")))
    if not isinstance(value, list):
        return []
    return value if any(isinstance(v, dict) and MessageReader.owns(v) for v in value) else []


def read_conversation(value: object, path: Path, *, compactions: bool) -> RecordedRun:
    if not (found := messages_in(value)):
        raise Damage("this is neither a list of messages nor a request body")
    messages = [as_object(message, "each message") for message in found]
    recorder = Recorder(compactions=compactions)
    if isinstance(value, dict):
        recorder.model = optional(value, "model", str) or optional(value, "modelId", str)
        recorder.tools = objects(value, "tools")
        recorder.system = _text([part for key in SYSTEM_FIELDS for part in blocks(value, key)])
    task = cline.ClineTask(path, messages, recorder) if cline.owns(messages) else None
    for index, message in enumerate(messages):
        try:
            task.read(index) if task else _read_message(message, recorder)
        except Damage as damage:
            raise Damage(f"message {index + 1}: {damage}") from damage
    return recorder.finish(str(path), "cline" if task else MessageReader.source)


def _read_message(message: Json, recorder: Recorder) -> None:
    recorder.at(moment(message, "timestamp"))
    recorder.model = optional(message, "model", str) or recorder.model
    format = _format_of(message)
    reply_id = optional(message, "id", str) if format == "anthropic" else ""
    recorder.read(format, message, reply_id=reply_id)
    if message.get("role") in ("assistant", "model"):
        recorder.counted(reported(message))


def _format_of(message: Json) -> str:
    """Plain text reads alike in most formats, and is taken for OpenAI's chat."""
    if "parts" in message and "content" not in message:
        return "gemini"
    content = blocks(message)
    if any(block.get("type") in ANTHROPIC_BLOCKS for block in content):
        return "openai" if message.get("tool_calls") else "anthropic"
    if _is_responses_item(message):
        return "responses"
    return "bedrock" if any("type" not in block for block in content) else "openai"


def _is_responses_item(item: Json) -> bool:
    kind = item.get("type")
    if kind == "message":
        return "role" in item and not item.keys() & {"tool_calls", "tool_call_id"}
    return isinstance(kind, str) and (
        kind in ("reasoning", "compaction") or kind.endswith(("_call", "_output"))
    )


def _text(parts: Sequence[Json]) -> str:
    return "\n".join(optional(part, "text", str) for part in parts)
