"""The report as JSON. The only text from the runs in it is what each miss lacked."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from ctxfold.replay.outcome import Findings, Miss, Replay, ReplayOutcome, relative, saved, totals
from ctxfold.replay.report import wording

AMOUNTS = ("input_dollars", "output_dollars", "recall_dollars", "uncounted_dollars")


def as_data(findings: Findings) -> dict[str, Any]:
    return {
        "estimated": True,
        "made_up": findings.replays[0].is_made_up,
        "baseline": wording.baseline(findings),
        "summary_tokens": findings.summary_tokens,
        "runs": [_run(replay, findings.strategy) for replay in findings.replays],
        "ranking": [replay.name for replay in findings.ranked()],
        "passed_over": list(findings.passed_over),
        "total": _strategies(totals(findings.replays)),
        "caveats": wording.caveats(findings),
    }


def _run(replay: Replay, strategy: str) -> dict[str, Any]:
    usual = next(iter(replay.tariffs))
    strategies = _strategies(replay.outcomes)
    for name, outcome in replay.outcomes.items():
        strategies[name]["misses"] = [_miss(miss) for miss in outcome.misses]
    return {
        "name": replay.name,
        "format": replay.source,
        "requests": replay.requests,
        "tool_calls": replay.tool_calls,
        "timed": replay.timed,
        "compactions": len(replay.compactions),
        "model": wording.label(usual),
        "models": {wording.label(tariff): requests for tariff, requests in replay.tariffs.items()},
        "profile": {
            "window": usual.profile.window,
            **wording.prices(usual),
            "cache_seconds": usual.cache_seconds,
        },
        "recorded_dollars": replay.recorded_dollars,
        "unlogged_tokens": replay.unlogged_tokens,
        "reason": wording.reason(replay, strategy),
        "notices": [wording.MADE_UP] * replay.is_made_up + wording.remarks(replay),
        "strategies": strategies,
    }


def _strategies(outcomes: dict[str, ReplayOutcome]) -> dict[str, Any]:
    return {
        strategy: {
            "dollars": outcome.bill.dollars,
            "saved_dollars": saved(outcomes, strategy),
            "relative": relative(outcomes, strategy),
            "cache_share": outcome.bill.cache_share,
            **asdict(outcome.bill),
            "failure": outcome.failure,
            # What a strategy spent before it failed would pass for the lowest bill.
            **dict.fromkeys(["dollars", *AMOUNTS] if outcome.failure else []),
        }
        for strategy, outcome in outcomes.items()
    }


def _miss(miss: Miss) -> dict[str, Any]:
    edit = miss.hidden_by
    return {
        "request": miss.request,
        "lacked": list(miss.lacked),
        "source": {"ref": miss.source.ref, "what": miss.source.what},
        "hidden_by": edit and {"request": edit.request, "cause": edit.cause, "refs": edit.refs},
    }
