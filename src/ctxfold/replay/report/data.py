"""The report as JSON. It holds no text from the runs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from ctxfold.replay.outcome import Outcome, Replay, relative, totals
from ctxfold.replay.report import wording


def as_data(replays: Sequence[Replay], summary_tokens: int) -> dict[str, Any]:
    total = totals(replays)
    return {
        "estimated": True,
        "summary_tokens": summary_tokens,
        "runs": [_run(replay) for replay in replays],
        "total": _strategies(total),
        "caveats": wording.caveats(total, summary_tokens),
    }


def _run(replay: Replay) -> dict[str, Any]:
    return {
        "name": replay.name,
        "format": replay.source,
        "requests": replay.requests,
        "tool_calls": replay.tool_calls,
        "timed": replay.timed,
        "model": replay.model,
        "profile": {
            "window": replay.profile.window,
            **wording.prices(replay),
            "cache_seconds": replay.profile.cache_seconds,
        },
        "unlogged_tokens": replay.unlogged_tokens,
        "notices": wording.remarks(replay),
        "strategies": _strategies(replay.outcomes),
    }


def _strategies(outcomes: dict[str, Outcome]) -> dict[str, Any]:
    return {
        strategy: {
            "dollars": None if outcome.failure else outcome.bill.dollars,
            "relative": relative(outcomes, strategy),
            "cache_share": outcome.bill.cache_share,
            **asdict(outcome.bill),
            "failure": outcome.failure,
        }
        for strategy, outcome in outcomes.items()
    }
