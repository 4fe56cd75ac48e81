"""What every kind of task offers to the agent and to the grader."""

from __future__ import annotations

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from inspect_ai.model import ChatMessage

from ctxfold.core.items import Json


class ToolError(Exception):
    """A refusal that the model is told about, after which the trial goes on."""


@dataclass(frozen=True, slots=True)
class TaskTool:
    name: str
    description: str
    parameters: Mapping[str, str]
    """Each name and its description. All are required strings."""
    run: Callable[..., Awaitable[str]]

    @property
    def schema(self) -> Json:
        properties = {
            name: {"type": "string", "description": description}
            for name, description in self.parameters.items()
        }
        parameters = {"type": "object", "properties": properties, "required": list(properties)}
        return {"name": self.name, "description": self.description, "parameters": parameters}

    async def call(self, arguments: Mapping[str, Any]) -> str:
        if wrong := [name for name in self.parameters if not isinstance(arguments.get(name), str)]:
            return f"Error: {self.name} needs a string for {' and '.join(wrong)}."
        try:
            return await self.run(**{name: arguments[name] for name in self.parameters})
        except ToolError as error:
            return f"Error: {error}"


@dataclass(frozen=True, slots=True)
class Grade:
    score: float
    """From 0 to 1."""
    failure: str | None
    """Why the score is below 1."""
    checks: Mapping[str, float] = field(default_factory=dict)
    expected: str = ""
    missing: Sequence[str] = ()
    """Each thing that was expected and that the agent did not deliver."""

    @classmethod
    def of_checks(cls, score: float, checks: Mapping[str, float], expected: str) -> Grade:
        if score >= 1:
            return cls(score, None, checks, expected)
        short = [f"full marks on {name}, which gave {n:g}" for name, n in checks.items() if n < 1]
        return cls(score, "checks_failed", checks, expected, short)


@dataclass(frozen=True, slots=True)
class Ending:
    """Why a trial stopped before the agent had finished."""

    kind: str
    detail: str


class Stage:
    """One trial's own copy of a task's world. It is all that the agent can reach."""

    tools: list[TaskTool]

    def begin(self, phase: int) -> None:
        """Move on to the phase whose prompt is about to be sent."""


@dataclass(frozen=True, kw_only=True)
class Schedulable:
    """What the plan of a run needs to know of a task."""

    id: str
    family: str
    steps: int = 1
    """The size of the work, which scales a trial's default limits."""
    seconds: int | None = None
    """The task's own time limit, if it has one."""

    @property
    def digest(self) -> str:
        """A hash of everything that the agent is shown and graded by."""
        return digest(asdict(self))


@dataclass(frozen=True, kw_only=True)
class BenchTask(Schedulable, ABC):
    """A task for one of the benchmark's own agents. An Inspect eval brings its agent along."""

    system: str
    prompts: Sequence[str]
    """One user message for each phase. Forced cuts fall between them."""

    @abstractmethod
    def stage(self, workspace: Path) -> Stage: ...

    @abstractmethod
    async def grade(self, transcript: Sequence[ChatMessage], workspace: Path) -> Grade:
        """Score the full conversation, whatever the strategy hid of it from the model."""


def final_answer(transcript: Sequence[ChatMessage]) -> str:
    """Return the text that ended the conversation, or nothing if the model never finished."""
    last = transcript[-1] if transcript else None
    if last is None or last.role != "assistant" or last.tool_calls:
        return ""
    return last.text.strip()


def failure_kind(grade: Grade, ending: Ending | None) -> str | None:
    """Blame a failed trial on what ended it early, if anything did, and else on its grade."""
    return ending.kind if grade.failure and ending else grade.failure


def digest(value: object) -> str:
    """Return a hash that is the same on every machine. A path stands for its file's content."""
    text = json.dumps(value, sort_keys=True, default=lambda path: Path.read_bytes(path).hex())
    return hashlib.sha256(text.encode()).hexdigest()
