"""Claude Code's session logs: a line for each content block, among lines of bookkeeping."""

from __future__ import annotations

import json
from collections import defaultdict
from dataclasses import replace

from ctxfold.core.items import Item
from ctxfold.replay.readers.reader import LogReader
from ctxfold.replay.readers.recorder import Place, Recorder, read_items
from ctxfold.replay.readers.shapes import Json, blocks, moment, optional, reported, required
from ctxfold.replay.run import RecordedRun

SPEAKERS = ("user", "assistant")
MAIN_AGENT = ""


class ClaudeCodeReader(LogReader):
    """Each subagent is a run of its own, in its own file or among the main agent's lines."""

    source = "claude-code"

    def __init__(self, *, compactions: bool) -> None:
        super().__init__(compactions=compactions)
        self._recorders = defaultdict[str, Recorder](lambda: Recorder(compactions=compactions))
        self._recorders[MAIN_AGENT] = self.recorder
        self._lines: dict[str, tuple[str, Place | None]] = {}
        """By uuid: whose line it was, and where it left that agent's history."""
        self._first_uuids: dict[int, str] = {}
        """By what a copy of a line shares with it."""

    @staticmethod
    def owns(record: Json) -> bool:
        return record.get("type") in SPEAKERS and "message" in record

    def read(self, record: Json) -> None:
        uuid = optional(record, "uuid", str)
        if uuid in self._lines:
            return
        if (identity := _identity(record)) is not None:
            if (first := self._first_uuids.get(identity)) is not None:
                if uuid and first:
                    self._lines[uuid] = self._lines[first]
                return
            self._first_uuids[identity] = uuid
        parent = self._lines.get(optional(record, "parentUuid", str))
        agent = _agent(record, parent[0] if parent else MAIN_AGENT)
        recorder = self._recorders[agent]
        place = parent[1] if parent and parent[0] == agent else recorder.place
        if record.get("type") in SPEAKERS:
            self._read_message(record, recorder, place)
            place = recorder.place
        if uuid:
            self._lines[uuid] = agent, place

    def runs(self, name: str) -> list[RecordedRun]:
        found = (recorder.finish(name, self.source) for recorder in self._recorders.values())
        runs = [run for run in found if run.steps]
        later = enumerate(runs[1:], start=1)
        return [*runs[:1], *(replace(run, name=f"{name}, subagent {n}") for n, run in later)]

    def _read_message(self, record: Json, recorder: Recorder, after: Place | None) -> None:
        message = required(record, "message", dict)
        model = optional(message, "model", str)
        # The client writes "<synthetic>" replies and error replies itself.
        if model == "<synthetic>" or record.get("isApiErrorMessage"):
            return
        recorder.model = model or recorder.model
        recorder.at(moment(record, "timestamp"))
        if record.get("isCompactSummary"):
            summary = "\n".join(item.text for item in read_items("anthropic", message))
            recorder.summarised(Item("assistant", summary))
            recorder.compact([Item("user", summary)])
            return
        if self._goes_back(record, recorder, after):
            recorder.place = after
        recorder.read("anthropic", message, reply_id=optional(message, "id", str))
        if record["type"] == "assistant":
            recorder.counted(reported(message))

    @staticmethod
    def _goes_back(record: Json, recorder: Recorder, after: Place | None) -> bool:
        """Tell whether this prompt follows an earlier reply than the last, as after a rewind."""
        if record["type"] != "user" or record.get("isMeta") or not (after and recorder.place):
            return False
        is_result = any(block.get("type") == "tool_result" for block in blocks(record["message"]))
        return not is_result and after.replies < recorder.place.replies


def _agent(record: Json, of_parent: str) -> str:
    if started_by := optional(record, "parent_tool_use_id", str):
        return started_by
    if not record.get("isSidechain"):
        return MAIN_AGENT
    starts = optional(record, "uuid", str) if "parentUuid" in record else ""
    return optional(record, "agentId", str) or of_parent or starts or "subagent"


def _identity(record: Json) -> int | None:
    """A copied line has a new uuid, but keeps its content, and its message's id or its time."""
    if record.get("type") not in SPEAKERS:
        return None
    message = required(record, "message", dict)
    if not (stamp := message.get("id") or record.get("timestamp")):
        return None
    return hash(json.dumps([stamp, record.get("agentId"), message.get("content")]))
