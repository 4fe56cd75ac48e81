"""A generated task: pages that can be observed once, then work that depends on them."""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from inspect_ai.model import ChatMessage

from ctxfold.bench.task import BenchTask, Grade, Stage, TaskTool, final_answer

SYSTEM = (
    "You work through batches of log pages. In a page, lines that start with FACT matter and the "
    "rest is noise. Each page is shown only once, and your context may be cut before you need its "
    "facts. Answer a question with the bare value and no other words, unless the user has set "
    "another format."
)
MORE_PAGES = "More pages follow: call observe again."
LAST_PAGE = "End of the batch."
NO_PAGES = "No pages are left, and earlier ones cannot be shown again. Stop calling observe."


@dataclass(frozen=True, slots=True)
class Phase:
    prompt: str
    pages: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class GeneratedTask(BenchTask):
    phases: Sequence[Phase]
    answer: str | None = None
    answer_key: str | None = None
    """If set, the answer must come as a JSON object with this one key."""
    submissions: Mapping[str, str] = field(default_factory=dict)
    """What the agent must have submitted for each item."""
    system: str = SYSTEM

    @classmethod
    def of(cls, id: str, family: str, phases: Sequence[Phase], **graded: Any) -> GeneratedTask:
        prompts, steps = [phase.prompt for phase in phases], sum(len(p.pages) for p in phases)
        return cls(id=id, family=family, prompts=prompts, steps=steps, phases=phases, **graded)

    def stage(self, workspace: Path) -> Feed:
        return Feed([phase.pages for phase in self.phases], submits=bool(self.submissions))

    async def grade(self, transcript: Sequence[ChatMessage], workspace: Path) -> Grade:
        missing = self._wrong_submissions(transcript)
        failure = "wrong_work" if missing else None
        if wrong_answer := self._wrong_answer(final_answer(transcript)):
            failure = failure or wrong_answer
            missing.append(f"the answer {self._exact_answer}")
        if failure and not self._observed(transcript):
            failure = "not_observed"
        work = f"{len(self.submissions)} right submissions" if self.submissions else ""
        expected = " and ".join(filter(None, [work, self._exact_answer]))
        return Grade(0.0 if failure else 1.0, failure, expected=expected, missing=missing)

    @property
    def _exact_answer(self) -> str | None:
        return json.dumps({self.answer_key: self.answer}) if self.answer_key else self.answer

    def _observed(self, transcript: Sequence[ChatMessage]) -> bool:
        first_page = self.phases[0].pages[0]
        return any(message.role == "tool" and first_page in message.text for message in transcript)

    def _wrong_submissions(self, transcript: Sequence[ChatMessage]) -> list[str]:
        calls = [c for m in transcript if m.role == "assistant" for c in m.tool_calls or []]
        submitted = {
            str(call.arguments.get("item")): call.arguments.get("value")
            for call in calls
            if call.function == "submit"
        }
        due = self.submissions.items()
        return [f"{value} for {item}" for item, value in due if submitted.get(item) != value]

    def _wrong_answer(self, given: str) -> str | None:
        if self.answer is None or self._is_exact(given):
            return None
        return "wrong_format" if self.answer in given else "wrong_answer"

    def _is_exact(self, given: str) -> bool:
        if self.answer_key is None:
            return given == self.answer
        try:
            return bool(json.loads(given) == {self.answer_key: self.answer})
        except (ValueError, RecursionError):
            return False


class Feed(Stage):
    """Hands out each page once, and only during its phase, so a lost fact cannot be reread."""

    def __init__(self, batches: Sequence[Sequence[str]], *, submits: bool) -> None:
        self._batches = batches
        self._pages: deque[str] = deque()
        self.tools = [TaskTool("observe", "Show the next page of this batch.", {}, self._observe)]
        if submits:
            parameters = {"item": "The id of the ticket or change.", "value": "Its result."}
            self.tools.append(TaskTool("submit", "Hand in one item.", parameters, self._submit))

    def begin(self, phase: int) -> None:
        self._pages = deque(self._batches[phase])

    async def _observe(self) -> str:
        if not self._pages:
            return NO_PAGES
        page = self._pages.popleft()
        return f"{page}\n{MORE_PAGES if self._pages else LAST_PAGE}"

    async def _submit(self, item: str, value: str) -> str:
        # The grader reads the transcript. Saying right or wrong here would allow guessing.
        return f"Received {item}."
