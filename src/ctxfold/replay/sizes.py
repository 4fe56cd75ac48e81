"""Works out the size of each message from the prompt sizes that the provider reported.

The growth from one prompt to the next is shared among the messages that came between. Whatever
they cannot explain, such as tool schemas and reminders that the log lacks, is in every strategy's
requests alike, so that no strategy is credited with removing it.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import NamedTuple, TypeVar

from ctxfold.core.items import Item
from ctxfold.core.tokens import estimate
from ctxfold.replay.run import RecordedRun, RecordedStep

TELLING_TOKENS = 300
"""Less new text than this says little about the provider's tokenizer."""
TOKENIZERS = 0.5, 2.0
"""The range of providers' counts, as multiples of our estimate."""
TEXTS = 0.5, 1.3
"""How far one step's text may be from the run's usual multiple."""
Number = TypeVar("Number", int, float)


class Extent(NamedTuple):
    """The tokens of one recorded request, by part, and of its reply."""

    head: int
    """The system prompt and the tool schemas."""
    logged: int
    """The messages, as the log holds them."""
    unlogged: int
    """Text among the messages that the log lacks."""
    trimmed: int
    """Text that the log holds and the agent no longer sent."""
    output: int

    def trimmed_from(self, tokens: int) -> int:
        """Return what the agent would trim from messages that a strategy has brought to `tokens`.

        Agents trim old text, which is also what a strategy removes. So the two do not add up.
        """
        return max(self.trimmed - max(self.logged - tokens, 0), 0)


class Sizes:
    def __init__(self, run: RecordedRun, *, as_it_ran: bool) -> None:
        """Without `as_it_ran`, the histories are not the ones that the provider counted.

        Then only the logged text is estimated, and usage gives just the size of the head.
        """
        steps = run.steps if as_it_ran else [replace(step, usage=None) for step in run.steps]
        self.scale = _tokenizer_scale(steps)
        self.logged_head = self.of_text(run.system + (json.dumps(run.tools) if run.tools else ""))
        self._tokens: dict[Item, int] = {}
        outputs = [self._output(step, with_hidden_reasoning=as_it_ran) for step in steps]
        self._tokens.update(zip((step.reply for step in steps), outputs, strict=True))
        for before, step, growth in _growths(steps):
            self._share(growth, before.reply, [*before.results, *step.inputs])
        self.extents = list(self._extents(run.steps, outputs))
        if not as_it_ran:
            head = min(extent.head for extent in self.extents)
            self.extents = [e._replace(head=head, unlogged=0, trimmed=0) for e in self.extents]

    def of(self, message: Item) -> int:
        return self._tokens.get(message) or round(message.tokens * self.scale)

    def of_text(self, text: str) -> int:
        return round(estimate(text) * self.scale)

    def _output(self, step: RecordedStep, *, with_hidden_reasoning: bool) -> int:
        if step.usage and not lacks_output(step):
            return step.usage.output
        hidden = 0 if with_hidden_reasoning else step.reply.opaque_tokens
        return round((step.reply.tokens - hidden) * self.scale)

    def _share(self, growth: int, reply: Item, others: Sequence[Item]) -> None:
        of_others = sum(map(self.of, others))
        # Some providers are sent a reply's reasoning again, and some are not.
        spoken = min(round(_spoken_tokens(reply) * self.scale), self.of(reply))
        self._tokens[reply] = _within(growth - of_others, spoken, self.of(reply))
        factor = _within(growth / (self.of(reply) + of_others), *TEXTS)
        self._tokens.update({m: max(round(self.of(m) * factor), 1) for m in (reply, *others)})

    def _extents(self, steps: Sequence[RecordedStep], outputs: list[int]) -> Iterator[Extent]:
        totals = list(self._history_sizes(steps))
        counted = ((prompt_size(step), total) for step, total in zip(steps, totals, strict=True))
        head = next((max(size - total, 0) for size, total in counted if size), self.logged_head)
        surplus, is_new_history = 0, False
        for step, total, output in zip(steps, totals, outputs, strict=True):
            if size := prompt_size(step):
                head = max(size - total, 0) if is_new_history else min(head, size)
                surplus = size - head - total
            trimmed = _within(-surplus, 0, total)
            yield Extent(head, total, max(surplus, 0), trimmed, output)
            if is_new_history := step.is_compaction:
                surplus = 0

    def _history_sizes(self, steps: Sequence[RecordedStep]) -> Iterator[int]:
        ends = [0]
        for step in steps:
            if step.kept is not None:
                del ends[step.kept + 1 :]
            ends += accumulate(map(self.of, step.inputs), initial=ends.pop())
            yield ends[-1]
            ends += accumulate(map(self.of, [step.reply, *step.results]), initial=ends.pop())


def prompt_size(step: RecordedStep) -> int | None:
    return step.usage and step.usage.request_size


def lacks_output(step: RecordedStep) -> bool:
    """Tell whether the log's count is from the start of the reply, as in some of Claude Code's."""
    return step.usage is not None and step.usage.output < _spoken_tokens(step.reply) * TOKENIZERS[0]


def _spoken_tokens(reply: Item) -> int:
    return reply.tokens - reply.opaque_tokens - estimate(reply.reasoning)


def _growths(steps: Sequence[RecordedStep]) -> Iterator[tuple[RecordedStep, RecordedStep, int]]:
    """Yield each two requests of which the second extends the first, and by how much."""
    for before, step in pairwise(steps):
        old, new = prompt_size(before), prompt_size(step)
        if old and new and new > old and step.kept is None:
            yield before, step, new - old


def _tokenizer_scale(steps: Sequence[RecordedStep]) -> float:
    """Return the provider's count as a multiple of our estimate: the median, by token."""
    ratios = []
    for before, step, growth in _growths(steps):
        estimated = sum(message.tokens for message in (*before.results, *step.inputs))
        reply = max(before.reply.tokens, before.usage.output if before.usage else 0)
        if estimated >= max(TELLING_TOKENS, reply):
            ratios.append(((growth - reply) / estimated, estimated))
    half = sum(weight for _, weight in ratios) / 2
    for ratio, weight in sorted(ratios):
        if (half := half - weight) <= 0:
            return _within(ratio, *TOKENIZERS)
    return 1.0


def _within(value: Number, lowest: Number, highest: Number) -> Number:
    return min(max(value, lowest), highest)
