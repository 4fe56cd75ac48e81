"""Takes apart a line of tool output, which may carry a path and a line number before its text."""

from __future__ import annotations

import re
from typing import NamedTuple

GUTTER = re.compile(r"[ \t]*+(?:([\w./-]{1,200})[:-])?([0-9]{1,9})[→\t:|-]")
DEFINITION = re.compile(
    rf"(?:{GUTTER.pattern})?[ \t+]*+"
    r"(?P<head>(?:(?:pub|export|async|public|private|static|default) )*"
    r"(?:def|class|func|fn|function|type|struct|impl|interface) )"
)
"""A line that opens a function or a type, in most languages."""
MARGIN = " \t+-"
"""Indentation, and the signs of a diff."""
_FIRST_NUMBER_TO_KEEP = 1_000
"""From here on a leading number may be a year, a port or an id, and is never left to counting."""


class Line(NamedTuple):
    path: str | None
    """As `grep` prints it."""
    number: int | None
    content: str
    """The rest, with its indentation."""


def read_line(line: str) -> Line:
    if gutter := GUTTER.match(line):
        return Line(gutter[1], int(gutter[2]), line[gutter.end() :])
    return Line(None, None, line)


def bare(line: str) -> str:
    """Return a line without its path, number, sign and indentation."""
    gutter = GUTTER.match(line)
    return line[gutter.end() if gutter else 0 :].lstrip(MARGIN).rstrip()


def repeated_lines(new: list[str], row: int, old: list[str], at: int) -> int:
    """Count the lines from `row` that a reader can rebuild exactly from the first and `old[at:]`.

    Either they are equal, or each differs just as the first does: by a number that counts up, a
    sign, or a change of indentation.
    """
    most, equal = min(len(new) - row, len(old) - at), 0
    while equal < most and new[row + equal] == old[at + equal]:
        equal += 1
    if equal:
        return equal
    first, model = read_line(new[row]), read_line(old[at])
    if first.content.lstrip(MARGIN) != model.content.lstrip(MARGIN):
        return 0
    added, removed = _change_of_margin(first.content, model.content)
    signs = " \t-" if "-" in model.content[:removed] else " \t+"
    same_margin = not (added or removed) and (first.number is None) == (model.number is None)
    gutter = new[row][: len(new[row]) - len(first.content)]
    for count in range(1, most):
        original = read_line(old[at + count]).content
        rest, number = original[removed:], (first.number or 0) + count
        if (
            (gutter and number >= _FIRST_NUMBER_TO_KEEP)
            or new[row + count] != _renumbered(gutter, number) + added + rest
            or original[:removed].strip(signs)
            # Under another margin, a list's dash could be taken for the sign of a diff.
            or (not same_margin and rest.lstrip().startswith(("+", "-")))
        ):
            return count
    return most


def _renumbered(gutter: str, number: int) -> str:
    """Return a gutter with another number, aligned to the right if the given one is."""
    if not (match := GUTTER.match(gutter)):
        return ""
    changed = f"{gutter[: match.start(2)]}{number}{gutter[-1]}"
    return changed.lstrip(" ").rjust(len(gutter)) if gutter.startswith(" ") else changed


def _change_of_margin(new: str, old: str) -> tuple[str, int]:
    """Return what starts `new` alone, and how many characters start `old` alone."""
    shared, most = len(new.lstrip(MARGIN)), min(len(new), len(old))
    while shared < most and new[~shared] == old[~shared]:
        shared += 1
    return new[: len(new) - shared], len(old) - shared
