"""Codex's rollout logs: Responses items, among events for the user interface.

Until September 2025 the items stood bare, with no times, model or usage.
"""

from __future__ import annotations

from ctxfold.core.items import Item
from ctxfold.core.usage import Usage
from ctxfold.replay.readers.reader import LogReader
from ctxfold.replay.readers.recorder import read_items
from ctxfold.replay.readers.shapes import Json, count, moment, objects, optional, required

SPEAKERS = ("user", "host", "assistant")
USAGE = "token_usage_record"
"""Recent versions write this too, and unlike the event it also counts compactions."""
KINDS = ("session_meta", "turn_context", "response_item", "event_msg", "compacted", USAGE)


class CodexReader(LogReader):
    source = "codex"

    def __init__(self, *, compactions: bool) -> None:
        super().__init__(compactions=compactions)
        self._totals: object = None
        self._reply_is_open = False
        """A reply has begun, and neither its count nor a new prompt has come."""
        self._early_usage: Usage | None = None
        """Some versions log a request's count before its reply."""
        self._counts_follow = False
        self._has_usage_records = False

    @staticmethod
    def owns(record: Json) -> bool:
        is_early = "record_type" in record or record.keys() >= {"id", "timestamp", "instructions"}
        return is_early or (record.get("type") in KINDS and "payload" in record)

    def read(self, record: Json) -> None:
        recorder = self.recorder
        if "payload" not in record and record.get("type") not in KINDS:
            recorder.system = recorder.system or optional(record, "instructions", str)
            if "type" in record:
                self._read_item(record)
            return
        if record.get("type") not in KINDS:
            return
        payload = required(record, "payload", dict)
        recorder.at(moment(record, "timestamp"))
        match record["type"]:
            case "session_meta":
                instructions = optional(payload, "base_instructions", dict)
                recorder.system = recorder.system or optional(instructions, "text", str)
            case "turn_context":
                recorder.model = optional(payload, "model", str) or recorder.model
            case "response_item":
                self._read_item(payload)
            case "compacted":
                self._read_compaction(payload)
            case "event_msg" if payload.get("type") == "token_count":
                info = optional(payload, "info", dict)
                last = optional(info, "last_token_usage", dict)
                if not self._has_usage_records:
                    self._read_count(last, info.get("total_token_usage") or last)
            case kind if kind == USAGE:
                self._has_usage_records = True
                self._read_count(optional(payload, "usage", dict), payload)

    def _read_item(self, payload: Json) -> None:
        if payload.get("type") == "ghost_snapshot":  # Codex keeps these for its undo command.
            return
        first, *others = read_items("responses", payload)
        if first.role != "assistant" or others:
            self._reply_is_open &= first.role == "result"
            self.recorder.read("responses", payload)
            return
        # A call may run, and its result be logged, while the rest of the reply still streams.
        still_streams = self._counts_follow and self._reply_is_open and bool(first.calls)
        self.recorder.reply(first, joins=still_streams or None)
        self._reply_is_open = self._counts_follow or not self._totals
        self.recorder.counted(self._early_usage)
        self._early_usage = None

    def _read_count(self, last: Json, totals: object) -> None:
        # The last figures are logged again whenever the rate limits change.
        if not count(last, "input_tokens") or totals == self._totals:
            return
        self._totals = totals
        usage = Usage(
            prompt=count(last, "input_tokens"),
            cache_read=count(last, "cached_input_tokens"),
            cache_write=count(last, "cache_write_input_tokens"),
            output=count(last, "output_tokens"),
        )
        if self._reply_is_open:
            self.recorder.counted(usage)
            self._counts_follow = True
        else:
            self._early_usage = usage
        self._reply_is_open = False
        self.recorder.end_reply()

    def _read_compaction(self, payload: Json) -> None:
        text = optional(payload, "message", str)
        history = objects(payload, "replacement_history")
        items = [item for message in history for item in read_items("responses", message)]
        encrypted = sum(item.opaque_tokens for item in items if item.role == "system")
        summary = Item("assistant", text, opaque_tokens=encrypted, signed=bool(encrypted))
        self.recorder.summarised(summary, self._early_usage)
        spoken = [item for item in items if item.text and item.role in SPEAKERS and not item.calls]
        self.recorder.compact(spoken or [Item("user", text or "(a summary)")])
        self._early_usage, self._reply_is_open = None, False
