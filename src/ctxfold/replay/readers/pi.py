"""pi's session logs. From version 2, each entry names its parent, and so a log is a tree."""

from __future__ import annotations

from ctxfold.core.items import Item
from ctxfold.core.usage import Usage
from ctxfold.replay.readers import claude_blocks as claude
from ctxfold.replay.readers.reader import LogReader
from ctxfold.replay.readers.recorder import Place
from ctxfold.replay.readers.shapes import Json, blocks, count, moment, optional, required

UNFINISHED = ("aborted", "error")


class PiReader(LogReader):
    source = "pi"

    def __init__(self, *, compactions: bool) -> None:
        super().__init__(compactions=compactions)
        self._places: dict[str, Place | None] = {}
        self._serials: dict[str | int, int] = {}
        """Where each record's entries begin, by its id and, for version 1, by its position."""
        self._position = 0

    @staticmethod
    def owns(record: Json) -> bool:
        kind = record.get("type")
        is_header = kind == "session" and "cwd" in record and "createdAt" not in record
        return is_header or (kind == "message" and isinstance(record.get("message"), dict))

    def read(self, record: Json) -> None:
        recorder, own_id = self.recorder, optional(record, "id", str)
        self._serials[own_id] = self._serials[self._position] = recorder.serial
        self._position += 1
        if "parentId" in record:
            parent = optional(record, "parentId", str)
            recorder.place = self._places.get(parent, recorder.place) if parent else None
        recorder.at(moment(record, "timestamp"))
        match record.get("type"):
            case "session" | "model_change":
                recorder.model = optional(record, "modelId", str) or recorder.model
            case "message":
                self._read_message(required(record, "message", dict))
            case "custom_message":
                self._say(blocks(record))
            case "branch_summary":
                self._say(blocks(record, "summary"))
            case "compaction":
                self._read_compaction(record)
        self._places[own_id] = recorder.place

    def _read_message(self, message: Json) -> None:
        match required(message, "role", str):
            case "assistant":
                self._read_reply(message)
            case "toolResult":
                call_id, failed = message.get("toolCallId"), message.get("isError")
                self._say([claude.tool_result(call_id, blocks(message), failed)])
            case "bashExecution":
                if not message.get("excludeFromContext"):
                    self._say([*blocks(message, "command"), *blocks(message, "output")])
            case "user" | "custom" | "hookMessage":
                self._say(blocks(message))
            case _:
                self.recorder.left_out["messages of an unknown role"] += 1

    def _read_reply(self, message: Json) -> None:
        recorder, before = self.recorder, self.recorder.place
        recorder.model = optional(message, "model", str) or recorder.model
        usage = _usage(optional(message, "usage", dict))
        is_unfinished = message.get("stopReason") in UNFINISHED
        if usage.prompt or not is_unfinished:
            recorder.read(
                "anthropic", claude.message("assistant", list(map(_block, blocks(message))))
            )
            recorder.counted(usage)
        if is_unfinished:  # It was billed, but pi does not send it again.
            recorder.place = before

    def _read_compaction(self, record: Json) -> None:
        summary = required(record, "summary", str)
        first_kept = optional(record, "firstKeptEntryId", str) or count(
            record, "firstKeptEntryIndex"
        )
        kept_from = self._serials.get(first_kept) if first_kept else None
        self.recorder.summarised(
            Item("assistant", summary), _usage(optional(record, "usage", dict))
        )
        self.recorder.compact(
            [Item("user", summary)], None if kept_from is None else range(kept_from)
        )

    def _say(self, content: list[Json]) -> None:
        self.recorder.read("anthropic", claude.message("user", content))


def _block(part: Json) -> Json:
    if part.get("type") == "toolCall":
        return claude.tool_use(part.get("id"), part.get("name"), part.get("arguments"))
    return part


def _usage(usage: Json) -> Usage:
    read, written = count(usage, "cacheRead"), count(usage, "cacheWrite")
    return Usage(count(usage, "input") + read + written, read, written, count(usage, "output"))
