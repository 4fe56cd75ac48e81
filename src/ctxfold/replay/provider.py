"""Bills one strategy's requests: by the provider's cache rules, and by what the log shows of them.

A real cache also misses for reasons that no rule gives, and sometimes outlasts its lifetime. Where
the log records that for a request, it happens to every strategy's request at that moment.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ctxfold.core.cache import CacheMark, PromptCache
from ctxfold.core.items import Item
from ctxfold.core.usage import Usage
from ctxfold.replay.pricing import Tariff
from ctxfold.replay.sizes import Extent, Sizes
from ctxfold.replay.wire import SentPrompt, shared_start


class Occasion(NamedTuple):
    """The circumstances of one recorded request."""

    tariff: Tariff
    extent: Extent
    time: float
    pause: float
    recorded: Usage | None
    """Its usage, if the cache that is replayed is the one that it met."""
    unread: int | None
    """How much of the request before it the log shows was not read from the cache."""

    @property
    def outlasts_cache(self) -> bool:
        """Tell whether the pause before it was too long for the agent's entries."""
        survived = self.recorded and self.recorded.cache_read > self.extent.head * 1.1 + 1
        return self.pause > self.tariff.cache_seconds and not survived


class Receipt(NamedTuple):
    usage: Usage
    trimmed: int
    """The tokens of the messages that are not in `usage`, since the agent would not send them."""
    gone: Sequence[Item]
    """The end of the previous request, from where this one differs."""
    new: Sequence[Item]

    def untrimmed(self, usage: Usage) -> Usage:
        """Return what to tell ctxfold, which would take a trim for a server that cuts prompts."""
        read = usage.cache_read and usage.cache_read + self.trimmed
        return usage._replace(prompt=usage.prompt + self.trimmed, cache_read=read)


class _LastRequest(NamedTuple):
    messages: list[Item]
    of_messages: int
    unlogged: int
    size: int


class ReplayedProvider:
    def __init__(self, sizes: Sizes, own_tokens: int) -> None:
        """`own_tokens` are the strategy's tool schemas and guidance."""
        self._sizes, self._own = sizes, own_tokens
        self._head = sizes.extents[0].head + own_tokens
        self._ends = [self._head]
        """The size of each prefix of the last request, from its head alone."""
        self._last = _LastRequest([], 0, 0, 0)
        self._cache = PromptCache()
        self._clock = 0.0
        self._model = ""
        self._is_first = True

    def wait(self, occasion: Occasion) -> None:
        """Let the pause before a recorded request pass."""
        survivable = max(occasion.tariff.cache_seconds - 1, 0)
        self._clock += (
            occasion.pause if occasion.outlasts_cache else min(occasion.pause, survivable)
        )
        self._is_first = True
        if occasion.tariff.model != self._model:
            self._model, self._cache = occasion.tariff.model, PromptCache()

    def send(self, prompt: SentPrompt, occasion: Occasion) -> Receipt:
        last = self._last
        same = shared_start(last.messages, prompt.messages)
        gone, new = last.messages[same:], prompt.messages[same:]
        del self._ends[same + 1 :]
        for message in new:
            self._ends.append(self._ends[-1] + self._sizes.of(message))
        profile, unchanged = occasion.tariff.profile, self._ends[same]
        marks = [CacheMark(self._ends[at + 1], seconds) for at, seconds in prompt.marks.items()]
        by_rules, self._cache = self._cache.send(
            profile, self._ends[-1], unchanged, marks, self._clock
        )
        usage = self._as_counted(by_rules, unchanged, occasion)
        of_messages = by_rules.prompt - self._head
        self._last = _LastRequest(
            prompt.messages, of_messages, occasion.extent.unlogged, usage.prompt
        )
        self._is_first = False
        return Receipt(usage, occasion.extent.trimmed_from(of_messages), gone, new)

    def _as_counted(self, by_rules: Usage, unchanged: int, occasion: Occasion) -> Usage:
        """Add what the log shows of this request beyond its messages and the cache's rules."""
        extent, recorded = occasion.extent, occasion.recorded
        trimmed = extent.trimmed_from(by_rules.prompt - self._head)
        size = by_rules.prompt - self._head + extent.head + self._own - trimmed + extent.unlogged
        read = self._counted_prefix(by_rules.cache_read, extent, trimmed)
        if recorded and self._is_first:
            if occasion.unread is None:
                # The agent went back or changed its model, and may have found an older entry.
                read = min(self._counted_prefix(unchanged, extent, trimmed), recorded.cache_read)
            elif not occasion.outlasts_cache:
                served = self._last.size - occasion.unread if recorded.cache_read else 0
                reads_all = by_rules.cache_read - self._head == self._last.of_messages
                read = served if reads_all else min(read, served)
            # Other conversations keep the system prompt in the cache.
            read = max(read, min(recorded.cache_read, extent.head))
        read = min(max(read, 0), size)
        if recorded and not recorded.cache_write:
            return Usage(size, read)
        rest, rest_by_rules = size - read, by_rules.prompt - by_rules.cache_read
        if recorded and self._is_first:  # The agent may have left its last tokens unmarked.
            rest -= min(recorded.prompt - recorded.cache_read - recorded.cache_write, rest)
        if not rest_by_rules:
            return Usage(size, read, rest, cache_write_long=rest * occasion.tariff.long_cache)
        written = rest * by_rules.cache_write // rest_by_rules
        long = rest * by_rules.cache_write_long // rest_by_rules
        return Usage(size, read, written, cache_write_long=long)

    def _counted_prefix(self, tokens: int, extent: Extent, trimmed: int) -> int:
        """Return a start of the last request as the provider would count it."""
        last, head, of_messages = self._last, extent.head + self._own, tokens - self._head
        if of_messages < 0 or not tokens:
            return min(tokens, head)
        unlogged = min(last.unlogged, extent.unlogged) * of_messages // max(last.of_messages, 1)
        return head + max(of_messages - trimmed, 0) + unlogged
