"""Writes the entry that stands for a folded call: its ref, its tool and arguments, its outcome.

    [m0012 issue_refund] order_id=88213 amount=249.99 → `{"error": "card_declined"}`
    [m0014 bash]
      pytest -q
      → FAILED, exit 1: … `FAILED test_pay.py::test_refund - assert 90 == 100` …

Whatever stands between backticks is the tool's output, byte for byte. "…" marks a cut.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from ctxfold.core.items import Call, Item
from ctxfold.core.protection import is_plan
from ctxfold.core.quoting import CUT, describe_media, fence, inline, one_line
from ctxfold.core.surface import Surface
from ctxfold.policies.calls import (
    PATCHED_FILE,
    is_command_key,
    read_arguments,
    tool_name,
)
from ctxfold.policies.outcomes import Boilerplate, Outcome, Quote, read_outcome, without_timings
from ctxfold.policies.revisions import Revisions, edit_texts, is_patch

# All sizes are in characters.
_SHORT_RESULT = 400
_SHORT_OLD_READ = 160
_ENDING = 200
_ENDING_OF_FAILURE = 440
_OUTDATED_ENDING = 80
_ARGUMENT = 240
_OLD_READ_ARGUMENT = 80
_TEXT_ARGUMENT = 70
_ALL_ARGUMENTS = 640
_ON_ONE_LINE = 48
_WORTH_A_BACK_REFERENCE = 40
_WORTH_ABBREVIATING = 14
_OLD = 60
"""Messages. From this age on, a call that only read is told more briefly."""
_SAYS_HOW_TO_RUN = re.compile(r"yield_time_ms|max_output_tokens")
_BESIDE_COMMAND = re.compile(
    r"description|explanation|justification|prefix_rule|timeout\w*|login|tty"
)
"""Left out beside a shell command. For another tool these may be the very thing it sets."""
_FOLDER_KEYS = frozenset({"workdir", "cwd", "working_directory"})
_ABSOLUTE_PATH = re.compile(r"(?<![\w./:~@…-])(?:/[\w.@+-]+){3,}")


class Entries:
    """Writes the entries of one fold, oldest first. A later one may lean on an earlier one."""

    def __init__(self, surface: Surface, items: Sequence[Item], revisions: Revisions) -> None:
        """`items` are the messages from which to learn what each tool always says."""
        self._surface, self._boilerplate, self._revisions = surface, Boilerplate(items), revisions
        self._folders: dict[str, str] = {}
        """Each folder that an entry has spelled out, by its last name; "" if two share that."""
        self._paths: set[str] = set()
        self._workdir = ""
        self._first_to_say: dict[tuple[str, str], str] = {}

    def outcome(self, result: Item) -> Outcome:
        assert result.answers
        if (
            result in self._revisions.by_result
            and " " not in read_arguments(result.answers).command
        ):
            # An editor's confirmation is all that it has to say, however often it says it.
            return read_outcome(result).without_listing()
        return read_outcome(result, self._boilerplate.of(result.answers.name))

    def write(self, result: Item) -> str:
        call = result.answers
        assert call
        is_old = len(self._surface.transcript) - result.number > _OLD
        only_reads = read_arguments(call).only_reads
        longest = _OLD_READ_ARGUMENT if is_old and only_reads else _ARGUMENT
        label = f"[{result.ref} {tool_name(call)}]"
        is_earlier = self._surface.latest.get(f"tool:{call.name}", 0) > result.number
        if is_plan(call) and is_earlier and not result.failed:
            return f"{label} (a later plan replaced this one)"
        main, rest = self._arguments(call, longest)
        outcome = self._outcome(result, call, is_old)
        if replacing := self._revisions.replacing(result):
            outcome += f" (its text was later changed by {replacing.ref})"
        is_command = " " in read_arguments(call).command
        if "\n" not in main and (CUT in main or (len(main) <= _ON_ONE_LINE and not is_command)):
            return " ".join(filter(None, [label, main, rest, outcome]))
        lines = [label, *main.split("\n"), " ".join(filter(None, [rest, outcome]))]
        return "\n  ".join(filter(None, lines))

    def _arguments(self, call: Call, longest: int) -> tuple[str, str]:
        """Return the first argument if that is text, and the others with their keys."""
        given, arguments = call.parsed(), read_arguments(call)
        paths, command = arguments.paths, arguments.command
        if not isinstance(given, dict):
            return self._text(given if isinstance(given, str) else call.arguments, longest), ""
        main, others = "", []
        old, new = edit_texts(call)
        # An edit is told by its first new line or, if it only deletes, by the first that went.
        contrast = (old if _first_new_line(new, old) else new) if old else None
        for key, value in given.items():
            if _SAYS_HOW_TO_RUN.fullmatch(key) or (
                " " in command and _BESIDE_COMMAND.fullmatch(key)
            ):
                continue
            if key in _FOLDER_KEYS and isinstance(value, str):
                if value == self._workdir:
                    continue
                self._workdir = value
            if is_command_key(key) and " " in command:
                main = self._text(command, longest)
            elif isinstance(value, str) and is_patch(value):
                main = "\n".join(self._patch(value))
            elif isinstance(value, str) and value in paths and not main:
                main = self._abbreviated(value)
            elif not (key == "replace_all" and value is False):
                others.append(f"{one_line(key, 40)}={self._value(value, contrast, longest)}")
        return main, _within(others, _ALL_ARGUMENTS)

    def _value(self, value: Any, contrast: str | None, longest: int) -> str:
        """Write an argument. A long text is told by its first line that `contrast` lacks."""
        if not isinstance(value, str):
            text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
            return _both_ends(text, longest)
        if "\n" in value.strip() and (contrast is not None or len(value) > longest):
            size = f"({_count(len(value.splitlines()), 'line')})"
            opening = _first_new_line(value, contrast or "")
            return f'"{opening[:_TEXT_ARGUMENT]}{CUT}" {size}' if opening else size
        text = _both_ends(self._abbreviated(value), longest)
        return text if re.fullmatch(r"[^\s\"=→]+", text) else f'"{text}"'.replace("\n", " ⏎ ")

    def _text(self, text: str, longest: int) -> str:
        """Keep a command whole if it is short, or else its first lines and its last."""
        lines = [line for line in text.strip().split("\n") if line.strip()]
        if len(text) <= longest or len(lines) <= 2:
            return _both_ends(self._abbreviated("\n".join(lines)), longest)
        top = [_both_ends(self._abbreviated(lines[0]), longest)]
        # A here-document's body is a file's text, which the excerpts keep if it is worth it.
        for line in lines[1:-1] if not re.search(r"<<.*>|>.*<<", lines[0][:400]) else ():
            if len(top) > 1 and sum(map(len, top[1:])) + len(line) > longest // 2:
                break
            top.append(_both_ends(line, longest // 2))
        left_out = len(lines) - len(top) - 1
        top += [f"{CUT} ({_count(left_out, 'more line')})"] if left_out else []
        return "\n".join([*top, _both_ends(lines[-1], longest // 2)])

    def _patch(self, patch: str) -> Iterator[str]:
        headers = [match[0] for match in PATCHED_FILE.finditer(patch)]
        yield from map(self._abbreviated, headers[:12])
        added, removed = (len(re.findall(rf"\n{s}(?!{s}{s} )", patch)) for s in (r"\+", "-"))
        more = f"{len(headers) - 12} more files; " if len(headers) > 12 else ""
        lines = patch.split("\n", 400)[:400]
        new, old = ("\n".join(x[1:] for x in lines if x[:1] == s and x[:3] != 3 * s) for s in "+-")
        first = _first_new_line(new, old)[:_TEXT_ARGUMENT]
        yield f"({more}+{added} -{removed} lines)" + f' adds "{first}{CUT}"' * bool(first)

    def _abbreviated(self, text: str) -> str:
        """Cut each absolute path down to a folder that an earlier entry has spelled out."""

        def shorten(match: re.Match[str]) -> str:
            parts, short = match[0].split("/"), match[0]
            for depth in range(2, len(parts) + 1):
                folder, name = "/".join(parts[:depth]), parts[depth - 1]
                known = self._folders.get(name)
                if known != folder:
                    self._folders[name] = folder if known is None else ""
                elif len(folder) - len(name) >= _WORTH_ABBREVIATING and (
                    depth < len(parts) or "." not in name
                ):
                    short = "/".join([CUT, *parts[depth - 1 :]])
            # A path that is new is spelled out, since the model may have to write it again.
            is_new = match[0] not in self._paths
            self._paths.add(match[0])
            return match[0] if is_new else short

        return _ABSOLUTE_PATH.sub(shorten, text) if len(text) < 10_000 else text

    def _outcome(self, result: Item, call: Call, is_old: bool) -> str:
        outcome, arguments = self.outcome(result), read_arguments(call)
        only_reads, is_empty = arguments.only_reads, not outcome.lines
        # A search that finds nothing exits with 1, which is no failure.
        found_nothing = only_reads and arguments.command and is_empty
        failed = outcome.failed and not (found_nothing and outcome.exit_code in (1, None))
        trouble = failed or (not only_reads and outcome.has_trouble)
        words = ["FAILED"] if failed else []
        if outcome.exit_code or (outcome.exit_code == 0 and not (only_reads or trouble)):
            words.append(f"exit {outcome.exit_code}")
        if result.opaque_tokens or result.enclosed:
            words.append(f"{describe_media(result) or 'content'} not shown")
        elif is_empty:
            words.append("no output")
        is_outdated = self._revisions.repeat_of(result) is not None
        whole = _SHORT_OLD_READ if only_reads and is_old and not failed else _SHORT_RESULT
        text, quotes = outcome.text, list[Quote]()
        if not trouble and (earlier := self._earlier_alike(result, call, text, whole)):
            words = [*(words or ["ok"] * outcome.reports_success), f"like {earlier}"]
        elif len(text) <= whole:
            quotes = outcome.whole()
        elif trouble:
            quotes = outcome.ending(_ENDING if is_old and is_outdated else _ENDING_OF_FAILURE)
        elif not only_reads:
            quotes = outcome.ending(_OUTDATED_ENDING if is_outdated else _ENDING)
        else:
            words.append(_count(outcome.lines[-1][0] - outcome.lines[0][0] + 1, "line"))
            quotes = [] if is_old or is_outdated else outcome.glimpse(_ENDING)
            if self._revisions.replaced_rows(result, "\n".join(each.text for each in quotes)):
                quotes = []
        if quotes and only_reads and not failed and (caveat := self._revisions.caveat(result)):
            words.append(caveat)
        return _joined(["→", ", ".join(words) + ":" * bool(words and quotes), *_quoted(quotes)])

    def _earlier_alike(self, result: Item, call: Call, text: str, longest: int) -> str:
        """Return the first entry with the same result, but for the file's name and the timings."""
        if not _WORTH_A_BACK_REFERENCE < len(text) <= longest:
            return ""
        for path in read_arguments(call).paths:
            text = text.replace(path, "")
        first = self._first_to_say.setdefault((call.name, without_timings(text)), result.ref)
        return "" if first == result.ref else first


