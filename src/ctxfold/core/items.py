"""Small views of a conversation, the same for every provider and host.

An `Item` is one message, or one tool result within a message. A `Unit` is what must stay or
leave together: an assistant message with all its results, or any other item alone. Both are
compared by identity and never change once they are on a surface.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from ctxfold.core.edits import Note
from ctxfold.core.refs import message_ref
from ctxfold.core.tokens import MESSAGE_TOKENS, estimate

Json = dict[str, Any]
Role = Literal["system", "user", "host", "assistant", "result", "note"]
"""`host` is text that the agent's harness adds, such as a job's report. `note` is our own."""


class Call(NamedTuple):
    id: str
    name: str
    arguments: str
    """As the model wrote them; usually JSON."""

    def parsed(self) -> Any:
        """Return the decoded arguments, or their text where that is not JSON."""
        try:
            return json.loads(self.arguments)
        except (ValueError, RecursionError):
            return self.arguments

    def strings(self) -> Iterator[tuple[str, str]]:
        """Yield each string among the arguments, in order, with the nearest key above it."""
        stack = [("", self.parsed())]
        while stack:
            key, value = stack.pop()
            if isinstance(value, str):
                yield key, value
            elif isinstance(value, dict):
                stack.extend(reversed(value.items()))
            elif isinstance(value, list):
                stack.extend((key, child) for child in reversed(value))


@dataclass(slots=True, eq=False)
class Item:
    role: Role
    text: str
    reasoning: str = ""
    calls: tuple[Call, ...] = ()
    call_id: str = ""
    """For a result, the id that it claims to answer."""
    failed: bool = False
    opaque_tokens: int = 0
    """The size of images and other parts that no text can stand for."""
    signed: bool = False
    """It holds reasoning that the provider checks when it is sent back."""
    continues: bool = False
    """It belongs to the same reply as an assistant item directly before it."""
    maskable: bool = True
    source: str = ""
    """For `host` text, the kind of its author."""
    superseded_by_next: bool = False
    """It is a snapshot, which the next item of the same source makes obsolete."""
    origin: int = -1
    """The index of the native message that it was read from."""
    origin_size: int = 1
    """How many items that message holds."""
    part: int = -1
    """For a result that shares its message, the index of its block."""

    number: int = 0
    """Its place in the transcript, from 1. This and what follows are set by the surface."""
    answers: Call | None = None
    repair: str = ""
    """What is wrong with it as it arrived."""
    dropped: bool = False
    """No valid request can hold it."""
    original: Item | None = None
    """For a masked result, the result as it arrived."""
    tokens: int = field(init=False)

    def __post_init__(self) -> None:
        self.tokens = MESSAGE_TOKENS + estimate(self.text) + self.opaque_tokens
        if self.reasoning:
            self.tokens += estimate(self.reasoning)
        for call in self.calls:
            self.tokens += MESSAGE_TOKENS + estimate(call.name + call.arguments)

    @property
    def ref(self) -> str:
        return message_ref(self.number)

    @property
    def unmasked(self) -> Item:
        return self.original or self

    def masked(self, text: str | None) -> Item:
        """Return this result with other text, or as it arrived for None."""
        if text is None:
            return self.unmasked
        return replace(self, text=text, opaque_tokens=0, original=self.unmasked)


@dataclass(slots=True, eq=False)
class Unit:
    items: tuple[Item, ...]
    number: int
    """The first message that it holds or stands for."""
    last: int
    """The last one. An appended note stands for none, so there it is `number - 1`."""
    step: int
    """How many replies the conversation had when it appeared, its own included."""
    tokens: int
    note: Note | None = None
    covers: Iterable[Unit] = ()
    """For a note, the units that it replaced. It is false if there are none."""

    @property
    def role(self) -> Role:
        return self.items[0].role

    @property
    def ref(self) -> str:
        return self.note.ref if self.note else message_ref(self.number)

    @property
    def results(self) -> list[Item]:
        return [item for item in self.items if item.answers]

    def unanswered(self) -> list[Call]:
        """Return its calls that have no result, in order."""
        answered = {id(item.answers) for item in self.items}
        made = (call for item in self.items if not item.dropped for call in item.calls)
        return [call for call in made if id(call) not in answered]

    def with_items(self, items: tuple[Item, ...]) -> Unit:
        tokens = sum([item.tokens for item in items if not item.dropped])
        return Unit(items, self.number, items[-1].number, self.step, tokens)
