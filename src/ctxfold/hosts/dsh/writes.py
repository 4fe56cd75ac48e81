"""Turns edits into the events that dsh's own plugins would write for them."""

from __future__ import annotations

import uuid
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence

from ctxfold.core.edits import Append, Edit, Mask, Remember, Replace
from ctxfold.core.items import Json, Unit
from ctxfold.hosts.dsh import messages
from ctxfold.hosts.dsh.mirror import RECORD, Mirror

_CHECKPOINTS = ("block", "window")


def record(kind: str, /, **data: object) -> Json:
    """Return a write that the model never sees, and that a host without us skips."""
    return {"type": RECORD + kind, "data": {"v": messages.VERSION, **data}}


def node_seqs(units: Iterable[Unit], seqs: Mapping[str, int]) -> list[int]:
    refs = ([unit.ref] if unit.note else [item.ref for item in unit.items] for unit in units)
    return [seqs[ref] for members in refs for ref in members]


def encode(mirror: Mirror, edits: Sequence[Edit], command_id: str | None = None) -> list[Json]:
    """Return the writes for `edits`, valid only if they are appended at `mirror.seq`."""
    encoder = _Encoder(mirror, command_id)
    if any(isinstance(edit, Mask) for edit in edits):
        encoder.writes.append(record("masks", causes=encoder.mask_causes))
    for edit in edits:
        encoder.add(edit)
    return encoder.writes


class _Encoder:
    def __init__(self, mirror: Mirror, command_id: str | None) -> None:
        self.writes: list[Json] = []
        self.mask_causes: dict[str, str] = {}
        self._mirror, self._surface = mirror, mirror.surface.copy()
        self._seqs = ChainMap({}, mirror.seqs)
        self._command = {"sourceCommandId": command_id} if command_id else {}

    def add(self, edit: Edit) -> None:
        if isinstance(edit, Remember):
            self.writes.append(record("memory", key=edit.key, text=edit.text, append=edit.append))
        elif isinstance(edit, Append):
            message = messages.note_message(edit.note, edit.cause)
            self._seqs[edit.note.ref] = self._write(
                "user/message", message, {"surfaceOp": "append"}
            )
        elif isinstance(edit, Mask):
            self._mask(edit)
        elif isinstance(edit, Replace):
            start, end = self._surface.extent(edit)
            covered = node_seqs(self._surface.units[start:end], self._seqs)
            write = self._checkpoint if edit.note.kind in _CHECKPOINTS else self._note
            self._seqs[edit.note.ref] = write(edit, covered)
        else:
            raise TypeError("dsh cannot turn one message into many")
        self._surface.apply(edit)

    def _mask(self, edit: Mask) -> None:
        seq, text = self._seqs[edit.ref], edit.text
        if text is None and edit.ref in self._mirror.first_seqs:
            mask: Json = {"seq": seq, "from": self._mirror.first_seqs[edit.ref]}
        else:
            original = self._surface.original(edit.ref)
            mask = {"seq": seq, "text": original.text if text is None else text}
        self._write("compaction/prune", _span([seq]))
        self._seqs[edit.ref] = written = self._write("tool/result", {}, _over([seq]))
        self.writes[-1]["mask"] = mask
        self.mask_causes[str(written)] = edit.cause

    def _note(self, edit: Replace, covered: list[int]) -> int:
        self._write("compaction/prune", _span(covered))
        message = messages.note_message(edit.note, edit.cause)
        return self._write("user/message", message, _over(covered))

    def _checkpoint(self, edit: Replace, covered: list[int]) -> int:
        identity = {"compactionId": str(uuid.uuid4()), **self._command}
        bracket, config = {**identity, "turn": self._mirror.turn}, self._mirror.traffic.config
        summary = {
            **identity,
            **_span(covered),
            "summary": [{"type": "text", "text": messages.summary_text(edit.note)}],
            "provider": config["provider"],
            "model": config["model"],
        }
        sources = [
            self._write("compaction/start", bracket),
            self._write("compaction/summary", summary),
        ]
        message = messages.note_message(edit.note, edit.cause)
        message["source"] = {"kind": "compact-checkpoint", **identity}
        seq = self._write("user/message", message, _over(covered, sources))
        self._write("compaction/end", bracket)
        return seq

    def _write(self, kind: str, data: Json, options: Json | None = None) -> int:
        self.writes.append({"type": kind, "data": data} | ({"options": options} if options else {}))
        return self._mirror.seq + len(self.writes) - 1


def _span(seqs: list[int]) -> Json:
    """The shim adds the price, since that must be in the host's own unit."""
    return {"shadowedRange": {"start": seqs[0], "end": seqs[-1]}, "shadowedSeqs": seqs}


def _over(seqs: list[int], sources: Sequence[int] = ()) -> Json:
    operation = {"op": "replace", "startSeq": seqs[0], "endSeq": seqs[-1]}
    return {"surfaceOp": operation, "sourceEventSeqs": [*sources, *seqs]}
