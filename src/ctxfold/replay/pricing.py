"""Chooses the model profile at which a run is billed."""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace

from ctxfold import Profile
from ctxfold.core.errors import invalid
from ctxfold.providers import look_up, resolve
from ctxfold.replay.run import Run

DEFAULT_MODEL = "deepseek-flash"
OUTPUT_PER_INPUT = 4
HOUR_CACHE_WRITE_PER_INPUT = 2
"""Anthropic's price for writing to its one-hour cache."""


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

    def for_run(self, run: Run) -> tuple[str, Profile]:
        """Return the profile, and a name that says where it came from."""
        given = {k: v for k, v in asdict(self).items() if v is not None and k != "model"}
        if self.model and (known := look_up(self.model)):
            return self.model, replace(known, **given)
        name, profile = _own_model(run)
        if self.input is not None:
            # Another model's cache and output prices would make no sense beside this input price.
            name = self.model or "your prices"
            output = self.input * OUTPUT_PER_INPUT
            profile = replace(profile, cache_read=None, cache_write=None, output=output)
        return name, replace(profile, **given)


def _own_model(run: Run) -> tuple[str, Profile]:
    if not run.model:
        return f"{DEFAULT_MODEL} (the default)", resolve(DEFAULT_MODEL)
    if not (profile := look_up(run.model)):
        return f"{DEFAULT_MODEL} (the log's {run.model} is not known)", resolve(DEFAULT_MODEL)
    if run.hour_cache:
        write = profile.input * HOUR_CACHE_WRITE_PER_INPUT
        hourly = replace(profile, cache_seconds=3600, cache_write=write)
        return f"{run.model} (from the log, with its one-hour cache)", hourly
    return f"{run.model} (from the log)", profile
