"""DeepSeek Harness's session logs, from format 0 to format 4.

The replay wants the run as it would be without ctxfold. So ctxfold's own notes and replacements
are left out, and a result that it shortened on arrival is read from the record of its original.
"""

from __future__ import annotations

from ctxfold.core.items import Item
from ctxfold.core.usage import Usage
from ctxfold.replay.readers import claude_blocks as claude
from ctxfold.replay.readers.reader import LogReader
from ctxfold.replay.readers.recorder import read_items
from ctxfold.replay.readers.shapes import Json, blocks, count, moment, optional, required
from ctxfold.replay.run import RecordedRun

MESSAGES = ("system/message", "user/message", "assistant/message", "tool/result")
OWN_ID = "ctxfold:"
ORIGINAL = "plugin:ctxfold/original"
WAS_MANAGED = (
    "ctxfold was at work in this run; it is replayed without that, and its usage is not used"
)


class DshReader(LogReader):
    source = "dsh"

    def __init__(self, *, compactions: bool) -> None:
        super().__init__(compactions=compactions)
        self._originals: dict[str, str] = {}
        self._serials: dict[int, int] = {}
        """The last entry that each event added to or stands for, by its `seq`."""
        self._was_managed = False

    @staticmethod
    def owns(record: Json) -> bool:
        kind = record.get("type")
        is_header = kind == "session" and "createdAt" in record
        return is_header or (kind in MESSAGES and "data" in record)

    def read(self, record: Json) -> None:
        kind = record.get("type")
        if kind == "request/header":
            self._read_header(required(required(record, "data", dict), "header", dict))
        elif kind == ORIGINAL:
            data = required(record, "data", dict)
            self._originals[required(data, "callId", str)] = required(data, "text", str)
            self._was_managed = True
        elif kind in MESSAGES:
            data = required(record, "data", dict)
            message = optional(data, "message", dict) or data
            operation = record.get("surfaceOp", "append")
            self.recorder.at(moment(record, "time"))
            if optional(message, "id", str).startswith(OWN_ID):
                self._was_managed = True
            elif operation == "append":
                self._read_message(kind, message, optional(data, "usage", dict))
                self._serials[count(record, "seq")] = self.recorder.serial - 1
            elif kind == "user/message" and isinstance(operation, dict):
                self._read_compaction(message, operation, count(record, "seq"))

    def runs(self, name: str) -> list[RecordedRun]:
        if self._was_managed:
            self.recorder.forget_counts()
            self.recorder.notices.append(WAS_MANAGED)
        return super().runs(name)

    def _read_header(self, header: Json) -> None:
        recorder = self.recorder
        recorder.model = optional(optional(header, "config", dict), "model", str) or recorder.model
        recorder.system = recorder.system or optional(header, "system", str)
        # dsh's own snapshots hold a placeholder here.
        recorder.tools = recorder.tools or [t for t in blocks(header, "tools") if "name" in t]

    def _read_message(self, kind: str, message: Json, usage: Json) -> None:
        parts = blocks(message)
        if kind == "tool/result":
            # Older formats wrap the result in a block of a user message.
            wrapped = [part for part in parts if part.get("type") == "tool-result"]
            role, parts = "user", [self._result(result) for result in wrapped or [message]]
        else:
            role, parts = kind.removesuffix("/message"), [_block(part) for part in parts]
        self.recorder.read("anthropic", claude.message(role, parts))
        if role == "assistant":
            read, written = count(usage, "cacheReadTokens"), count(usage, "cacheWriteTokens")
            prompt, output = (
                count(usage, "inputTokens") + read + written,
                count(usage, "outputTokens"),
            )
            self.recorder.counted(Usage(prompt, read, written, output))

    def _result(self, result: Json) -> Json:
        call_id = required(result, "callId" if "callId" in result else "toolCallId", str)
        content = self._originals.pop(call_id, None) or blocks(result)
        return claude.tool_result(call_id, content, result.get("isError"))

    def _read_compaction(self, message: Json, operation: Json, seq: int) -> None:
        """A user's message that replaces others is dsh's own summary of them."""
        start = self._serials.get(count(operation, "startSeq", "start"))
        end = self._serials.get(count(operation, "endSeq", "end"))
        if start is not None and end is not None:
            summary = read_items("anthropic", claude.message("user", blocks(message)))
            self.recorder.summarised(Item("assistant", summary[-1].text))
            self.recorder.compact(summary[-1:], range(start, end + 1))
            self._serials[seq] = start


def _block(part: Json) -> Json:
    match part.get("type"):
        case "reasoning":
            return claude.thinking(part.get("text"))
        case "tool-call":
            return claude.tool_use(part.get("id"), part.get("name"), part.get("arguments"))
    return part
