"""Folds a session's log into a surface. The log is the only truth; this can always be rebuilt."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from ctxfold.core.edits import Append, Cause, Mask, Note, Remember, Replace
from ctxfold.core.errors import ContextError
from ctxfold.core.items import Item, Json
from ctxfold.core.quoting import MARK
from ctxfold.core.surface import Surface
from ctxfold.core.usage import Usage
from ctxfold.engine.engine import MANUAL
from ctxfold.hosts.dsh import messages
from ctxfold.hosts.dsh.brackets import Brackets
from ctxfold.hosts.dsh.setup import PluginSetup
from ctxfold.hosts.dsh.traffic import Traffic

RECORD = "plugin:ctxfold/"


class Mirror:
    def __init__(self, setup: PluginSetup) -> None:
        engine = setup.engine_for({})
        self.surface, self.traffic = Surface(engine.names), Traffic(setup, engine.own_overhead)
        self.brackets = Brackets()
        self.seq = 0
        """How many events have been read."""
        self.revision = 0
        """Changes whenever the surface does."""
        self.turn: int | None = None
        self.system_seq: int | None = None
        self.seqs: dict[str, int] = {}
        """The surface node that now holds each message or note."""
        self.first_seqs: dict[str, int] = {}
        """The event that holds each result as it came, unless it was shortened on arrival."""
        self.last_summary: Json = {}
        self.unreadable: list[int] = []
        """Events that some other version of ctxfold wrote."""
        self._refs: dict[int, str] = {}
        self._originals: dict[str, str] = {}
        self._mask_causes: dict[str, Cause] = {}
        self._manual_commands: dict[str, str] = {}
        self._failure = ""

    def read(self, events: Iterable[Json]) -> None:
        """Take the next events. After one that cannot be followed, every call raises."""
        for event in events:
            self.seq += 1
            try:
                if not self._failure:
                    self._read(event)
            except Exception as error:
                self._failure = f"event {self.seq - 1}: {type(error).__name__}: {error}"
        if self._failure:
            message = f"it cannot follow this log ({self._failure}) and leaves it alone"
            raise ContextError("invalid_input", message)

    def _read(self, event: Json) -> None:
        kind, data = event["type"], event["data"]
        if operation := event.get("surfaceOp"):
            self.revision += 1
            message = data if kind == "user/message" else data["message"]
            if operation == "append":
                self._append(event, message)
            else:
                self._replace(event["seq"], message, operation["startSeq"], operation["endSeq"])
        elif kind.startswith(RECORD):
            self._record(event["seq"], kind.removeprefix(RECORD), data)
        elif kind.startswith(("compaction/", "turn/", "session/end-seed")):
            self._boundary(event)
        elif kind.startswith("command/"):
            self._command(kind, data)
        elif kind == "request/header":
            self.traffic.set_header(data["header"])
        elif kind == "request/context":
            self.traffic.set_route(data)
        elif kind == "assistant/attempt":
            ends = (entry.get("chunk", {}).get("reason", {}) for entry in data["stream"])
            failure: Json = next((end["failure"] for end in ends if "failure" in end), {})
            self.traffic.failed(self.surface, event["time"] / 1000, failure)

    def _append(self, event: Json, message: Json) -> None:
        seq, surface = event["seq"], self.surface
        if messages.is_note(message):
            note, cause = self._note(seq, message)
            surface.apply(Append(note, cause))
            self._place(note.ref, seq)
            return
        item = messages.read_item(message)
        if message["role"] == "system" and self.system_seq is None and not surface.units:
            self.system_seq, self.traffic.system_tokens = seq, item.tokens
            return
        if item.role == "assistant":
            usage = messages.read_usage(event["data"].get("usage"))
            self.traffic.answered(surface, event["time"] / 1000, usage)
            self._originals.clear()
        self._add(seq, item)

    def _add(self, seq: int, item: Item) -> None:
        original = self._originals.pop(item.call_id, None) if MARK in item.text else None
        whole = item if original is None else replace(item, text=original)
        self.surface.add(whole)
        self._place(whole.ref, seq)
        if whole is not item:
            self.surface.apply(Mask(whole.ref, item.text, "repeat"))
        elif item.role == "result":
            self.first_seqs[item.ref] = seq

    def _replace(self, seq: int, message: Json, start: int, end: int) -> None:
        surface = self.surface
        if start == self.system_seq:
            self.system_seq, self.traffic.system_tokens = seq, messages.read_item(message).tokens
            surface.cached = 0
            return
        first, last = self._refs[start], self._refs[end]
        if message["role"] == "user":
            note, cause = self._note(seq, message)
            surface.apply(Replace(first, last, note, cause))
            self.brackets.replaced()
            self._place(note.ref, seq)
            return
        original = surface.original(first)
        text, opaque = messages.read_content(message["content"])
        restored = (text, opaque) == (original.text, original.opaque_tokens)
        surface.apply(
            Mask(first, None if restored else text, self._mask_causes.pop(str(seq), "host"))
        )
        self._place(first, seq)

    def _note(self, seq: int, message: Json) -> tuple[Note, Cause]:
        """Read a message that stands for others, whoever wrote it."""
        free_ref, ours = f"n{self.surface.issued['n'] + 1}", messages.is_note(message)
        summary = self.last_summary if self.last_summary.get("seq") == seq - 1 else None
        bare = messages.read_content(summary["data"]["summary"])[0] if summary else ""
        if ours and (read := messages.read_note(message, bare)):
            note, cause = read
            return (replace(note, ref=free_ref) if note.ref in self.surface.notes else note), cause
        if ours:
            self.unreadable.append(seq)
        text = messages.read_content(message["content"])[0]
        return Note(free_ref, "foreign" if ours else "native", text), "host"

    def _place(self, ref: str, seq: int) -> None:
        self.seqs[ref], self._refs[seq] = seq, ref

    def _record(self, seq: int, kind: str, data: Any) -> None:
        traffic = self.traffic
        if not isinstance(data, dict) or data.get("v") != messages.VERSION:
            self.unreadable.append(seq)
        elif kind == "original":
            self._originals[data["callId"]] = data["text"]
        elif kind == "masks":
            self._mask_causes = dict(data["causes"])
        elif kind == "memory":
            self.surface.apply(Remember(data["key"], data["text"], data["append"]))
        elif kind == "reserve":
            traffic.reserve_summary(data["prompt"], data["output"])
        elif kind == "settle":
            traffic.settle(Usage(*data["usage"]) if data["usage"] else None)
        elif kind == "summary":
            traffic.accounts.backoff.note(data["outcome"])

    def _boundary(self, event: Json) -> None:
        match event["type"]:
            case "turn/start":
                self.turn = event["data"]["turn"]
            case "turn/end":
                self.turn = None
            case "compaction/start":
                self.brackets.started()
            case "compaction/summary":
                self.last_summary = event
                self.brackets.summarised()
            case "compaction/end":
                self.brackets.ended()
            case "session/end-seed":
                self.brackets.cut_off()

    def _command(self, kind: str, data: Json) -> None:
        """Manual mode is whatever the last successful `/dcp manual on|off` chose."""
        if kind == "command/run" and data["name"] == "dcp":
            if (words := (data.get("args") or "").split()) in (["manual", "on"], ["manual", "off"]):
                self._manual_commands[data["commandId"]] = words[1]
        elif kind == "command/done":
            chosen = self._manual_commands.pop(data["commandId"], None)
            if chosen and data["kind"] == "success":
                self.surface.apply(Remember(MANUAL, chosen))
