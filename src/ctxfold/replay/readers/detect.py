"""Tells a log's format from its records, and reads it with the right reader."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain

from ctxfold.core.errors import invalid
from ctxfold.replay.readers import message_list, opencode_storage
from ctxfold.replay.readers.claude_code import ClaudeCodeReader
from ctxfold.replay.readers.codex import CodexReader
from ctxfold.replay.readers.dsh import DshReader
from ctxfold.replay.readers.folders import Log
from ctxfold.replay.readers.opencode import OpencodeReader
from ctxfold.replay.readers.pi import PiReader
from ctxfold.replay.readers.reader import LogReader
from ctxfold.replay.readers.records import Record, read_records
from ctxfold.replay.readers.shapes import Damage, as_object
from ctxfold.replay.readers.unpack import read_text
from ctxfold.replay.run import RecordedRun

AGENT_READERS = (DshReader, ClaudeCodeReader, CodexReader, PiReader, OpencodeReader)
READERS: tuple[type[LogReader], ...] = (*AGENT_READERS, message_list.MessageReader)
FOREIGN = (
    "this is not a log of Claude Code, Codex, opencode, pi, Cline or dsh, nor a model's messages"
)


def read_runs(log: Log, *, compactions: bool = True) -> list[RecordedRun]:
    """Return the runs in a log: one, unless it has subagents or a conversation on each line.

    Without `compactions`, the agent's history is read as if it had never been compacted.
    """
    notices: list[str] = []
    try:
        runs = _read(log, _records(log, notices), compactions)
        if not (runs := [run for run in runs if run.steps]):
            raise Damage("it holds no reply, so there is nothing to replay")
    except Damage as damage:
        place = f"{log}, line {damage.line}" if damage.line else log
        raise invalid(f"{place}: {damage}") from damage
    except OSError as error:
        raise invalid(f"{log}: {error.strerror}") from error
    runs[-1] = replace(runs[-1], damage=notices)
    return runs


def _records(log: Log, notices: list[str]) -> Iterator[Record]:
    if opencode_storage.is_session_folder(log.path):
        return (Record(0, message) for message in opencode_storage.from_folder(log.path))
    if opencode_storage.is_database(log.path):
        messages = opencode_storage.from_database(log.path, log.session)
        return (Record(0, message) for message in messages)
    return read_records(read_text(log.path, notices), notices)


def _read(log: Log, records: Iterator[Record], compactions: bool) -> list[RecordedRun]:
    leading: list[Record] = []
    for record in records:
        leading.append(record)
        value = record.value
        if isinstance(value, list) and set(map(_owner, value)) & set(AGENT_READERS):
            # A log that was gathered into one list, as `jq -s` does.
            gathered = (Record(record.line, each) for each in value)
            return _read(log, chain(gathered, records), compactions)
        if message_list.messages_in(value):
            return _read_conversations(log, [*leading, *records], compactions)
        if reader := _owner(value):
            return _read_log(log, reader(compactions=compactions), chain(leading, records))
    raise Damage(FOREIGN if leading else "it is empty")


def _owner(value: object) -> type[LogReader] | None:
    return next((each for each in READERS if isinstance(value, dict) and each.owns(value)), None)


def _read_log(log: Log, reader: LogReader, records: Iterable[Record]) -> list[RecordedRun]:
    for line, value in records:
        with _on(line):
            reader.read(as_object(value, "each record"))
    return reader.runs(str(log))


def _read_conversations(log: Log, records: list[Record], compactions: bool) -> list[RecordedRun]:
    """In a log of requests each extends the one before, and only the longest is a run."""
    runs: list[RecordedRun] = []
    for (line, value), following in zip(records, [*records[1:], Record(0, None)], strict=True):
        messages, longer = (
            message_list.messages_in(value),
            message_list.messages_in(following.value),
        )
        if not (0 < len(messages) < len(longer) and longer[: len(messages)] == messages):
            with _on(line):
                run = message_list.read_conversation(value, log.path, compactions=compactions)
            runs.append(replace(run, name=f"{log}:{line}"))
    return runs if len(runs) > 1 else [replace(runs[0], name=str(log))]


@contextmanager
def _on(line: int) -> Iterator[None]:
    try:
        yield
    except Damage as damage:
        damage.line = line
        raise
