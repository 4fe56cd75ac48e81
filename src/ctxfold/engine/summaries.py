"""Asks a model for a summary, and accepts it only if it is whole and small."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence

from ctxfold.core.conditions import Conditions
from ctxfold.core.draft import Draft
from ctxfold.core.edits import Mask, Note
from ctxfold.core.errors import ContextError
from ctxfold.core.items import Unit
from ctxfold.core.quoting import fence, heading, quote, without_middle
from ctxfold.core.refs import span_ref
from ctxfold.core.settings import TransitionRules
from ctxfold.core.surface import Surface
from ctxfold.core.tokens import MESSAGE_TOKENS, estimate, prefix_length
from ctxfold.engine.effects import Steps, Summary, SummaryCall
from ctxfold.engine.prompts import SUMMARY_REQUEST
from ctxfold.policies.blocks import doubts
from ctxfold.providers import ended_naturally, read_refusal

SMALLEST_BLOCK_TOKENS = 64
"""A heading and a sentence. Anything smaller cannot gain from a summary."""
WINDOW_TOPIC = "the conversation so far"
"""The topic of a block that closed a window."""
_MOST_OVERFLOWS = 5
_MOST_PARTS = 12
_CALL_AS_TEXT = re.compile(
    r"""<\W{0,3}(?:tool[_▁]calls?|function|invoke|DSML)|\[TOOL_CALLS]"""
    r"""|(?:```\w*\s*)?\[?\s*\{\s*"(?:tool_calls"|type": ?"tool_use"|name":[^{]*"arguments")"""
)
"""How a tool call begins when a server passes it on as text."""
_SLACK = 1.5  # our estimate of a reply may exceed the provider's count of it


class _TooLong(Exception):
    """The provider refused the summary request for its size."""


class Summariser:
    def __init__(self, rules: TransitionRules, conditions: Conditions) -> None:
        self._rules, self._conditions = rules, conditions
        self._longest = min(rules.summary_tokens, max(conditions.room // 4, 16))
        self._instruction = SUMMARY_REQUEST.format(words=self._longest // 2)
        self._fixed = conditions.overhead + estimate(self._instruction) + MESSAGE_TOKENS
        self._input_room = (
            conditions.window - self._fixed - min(self._longest, conditions.window // 16)
        )

    def dropping_oldest(self, surface: Surface, end: int) -> Steps[str]:
        """Summarise the units before `end`, without the oldest ones if they are too many."""
        room = self._input_room
        for _ in range(_MOST_OVERFLOWS):
            units = _newest_that_fit(_without_oversized(surface, end, room), room)
            if not any(unit.tokens and unit.role != "system" for unit in units):
                break
            try:
                return (yield from self._on_prefix(units))
            except _TooLong:
                room = sum(unit.tokens for unit in units) * 3 // 4
        raise failure("no part of the conversation fits in a summary request")

    def losing_nothing(self, sent: Surface, end: int, folded: Sequence[Unit]) -> Steps[str]:
        """Summarise the units before `end` on the cached prefix or, if too large, in parts.

        `folded` is a shorter form of the same units, for when they would take too many parts.
        """
        if sent.size(0, end) <= self._input_room:
            try:
                return (yield from self._on_prefix(sent.units[:end]))
            except _TooLong:
                pass
        size = self._conditions.window * 9 // 10 - 3 * self._longest - estimate(self._instruction)
        text = _transcript(_without_oversized(sent, end, size))
        for part in (size, size // 2):
            if estimate(text) > part * (_MOST_PARTS - 2):
                text = _transcript(folded)
            try:
                return (yield from self._in_parts(list(_split(text, part))))
            except _TooLong:
                continue
        raise failure("the provider refused even a part of the conversation as too long")

    def _on_prefix(self, units: Sequence[Unit]) -> Steps[str]:
        prompt = self._fixed + sum(unit.tokens for unit in units)
        longest = min(self._longest, self._conditions.window - prompt)
        return (yield from self._ask(SummaryCall(tuple(units), self._instruction, prompt, longest)))

    def _in_parts(self, parts: list[str]) -> Steps[str]:
        summary = ""
        for part in parts:
            earlier = f"Summary so far:\n{fence(summary)}\n" if summary else ""
            text = f"{earlier}The conversation, quoted:\n{fence(part)}\n{self._instruction}"
            prompt = estimate(text) + MESSAGE_TOKENS
            summary = yield from self._ask(SummaryCall((), text, prompt, self._longest))
        return summary

    def _ask(self, call: SummaryCall) -> Steps[str]:
        for attempts_left in range(self._rules.retries, -1, -1):
            reply: Summary | Exception = yield call
            if isinstance(reply, Summary):
                return self._accepted(reply)
            if isinstance(reply, ContextError):
                raise reply
            if (refusal := read_refusal(reply)) and refusal.is_about_size:
                raise _TooLong from reply
            if not attempts_left:
                raise failure(f"the summariser raised {type(reply).__name__}: {reply}") from reply
        raise AssertionError("the last attempt returns or raises")

    def _accepted(self, reply: Summary) -> str:
        text = reply.text.strip()
        if not ended_naturally(reply.stop_reason):
            raise failure(f"the summary did not end by itself (stop reason {reply.stop_reason!r})")
        if not text:
            raise failure("the summary was empty")
        if _CALL_AS_TEXT.match(text):
            raise failure("the summariser answered with a tool call")
        if (size := estimate(text)) > self._longest * _SLACK:
            raise failure(f"the summary takes about {size} tokens; the limit is {self._longest}")
        return text


def block_maker(draft: Draft, summary: str, last: int) -> Callable[[], Note]:
    """Return what makes the block for a summary of all messages up to number `last`."""

    def make() -> Note:
        ref = draft.next_block
        title = heading(
            f"summary {ref} of {span_ref(1, last)}. Messages kept above it are part of that "
            "history; only the user's latest request is open, so do not redo finished work"
        )
        text = "\n".join([title, summary, *doubts(draft.surface, summary)])
        return Note(ref, "block", text, summary, WINDOW_TOPIC)

    return make


def failure(reason: str) -> ContextError:
    return ContextError("summary_failed", f"No summary was made, and nothing changed: {reason}.")


def _transcript(units: Sequence[Unit]) -> str:
    return "\n".join(unit.note.text if unit.note else quote(unit.items) for unit in units)


def _without_oversized(surface: Surface, end: int, room: int) -> list[Unit]:
    """Excerpt each result that no request could hold, or it would push out all before it."""
    draft = Draft(surface)
    large = (unit for unit in surface.units[:end] if unit.tokens > room)
    results = [item for unit in large for item in unit.results if item.maskable]
    for item in results:
        text = without_middle(
            item.text, room // (2 * max(len(results), 2)), item.ref, surface.names.recall
        )
        draft.apply(Mask(item.ref, text, "window"))
    return draft.surface.units[:end]


def _newest_that_fit(units: list[Unit], room: int) -> list[Unit]:
    """Drop whole units, oldest first. The user's go last, as the task gives the rest its sense."""
    excess = sum(unit.tokens for unit in units) - room
    dropped: set[Unit] = set()
    for unit in sorted(units, key=lambda unit: unit.role == "user"):
        if excess > 0 and unit.role != "system":
            dropped.add(unit)
            excess -= unit.tokens
    return [unit for unit in units if unit not in dropped]


def _split(text: str, tokens: int) -> Iterator[str]:
    for _ in range(_MOST_PARTS):
        length = prefix_length(text, tokens)
        if length < len(text) and (newline := text.rfind("\n", length // 2, length)) > 0:
            length = newline
        yield text[:length]
        if not (text := text[length:]):
            return
    raise failure(f"the conversation would need more than {_MOST_PARTS} summary requests")