def _quoted(quotes: list[Quote]) -> list[str]:
    parts: list[str] = []
    for text, cut_before, cut_after in quotes:
        if cut_before and parts[-1:] != [CUT]:
            parts.append(CUT)
        parts.append(f"\n{fence(text)}\n" if "\n" in text else inline(text))
        parts += [CUT] * cut_after
    return parts


def _joined(parts: list[str]) -> str:
    """Join with spaces, except where a fence begins or ends its line."""
    parts = [part for part in parts if part]
    joined = parts[:1]
    for before, part in pairwise(parts):
        joined.append(part if before.endswith("\n") or part.startswith("\n") else f" {part}")
    return "".join(joined).rstrip("\n")


def _first_new_line(text: str, old: str) -> str:
    known = {line.strip() for line in old.split("\n")}
    lines = (line.strip() for line in text.split("\n", 200))
    return next((line for line in lines if len(line) > 8 and line not in known), "")


def _both_ends(text: str, longest: int) -> str:
    if len(text) <= longest:
        return text
    return f"{text[: longest * 2 // 3]} {CUT} {text[-(longest // 3) :]}"


def _within(arguments: list[str], longest: int) -> str:
    """Join arguments. If they are too many, the longest are the ones left out."""
    kept, room = set(), longest
    for at in sorted(range(len(arguments)), key=lambda at: len(arguments[at])):
        if (room := room - len(arguments[at])) >= 0:
            kept.add(at)
    shown = [argument for at, argument in enumerate(arguments) if at in kept]
    if len(kept) < len(arguments):
        shown.append(f"({_count(len(arguments) - len(kept), 'more argument')})")
    return " ".join(shown)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
