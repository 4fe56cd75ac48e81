"""Chooses the model, prices and cache lifetime at which each request is billed."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ctxfold import Profile
from ctxfold.core.errors import invalid
from ctxfold.providers import look_up, resolve
from ctxfold.replay.run import RecordedRun

DEFAULT_MODEL = "deepseek-flash"
FROM_THE_LOG = "from the log"
OUTPUT_PER_INPUT = 4
ROOM_ABOVE_PEAK = 1.25
OVERRIDES = ("window", "input", "cache_read", "cache_write", "output")


class Tariff(NamedTuple):
    """What one request is billed at."""

    model: str
    origin: str
    """Why this model, where the user did not choose it."""
    profile: Profile
    long_cache: bool = False
    """The agent asks for the provider's longer cache lifetime."""

    @property
    def is_guess(self) -> bool:
        return self.origin not in ("", FROM_THE_LOG)

    @property
    def cache_seconds(self) -> float:
        long = self.profile.cache.long_seconds
        return long if long and self.long_cache else self.profile.cache_seconds


@dataclass(frozen=True, kw_only=True)
class Pricing:
    """The user's choices. Whatever is None comes from the model."""

    model: str | None = None
    window: int | None = None
    input: float | None = None
    cache_read: float | None = None
    cache_write: float | None = None
    output: float | None = None
    cache_seconds: float | None = None

    def __post_init__(self) -> None:
        if self.model and not look_up(self.model) and None in (self.window, self.input):
            raise invalid(
                f"The window and prices of the model {self.model!r} are not known. Give --window "
                "and --input-price, and the other prices if you know them."
            )
        self._tariff("", 0)

    @property
    def keeps_the_logs_cache(self) -> bool:
        """Tell whether the cache is the one whose hits and misses the log recorded."""
        return not self.model and self.cache_seconds is None

    def for_steps(self, run: RecordedRun) -> list[Tariff]:
        peaks = dict.fromkeys((step.model for step in run.steps), 0)
        for step in run.steps:
            size = step.usage and step.usage.request_size
            peaks[step.model] = max(peaks[step.model], size or 0)
        by_model = {model: self._tariff(model, peak) for model, peak in peaks.items()}
        tariffs, is_long = [], False
        for step in run.steps:
            if step.usage and step.usage.cache_write:
                is_long = step.usage.cache_write_long * 2 > step.usage.cache_write
            tariff = by_model[step.model]
            tariffs.append(
                tariff._replace(long_cache=is_long) if self.keeps_the_logs_cache else tariff
            )
        return tariffs

    def _tariff(self, logged: str, peak: int) -> Tariff:
        model, origin, profile = self._model(logged)
        if peak > profile.window and model == logged:
            # The provider took that request, so this user's window is not the listed one.
            profile = replace(profile, window=int(peak * ROOM_ABOVE_PEAK))
        given: dict[str, Any] = {name: getattr(self, name) for name in OVERRIDES}
        profile = replace(profile, **{k: value for k, value in given.items() if value is not None})
        if self.input is not None:
            profile = replace(profile, tiers=())
        if self.cache_seconds is None:
            return Tariff(model, origin, profile)
        if self.cache_seconds == profile.cache.long_seconds:
            if profile.cache.mark_field == "cache_control":
                return Tariff(model, origin, profile, long_cache=True)
            # Elsewhere the lifetime is an option of the whole request, and so is its price.
            profile = replace(profile, cache_write=profile.prices().cache_write_long)
        return Tariff(model, origin, replace(profile, cache_seconds=self.cache_seconds))

    def _model(self, logged: str) -> tuple[str, str, Profile]:
        if self.model and (chosen := look_up(self.model)):
            return self.model, "", chosen
        known = look_up(logged) if logged else None
        profile = known or resolve(DEFAULT_MODEL)
        if self.input is not None:
            # Another model's cache and output prices would make no sense beside this input price.
            output = self.input * OUTPUT_PER_INPUT
            profile = replace(profile, cache_read=None, cache_write=None, output=output)
            return self.model or "your prices", "", profile
        if known:
            return logged, FROM_THE_LOG, known
        return (
            DEFAULT_MODEL,
            f"the log's {logged} is not known" if logged else "the default",
            profile,
        )
