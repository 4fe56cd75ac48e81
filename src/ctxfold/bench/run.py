"""Starts, resumes and merges runs. Resuming is running whatever has no score yet."""

from __future__ import annotations

import math
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast
from urllib.parse import urlsplit

from inspect_ai.model import GenerateConfig, Model, get_model

from ctxfold.bench.arms import require_usable
from ctxfold.bench.design import SCRIPTED, Design
from ctxfold.bench.evaluation import Evaluation
from ctxfold.bench.experiment import PROTOCOL_FILE, Experiment, tasks_of
from ctxfold.bench.gate import Gate
from ctxfold.bench.generated.reader import respond
from ctxfold.bench.reports.files import write_report
from ctxfold.bench.schedule import PlannedTrial, most_dollars
from ctxfold.bench.traces import LOGS, Traces, log_files, read_traces, spending
from ctxfold.bench.trial import HOST_LOGS, WORKSPACES
from ctxfold.bench.workspace.files import save_workspace
from ctxfold.core.errors import invalid
from ctxfold.core.items import Json
from ctxfold.scripted import ScriptedModel

RETRIES = 2
_CONSOLE_MARKUP = re.compile(r"\[/?(?:bold|blue)\]|^ERROR:")
_SCRIPTED_NAME = "openai-api/ctxfold/deepseek-scripted"
"""The scripted provider takes its cache rules from the name, and these go with its prices."""


@dataclass(frozen=True, slots=True, kw_only=True)
class RunOptions:
    """How to run. None of it is part of the protocol, so it may differ on resuming."""

    base_url: str | None = None
    checkout: Path | None = None
    concurrency: int = 4
    max_dollars: float = math.inf
    shard: tuple[int, int] = (1, 1)
    dry_run: bool = False


@dataclass(frozen=True, slots=True)
class RunResult:
    report: Json
    halted: str | None
    """Why some of this shard's trials are left."""


def run(
    design: Design, folder: Path, options: RunOptions, say: Callable[[str], None]
) -> RunResult | None:
    """Run what is left of the design in `folder`. A dry run returns None and writes nothing."""
    tasks = tasks_of(design, options.checkout)
    protocol = Experiment.plan(design, tasks)
    if options.dry_run:
        say(_forecast(protocol, _pending(protocol, Traces({}, []), options), options))
        return None
    with connect(design, options.base_url, options.concurrency) as model:
        require_usable(design, model, protocol.trials[0].limits)
        protocol.claim(folder)
        traces = read_traces(folder, protocol)
        pending = _pending(protocol, traces, options)
        say(f"The protocol is in {folder / PROTOCOL_FILE}.")
        say(_forecast(protocol, pending, options))
        worst_cases = {trial.id: most_dollars(design, trial) for trial in pending}
        gate = Gate(worst_cases, traces.dollars, options.max_dollars)
        if pending:
            evaluation = Evaluation(protocol, folder.resolve(), model, gate, pending, say)
            evaluation.run(tasks, options.concurrency)
            traces = read_traces(folder, protocol)
    say(spending(traces))
    left = len(_pending(protocol, traces, options))
    halted = (
        f"stopped with {left} of {len(protocol.trials)} trials left "
        f"({gate.halted or 'interrupted'}). The same command resumes the run."
    )
    return RunResult(write_report(folder, protocol, traces), halted if left else None)


def merge(shards: Sequence[Path], folder: Path) -> Json:
    """Gather the traces of runs that share a protocol, and report on them together."""
    protocol = Experiment.read(shards[0])
    for shard in shards:
        protocol.require_same(Experiment.read(shard), shard)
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
                for kept in (WORKSPACES, HOST_LOGS):
                    save_workspace(shard / kept / trial.id, folder / kept / trial.id)
    return write_report(folder, protocol, traces)


@contextmanager
def connect(design: Design, base_url: str | None, concurrency: int) -> Iterator[Model]:
    config = GenerateConfig(
        max_tokens=design.output,
        temperature=design.temperature,
        reasoning_effort=cast(Any, design.reasoning_effort),
        max_retries=RETRIES,
        max_connections=concurrency,
    )
    if design.model != SCRIPTED:
        yield _model(design.model, config=config, base_url=base_url, **design.model_args)
        return
    with ScriptedModel(respond, keep_bodies=False) as server:
        yield _model(_SCRIPTED_NAME, config=config, base_url=server.base_url, api_key="none")


def _model(name: str, /, **arguments: Any) -> Model:
    if name.startswith("openai-api/"):
        # Strict mode forbids optional arguments, which the strategies' tools have.
        arguments.setdefault("strict_tools", False)
    try:
        url = urlsplit(arguments["base_url"] or "")
        if url.username or url.password or url.query:
            raise ValueError("--base-url is logged, so it must hold no credentials or query")
        return get_model(name, memoize=False, **arguments)
    except Exception as error:
        cause = " ".join(_CONSOLE_MARKUP.sub("", str(error)).split())
        raise invalid(f"cannot use the model {name}: {cause}") from error


def _pending(protocol: Experiment, traces: Traces, options: RunOptions) -> list[PlannedTrial]:
    shard, shards = options.shard
    mine = (trial for trial in protocol.trials if trial.pair % shards == shard - 1)
    return [trial for trial in mine if trial.id not in traces.finished]


def _forecast(protocol: Experiment, pending: Sequence[PlannedTrial], options: RunOptions) -> str:
    most = min(protocol.most_dollars(pending), options.max_dollars)
    requests = sum(trial.limits.requests for trial in pending)
    return (
        f"{len(pending)} of {len(protocol.trials)} trials to run: at most {requests:,} requests "
        f"and ${math.ceil(most * 100) / 100:.2f}."
    )
