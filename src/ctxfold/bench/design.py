"""The settings of an experiment. The defaults are the published summary-against-reset protocol."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import yaml

from ctxfold.core.configuration import read_settings
from ctxfold.core.errors import invalid
from ctxfold.core.profile import Profile
from ctxfold.core.settings import STRATEGIES
from ctxfold.providers import look_up

SCRIPTED = "scripted"
_SCRIPTED_PRICED_AS = "deepseek-flash"
DSH_NATIVE = "dsh-native"
LOOP_RIVALS = (
    *("inspect-summary", "inspect-trim", "inspect-edit"),
    *("langchain-summary", "langchain-edit", "drop"),
)
ARMS = (*STRATEGIES, *LOOP_RIVALS, DSH_NATIVE)
PRICE_NAMES = ("input", "cache_read", "cache_write", "output")
WORK = "work"
SHORT_FAMILIES = ("recall", "multihop", "correction", "constraints", "sequence", "delayed-query")
LONG_FAMILIES = ("triage", "renames")

SPLIT_DEFAULTS = {"dev": {"seeds": 2, "repeats": 1}, "eval": {"seeds": 4, "repeats": 2}}
PAWBENCH_DEFAULTS = {"window": 32_000, "output": 4_096, "requests": 24, "tokens": 100_000}
_OWN_WINDOW_DEFAULTS = {"arms": ("auto", "off"), "cut_by": "pressure", "output": 4_096}
WORK_DEFAULTS = _OWN_WINDOW_DEFAULTS | {"requests": 400, "tokens": 20_000_000}
EVAL_DEFAULTS = _OWN_WINDOW_DEFAULTS | {"requests": 200, "tokens": 10_000_000, "output": 16_000}
UNKNOWN_WINDOW = 200_000
TRIGGER_SHARE = 0.75
WORK_TRIGGER, EVAL_TRIGGER = 40_000, 100_000
"""The most by default. Otherwise no rival would ever act in a window of a million tokens."""
RANGES = {
    "seeds": (1, 1_000),
    "limit": (1, 1_000_000),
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
_ARM = re.compile(r"[\w-]+(:[\w.]+=[\w.-]+)*", re.ASCII)


def known_profile(model: str) -> Profile | None:
    return look_up(_SCRIPTED_PRICED_AS if model == SCRIPTED else model)


def known_prices(model: str) -> dict[str, float]:
    if (known := known_profile(model)) is None:
        raise invalid(
            f"the prices of {model} are not known; give --prices INPUT,READ,WRITE,OUTPUT in "
            "dollars per million tokens (0,0,0,0 for a local model)"
        )
    prices = known.input, known.read_price, known.write_price, known.output
    return dict(zip(PRICE_NAMES, prices, strict=True))


def arm_kind(arm: str) -> str:
    return arm.partition(":")[0]


def arm_settings(arm: str, defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Lay the settings of an arm such as `auto:fold.caution=2` over `defaults`."""
    settings = deepcopy(dict(defaults))
    for assignment in arm.split(":")[1:]:
        path, _, value = assignment.partition("=")
        *groups, name = path.split(".")
        holder = settings
        for group in groups:
            if not isinstance(holder := holder.setdefault(group, {}), dict):
                raise invalid(f"in the arm {arm}, {group} is no group of settings")
        holder[name] = yaml.safe_load(value)
    return settings


