"""What every kind of task offers to the agent and to the grader."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from ctxfold.core.items import Json

if TYPE_CHECKING:
    from inspect_ai.model import ChatMessage


class ToolError(Exception):
    """A refusal that the model is told about, after which the trial goes on."""


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    description: str
    parameters: Mapping[str, str]
    """Each name and its description. All are required strings."""
    run: Callable[..., Awaitable[str]]

    @property
    def schema(self) -> Json:
        """The tool in OpenAI's chat format."""
        properties = {
            name: {"type": "string", "description": description}
            for name, description in self.parameters.items()
        }
        parameters = {"type": "object", "properties": properties, "required": list(properties)}
        function = {"name": self.name, "description": self.description, "parameters": parameters}
        return {"type": "function", "function": function}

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


class Stage(Protocol):
    """One trial's own copy of a task's world. It is all that the agent can reach."""

    @property
    def tools(self) -> Sequence[Tool]: ...

    def begin(self, phase: int) -> None:
        """Move on to the phase whose prompt is about to be sent."""


class Task(Protocol):
    @property
    def id(self) -> str: ...

    @property
    def family(self) -> str: ...

    @property
    def system(self) -> str: ...

    @property
    def prompts(self) -> Sequence[str]:
        """One user message for each phase. Forced cuts fall between them."""

    @property
    def steps(self) -> int:
        """The size of the work, which scales a trial's default limits. The smallest is 1."""

    @property
    def seconds(self) -> int | None:
        """The task's own time limit, if it has one."""

    @property
    def digest(self) -> str:
        """A hash of everything that the agent is shown and graded by."""

    def stage(self, workspace: Path) -> Stage: ...

    async def grade(self, transcript: Sequence[ChatMessage], workspace: Path) -> Grade:
        """Score the full conversation, whatever the strategy hid of it from the model."""


def final_answer(transcript: Sequence[ChatMessage]) -> str:
    """Return the text that ended the conversation, or nothing if the model never finished."""
    last = transcript[-1] if transcript else None
    if last is None or last.role != "assistant" or last.tool_calls:
        return ""
    return last.text.strip()


def failure_kind(record: Mapping[str, Any]) -> str | None:
    """Blame a failed trial on what ended it early, if anything did, and else on its grade."""
    kind: str | None = record["failure"]
    return record["ending"]["kind"] if kind and record["ending"] else kind
