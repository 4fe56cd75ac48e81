"""The trials as JSON, as Markdown and as files."""

from __future__ import annotations

import json
from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter
from pathlib import Path

from ctxfold.conformance.trial import WINDOW, Trial
from ctxfold.core.errors import invalid
from ctxfold.core.items import Json

CAVEAT = (
    "The model is scripted: this shows what each strategy carries across a full window, "
    "not how well a real model does with it."
)


def as_data(trials: Sequence[Trial]) -> Json:
    rows = [
        {
            "scenario": trial.scenario.name,
            "strategy": trial.strategy,
            "expected": trial.expected,
            "outcome": trial.outcome,
            "conforms": trial.conforms,
            "requests": trial.count("request"),
            "summary_requests": trial.count("summary"),
            "edits": trial.edits,
            "trace": _trace_path(trial),
        }
        for trial in trials
    ]
    conforms = all(trial.conforms for trial in trials)
    return {"conforms": conforms, "caveat": CAVEAT, "window": WINDOW, "trials": rows}


def verdict(trial: Trial) -> str:
    if not trial.conforms:
        return f"UNEXPECTED: wanted {trial.expected} after an edit"
    return "as expected" if trial.expected == "answered" else "as expected (a designed failure)"


def tally(trials: Sequence[Trial]) -> str:
    return f"{sum(trial.conforms for trial in trials)} of {len(trials)} trials went as expected."


def as_markdown(trials: Sequence[Trial]) -> str:
    lines = ["# ctxfold conformance", "", tally(trials), CAVEAT]
    for scenario, group in groupby(trials, attrgetter("scenario")):
        lines += ["", f"## {scenario.name}", "", scenario.story, ""]
        lines += ["| Strategy | Outcome | Verdict | Requests | Summaries |", "|---" * 5 + "|"]
        lines += (
            f"| [{trial.strategy}]({_trace_path(trial)}) | {trial.outcome} | {verdict(trial)} "
            f"| {trial.count('request')} | {trial.count('summary')} |"
            for trial in group
        )
    return "\n".join(lines) + "\n"


def write(trials: Sequence[Trial], folder: Path) -> None:
    files = {"report.json": json.dumps(as_data(trials), indent=2), "report.md": as_markdown(trials)}
    for trial in trials:
        files[_trace_path(trial)] = "".join(f"{json.dumps(entry)}\n" for entry in trial.trace)
    try:
        (folder / "traces").mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (folder / name).write_text(text, encoding="utf-8")
    except OSError as error:
        raise invalid(f"The report cannot be written to {folder}: {error.strerror}.") from error


def _trace_path(trial: Trial) -> str:
    return f"traces/{trial.scenario.name}.{trial.strategy}.jsonl"
