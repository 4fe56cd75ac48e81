"""Replays many logs, each in a worker process that holds only that one in memory."""

from __future__ import annotations

import logging
import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from tqdm import tqdm

from ctxfold.core.errors import ContextError, invalid
from ctxfold.replay.outcome import Findings, Replay
from ctxfold.replay.readers import Log, find_logs, read_runs
from ctxfold.replay.replayer import ReplayOptions, replay
from ctxfold.replay.run import RecordedRun

BAR = "{desc} {percentage:3.0f}% {bar} [{elapsed}<{remaining}]"
SHOWN_AFTER_SECONDS = 0.5
WORTH_WORKERS_BYTES = 1_000_000
"""Less than this is replayed sooner than worker processes start."""
MOST_WORKERS = 61
"""The most that Windows allows."""
MOST_QUOTED = 20
"""A page quotes the messages of this many runs, the longest, so that it stays small."""
Result = TypeVar("Result")


@dataclass
class _Plan:
    """How one run of a log is to be replayed."""

    name: str
    fingerprints: list[str]
    began: float
    held: RecordedRun | None
    """The run itself, if it came through a pipe and cannot be read again."""
    copied: set[str] = field(default_factory=set)
    original: str = ""
    """A run that holds all of this one, which is then passed over."""
    quotes: bool = False


class _Task(NamedTuple):
    log: Log
    plans: Sequence[_Plan] = ()

    @property
    def size(self) -> int:
        return sum(len(plan.fingerprints) for plan in self.plans) or 1


def isolate_from_services() -> None:
    """Undo what is meant for a live agent: CTXFOLD_MODE, and warnings about its provider."""
    os.environ.pop("CTXFOLD_MODE", None)
    logging.getLogger("ctxfold").addHandler(logging.NullHandler())


def logs_in(paths: Sequence[Path], newest: int | None = None) -> list[Log]:
    """Return each log once, or only the `newest` of them."""
    found: dict[tuple[Path, str], Log] = {}
    for path in paths:
        for log in find_logs(path):
            found.setdefault((log.path.resolve(), log.session), log)
    chosen = set(sorted(found.values(), key=lambda log: -log.changed)[:newest])
    return [log for log in found.values() if log in chosen]


def replay_paths(
    paths: Sequence[Path],
    options: ReplayOptions,
    *,
    newest: int | None = None,
    keep_going: bool = False,
    quotes: bool = False,
    jobs: int | None = None,
) -> Findings:
    """Replay every run. A bad file stops that only if it is named, and not to `keep_going`."""
    logs, passed_over = logs_in(paths, newest), list[str]()

    def sound(results: dict[Log, list[Result] | str]) -> Iterator[tuple[Log, list[Result]]]:
        for log in filter(results.__contains__, logs):
            if not isinstance(result := results[log], str):
                yield log, result
            elif log.path in paths and not (log.session or keep_going):
                raise invalid(result)
            else:
                passed_over.append(result)

    with _workers(logs, jobs or min(os.cpu_count() or 1, MOST_WORKERS)) as pool:
        surveys = _run_all(pool, "reading", partial(_survey, options), list(map(_Task, logs)))
        tasks = [_Task(log, plans) for log, plans in sound(surveys)]
        plans = [plan for task in tasks for plan in task.plans]
        _find_copies(plans)
        passed_over += [f"{p.name}: all of it is also in {p.original}" for p in plans if p.original]
        for plan in sorted(plans, key=lambda p: (bool(p.original), -len(p.fingerprints)))[
            :MOST_QUOTED
        ]:
            plan.quotes = quotes
        results = _run_all(pool, "replaying", partial(_replay, options), tasks)
    if not (replays := [each for _, found in sound(results) for each in found]):
        places = ", ".join(map(str, paths))
        raise invalid("\n".join([f"There is no run to replay in {places}.", *passed_over]))
    return Findings(
        replays=replays,
        passed_over=passed_over,
        summary_tokens=options.summary_tokens,
        as_it_ran=options.as_it_ran,
    )


def _survey(options: ReplayOptions, task: _Task) -> list[_Plan]:
    return [
        _Plan(
            name=run.name,
            fingerprints=[step.fingerprint for step in run.steps],
            began=run.steps[0].time or 0,
            held=run if task.log.path.is_fifo() else None,
        )
        for run in read_runs(task.log, compactions=options.as_it_ran)
    ]


def _replay(options: ReplayOptions, task: _Task) -> list[Replay]:
    if all(plan.original for plan in task.plans):
        return []
    runs = [plan.held for plan in task.plans if plan.held]
    runs = runs or read_runs(task.log, compactions=options.as_it_ran)
    try:
        return [
            replay(run, options, copied=plan.copied, quotes=plan.quotes)
            # A log that is still being written may have gained a run since the survey.
            for run, plan in zip(runs, task.plans, strict=False)
            if not plan.original
        ]
    except ContextError as error:
        raise invalid(f"{task.log}: {error}") from error


def _find_copies(plans: Sequence[_Plan]) -> None:
    """A resumed or forked session repeats another's requests. The first to begin is billed."""
    owners: dict[str, _Plan] = {}
    for plan in sorted(plans, key=lambda plan: (plan.began, -len(plan.fingerprints))):
        known = set(filter(None, plan.fingerprints))
        plan.copied = known & owners.keys()
        if known and plan.copied == known:
            plan.original = owners[next(filter(None, reversed(plan.fingerprints)))].name
        owners.update(dict.fromkeys(known - plan.copied, plan))


@contextmanager
def _workers(logs: Sequence[Log], jobs: int) -> Iterator[ProcessPoolExecutor | None]:
    size = sum(log.path.stat().st_size for log in logs if log.path.exists())
    has_pipe = any(log.path.is_fifo() for log in logs)  # Workers do not inherit it.
    if has_pipe or min(jobs, len(logs)) < 2 or size < WORTH_WORKERS_BYTES:
        yield None
        return
    pool = ProcessPoolExecutor(
        min(jobs, len(logs)),
        multiprocessing.get_context("spawn"),
        initializer=_start_worker,
    )
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker() -> None:
    # Ctrl-C then ends a worker at once, and only the command itself says so.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    isolate_from_services()


def _run_all(
    pool: ProcessPoolExecutor | None,
    doing: str,
    work: Callable[[_Task], list[Result]],
    tasks: Sequence[_Task],
) -> dict[Log, list[Result] | str]:
    """Return each log's result, or what is wrong with it."""
    attempt = partial(_attempt, work)
    finished: Iterator[tuple[_Task, Any]]
    if pool:
        longest_first = sorted(tasks, key=lambda task: -task.size)
        futures = {pool.submit(attempt, task): task for task in longest_first}
        finished = ((futures[future], future.result()) for future in as_completed(futures))
    else:
        finished = ((task, attempt(task)) for task in tasks)
    results, total = {}, sum(task.size for task in tasks)
    with tqdm(
        desc=doing,
        total=total,
        bar_format=BAR,
        leave=False,
        disable=None,
        delay=SHOWN_AFTER_SECONDS,
    ) as bar:
        for task, result in finished:
            results[task.log] = result
            bar.update(task.size)
    return results


def _attempt(work: Callable[[_Task], list[Result]], task: _Task) -> list[Result] | str:
    try:
        return work(task)
    except ContextError as error:
        return str(error)
