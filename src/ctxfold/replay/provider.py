"""Bills requests as a provider with an ideal prefix cache would."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ctxfold import Profile, Usage
from ctxfold.formats import FORMATS
from ctxfold.replay.outcome import Bill
from ctxfold.replay.run import Message


def tokens(message: Message) -> int:
    return sum(item.tokens for item in FORMATS["openai"].read(message))


class Receipt(NamedTuple):
    usage: Usage
    """Without the unlogged tokens, which the strategy cannot see."""
    gone: Sequence[Message]
    """The end of the previous request, from where this one differs."""
    new: Sequence[Message]


class Provider:
    """The messages that repeat the start of the previous request are read from the cache."""

    def __init__(self, profile: Profile, bill: Bill, *, schemas: int, unlogged: int) -> None:
        self._profile, self._bill, self._unlogged = profile, bill, unlogged
        self._last: list[Message] = []
        self._totals = [schemas]
        """The size of each prefix of the last request, from the tool schemas alone."""
        self._sent_at: float | None = None

    def has_expired(self, now: float) -> bool:
        return self._sent_at is not None and now - self._sent_at > self._profile.cache_seconds

    def send(self, messages: list[Message], now: float) -> Receipt:
        same = _shared_start(self._last, messages)
        is_warm = self._sent_at is not None and not self.has_expired(now)
        cached = self._totals[same] if is_warm else 0
        gone, new = self._last[same:], messages[same:]
        del self._totals[same + 1 :]
        for message in new:
            self._totals.append(self._totals[-1] + tokens(message))
        self._last, self._sent_at = list(messages), now
        size = self._totals[-1]
        self._charge(size + self._unlogged, cached + self._unlogged * is_warm)
        self._bill.peak_tokens = max(self._bill.peak_tokens, size)
        self._bill.over_window += size > self._profile.window
        return Receipt(Usage(size, cached, size - cached), gone, new)

    def charge_output(self, output: int) -> None:
        self._bill.output_dollars += self._profile.dollars(Usage(output=output))

    def _charge(self, prompt: int, cached: int) -> None:
        bill = self._bill
        bill.requests += 1
        bill.prompt_tokens += prompt
        bill.cached_tokens += cached
        bill.input_dollars += self._profile.dollars(Usage(prompt, cached, prompt - cached))


def _shared_start(old: list[Message], new: list[Message]) -> int:
    if new[: len(old)] == old:
        return len(old)
    pairs = enumerate(zip(old, new, strict=False))
    return next((position for position, (was, now) in pairs if was != now), len(new))
