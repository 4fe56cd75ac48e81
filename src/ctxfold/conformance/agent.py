"""The scripted model and its one tool. The model knows the fact only while a request shows it."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from ctxfold.conformance.scenarios import Scenario
from ctxfold.context import SummaryRequest
from ctxfold.core.items import Json

LABEL = "release code"
FACT = f"{LABEL} QX-7f3a-91c4-e2b8"
QUESTION = f"What is the {LABEL}?"
PAGES = 16
_FACT = re.compile(rf"{LABEL} QX[\w-]+")
_OFFER = re.compile(r'\{"startRef[^}]*\}')
_HIT = re.compile(r"^(m\d+) result", re.MULTILINE)


class Move(NamedTuple):
    text: str = ""
    tool: str = ""
    arguments: Any = None


def read_page(scenario: Scenario, number: int) -> str:
    lines = [f"page {number} line {line}: nothing to report here" for line in range(40)]
    if number == 0 and scenario.source != "user":
        lines[20] = FACT
    return "\n".join(lines)


def task(scenario: Scenario) -> str:
    return "Read every page." + f" Always use the {FACT}." * (scenario.source == "user")


@dataclass(slots=True)
class Prober:
    """It remembers only what it has done, as a model would from its summaries."""

    scenario: Scenario
    tools: frozenset[str]
    pages: int = 0
    asked: bool = False
    last_tool: str = ""

    def reply(self, messages: list[Json]) -> Move:
        reply = self._answer(messages) if self.asked else self._work(messages)
        self.last_tool = reply.tool
        return reply

    def summarize(self, request: SummaryRequest) -> str:
        if self.scenario.summary == "fails":
            raise ConnectionError("the summariser is down")
        return self._summary(request.messages)

    def _summary(self, messages: list[Json]) -> str:
        fact = "" if self.scenario.summary == "omits" else _visible_fact(messages)
        return f"Pages were read. {fact}".strip()

    def _work(self, messages: list[Json]) -> Move:
        if self.scenario.saves_note and "notes" in self.tools and self._has_read_first_page():
            return Move("", "notes", {"action": "write", "text": _visible_fact(messages)})
        if offer := _OFFER.search(messages[-1]["content"]):
            span = json.loads(offer[0]) | {"summary": self._summary(messages)}
            return Move("", "compress", {"topic": "pages", "content": [span]})
        if self.pages == PAGES:
            return Move("I have read every page.")
        states = self.scenario.source == "assistant" and self._has_read_first_page()
        self.pages += 1
        text = f"I found the {_visible_fact(messages)}." if states else ""
        return Move(text, "read", {"page": self.pages - 1})

    def _has_read_first_page(self) -> bool:
        return (self.pages, self.last_tool) == (1, "read")

    def _answer(self, messages: list[Json]) -> Move:
        scenario, result = self.scenario, messages[-1]["content"]
        if scenario.looks_up and "recall" in self.tools:
            if not self.last_tool:
                return Move("", "search_history", {"query": LABEL})
            if self.last_tool == "search_history" and (hit := _HIT.search(result)):
                return Move("", "recall", {"ref": hit[1]})
            return Move(_visible_fact(messages[-1:]) if result == read_page(scenario, 0) else "?")
        if scenario.saves_note and "notes" in self.tools and not self.last_tool:
            return Move("", "notes", {"action": "read"})
        return Move(_visible_fact(messages) or "I do not know.")


def _visible_fact(messages: list[Json]) -> str:
    found = _FACT.search("\n".join(message["content"] or "" for message in messages))
    return found[0] if found else ""
