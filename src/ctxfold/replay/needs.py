"""Estimates what a recorded reply had to see: the names and lines that it took from earlier text.

This is the replay's yardstick, so it shares no code with the policies that it measures.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from ctxfold.core.items import Call
from ctxfold.replay.run import Message, Run

SHORTEST_NAME = 8
SHORTEST_LINE = 16
"""Anything shorter a model may well write unaided."""

TERM = re.compile(rf"[\w./-]{{{SHORTEST_NAME},}}", re.ASCII)
IDENTIFIER = re.compile(rf"\w{{{SHORTEST_NAME},}}", re.ASCII)
NOT_A_WORD = re.compile(r"[a-z][A-Z]|[_\d]")
EXTENSION = re.compile(r"\w\.[A-Za-z]{1,5}$")
MARGIN = re.compile(r"\s*(?:\S{0,200}?\d+[:\t→|-])?[+-]?")
"""What listings, searches and diffs print before a line."""


def mentions(text: str) -> set[str]:
    """Return the identifiers, file paths and lines in `text`, without their margins."""
    found: set[str] = set()
    for term in set(TERM.findall(text)):
        found.update(name for name in IDENTIFIER.findall(term) if NOT_A_WORD.search(name))
        if "/" in term and EXTENSION.search(path := term.rstrip(".")):
            # One file is written with many different prefixes.
            found.add("/".join(path.split("/")[-2:]))
    for line in text.split("\n"):
        if len(line) >= SHORTEST_LINE and (margin := MARGIN.match(line)):
            bare = line[margin.end() :].strip()
            if len(bare) >= SHORTEST_LINE:
                found.add(bare)
    return found


def written(message: Message) -> str:
    """Return a message's text, and the strings in its calls' arguments without JSON's escapes."""
    calls = (Call(c["id"], **c["function"]) for c in message.get("tool_calls", ()))
    return "\n".join([message["content"], *(text for c in calls for _, text in c.strings())])


def readable(message: Message) -> str:
    return "\n".join(filter(None, [written(message), message.get("reasoning_content")]))


class Needs:
    """A run's needs, worked out once for all strategies."""

    def __init__(self, run: Run) -> None:
        self.by_step: list[set[str]] = []
        held: dict[str, set[str]] = {}
        seen: set[str] = set()

        def see(messages: Iterable[Message]) -> None:
            for text in map(readable, messages):
                if text not in held:
                    held[text] = mentions(text)
                    seen.update(held[text])

        for step in run.steps:
            see(step.inputs)
            self.by_step.append(mentions(written(step.reply)) & seen)
            see([step.reply, *step.results])
        self._wanted = set[str]().union(*self.by_step)
        self._held = {text: found & self._wanted for text, found in held.items()}

    def held_by(self, message: Message) -> set[str]:
        """Return the strings in a message that some reply needs."""
        text = readable(message)
        if text not in self._held:
            self._held[text] = mentions(text) & self._wanted
        return self._held[text]


class Sight:
    """Follows which needed strings one strategy's requests show, and where the others stood."""

    def __init__(self, needs: Needs) -> None:
        self._needs = needs
        self._visible = Counter[str]()
        self._latest: dict[str, int] = {}

    def note(self, position: int, message: Message) -> None:
        """Take in a recorded message at its position in the history."""
        self._latest.update(dict.fromkeys(self._needs.held_by(message), position))

    def update(self, gone: Sequence[Message], new: Sequence[Message]) -> None:
        for message in gone:
            self._visible.subtract(self._needs.held_by(message))
        for message in new:
            self._visible.update(self._needs.held_by(message))

    def to_recall(self, step: int, history: Sequence[Message]) -> list[int]:
        """Return the positions of a few messages that hold all that the step needs and lacks."""
        lost = {text for text in self._needs.by_step[step] if self._visible[text] <= 0}
        sources = {
            at: self._needs.held_by(history[at]) for at in map(self._latest.__getitem__, lost)
        }
        chosen = []
        while lost:
            _, best = max((len(held & lost), at) for at, held in sources.items())
            chosen.append(best)
            lost -= sources.pop(best)
        return sorted(chosen)
