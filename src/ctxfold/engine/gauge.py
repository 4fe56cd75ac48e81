"""What a conversation's requests have taught us about the provider.

Our token estimate, the advertised window and the assumed cache can each be wrong. Usage corrects
the first, an overflow error the second, and reported cache reads the third.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from ctxfold.core.conditions import Conditions
from ctxfold.core.profile import Profile, default_reserve
from ctxfold.core.surface import Surface
from ctxfold.core.usage import Usage
from ctxfold.engine.meter import Charge, Purpose

MOST_REFUSALS = 6
"""Overflow errors in a row after which we stop trying."""
_MARGIN = 0.97
_STEEPEST = 2.0  # a larger gap is more likely text that we were not shown than a dense tokenizer
_LOWEST_TRUSTED = 0.6  # no tokenizer needs less than this share of our estimate
_MOST_UNSEEN = 100_000  # tokens of tool schemas that a caller might not show us
_CACHEABLE_TOKENS = 4_096  # no provider needs a longer prefix before it caches
_MISSES_TO_DOUBT = 3
_DEAREST_REWRITE = 200.0


class Sent(NamedTuple):
    time: float
    tokens: int
    """Our uncorrected estimate of the prompt."""
    repeated: int
    """How much of that the request before it had sent too."""

    @classmethod
    def of(cls, surface: Surface, overhead: int, time: float) -> Sent:
        tokens = overhead + surface.tokens
        return cls(time, tokens, tokens - surface.size(surface.cached))


class Ceiling(NamedTuple):
    """What the refusals at one advertised window have shown."""

    prompt: int
    window: int


@dataclass(slots=True)
class Gauge:
    last: Sent | None = None
    idle_seconds: float = 0.0
    """The pause before the last request."""
    anchor: tuple[int, int] | None = None
    """The last prompt whose size is known: our estimate, and the provider's count."""
    cache_misses: int = 0
    cache_lasted: float = 0.0
    """The longest pause after which the cache still answered."""
    ceilings: dict[str, Ceiling] = field(default_factory=dict)
    refusals: int = 0

    def sent(self, request: Sent) -> None:
        self.idle_seconds = request.time - self.last.time if self.last else 0.0
        self.last = request

    def answered(self, usage: Usage, window: int, cache_seconds: float) -> None:
        if not self.last:
            return
        self.refusals = 0
        # A figure summed over a provider's own tool loop does not describe our prompt.
        if usage.prompt <= min(window, 4 * self.last.tokens + _MOST_UNSEEN):
            self.anchor = (max(self.last.tokens, 1), usage.prompt)
        if usage.cache_read:
            self.cache_misses = 0
            if usage.cache_read > usage.prompt // 2:
                self.cache_lasted = max(self.cache_lasted, self.idle_seconds)
        elif self.last.repeated >= _CACHEABLE_TOKENS and self.idle_seconds < cache_seconds:
            self.cache_misses += 1

    def ceiling_after_refusal(self, key: str, tokens: int, window: int) -> Ceiling:
        """Return the bound to keep to after a prompt of `tokens` was refused."""
        known = self.ceilings.get(key, Ceiling(tokens, window))
        share = 0.6 if self.refusals else 0.9
        return Ceiling(min(int(tokens * share), known.prompt), min(window, known.window))

    def refused(self, key: str, ceiling: Ceiling) -> None:
        self.ceilings[key] = ceiling
        self.refusals += 1

    @staticmethod
    def key(profile: Profile, max_output: int | None) -> str:
        """Name the circumstances of a refusal. With another model or reply limit it is void."""
        return f"{profile.window}/{max_output or ''}"

    def corrected(self, tokens: int) -> int:
        """Return what the provider would count for a prompt that we estimate at `tokens`."""
        if not self.anchor:
            return tokens
        estimated, counted = self.anchor
        grown = (tokens - estimated) * self._slope
        return int(counted + grown if grown >= 0 else counted * tokens / estimated)

    def charge(self, profile: Profile, purpose: Purpose, tokens: int, output: int) -> Charge:
        """Return what to reserve for a call whose prompt we estimate at `tokens`."""
        usage = Usage(prompt=self.corrected(tokens), output=output)
        return Charge(purpose, usage, profile.dollars(usage))

    def conditions(
        self, profile: Profile, overhead: int, max_output: int | None, now: float
    ) -> Conditions:
        window, reserve = profile.window, max_output or default_reserve(profile.window)
        ceiling = self.ceilings.get(self.key(profile, max_output))
        if ceiling and ceiling.window < window:
            window = ceiling.window
            reserve = min(reserve, window // 8)
        prompt = int(self._estimate_of(window - reserve) * _MARGIN)
        if ceiling and ceiling.prompt < prompt:
            prompt, window = ceiling.prompt, min(window, ceiling.prompt + default_reserve(prompt))
        lasts = max(profile.cache_seconds, self.cache_lasted)
        return Conditions(
            window=self._estimate_of(window),
            room=prompt - overhead,
            overhead=overhead,
            rewrite_cost=self._rewrite_cost(profile),
            cache_expired=bool(self.last and now - self.last.time > lasts),
            binds_reasoning=profile.binds_reasoning,
        )

    @property
    def _slope(self) -> float:
        return min(max(self.anchor[1] / self.anchor[0], 1.0), _STEEPEST) if self.anchor else 1.0

    def _estimate_of(self, counted: int) -> int:
        """Return the estimate at which a prompt would count as `counted` tokens."""
        if not self.anchor:
            return counted
        estimated, anchored = self.anchor
        if counted < anchored:
            return int(estimated * counted / anchored)
        return int(min(estimated + (counted - anchored) / self._slope, counted / _LOWEST_TRUSTED))

    def _rewrite_cost(self, profile: Profile) -> float:
        read, write = profile.read_price, profile.write_price
        if self.cache_misses >= _MISSES_TO_DOUBT:
            return 0.0
        if not read:
            return _DEAREST_REWRITE
        return min(max(write - read, 0.0) / read, _DEAREST_REWRITE)
