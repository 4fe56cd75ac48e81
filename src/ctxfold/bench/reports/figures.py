"""Computes the report. It depends on the protocol and the traces alone, not on when they ran."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import asdict
from itertools import combinations
from statistics import fmean

from ctxfold.bench.experiment import Experiment
from ctxfold.bench.meter import all_tokens, summed
from ctxfold.bench.reports.statistics import (
    Estimate,
    by_task,
    estimate,
    holm,
    is_conclusive,
    p_value,
)
from ctxfold.bench.schedule import PlannedTrial
from ctxfold.bench.task import failure_kind, final_answer
from ctxfold.bench.traces import LOGS, Trace, Traces
from ctxfold.core.items import Json
from ctxfold.core.usage import Usage


def build_report(protocol: Experiment, traces: Traces) -> Json:
    design = protocol.design
    trials = [
        _trial(trial, traces.finished[trial.id])
        for trial in protocol.trials
        if trial.id in traces.finished
    ]
    by_arm = {arm: [trial for trial in trials if trial["arm"] == arm] for arm in design.arms}
    left = len(protocol.trials) - len(trials)
    arms = [_arm(arm, own) for arm, own in by_arm.items() if own]
    idle = [arm["arm"] for arm in arms if not arm["ranked"]]
    return {
        "design": asdict(design),
        "hashes": protocol.hashes,
        "planned": len(protocol.trials),
        "left": left,
        "dollars": _rounded(sum(trial["dollars"] for trial in trials)),
        "never_acted": idle,
        "arms": arms,
        "comparisons": compare_arms(by_arm, is_complete=not left, unranked=idle),
        "trials": trials,
    }


def compare_arms(
    by_arm: dict[str, list[Json]], *, is_complete: bool = True, unranked: Collection[str] = ()
) -> list[Json]:
    """Compare every two ranked arms on the trials that both have run."""
    ranked = [arm for arm in by_arm if arm not in unranked]
    paired = (_comparison(a, b, by_arm) for a, b in combinations(ranked, 2))
    comparisons = [comparison for comparison in paired if comparison]
    for comparison, p in zip(comparisons, holm([c["p"] for c in comparisons]), strict=True):
        score = Estimate(**comparison["score"])
        # Stopping when the figures look good would find a winner in noise.
        is_decided = is_complete and is_conclusive(score, p)
        winner = comparison["arm" if score.mean > 0 else "against"]
        comparison |= {"p_adjusted": p, "winner": winner if is_decided else None}
    return comparisons


def _trial(trial: PlannedTrial, trace: Trace) -> Json:
    grade = trace.grade
    assert grade is not None
    return {
        "id": trial.id,
        "task": trial.task,
        "family": trial.family,
        "arm": trial.arm,
        "repeat": trial.repeat,
        "score": grade.score,
        "failure": failure_kind(grade, trace.ending),
        "detail": trace.ending and trace.ending.detail,
        "checks": grade.checks,
        "expected": grade.expected,
        "missing": grade.missing,
        "trace": f"inspect view --log-dir {LOGS}",
        "sample": trace.sample,
        "answer": final_answer(trace.history),
        "requests": trace.requests,
        "side_requests": trace.side_requests,
        "cuts": trace.cuts,
        "causes": trace.causes,
        "usage": trace.usage._asdict(),
        "estimated": trace.estimated,
        "tokens": all_tokens(trace.usage),
        "dollars": _rounded(trace.dollars),
    }


def _arm(arm: str, trials: Sequence[Json]) -> Json:
    usage = summed(Usage(**trial["usage"]) for trial in trials)
    families = dict.fromkeys(trial["family"] for trial in trials)
    failures = Counter(trial["failure"] for trial in trials if trial["failure"])
    causes = sum((Counter(trial["causes"]) for trial in trials), Counter[str]())
    return {
        "arm": arm,
        # An arm that never acted is `off` under another name, and says nothing about itself.
        "ranked": arm == "off" or bool(causes),
        "causes": dict(sorted(causes.items())),
        **_tally(trials),
        "score": asdict(estimate(by_task((t["task"], t["score"]) for t in trials), (0, 1))),
        "requests": sum(trial["requests"] for trial in trials),
        "mean_cuts": _rounded(fmean(trial["cuts"] for trial in trials)),
        "usage": usage._asdict(),
        "estimated": any(trial["estimated"] for trial in trials),
        "tokens": all_tokens(usage),
        "cache_share": _rounded(usage.cache_read / max(1, usage.prompt)),
        "dollars": _rounded(sum(trial["dollars"] for trial in trials)),
        "failures": dict(sorted(failures.items())),
        "families": {name: _tally([t for t in trials if t["family"] == name]) for name in families},
    }


def _tally(trials: Sequence[Json]) -> Json:
    return {"trials": len(trials), "solved": sum(trial["score"] >= 1 for trial in trials)}


def _comparison(arm: str, against: str, by_arm: dict[str, list[Json]]) -> Json | None:
    partners = {(trial["task"], trial["repeat"]): trial for trial in by_arm[against]}
    pairs = [
        (t, partner) for t in by_arm[arm] if (partner := partners.get((t["task"], t["repeat"])))
    ]
    if not pairs:
        return None

    def differences(figure: str) -> list[float]:
        return by_task((ours["task"], ours[figure] - theirs[figure]) for ours, theirs in pairs)

    scores = differences("score")
    return {
        "arm": arm,
        "against": against,
        "tasks": len(scores),
        "tied_tasks": scores.count(0),
        "score": asdict(estimate(scores, (-1, 1))),
        "p": p_value(scores),
        "tokens": asdict(estimate(differences("tokens"))),
        "dollars": asdict(estimate(differences("dollars"))),
    }


def _rounded(number: float) -> float:
    return round(number, 10)
