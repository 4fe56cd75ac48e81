"""dsh's messages as items, and our notes as dsh's messages.

The host refuses logs with members that it does not know, so all that we need to recognise a note
is in its id: `ctxfold:<version>:<kind>:<ref>:<cause>:<part of>:<random>`.
"""

from __future__ import annotations

import re
import uuid
from typing import Any, get_args

from ctxfold.core.edits import Cause, Note, NoteKind
from ctxfold.core.items import Call, Item, Json
from ctxfold.core.tokens import IMAGE_TOKENS
from ctxfold.core.usage import Usage

VERSION = 1
_PREFIX = "ctxfold:"
_NOTE_ID = re.compile(
    rf"{_PREFIX}{VERSION}:({'|'.join(get_args(NoteKind))}):([bn]\d{{1,9}}):"
    rf"({'|'.join(get_args(Cause))}):([bn]\d{{1,9}}|):[0-9a-f]+",
    re.ASCII,
)
_COMMAND = re.compile(r"/dcp(?:-(?=compress\b)|$| )([^\n]{0,2000})")
_CONTROL = f"{_PREFIX}{VERSION}:control:"
_PROMPT = f"{_PREFIX}{VERSION}:prompt:"
_STANDING_FORMS = ("instructions", "catalog")
_SPEAKS_FOR_USER = ("user", "agent-message", "goal", "schedule")


def read_content(content: list[Json]) -> tuple[str, int]:
    texts = [block["text"] for block in content if block["type"] == "text"]
    others = sum(block["type"] not in ("text", "reasoning", "tool-call") for block in content)
    return "\n".join(texts), others * IMAGE_TOKENS


def read_item(message: Json) -> Item:
    content, role = message["content"], message["role"]
    text, opaque = read_content(content)
    if role == "assistant":
        thought = "\n".join(block["text"] for block in content if block["type"] == "reasoning")
        calls = (
            Call(b["id"], b["name"], b["arguments"]) for b in content if b["type"] == "tool-call"
        )
        return Item("assistant", text, thought, tuple(calls))
    if role == "tool":
        call_id, failed = message["toolCallId"], bool(message.get("isError"))
        return Item("result", text, call_id=call_id, failed=failed, opaque_tokens=opaque)
    source = message.get("source") or {}
    kind, form = source.get("kind", "user"), source.get("form")
    if role != "user" or form in _STANDING_FORMS:
        return Item("system", text)
    if kind in _SPEAKS_FOR_USER:
        return Item("user", text, opaque_tokens=opaque)
    return Item(
        "host", text, opaque_tokens=opaque, source=kind, superseded_by_next=form == "snapshot"
    )


def read_usage(usage: Json | None) -> Usage | None:
    if not usage:
        return None
    read, written = usage.get("cacheReadTokens") or 0, usage.get("cacheWriteTokens") or 0
    prompt = (usage.get("inputTokens") or 0) + read + written
    return Usage(prompt, read, written, usage.get("outputTokens") or 0) if prompt else None


def is_note(message: Json) -> bool:
    """Tell whether some version of ctxfold wrote this message as a note."""
    name = str(message.get("id"))
    return name.startswith(_PREFIX) and not name.startswith((_CONTROL, _PROMPT))


def read_note(message: Json, summary: str) -> tuple[Note, Any] | None:
    """Return one of our notes and its cause, or None if this version cannot read it."""
    if not (match := _NOTE_ID.fullmatch(message["id"])):
        return None
    kind: Any = match[1]
    text = read_content(message["content"])[0]
    topic, _, body = summary.partition("\n") if kind == "block" else ("", "", "")
    return Note(match[2], kind, text, body, topic, match[4]), match[3]


def note_message(note: Note, cause: Cause) -> Json:
    return _message(f"{_PREFIX}{VERSION}:{note.kind}:{note.ref}:{cause}:{note.part_of}:", note.text)


def summary_text(note: Note) -> str:
    """Return what a checkpoint's `compaction/summary` holds: the topic, then the bare summary."""
    return f"{note.topic}\n{note.summary}" if note.kind == "block" else note.text


def prompt_message(text: str) -> Json:
    return _message(_PROMPT, text)


def control_message(line: str) -> Json:
    """Return a message that opens a turn for a command, and is not sent to the model."""
    return _message(_CONTROL, f"/dcp {line}")


def command_in(message: Json) -> str | None:
    """Return the `/dcp` line that a message consists of. `headless` and the SDK send it so."""
    if message["source"]["kind"] != "user" and not message["id"].startswith(_CONTROL):
        return None
    text, opaque = read_content(message["content"])
    match = _COMMAND.fullmatch(text.strip())
    return match[1] if match and not opaque else None


def _message(prefix: str, text: str) -> Json:
    content = [{"type": "text", "text": text}] if text else []
    source = {"kind": "ctxfold"}
    return {"id": prefix + uuid.uuid4().hex, "role": "user", "content": content, "source": source}
