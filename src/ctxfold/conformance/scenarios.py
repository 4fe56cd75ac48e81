"""Each scenario plants one fact, fills the window with noise, and then asks for the fact."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from ctxfold.core.settings import Strategy

Outcome = str
"""`answered`, `lost`, or the code of the `ContextError` that ended the run."""
Source = Literal["user", "assistant", "tool"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Scenario:
    name: str
    story: str
    source: Source
    """The first speaker to mention the fact. The assistant repeats it from a tool's output."""
    expected: Mapping[Strategy, Outcome]
    """The strategies that it applies to. Any outcome but `answered` is a designed failure."""
    summary: Literal["keeps", "omits", "fails"] = "omits"
    """What the scripted model does with the fact when it summarises."""
    saves_note: bool = False
    looks_up: bool = False
    config: Mapping[str, Any] = field(default_factory=dict)


SCENARIOS = (
    Scenario(
        name="early-id",
        story="The agent states an id and its summaries keep it. It saves no note and looks "
        "nothing up, so a reset loses the id. Without a strategy the window overflows.",
        source="assistant",
        summary="keeps",
        expected={
            "auto": "answered",
            "dcp": "answered",
            "summary": "answered",
            "reset": "lost",
            "off": "provider_failed",
        },
    ),
    Scenario(
        name="constraint",
        story="The user gives a rule, and every summary omits it. User text is protected.",
        source="user",
        expected={
            "auto": "answered",
            "dcp": "answered",
            "summary": "answered",
            "reset": "answered",
        },
    ),
    Scenario(
        name="unprotected-constraint",
        story="The same, with the protection and the allowance for user text turned off. The "
        "transitions lose the rule; `auto` and `dcp` never hide the request being worked on.",
        source="user",
        config={"protect_user_messages": False, "kept_user_tokens": 0},
        expected={"auto": "answered", "dcp": "answered", "summary": "lost", "reset": "lost"},
    ),
    Scenario(
        name="saved-note",
        story="An id stands only in tool output, and summaries omit it. Where there are notes, "
        "the agent saves it in one and reads that back.",
        source="tool",
        saves_note=True,
        expected={"summary": "lost", "reset": "answered"},
    ),
    Scenario(
        name="exact-lookup",
        story="An id stands only in tool output, and summaries omit it. Where there are history "
        "tools, the agent searches for it and recalls the message, which must be exact.",
        source="tool",
        looks_up=True,
        expected={"auto": "answered", "dcp": "answered", "summary": "lost", "reset": "answered"},
    ),
    Scenario(
        name="summariser-down",
        story="The agent states an id, and every summary request fails. `summary` stops and does "
        "not switch to another strategy; `auto` needs no model.",
        source="assistant",
        summary="fails",
        expected={"auto": "answered", "summary": "summary_failed"},
    ),
)