@dataclass(frozen=True, slots=True, kw_only=True)
class Design:
    model: str
    prices: Mapping[str, float]
    """Dollars per million tokens, by `PRICE_NAMES`."""
    model_args: Mapping[str, Any] = field(default_factory=dict)
    temperature: float = 0
    reasoning_effort: str | None = None
    host: Literal["loop", "dsh"] = "loop"
    arms: Sequence[str] = ("summary", "reset")

    split: Literal["dev", "eval"] = "dev"
    families: Sequence[str] = SHORT_FAMILIES
    pawbench: Sequence[str] = ()
    """The PawBench tasks that run in place of the generated families."""
    task: str | None = None
    """The Inspect eval that runs in their place. The next three settings are about it."""
    task_args: Mapping[str, Any] = field(default_factory=dict)
    limit: int | None = None
    score: str | None = None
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
        _require_known("arm", self.arms, ARMS)
        _require_known("family", self.families, (*SHORT_FAMILIES, *LONG_FAMILIES, WORK))
        if WORK in self.families and (len(self.families) > 1 or self.forces_cuts):
            raise invalid("work has its own window and no forced cut: run it as the only family")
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
        for arm in self.arms:
            self._check_arm(arm)
        if secret := next(filter(_SECRET_NAME.search, self.model_args), None):
            raise invalid(
                f"--model-arg {secret} would be written into the results; "
                "pass credentials in the provider's environment variable"
            )

    def _check_arm(self, arm: str) -> None:
        kind = arm_kind(arm)
        if not _ARM.fullmatch(arm) or (kind in ("off", "drop") and kind != arm):
            raise invalid(f"cannot read the arm {arm!r}; write settings as auto:fold.caution=2")
        if kind in STRATEGIES:
            read_settings(self.context_config(arm))
        elif self.host != (host := "dsh" if kind == DSH_NATIVE else "loop"):
            raise invalid(f"the arm {arm} runs only with --host {host}")
        if kind == DSH_NATIVE and self.forces_cuts:
            raise invalid(
                f"{arm} cannot be forced to cut: use --cut-by pressure or --families work"
            )

    @property
    def forces_cuts(self) -> bool:
        return self.cut_by == "force" and self.cuts > 0

    @property
    def profile(self) -> Profile:
        """The model's own cache rules and price tiers, with this experiment's window and prices."""
        changes: dict[str, Any] = {"window": self.window, **self.prices}
        return replace(known_profile(self.model) or Profile(window=self.window), **changes)

    def context_config(self, arm: str) -> dict[str, Any]:
        """Run the two transitions as published, where ctxfold would also keep the user's words."""
        strategy = arm_kind(arm)
        transition = {
            "trigger_ratio": max(self.trigger / self.window, 0.01),
            "kept_user_tokens": self.kept_user,
            "summary_tokens": self.output,
        }
        compress: dict[str, Any] = {"protect_user_messages": strategy not in ("summary", "reset")}
        if strategy == "auto" and self.forces_cuts:
            # A short task lies wholly within the recent steps, and would never be cut.
            compress["retain_recent_steps"] = 0
        return arm_settings(arm, {"transition": transition, "compress": compress})

    @classmethod
    def with_defaults(cls, **chosen: Any) -> Design:
        """Fill in what depends on other settings. None means "not chosen"."""
        chosen = {name: value for name, value in chosen.items() if value is not None}
        settings: dict[str, Any] = dict(SPLIT_DEFAULTS[chosen.get("split", "dev")])
        most_trigger = None
        if chosen.get("pawbench"):
            settings |= PAWBENCH_DEFAULTS | {"cut_by": "pressure"}
        elif chosen.get("task") or WORK in chosen.get("families", ()):
            known = known_profile(chosen["model"])
            settings["window"] = known.window if known else UNKNOWN_WINDOW
            settings |= EVAL_DEFAULTS if chosen.get("task") else WORK_DEFAULTS
            most_trigger = EVAL_TRIGGER if chosen.get("task") else WORK_TRIGGER
        if DSH_NATIVE in map(arm_kind, chosen.get("arms", ())):
            settings["host"] = "dsh"
        if window := chosen.get("window", settings.get("window")):
            trigger = int(window * TRIGGER_SHARE)
            settings["trigger"] = min(trigger, most_trigger or trigger)
            if most_trigger or "window" in chosen:
                settings["output"] = min(settings.get("output", 1_024), window // 8)
            settings["kept_user"] = min(1_024, window // 8)
        return cls(**settings | chosen)


def _require_known(kind: str, names: Sequence[str], known: Collection[str]) -> None:
    if not names or len(set(names)) < len(names):
        raise invalid(f"name at least one {kind}, and each only once")
    for name in names:
        if (arm_kind(name) if kind == "arm" else name) not in known:
            raise invalid(f"unknown {kind} {name!r}; choose from {', '.join(known)}")
