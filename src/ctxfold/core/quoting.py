"""How our own text is labelled, and how other text is quoted inside it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable

from ctxfold.core.items import Call, Item
from ctxfold.core.tokens import estimate, prefix_length

MARK = "[ctxfold:"
"""Starts every line that we put into a tool result."""
CUT = "…"
"""Stands where a note leaves something out."""
_TICKS = re.compile("```+")
_MIDDLE_MARKER_TOKENS = 40


def heading(text: str) -> str:
    """Return a note's first line. Notes travel as user messages, so each disowns that role."""
    return f"[ctxfold, not the user: {text}]"


def fence(text: str) -> str:
    """Quote `text` unchanged, between fences that are longer than any run of ticks in it."""
    runs = _TICKS.findall(text) if "`" in text else ()
    ticks = "`" * (max(map(len, runs), default=2) + 1)
    return f"{ticks}\n{text}\n{ticks}"


def inline(line: str) -> str:
    """Quote one line unchanged, between more ticks than any run of them in it."""
    if "`" not in line:
        return f"`{line}`"
    ticks = "`" * (max(map(len, re.findall("`+", line))) + 1)
    return f"{ticks} {line} {ticks}"


def one_line(text: str, length: int) -> str:
    line = " ".join(text[: 4 * length].split())
    return line if len(line) <= length and len(text) <= 4 * length else line[:length] + "…"


def printable(line: str) -> str:
    """Spell out whatever could drive a terminal, or could not be encoded for it."""
    return "".join(c if c.isprintable() or c == "\t" else ascii(c)[1:-1] for c in line)


def describe_call(call: Call, length: int = 60) -> str:
    """Name a call in a few words: its tool and the start of its arguments."""
    given = call.parsed()
    values = given.values() if isinstance(given, dict) else ()
    numbers = [str(value) for value in values if type(value) in (int, float)]
    words = " ".join([*(text[: 4 * length] for _, text in call.strings()), *numbers])
    return f"{one_line(call.name, 64)} {one_line(words, length)}".rstrip()


def describe_media(item: Item) -> str:
    """Count a message's media by kind, as in "2 images and 1 document"."""
    counts = Counter(media.kind for media in item.media)
    return " and ".join(f"{count} {kind}{'s' * (count > 1)}" for kind, count in counts.items())


def speaker(item: Item) -> str:
    if item.role == "result":
        tool = f" of {one_line(item.answers.name, 64)}" if item.answers else ""
        return f"{'error' if item.failed else 'result'}{tool}"
    if item.role == "user" and item.source == "agent":
        return "another agent"
    return f"host ({item.source})" if item.role == "host" else item.role


def whole_text(item: Item) -> str:
    """Return all the text of a message: for anything but the assistant's, exactly its own."""
    if not (item.calls or item.reasoning or item.enclosed):
        return item.text
    if item.role == "result":  # only a program read it
        return item.enclosed
    parts = [f"(reasoning)\n{item.reasoning}\n(end of reasoning)"] if item.reasoning else []
    parts += [item.text] if item.text else []
    parts += [f"(enclosed)\n{item.enclosed}\n(end of enclosed)"] if item.enclosed else []
    return "\n".join(parts + [f"(call) {call.name} {call.arguments}" for call in item.calls])


def quote(items: Iterable[Item]) -> str:
    """Render messages as a transcript in which no text can pass for another speaker's."""
    return "\n".join(
        f"{item.ref} {speaker(item)}{' (with parts that are not text)' * bool(item.media)}:"
        f"\n{fence(whole_text(item))}"
        for item in items
    )


def without_middle(text: str, tokens: int, ref: str, recall: str) -> str:
    """Shorten `text` to about `tokens`. Keep both ends, and name the tool that has the rest."""
    if estimate(text) <= tokens:
        return text
    half = max(tokens - _MIDDLE_MARKER_TOKENS, 0) // 2
    head = text[: prefix_length(text, half)]
    tail = text[len(text) - prefix_length(text[: -6 * half - 1 : -1], half) :]
    if (newline := head.rfind("\n")) > len(head) // 2:
        head = head[:newline]
    if 0 <= (newline := tail.find("\n")) < len(tail) // 2:
        tail = tail[newline + 1 :]
    gap = len(text) - len(head) - len(tail)
    marker = f"{MARK} {gap} characters left out to fit; {recall} {ref} with offset {len(head)}]"
    return "\n".join(part for part in (head, marker, tail) if part)
