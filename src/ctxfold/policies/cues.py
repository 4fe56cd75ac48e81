"""The wording by which a tool's output complains, or gives its verdict."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple


class Cue(NamedTuple):
    pattern: re.Pattern[str]
    hints: tuple[str, ...]
    """In lower case. Each match holds one of them, and they are far quicker to look for."""

    def rows(self, lines: Sequence[str]) -> Iterator[int]:
        """Yield the index of each line that matches, in no particular order."""
        text, tried = "\n".join([*lines, ""]).lower(), set[int]()
        for hint in self.hints:
            row = start = 0
            while (found := text.find(hint, start)) >= 0:
                row += text.count("\n", start, found)
                start = text.index("\n", found)
                if row not in tried and self.pattern.search(lines[row]):
                    yield row
                tried.add(row)


def _hints(*words: str) -> tuple[str, ...]:
    """Leave out each word that holds another."""
    return tuple(w for w in dict.fromkeys(words) if not any(o in w and o != w for o in words))


_COMPLAINTS = (
    *("error", "errors", "fail", "fails", "failed", "failure", "failures", "exception", "panic"),
    *("fatal", "denied", "declined", "refused", "rejected", "forbidden", "unauthorised"),
    *("unauthorized", "invalid", "not found", "no such", "cannot", "could not", "unable to"),
    *("timed out", "conflict", "unavailable", "aborted"),
)
_SIGNS = ("✗", "✘", "❌", "错误", "失败")
TROUBLE = Cue(
    re.compile(
        rf"(?i:(?<![\w/.-])(?<!\b0 )(?<!\bno )(?:{'|'.join(_COMPLAINTS)})\b"
        r"""(?![/.-]\w|"?[:=] ?(?:null|none|false|0\b|\[]|"")))"""
        r"|[a-z](?:Error|Exception):|^[ \t]*+[\w./-]{1,200}\.\w{1,5}:[0-9]+:(?:[0-9]+:)? \S"
        rf"|^E  |{'|'.join(_SIGNS)}",
        re.MULTILINE,
    ),
    _hints(*_COMPLAINTS, *_SIGNS, "e  ", *(f":{digit}" for digit in range(10))),
)

_FIELDS = (
    *("status", "state", "success", "ok", "result", "outcome", "error", "message", "reason"),
    "exit_code",
)
_COUNTED = (
    *("passed", "failed", "test", "tests", "error", "errors", "issue", "issues", "file changed"),
    *("files changed", "row", "rows"),
)
VERDICT = Cue(
    re.compile(
        rf"""(?i)(?<![\w-])["']?(?:{"|".join(_FIELDS)})["']?"""
        r""" ?[:=] ?(?:"[^"\n]{0,120}"|[\w.-]{1,40})"""
        rf"|\b\d+ (?:{'|'.join(_COUNTED)})\b|^ok\b|^PASS\b"
    ),
    _hints(*_FIELDS, *_COUNTED, "pass"),
)
