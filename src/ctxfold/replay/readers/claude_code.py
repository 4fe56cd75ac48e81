"""Claude Code's session logs: a line for each content block, among lines of bookkeeping."""

from __future__ import annotations

from ctxfold.replay.readers import anthropic
from ctxfold.replay.readers.recorder import Recorder
from ctxfold.replay.readers.shapes import Json, count, moment, optional, required

SPEAKERS = ("user", "assistant")
NOT_REPLAYED = ("isSidechain", "parent_tool_use_id", "isCompactSummary", "isApiErrorMessage")
PROMPT_COUNTS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


def owns(record: Json) -> bool:
    return record.get("type") in SPEAKERS and "message" in record


class Reader:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._seen: set[str] = set()

    def __call__(self, record: Json) -> None:
        if record.get("type") not in SPEAKERS or any(map(record.get, NOT_REPLAYED)):
            return
        message = required(record, "message", dict)
        model = optional(message, "model", str)
        # The client writes "<synthetic>" replies itself, and copies lines when it resumes.
        if model == "<synthetic>" or self._is_copy(record):
            return
        self._recorder.model = self._recorder.model or model
        self._recorder.at(moment(record, "timestamp"))
        anthropic.read_message(message, self._recorder)
        usage = optional(message, "usage", dict)
        self._recorder.counted(count(usage, *PROMPT_COUNTS))
        if count(optional(usage, "cache_creation", dict), "ephemeral_1h_input_tokens"):
            self._recorder.hour_cache = True

    def _is_copy(self, record: Json) -> bool:
        uuid = optional(record, "uuid", str)
        seen = uuid in self._seen
        self._seen.add(uuid)
        return seen and bool(uuid)
