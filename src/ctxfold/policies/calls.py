"""What can be told about a tool call without knowing the tool."""

from __future__ import annotations

import re
import string
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from ctxfold.core.items import Call
from ctxfold.core.quoting import one_line

_LONGEST_SHORT = 400
_OPENING = 200
_WORD = string.ascii_letters + string.digits + "_"
_MOST_PATHS = 8
_LONGEST_REMEMBERED = 2_000
_COMMAND_KEYS = ("command", "cmd", "commands")
_PATH = re.compile(
    r"(?<![\w./~@-])(?:[\w.~@-]{0,80}/){0,24}\.?[\w-][\w.-]{0,80}\.[A-Za-z]\w{0,4}(?![\w./\\(-])"
)
_PATH_KEY = re.compile(r"path$|file(?:_?name)?$", re.IGNORECASE)
PATCHED_FILE = re.compile(
    r"^(?:\*\*\* (?:Add|Update|Delete) File: |\*\*\* Move to: |\+\+\+ (?:b/)?)(\S[^\t\n]*)", re.M
)
"""A line of a patch that names a file, in OpenAI's format or in a unified diff."""

_NAME_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_READS = re.compile(
    r"(?:\w+ )?(?:search|fetch|snapshot|screenshot|grep)|open(?: file)?"
    r"|(?:read|get|list|search|grep|glob|find|view|ls|cat|fetch|show|describe|lookup|recall)\b.*"
)
_MAY_WRITE = re.compile(
    r"\b(?:and|or|add|clear|create|delete|edit|remove|replace|save|set|update|write)\b"
)
_QUOTED = re.compile(r"""'[^']*'|"(?:[^"\\`$]|\\.|\$(?!\())*"|\d?>\s*/dev/null|2>&1""")
_READING_COMMAND = re.compile(
    r"\s*(?:$|(?:cd|cat|ls|head|tail|grep|egrep|rg|nl|wc|pwd|tree|stat|file|which|echo|printf|cut"
    r"|tr|jq|diff|du|view)(?:\s|$)"
    r"|sed -n\b(?!.* (?:-i|--in-place))|sort\b(?!.* -o)|find\b(?!.* -(?:delete|exec|ok|fprint))"
    r"|git (?:-C \S+ |--no-pager )*(?:status|diff|log|show|grep|blame|ls-files|rev-parse)\b)"
)


class Arguments(NamedTuple):
    short: list[str]
    """The strings of one line: paths, commands, patterns."""
    long: list[tuple[str, str]]
    """The others, each with its key: what the call writes, runs or replaces."""
    paths: tuple[str, ...]
    """The files that it seems to be about, as it spells them."""
    command: str
    """The shell command that it runs, if any."""
    only_reads: bool
    """It surely changes nothing. A call that we cannot judge counts as changing something."""

    @property
    def files(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(map(file_name, self.paths)))


def read_arguments(call: Call) -> Arguments:
    return (_remembered if len(call.arguments) <= _LONGEST_REMEMBERED else _just_read)(call)


def _read(call: Call) -> Arguments:
    strings = [(key, text) for key, text in call.strings() if text]
    long = [(key, text) for key, text in strings if is_long(text)]
    short = [text for _, text in strings if not is_long(text)]
    words = [text for key, text in strings if key in _COMMAND_KEYS]
    is_wrapped = len(words) == 3 and words[1] in ("-c", "-lc")  # ["bash", "-lc", "ls"]
    command = words[2] if is_wrapped else " ; ".join(words)
    paths = tuple(dict.fromkeys(_paths(strings, command)))[:_MOST_PATHS]
    posts = any(key == "method" and text.upper() != "GET" for key, text in strings)
    return Arguments(short, long, paths, command, not posts and _only_reads(call.name, command))


_remembered = lru_cache(maxsize=1_024)(_read)
_just_read = lru_cache(maxsize=1)(_read)
"""A long call is asked about several times in a row, and is too large to remember for longer."""


def is_long(text: str) -> bool:
    return "\n" in text or len(text) > _LONGEST_SHORT


def is_command_key(key: str) -> bool:
    return key in _COMMAND_KEYS


def file_name(path: str) -> str:
    return path.replace("\\", "/").rstrip("/").rpartition("/")[2]


def tool_name(call: Call) -> str:
    return one_line(call.name, 64)


def name_words(name: str) -> str:
    """Spell a tool's name as words, without its server: `mcp__mail__sendDraft` is "send draft"."""
    return " ".join(_NAME_WORD.findall(name.rpartition("__")[2])).lower()


def _paths(strings: list[tuple[str, str]], command: str) -> Iterator[str]:
    patched = [path for _, text in strings if "\n" in text for path in PATCHED_FILE.findall(text)]
    if named := [text for key, text in strings if _PATH_KEY.search(key) and not is_long(text)]:
        yield from named
    elif patched:
        yield from patched
    else:
        # A script has no argument for its file, but names it near the start.
        for text in [command] if command else [text for _, text in strings[:_MOST_PATHS]]:
            yield from _PATH.findall(text[:_OPENING].rstrip(_WORD) if is_long(text) else text)


def _only_reads(name: str, command: str) -> bool:
    if not command:
        words = name_words(name)
        return bool(_READS.fullmatch(words)) and not _MAY_WRITE.search(words)
    if len(command) > _LONGEST_REMEMBERED:
        return False
    bare = _QUOTED.sub("", command)
    if re.search(r"[>`]|[$<]\(|<<", bare):
        return False
    return all(map(_READING_COMMAND.match, re.split(r"[;&|\n]", bare)))
