"""Tells what an agent's harness writes in the user's role from what the user says.

Claude Code wraps such text in `<system-reminder>`, and Codex labels it. Read as the user's words,
one reminder a step would pass for the current request and split every fold. As `host` text, the
newest reminder of each kind stays and the older ones fold with their steps.
"""

from __future__ import annotations

import re
from typing import Any
from zlib import crc32

from ctxfold.core.items import HARNESS, Item, Json

_OPEN, _CLOSE = "<system-reminder>", "</system-reminder>"
_REPORT = "<task-notification>"
_SKILL = "Base directory for this skill:"
_FROM_THE_USER = re.compile(r"The user sent |^# claudeMd|^Contents of \S", re.MULTILINE)
"""A message typed during the run, or one of the user's files of instructions."""
_MODE = re.compile(r"Plan mode is active|## Exited \w+ Mode")
_DIGITS = re.compile(r"\d+")
_CODEX_METADATA = "internal_chat_message_metadata_passthrough"


def attribute_reminders(item: Item) -> None:
    """Correct the role of an item that may hold Claude Code's reminders."""
    if item.role == "result":
        if item.text[-40:].rstrip().endswith(_CLOSE):
            appended = item.text[item.text.find(_OPEN) :]
            if _FROM_THE_USER.search(appended) or _MODE.search(appended):
                item.source = HARNESS
    elif item.role == "user" and not item.media:
        if item.text.startswith(_SKILL):
            item.role, item.source = "host", "skill-invocation"
        elif reminders := _only_reminders(item.text):
            if _REPORT in item.text:
                item.role, item.source = "host", "subagent-report"
            elif not _FROM_THE_USER.search(item.text):
                _as_reminder(item, "\n".join(text.partition("\n")[0] for text in reminders))


def attribute_by_label(item: Item, message: Json) -> None:
    """Correct the role of a user message whose parts Codex labels as not the user's."""
    metadata: Any = message.get(_CODEX_METADATA)
    kinds = metadata.get("content_item_kinds") if isinstance(metadata, dict) else None
    is_labelled = item.role == "user" and isinstance(kinds, list) and kinds
    if is_labelled and all(map(_is_codexs_own, kinds or ())) and not item.media:
        _as_reminder(item, item.text)


def _is_codexs_own(kind: Any) -> bool:
    return "." in str(kind) and not str(kind).startswith(("user.", "agents_md."))


def _only_reminders(text: str) -> list[str]:
    """Return the reminders of a text that holds nothing else."""
    if _OPEN not in text[:40]:
        return []
    *reminders, rest = (piece.strip() for piece in text.split(_CLOSE))
    if rest or not all(piece.startswith(_OPEN) for piece in reminders):
        return []
    return [piece.removeprefix(_OPEN).lstrip() for piece in reminders]


def _as_reminder(item: Item, kind: str) -> None:
    """Reminders are of one kind if their `kind` differs in nothing but numbers."""
    key = crc32(_DIGITS.sub("", kind).encode(errors="replace"))
    item.role, item.source, item.superseded_by_next = "host", f"reminder {key:08x}", True
