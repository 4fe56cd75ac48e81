"""Tells a file's format from its records, and reads it with the right reader."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path

from ctxfold.core.errors import ContextError, invalid
from ctxfold.replay.readers import claude_code, codex, dsh, message_list
from ctxfold.replay.readers.recorder import Recorder
from ctxfold.replay.readers.records import Record, read_records
from ctxfold.replay.readers.shapes import Damage, Json, as_object
from ctxfold.replay.readers.unpack import read_text
from ctxfold.replay.run import Run


class NoRun(ContextError):
    """The file is sound but holds nothing to replay, which in a folder is no error."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__("invalid_input", f"{path}: {reason}")


@dataclass(frozen=True)
class _Log:
    """A format in which all the records of a file make one run."""

    name: str
    owns: Callable[[Json], bool]
    reader: Callable[[Recorder], Callable[[Json], None]]


LOGS = (
    _Log("dsh", dsh.owns, dsh.Reader),
    _Log("claude-code", claude_code.owns, claude_code.Reader),
    _Log("codex", codex.owns, lambda recorder: partial(codex.read_record, recorder=recorder)),
    _Log(
        "messages",
        message_list.is_message,
        lambda recorder: partial(message_list.read_message, recorder=recorder),
    ),
)


def read_runs(path: Path) -> list[Run]:
    """Return the runs in a file: one, unless each line is a conversation of its own."""
    notices: list[str] = []
    try:
        runs = _read(path, read_records(read_text(path, notices), notices))
    except Damage as damage:
        place = f"{path}, line {damage.line}" if damage.line else path
        raise invalid(f"{place}: {damage}") from damage
    except OSError as error:
        raise invalid(f"{path}: {error.strerror}") from error
    if not (runs := [run for run in runs if run.steps]):
        raise NoRun(path, "it holds no reply of the main agent, so there is nothing to replay")
    runs[-1] = replace(runs[-1], notices=[*notices, *runs[-1].notices])
    return runs


def _read(path: Path, records: Iterator[Record]) -> list[Run]:
    leading: list[Record] = []
    for record in records:
        leading.append(record)
        if message_list.messages_in(record.value):
            return _read_conversations(path, [*leading, *records])
        if log := _owner(record.value):
            return [_read_log(path, log, chain(leading, records))]
        if isinstance(record.value, list) and any(map(_owner, record.value)):
            # A log that was gathered into one list, as `jq -s` does.
            return _read(path, chain((Record(record.line, v) for v in record.value), records))
    unknown = "this is not a dsh, Claude Code or Codex log, nor OpenAI or Anthropic messages"
    raise NoRun(path, unknown if leading else "it is empty")


def _owner(value: object) -> _Log | None:
    return next((log for log in LOGS if isinstance(value, dict) and log.owns(value)), None)


def _read_log(path: Path, log: _Log, records: Iterable[Record]) -> Run:
    recorder = Recorder()
    read = log.reader(recorder)
    for line, value in records:
        with _on(line):
            read(as_object(value, "each record"))
    return recorder.finish(str(path), log.name)


def _read_conversations(path: Path, records: list[Record]) -> list[Run]:
    """In a log of requests each extends the one before, and only the longest is a run."""
    runs: list[Run] = []
    previous: list[object] = []
    for line, value in records:
        messages = message_list.messages_in(value)
        recorder = Recorder()
        with _on(line):
            message_list.read_conversation(value, recorder)
        if runs and len(messages) > len(previous) and messages[: len(previous)] == previous:
            runs.pop()
        runs.append(recorder.finish(f"{path}:{line}", "messages"))
        previous = messages
    return runs if len(runs) > 1 else [replace(runs[0], name=str(path))]


@contextmanager
def _on(line: int) -> Iterator[None]:
    try:
        yield
    except Damage as damage:
        damage.line = line
        raise
