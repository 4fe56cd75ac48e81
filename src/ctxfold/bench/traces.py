"""Reads what happened from Inspect's logs. They are a run's only record."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from inspect_ai.event import ModelEvent
from inspect_ai.log import EvalSample, read_eval_log
from inspect_ai.model import ChatMessage
from inspect_ai.scorer import Score

from ctxfold.bench.design import Design
from ctxfold.bench.digests import digest
from ctxfold.bench.protocol import Protocol
from ctxfold.bench.usage import content_of, reported_usage, summed, usage_of
from ctxfold.core.errors import invalid
from ctxfold.core.usage import Usage

LOGS = "logs"
WORKSPACES = "workspaces"


@dataclass(frozen=True, slots=True)
class Trace:
    """One attempt at a trial."""

    trial: str
    log: str
    started: str
    score: Score | None
    """None if the attempt was interrupted, or stopped by a set-up failure."""
    history: Sequence[ChatMessage]
    usage: Usage
    estimated: bool
    requests: int
    side_requests: int
    """Answered requests whose reply is not in the conversation: summaries, and overflows."""
    cuts: int
    """How often a request did not extend the one before."""
    is_authentic: bool
    """Whether every assistant message is one that a logged request returned."""


@dataclass(frozen=True, slots=True)
class Traces:
    finished: dict[str, Trace]
    """Each trial's first scored attempt. A later one never replaces it."""
    unused: list[Trace]

    @property
    def usage(self) -> Usage:
        return summed(trace.usage for trace in [*self.finished.values(), *self.unused])


def log_files(folder: Path) -> list[Path]:
    return sorted((folder / LOGS).glob("*.eval"))


def read_traces(folder: Path, protocol: Protocol) -> Traces:
    traces = Traces({}, [])
    attempts = (
        _trace(sample, path) for path in log_files(folder) for sample in _read(path, protocol)
    )
    for trace in sorted(attempts, key=lambda trace: trace.started):
        if trace.score is None or trace.trial in traces.finished:
            traces.unused.append(trace)
        else:
            traces.finished[trace.trial] = trace
    return traces


def spending(design: Design, traces: Traces) -> str:
    text = f"Spent ${design.profile.dollars(traces.usage):.4f} at the protocol's prices"
    if not traces.unused:
        return f"{text}."
    unused = design.profile.dollars(summed(trace.usage for trace in traces.unused))
    return f"{text}, ${unused:.4f} of it on {len(traces.unused)} attempts that do not count."


def _read(path: Path, protocol: Protocol) -> Iterator[EvalSample]:
    try:
        log = read_eval_log(path, resolve_attachments=True)
    except Exception as error:
        raise invalid(f"cannot read the log {path}: {error}") from error
    if (log.eval.metadata or {}).get("hashes") != protocol.hashes:
        raise invalid(f"the log {path} was written under another protocol")
    yield from log.samples or []


def _trace(sample: EvalSample, log: Path) -> Trace:
    calls = [event for event in sample.events if isinstance(event, ModelEvent)]
    answered = [call for call in calls if _was_answered(call)]
    said = {(m.id, content_of(m)) for m in sample.messages if m.role == "assistant"}
    turns = [call for call in answered if _reply(call) in said]
    prompts = [[digest([m.role, content_of(m)]) for m in call.input] for call in turns]
    return Trace(
        trial=str(sample.id),
        log=log.name,
        started=str(sample.started_at),
        score=_score(sample),
        history=sample.messages,
        usage=summed(usage_of(call.input, call.tools, call.output) for call in answered),
        estimated=not all(reported_usage(call.output) for call in answered),
        requests=len(calls),
        side_requests=len(answered) - len(turns),
        cuts=sum(later[: len(earlier)] != earlier for earlier, later in pairwise(prompts)),
        is_authentic=said <= set(map(_reply, answered)),
    )


def _score(sample: EvalSample) -> Score | None:
    """A trial counts once it is graded, even if it was interrupted before Inspect scored it."""
    if "record" not in sample.store:
        return None
    return Score(value=sample.store["score"], metadata=sample.store["record"])


def _was_answered(call: ModelEvent) -> bool:
    if call.error or call.pending or call.output.empty:
        return False
    return call.output.stop_reason != "model_length"


def _reply(call: ModelEvent) -> tuple[str | None, str]:
    return call.output.message.id, content_of(call.output.message)
