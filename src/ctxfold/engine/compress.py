"""The model's `compress` tool: each range is checked, and stands or falls, by itself."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from typing import Any

from ctxfold.core import limits
from ctxfold.core.conditions import Conditions
from ctxfold.core.draft import Draft
from ctxfold.core.edits import Note
from ctxfold.core.errors import Refused
from ctxfold.core.items import Json
from ctxfold.core.protection import Protection
from ctxfold.core.quoting import heading, one_line
from ctxfold.core.refs import span_ref
from ctxfold.core.settings import Compress
from ctxfold.core.spans import may_replace
from ctxfold.core.tokens import estimate
from ctxfold.policies.blocks import compose
from ctxfold.policies.ranges import Ranges

_STORED = re.compile(r"Stored \S+ as (b\d+): .*")
_CALL_TOKENS = 60
"""The call and its result, apart from the summary in them."""


class Compressor:
    def __init__(
        self, rules: Compress, protection: Protection, mend: Callable[[Draft], None]
    ) -> None:
        self._rules, self._protection, self._mend = rules, protection, mend

    def run(self, draft: Draft, conditions: Conditions, arguments: Json, alone: bool | None) -> str:
        """`alone` tells whether this is its step's only call, if the host knows."""
        topic, entries = self._read(arguments)
        lines, refused = [], False
        for index, entry in enumerate(entries, 1):
            try:
                lines.append(self._compress(draft, conditions, topic, entry, alone))
            except Refused as refusal:
                lines.append(f"Range {index} refused: {refusal}.")
                refused = True
        return "\n".join([*lines, self._ranges(draft, conditions).advice()] if refused else lines)

    def _ranges(self, draft: Draft, conditions: Conditions) -> Ranges:
        return Ranges(draft.surface, conditions, self._rules, self._protection)

    def _read(self, arguments: Json) -> tuple[str, list[Any]]:
        topic, content = arguments.get("topic"), arguments.get("content")
        if isinstance(content, str):  # some models encode the array a second time
            try:
                content = json.loads(content)
            except (ValueError, RecursionError):
                raise Refused("content is text, but not a JSON array") from None
        entries = [content] if isinstance(content, dict) else content
        if not isinstance(entries, list) or not entries:
            raise Refused("content must be a list of {startRef, endRef, summary}")
        if len(entries) > (most := self._rules.max_ranges_per_call):
            raise Refused(f"one call takes at most {most} ranges, not {len(entries)}")
        if not isinstance(topic, str) or not topic.strip():
            raise Refused("topic must be a few words")
        return one_line(topic, limits.TOPIC_CHARS).replace("]", ")"), entries

    def _compress(
        self, draft: Draft, conditions: Conditions, topic: str, entry: Any, alone: bool | None
    ) -> str:
        start_ref, end_ref, summary = _fields(entry)
        start, end = self._ranges(draft, conditions).resolve(start_ref, end_ref)
        trial = draft.branch()
        units = trial.surface.units[start:end]
        block = Note(trial.next_block, "block", "", summary, topic)
        trial.replace(
            start, end, compose(trial.surface, self._protection, units, block), "compress"
        )
        self._mend(trial)
        before = sum(unit.tokens for unit in units)
        saved = draft.surface.tokens - trial.surface.tokens
        # Unless a receipt can replace this call, its copy of the summary stays in the request.
        copy, least = estimate(summary) + _CALL_TOKENS, self._rules.min_net_savings_tokens
        needed = {True: least, False: least + copy, None: max(least, copy)}[alone]
        if saved < needed:
            raise Refused(
                f"the range takes {before} tokens and its summary, with protected text, "
                f"{before - saved}; it must save at least {needed}"
            )
        draft.adopt(trial)
        span = span_ref(units[0].number, units[-1].last)
        return f"Stored {span} as {block.ref}: about {before} tokens became {before - saved}."


def leave_receipt(draft: Draft, conditions: Conditions, protection: Protection) -> None:
    """Replace the newest step by one line if all it did was to compress, with success."""
    surface = draft.surface
    position = surface.recent_start(1)
    if position == len(surface.units):
        return
    unit = surface.units[position]
    calls = [call.name for item in unit.items for call in item.calls]
    if (
        calls != [surface.names.compress]
        or not unit.results
        or not protection.may_fold(surface, unit)
    ):
        return
    stored = [_STORED.fullmatch(line) for line in unit.results[0].text.split("\n")]
    blocks = [match[1] for match in stored if match and match[1] in surface.notes]
    if len(blocks) == len(stored) and may_replace(surface, conditions, position, position + 1):
        prose = [item.text for item in unit.items if item.role == "assistant" and item.text.strip()]
        said = "; with it you said" if prose else ""
        span = span_ref(unit.number, unit.last)
        title = heading(f"your compress call {span} stored {', '.join(blocks)} above{said}")
        note = draft.note("receipt", "\n".join([title, *prose]))
        draft.replace(position, position + 1, note, "compress")


def _fields(entry: Any) -> tuple[str, str | None, str]:
    if not isinstance(entry, dict):
        raise Refused("it must be an object with startRef, endRef and summary")
    start, end, summary = (entry.get(key) for key in ("startRef", "endRef", "summary"))
    if not isinstance(start, str) or not isinstance(end, str | None):
        raise Refused("startRef and endRef must be refs such as m0007")
    if not isinstance(summary, str) or not summary.strip():
        raise Refused("its summary is empty")
    if len(summary) > limits.SUMMARY_CHARS:
        raise Refused(f"its summary is longer than {limits.SUMMARY_CHARS} characters")
    return start.strip(), end and end.strip(), summary.strip()
