"""Checks a run's reports against its traces."""

from __future__ import annotations

import json
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path

import anyio

from ctxfold.bench.experiment import Experiment, tasks_of
from ctxfold.bench.reports.figures import build_report
from ctxfold.bench.reports.files import REPORT_FILE, render
from ctxfold.bench.task import BenchTask
from ctxfold.bench.traces import Trace, Traces
from ctxfold.bench.trial import WORKSPACES


def audit(folder: Path, protocol: Experiment, traces: Traces, checkout: Path | None) -> list[str]:
    """Grade every trace again and rebuild the reports. Return each difference that is found."""
    tasks = {task.id: task for task in tasks_of(protocol.design, checkout)}
    problems = [
        f"task {name} is not the one that was run"
        for name, saved in protocol.tasks.items()
        if name not in tasks or tasks[name].digest != saved
    ]
    if problems:
        return problems
    for trial in protocol.trials:
        trace, task = traces.finished.get(trial.id), tasks[trial.task]
        if trace and isinstance(task, BenchTask):  # An eval's scorer needs its sandbox.
            problems += _regrade(trace, task, folder / WORKSPACES / trial.id)
    for name, text in render(build_report(protocol, traces)).items():
        problems += _compare_file(folder / name, text)
    return problems


def _regrade(trace: Trace, task: BenchTask, workspace: Path) -> Iterator[str]:
    assert trace.grade is not None
    if not trace.is_authentic:
        yield f"{trace.trial}: the conversation has a reply that no logged request returned"
    grade = anyio.run(task.grade, trace.history, workspace)
    logged = trace.grade.score, trace.grade.failure
    if logged != (grade.score, grade.failure):
        yield f"{trace.trial}: logged as {logged}, but graded again as {grade.score, grade.failure}"


def _compare_file(path: Path, expected: str) -> Iterator[str]:
    try:
        found = path.read_text("utf-8-sig")
        if path.name == REPORT_FILE:
            yield from _compare(path.name, json.loads(found), json.loads(expected))
        elif found != expected:
            yield f"{path.name} is not what the traces give"
    except (OSError, ValueError, RecursionError) as error:
        yield f"cannot read {path.name}: {error}"


def _compare(where: str, found: object, expected: object) -> Iterator[str]:
    if isinstance(found, dict) and isinstance(expected, dict):
        for key in {**expected, **found}:
            yield from _compare(f"{where}.{key}", found.get(key, ...), expected.get(key, ...))
    elif isinstance(found, list) and isinstance(expected, list):
        for index, pair in enumerate(zip_longest(found, expected, fillvalue=...)):
            yield from _compare(f"{where}[{index}]", *pair)
    elif found != expected:
        yield f"{where} is {_shown(found)}, but the traces give {_shown(expected)}"


def _shown(value: object) -> str:
    return "nothing" if value is ... else json.dumps(value)[:80]
