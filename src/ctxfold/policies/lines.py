"""Takes apart a line of tool output, which may carry a path and a line number before its text."""

from __future__ import annotations

import re
from typing import NamedTuple

_GUTTER = r"[ \t]*+(?:([\w./-]{1,200})[:-])?([0-9]{1,9})[→\t:|-]"
_NUMBERED = re.compile(_GUTTER)
_CONTENTS = re.compile(rf"^(?:{_GUTTER.replace('([', '(?:[')})?(.*)", re.MULTILINE)
MARGIN = " \t+-"
"""Indentation, and the signs of a diff."""


class Line(NamedTuple):
    path: str | None
    """As `grep` prints it."""
    number: int | None
    content: str
    """The rest, with its indentation."""


def read_line(line: str) -> Line:
    if gutter := _NUMBERED.match(line):
        return Line(gutter[1], int(gutter[2]), line[gutter.end() :])
    return Line(None, None, line)


def contents(text: str) -> list[str]:
    """Return the `content` of every line, at a tenth of the cost of reading each."""
    return _CONTENTS.findall(text)
