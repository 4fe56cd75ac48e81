"""The settings of an experiment. The defaults are the published summary-against-reset protocol."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from ctxfold.core.errors import invalid
from ctxfold.core.profile import Profile
from ctxfold.core.settings import STRATEGIES
from ctxfold.providers import look_up

SCRIPTED = "scripted"
_SCRIPTED_PRICED_AS = "deepseek-flash"
BASELINES = ("inspect-summary", "inspect-trim", "inspect-edit", "drop")
SHORT_FAMILIES = ("recall", "multihop", "correction", "constraints", "sequence", "delayed-query")
LONG_FAMILIES = ("triage", "renames")

SPLIT_DEFAULTS = {"dev": {"seeds": 2, "repeats": 1}, "eval": {"seeds": 4, "repeats": 2}}
PAWBENCH_DEFAULTS = {"window": 32_000, "output": 4_096, "requests": 24, "tokens": 100_000}
TRIGGER_SHARE = 0.75
RANGES = {
    "seeds": (1, 1_000),
    "repeats": (1, 100),
    "cuts": (0, 50),
    "noise": (1, 5_000),
    "window": (1_000, 10_000_000),
    "output": (16, 1_000_000),
    "kept_user": (1, 10_000_000),
    "requests": (1, 100_000),
    "tokens": (1, 10**10),
    "seconds": (1, 86_400),
    "temperature": (0, 2),
}
_SECRET_NAME = re.compile(r"key|secret|password|credential|auth|header|token$", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Prices:
    """Dollars per million tokens."""

    input: float
    cache_read: float
    cache_write: float
    output: float

    def __post_init__(self) -> None:
        if not all(0 <= price < math.inf for price in asdict(self).values()):
            raise invalid("--prices must be four numbers, none of them negative")

    @classmethod
    def of(cls, model: str) -> Prices:
        known = look_up(_SCRIPTED_PRICED_AS if model == SCRIPTED else model)
        if known is None:
            raise invalid(
                f"the prices of {model} are not known; give --prices INPUT,READ,WRITE,OUTPUT in "
                "dollars per million tokens (0,0,0,0 for a local model)"
            )
        return cls(known.input, known.read_price, known.write_price, known.output)


@dataclass(frozen=True, slots=True, kw_only=True)
class Design:
    model: str
    prices: Prices
    model_args: Mapping[str, Any] = field(default_factory=dict)
    temperature: float = 0
    reasoning_effort: str | None = None
    host: Literal["loop", "dsh"] = "loop"
    arms: Sequence[str] = ("summary", "reset")

    split: Literal["dev", "eval"] = "dev"
    families: Sequence[str] = SHORT_FAMILIES
    pawbench: Sequence[str] = ()
    """The PawBench tasks that run in place of the generated families."""
    seeds: int = 2
    repeats: int = 1
    cuts: int = 1
    cut_by: Literal["force", "pressure"] = "force"
    noise: int = 80
    """Lines in each of the two blocks around a page's facts."""

    window: int = 16_000
    trigger: int = 12_000
    output: int = 1_024
    """The most tokens in a reply, and so in a summary."""
    kept_user: int = 1_024
    requests: int | None = None
    """With `tokens` and `seconds`, one trial's limits. None scales with the task."""
    tokens: int | None = None
    seconds: int | None = None

    def __post_init__(self) -> None:
        _require_known("arm", self.arms, STRATEGIES + BASELINES)
        _require_known("family", self.families, SHORT_FAMILIES + LONG_FAMILIES)
        for name, (least, most) in RANGES.items():
            value = getattr(self, name)
            if value is not None and not least <= value <= most:
                option = name.replace("_", "-")
                raise invalid(f"--{option} must be between {least:,} and {most:,}, not {value:,}")
        if not 0 < self.trigger <= self.window - self.output:
            raise invalid(
                f"--trigger ({self.trigger:,}) must be positive and leave room for --output "
                f"({self.output:,}) inside --window ({self.window:,})"
            )
        if self.host == "dsh" and (outside := [arm for arm in self.arms if arm in BASELINES]):
            raise invalid(f"the arm {outside[0]} runs only with --host loop")
        if secret := next(filter(_SECRET_NAME.search, self.model_args), None):
            raise invalid(
                f"--model-arg {secret} would be written into the results; "
                "pass credentials in the provider's environment variable"
            )

    @property
    def forces_cuts(self) -> bool:
        return self.cut_by == "force" and self.cuts > 0

    @property
    def profile(self) -> Profile:
        return Profile(window=self.window, **asdict(self.prices))

    def context_config(self, strategy: str) -> dict[str, Any]:
        """Run the two transitions as published, where ctxfold would also keep the user's words."""
        transition = {
            "trigger_ratio": self.trigger / self.window,
            "kept_user_tokens": self.kept_user,
            "summary_tokens": self.output,
        }
        compress: dict[str, Any] = {"protect_user_messages": strategy not in ("summary", "reset")}
        if strategy == "auto" and self.forces_cuts:
            # A short task lies wholly within the recent steps, and would never be cut.
            compress["retain_recent_steps"] = 0
        return {"transition": transition, "compress": compress}

    @classmethod
    def with_defaults(cls, **chosen: Any) -> Design:
        """Fill in what depends on other settings. None means "not chosen"."""
        chosen = {name: value for name, value in chosen.items() if value is not None}
        settings: dict[str, Any] = dict(SPLIT_DEFAULTS[chosen.get("split", "dev")])
        if chosen.get("pawbench"):
            settings |= PAWBENCH_DEFAULTS | {"cut_by": "pressure"}
        settings |= chosen
        if "window" in settings:
            settings.setdefault("trigger", int(settings["window"] * TRIGGER_SHARE))
            settings.setdefault("output", min(1_024, settings["window"] // 8))
            settings.setdefault("kept_user", min(1_024, settings["window"] // 8))
        return cls(**settings)

    @classmethod
    def from_json(cls, settings: Mapping[str, Any]) -> Design:
        return cls(**{**settings, "prices": Prices(**settings["prices"])})


def _require_known(kind: str, names: Sequence[str], known: Collection[str]) -> None:
    if not names or len(set(names)) < len(names):
        raise invalid(f"name at least one {kind}, and each only once")
    for name in names:
        if name not in known:
            raise invalid(f"unknown {kind} {name!r}; choose from {', '.join(known)}")
