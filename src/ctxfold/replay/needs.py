"""Estimates what a recorded reply had to see: the names and lines that it took from earlier text.

This is the replay's yardstick, so it shares no code with the policies that it measures.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from ctxfold.core.items import Item
from ctxfold.replay.run import RecordedRun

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


def written(message: Item) -> str:
    """Return a message's text, and the strings in its calls' arguments without JSON's escapes."""
    return "\n".join([message.text, *(text for c in message.calls for _, text in c.strings())])


def readable(message: Item) -> str:
    return "\n".join(filter(None, [written(message), message.reasoning]))


class Needs:
    """A run's needs, worked out once for all strategies.

    A reply needs only what the recorded agent could see when it wrote that reply.
    """

    def __init__(self, run: RecordedRun) -> None:
        self.by_step: list[set[str]] = []
        held: dict[str, set[str]] = {}
        history: list[set[str]] = []
        seen = Counter[str]()
        always_shown = mentions(run.system)

        def see(messages: Iterable[Item]) -> None:
            for text in map(readable, messages):
                if text not in held:
                    held[text] = mentions(text)
                history.append(held[text])
                seen.update(held[text])

        for step in run.steps:
            while step.kept is not None and len(history) > step.kept:
                seen.subtract(history.pop())
            see(step.inputs)
            used = set() if step.is_compaction else mentions(written(step.reply)) - always_shown
            self.by_step.append({text for text in used if seen[text] > 0})
            see([step.reply, *step.results])
        self._wanted = set[str]().union(*self.by_step)
        self._by_text = {text: found & self._wanted for text, found in held.items()}
        self._by_message: dict[Item, set[str]] = {}

    def held_by(self, message: Item) -> set[str]:
        """Return the strings in a message that some reply needs."""
        if message not in self._by_message:
            text = readable(message)
            if text not in self._by_text:
                self._by_text[text] = mentions(text) & self._wanted
            self._by_message[message] = self._by_text[text]
        return self._by_message[message]

    def sources(self, lacked: set[str], messages: Sequence[Item]) -> dict[Item, set[str]]:
        """Return a few of the messages that hold all of `lacked`, each with its share of it."""
        holders = [message for message in reversed(messages) if self.held_by(message) & lacked]
        chosen: dict[Item, set[str]] = {}
        while lacked:
            best = max(holders, key=lambda message: len(self.held_by(message) & lacked))
            chosen[best] = self.held_by(best) & lacked
            lacked = lacked - chosen[best]
        return chosen


class Sight:
    """Follows which needed strings one strategy's requests show."""

    def __init__(self, needs: Needs) -> None:
        self._needs = needs
        self._visible = Counter[str]()
        self.hidden_since: dict[str, int] = {}
        """For a string that was once shown, the latest request from which it was missing."""

    def update(self, gone: Sequence[Item], new: Sequence[Item], request: int) -> None:
        for message in new:
            self._visible.update(self._needs.held_by(message))
        for message in gone:
            held = self._needs.held_by(message)
            self._visible.subtract(held)
            self.hidden_since.update({text: request for text in held if not self._visible[text]})

    def lacked_by(self, step: int) -> set[str]:
        return {text for text in self._needs.by_step[step] if self._visible[text] <= 0}
