"""What can be told about a tool call without knowing the tool."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from ctxfold.core.items import Call
from ctxfold.core.quoting import one_line

_LONGEST_SHORT = 400
_OPENING = 200
_MOST_FILES = 4
_LONGEST_REMEMBERED = 2_000
_GIST = 22
_FILE = re.compile(r"(?<![\w.-])[\w-][\w.-]{0,80}\.[A-Za-z]{1,5}(?![\w./\\(-])")
_OUTER_FOLDERS = re.compile(r"(?<![\w.~/-])[\w.~@/-]*/(?=[\w.-]+/[\w.-])")


class Arguments(NamedTuple):
    short: list[str]
    """The strings of one line: paths, commands, patterns."""
    long: list[tuple[str, str]]
    """The others, each with its key: what the call writes, runs or replaces."""
    files: tuple[str, ...]
    """The files that it seems to be about, without their folders."""


def read_arguments(call: Call) -> Arguments:
    return (_remembered if len(call.arguments) <= _LONGEST_REMEMBERED else _read)(call)


def _read(call: Call) -> Arguments:
    short, long = [], []
    for key, text in call.strings():
        if "\n" in text or len(text) > _LONGEST_SHORT:
            long.append((key, text))
        elif text:
            short.append(text)
    # A patch or a script has no argument for its file, but names it near the start.
    openings = [text[:_OPENING] for _, text in long] if len(short) + len(long) <= 2 else []
    texts = short + openings
    paths = [text for text in texts if "/" in text] or texts
    files = dict.fromkeys(_FILE.findall(" ".join(paths[:_MOST_FILES])))
    return Arguments(short, long, tuple(files)[:_MOST_FILES])


_remembered = lru_cache(maxsize=256)(_read)


def tool_name(call: Call) -> str:
    return one_line(call.name, 64)


def gist(call: Call) -> str:
    """Say in a few words, on one line, what a call was about."""
    short, long, files = read_arguments(call)
    if long and files:
        return " ".join(files)
    first = short[0] if short else long[0][1] if long else ""
    words = one_line(_OUTER_FOLDERS.sub("", first[:_LONGEST_SHORT]), _LONGEST_SHORT)
    if len(words) <= _GIST:
        return words if not files or files[0] in words else f"{words} {files[0]}"
    if not files or files[0] in words[:_GIST]:
        return f"{words[:_GIST]}…"
    opening = words.split(" ", 1)[0]
    return files[0] if files[0] in opening else f"{opening[:_GIST]}… {files[0]}"
