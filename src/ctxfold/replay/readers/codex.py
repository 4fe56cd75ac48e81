"""Codex's rollout logs: Responses items, among events for the user interface."""

from __future__ import annotations

from ctxfold.replay.readers import responses
from ctxfold.replay.readers.recorder import Recorder
from ctxfold.replay.readers.shapes import Json, count, moment, optional, required

KINDS = ("session_meta", "turn_context", "response_item", "event_msg")
"""`compacted` is not among them: the replay wants the run as it was before Codex shortened it."""


def owns(record: Json) -> bool:
    return record.get("type") in KINDS and "payload" in record


def read_record(record: Json, recorder: Recorder) -> None:
    if record.get("type") not in KINDS:
        return
    payload = required(record, "payload", dict)
    recorder.at(moment(record, "timestamp"))
    match record["type"]:
        case "session_meta":
            instructions = optional(payload, "base_instructions", dict)
            recorder.say("system", optional(instructions, "text", str))
        case "turn_context":
            recorder.model = recorder.model or optional(payload, "model", str)
        case "response_item":
            responses.read_item(payload, recorder)
        case "event_msg" if payload.get("type") == "token_count":
            usage = optional(optional(payload, "info", dict), "last_token_usage", dict)
            recorder.counted(count(usage, "input_tokens"))
