"""Starts, resumes and merges runs. Resuming is running whatever has no score yet."""

from __future__ import annotations

import math
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from ctxfold.bench.design import Design
from ctxfold.bench.evaluation import Evaluation
from ctxfold.bench.gate import Gate
from ctxfold.bench.models import Models
from ctxfold.bench.pawbench.workspace import save_workspace
from ctxfold.bench.protocol import PROTOCOL_FILE, Protocol, tasks_of
from ctxfold.bench.reports.files import write_report
from ctxfold.bench.schedule import Trial, most_dollars
from ctxfold.bench.task import failure_kind
from ctxfold.bench.traces import LOGS, WORKSPACES, Traces, log_files, read_traces, spending
from ctxfold.bench.trial import Outcome
from ctxfold.core.errors import invalid
from ctxfold.core.items import Json


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    """How to run. None of it is part of the protocol, so it may differ on resuming."""

    base_url: str | None = None
    checkout: Path | None = None
    concurrency: int = 4
    max_dollars: float = math.inf
    shard: tuple[int, int] = (1, 1)
    dry_run: bool = False


@dataclass(frozen=True, slots=True)
class Result:
    report: Json
    halted: str | None
    """Why some of this shard's trials are left."""


def run(
    design: Design, folder: Path, options: Options, say: Callable[[str], None]
) -> Result | None:
    """Run what is left of the design in `folder`. A dry run returns None and writes nothing."""
    tasks = tasks_of(design, options.checkout)
    protocol = Protocol.plan(design, tasks)
    if options.dry_run:
        say(_forecast(protocol, _pending(protocol, Traces({}, []), options), options))
        return None
    models = Models(design, options.base_url, options.concurrency)
    protocol.claim(folder)
    traces = read_traces(folder, protocol)
    pending = _pending(protocol, traces, options)
    say(f"The protocol is in {folder / PROTOCOL_FILE}.\n{_forecast(protocol, pending, options)}")
    worst_cases = {trial.id: most_dollars(design, trial) for trial in pending}
    gate = Gate(worst_cases, design.profile.dollars(traces.usage), options.max_dollars)
    if pending:
        progress = _progress(len(pending), say)
        Evaluation(
            protocol=protocol,
            tasks=tasks,
            folder=folder,
            models=models,
            gate=gate,
            on_outcome=progress,
        ).run(pending, options.concurrency)
        traces = read_traces(folder, protocol)
    say(spending(design, traces))
    left = len(_pending(protocol, traces, options))
    halted = (
        f"stopped with {left} of {len(protocol.trials)} trials left "
        f"({gate.halted or 'interrupted'}). The same command resumes the run."
    )
    return Result(write_report(folder, protocol, traces), halted if left else None)


def merge(shards: Sequence[Path], folder: Path) -> Json:
    """Gather the traces of runs that share a protocol, and report on them together."""
    protocol = Protocol.read(shards[0])
    for shard in shards:
        protocol.require_same(Protocol.read(shard), shard)
        if shard.resolve() == folder.resolve():
            raise invalid(f"--out must not be one of the shards, as {shard} is")
    protocol.claim(folder)
    (folder / LOGS).mkdir(exist_ok=True)
    for shard in shards:
        for log in log_files(shard):
            shutil.copyfile(log, folder / LOGS / log.name)
    traces = read_traces(folder, protocol)
    for shard in shards:
        own_logs = {log.name for log in log_files(shard)}
        for trial in protocol.trials:
            if (trace := traces.finished.get(trial.id)) and trace.log in own_logs:
                save_workspace(shard / WORKSPACES / trial.id, folder / WORKSPACES / trial.id)
    return write_report(folder, protocol, traces)


def _pending(protocol: Protocol, traces: Traces, options: Options) -> list[Trial]:
    shard, shards = options.shard
    mine = (trial for trial in protocol.trials if trial.pair % shards == shard - 1)
    return [trial for trial in mine if trial.id not in traces.finished]


def _forecast(protocol: Protocol, pending: Sequence[Trial], options: Options) -> str:
    most = min(protocol.most_dollars(pending), options.max_dollars)
    requests = sum(trial.limits.requests for trial in pending)
    return (
        f"{len(pending)} of {len(protocol.trials)} trials to run: at most {requests:,} requests "
        f"and ${math.ceil(most * 100) / 100:.2f}."
    )


def _progress(total: int, say: Callable[[str], None]) -> Callable[[Trial, Outcome], None]:
    done = count(1)

    def report(trial: Trial, outcome: Outcome) -> None:
        say(f"[{next(done)}/{total}] {trial.id}: {failure_kind(outcome.record) or 'solved'}")

    return report
