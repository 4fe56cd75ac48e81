"""Every setting, with its default and its bounds. `docs/settings.md` explains them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

Strategy = Literal["auto", "dcp", "summary", "reset", "off"]
STRATEGIES: tuple[Strategy, ...] = get_args(Strategy)


def _number(default: float | None, low: float, high: float) -> Any:
    return field(default=default, metadata={"bounds": (low, high)})


@dataclass(frozen=True, slots=True)
class Compress:
    enabled: bool = True
    mode: Literal["range", "message"] = "range"
    max_ranges_per_call: int = _number(3, 1, 16)
    min_net_savings_tokens: int = _number(256, 1, 1_000_000)
    retain_recent_steps: int = _number(5, 0, 1_000)
    protect_user_messages: bool = True
    protect_tags: bool = True
    summarize_native_checkpoints: bool = False
    protected_tools: tuple[str, ...] = (
        # Subagents' reports
        *("subagent", "subagent_fork", "Agent", "Task", "task", "wait_agent"),
        # Skills
        *("skill", "Skill", "load_capability"),
        # Plans and to-do lists, of which only the latest is kept
        *("todo_write", "TodoWrite", "todowrite", "write_todos", "update_plan", "ExitPlanMode"),
    )
    protected_sources: tuple[str, ...] = (
        "subagent-report",
        "subagent-settled",
        "tool-jobs",
        "skill-invocation",
        "skill",
    )


@dataclass(frozen=True, slots=True)
class References:
    excerpt_chars: int = _number(80, 0, 1_000)


@dataclass(frozen=True, slots=True)
class Nudge:
    enabled: bool = True
    max_ratio: float = _number(0.8, 0.01, 0.99)
    min_ratio: float = _number(0.6, 0.01, 0.99)
    frequency_steps: int = _number(8, 1, 10_000)
    iteration_threshold: int = _number(12, 1, 10_000)


@dataclass(frozen=True, slots=True)
class ManualMode:
    default: bool = False
    automatic_strategies: bool = True


@dataclass(frozen=True, slots=True)
class Deduplication:
    enabled: bool = True
    protected_tools: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class PurgeErrors:
    enabled: bool = False
    turns: int = _number(4, 0, 10_000)
    protected_tools: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Strategies:
    deduplication: Deduplication = Deduplication()
    purge_errors: PurgeErrors = PurgeErrors()


@dataclass(frozen=True, slots=True)
class Subagents:
    enable_compression_in_child: bool = False
    read_child_session: bool = False


@dataclass(frozen=True, slots=True)
class Fold:
    enabled: bool = True
    caution: float = _number(1.0, 0.01, 100)
    summarize: bool = True


@dataclass(frozen=True, slots=True)
class TransitionRules:
    trigger_ratio: float = _number(0.9, 0.01, 1)
    kept_user_tokens: int = _number(20_000, 0, 10_000_000)
    summary_tokens: int = _number(4_096, 16, 1_000_000)
    retries: int = _number(1, 0, 10)


@dataclass(frozen=True, slots=True)
class Budget:
    requests: int | None = _number(None, 0, 1e12)
    tokens: int | None = _number(None, 0, 1e15)
    dollars: float | None = _number(None, 0, 1e9)


@dataclass(frozen=True, slots=True)
class Tools:
    """Other names for the model's tools. One that is left empty is the prefix and the default."""

    prefix: str = ""
    recall: str = ""
    search_history: str = ""
    compress: str = ""
    dcp_context: str = ""
    notes: str = ""
    list_history: str = ""
    new_context: str = ""
    context_left: str = ""


@dataclass(frozen=True, slots=True)
class Caching:
    marks: bool = True


@dataclass(frozen=True, slots=True)
class Settings:
    """The typed form of `config`."""

    enabled: bool = True
    shadow: bool = False
    debug: bool = False
    compress: Compress = Compress()
    references: References = References()
    nudge: Nudge = Nudge()
    manual_mode: ManualMode = ManualMode()
    strategies: Strategies = Strategies()
    protected_file_patterns: tuple[str, ...] = ()
    subagents: Subagents = Subagents()
    fold: Fold = Fold()
    transition: TransitionRules = TransitionRules()
    budget: Budget = Budget()
    tools: Tools = Tools()
    cache: Caching = Caching()


Config = Settings | Mapping[str, Any]
