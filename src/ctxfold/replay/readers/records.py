"""Splits text into JSON values: one document, or one value a line."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ctxfold.replay.readers.shapes import Damage
from ctxfold.replay.readers.unpack import read_text

MAX_DEPTH = 100
TOO_DEEP = f"the JSON is nested more than {MAX_DEPTH} levels deep"

VALUE_START = re.compile(r"[^\s\ufeff]")
"""Files joined with `cat` keep their byte order marks in the middle."""
BANNER = re.compile(r"\ufeff?Exporting session: ses_\w+")
"""Some versions of `opencode export` print this before the JSON."""
SPANS_LINES = re.compile(r"\[|[^\n]*\n[ \t\"]")


class Record(NamedTuple):
    line: int
    value: Any


def read_document(path: Path) -> Any:
    """Return the first value in a file that belongs to a log. Damage names that file."""
    try:
        return next((record.value for record in read_records(read_text(path, []), [])), None)
    except Damage as damage:
        raise Damage(f"{path.name}: {damage}") from damage


def read_records(text: str, notices: list[str]) -> Iterator[Record]:
    decoder = json.JSONDecoder()
    text = text[banner.end() :] if (banner := BANNER.match(text)) else text
    line, counted, end = 1, 0, 0
    while found := VALUE_START.search(text, end):
        start, is_first = found.start(), end == 0
        line += text.count("\n", counted, start)
        counted = start
        try:
            value, end = decoder.raw_decode(text, start)
        except RecursionError:
            raise Damage(TOO_DEEP, line=line) from None
        except ValueError as error:
            if is_first or not _is_torn(text, start):
                raise _syntax_damage(error, text, start, line) from error
            notices.append(f"line {line}, the last, is torn and was passed over")
            return
        if _is_too_deep(value):
            raise Damage(TOO_DEEP, line=line)
        yield Record(line, value)


def _is_torn(text: str, start: int) -> bool:
    """A crash leaves the start of a record, or zero bytes, alone on the last line."""
    rest = text[start:].rstrip()
    return text[start - 1] in "\r\n" and rest[0] in "{[\0" and "\n" not in rest


def _syntax_damage(error: ValueError, text: str, start: int, line: int) -> Damage:
    if not isinstance(error, json.JSONDecodeError):
        return Damage("a number is too long", line=line)
    # In JSONL the parser may only notice on the next line that this one stopped short.
    if error.lineno != line and not SPANS_LINES.match(text, start):
        return Damage("the JSON record is cut short", line=line)
    reason = error.msg.removesuffix(" at")
    return Damage(f"this is not valid JSON ({reason} at column {error.colno})", line=error.lineno)


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        holders = [item for item in level if isinstance(item, (dict, list))]
        if not holders:
            return False
        level = [child for h in holders for child in (h.values() if isinstance(h, dict) else h)]
    return True
