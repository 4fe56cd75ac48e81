"""Reads what happened from Inspect's logs. They are a run's only record."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from inspect_ai.event import InfoEvent, ModelEvent
from inspect_ai.log import EvalSample, read_eval_log, read_eval_log_samples
from inspect_ai.model import ChatMessage, ChatMessageAssistant

from ctxfold.bench.design import Design
from ctxfold.bench.evals import grade_of
from ctxfold.bench.experiment import Experiment
from ctxfold.bench.meter import ROLE, content_of, summed, usage_of
from ctxfold.bench.task import Ending, Grade
from ctxfold.core.errors import ContextError, invalid
from ctxfold.core.usage import Usage
from ctxfold.hosts.inspect.chat import SOURCE
from ctxfold.hosts.inspect.messages import reported_usage

LOGS = "logs"
TRIAL_KEY, GRADE_KEY, ENDING_KEY = "ctxfold_trial", "ctxfold_grade", "ctxfold_ending"
"""What a trial leaves in its sample's store."""


@dataclass(frozen=True, slots=True)
class Trace:
    """One attempt at a trial."""

    trial: str
    log: str
    sample: str
    """What Inspect's viewer calls it."""
    started: str
    grade: Grade | None
    """None if the attempt was interrupted, or stopped by a set-up failure."""
    ending: Ending | None
    history: Sequence[ChatMessage]
    usage: Usage
    dollars: float
    estimated: bool
    requests: int
    side_requests: int
    """Answered requests whose reply is in no conversation: summaries, and overflows."""
    cuts: int
    """How often a request did not extend the one before."""
    causes: dict[str, int]
    """The arm's edits, counted by cause."""
    is_authentic: bool
    """Whether every assistant message is one that a logged request returned."""


@dataclass(frozen=True, slots=True)
class Traces:
    finished: dict[str, Trace]
    """Each trial's first graded attempt. A later one never replaces it."""
    unused: list[Trace]

    @property
    def dollars(self) -> float:
        return sum(trace.dollars for trace in [*self.finished.values(), *self.unused])


def log_files(folder: Path) -> list[Path]:
    return sorted((folder / LOGS).glob("*.eval"))


def read_traces(folder: Path, protocol: Experiment) -> Traces:
    traces = Traces({}, [])
    attempts = (
        _trace(sample, path, protocol.design)
        for path in log_files(folder)
        for sample in _read(path, protocol)
        if TRIAL_KEY in sample.store
    )
    for trace in sorted(attempts, key=lambda trace: trace.started):
        if trace.grade is None or trace.trial in traces.finished:
            traces.unused.append(trace)
        else:
            traces.finished[trace.trial] = trace
    return traces


def spending(traces: Traces) -> str:
    text = f"Spent ${traces.dollars:.4f} at the protocol's prices"
    if not traces.unused:
        return f"{text}."
    unused = sum(trace.dollars for trace in traces.unused)
    return f"{text}, ${unused:.4f} of it on {len(traces.unused)} attempts that do not count."


def _read(path: Path, protocol: Experiment) -> Iterator[EvalSample]:
    """Read one sample at a time, since a run of long jobs does not fit in memory."""
    try:
        metadata = read_eval_log(path, header_only=True).eval.metadata or {}
        if metadata.get("hashes") != protocol.hashes:
            raise ValueError("it was written under another protocol")
        yield from read_eval_log_samples(path, all_samples_required=False, resolve_attachments=True)
    except Exception as error:
        raise invalid(f"cannot read the log {path}: {error}") from error


def _trace(sample: EvalSample, log: Path, design: Design) -> Trace:
    calls = [e for e in sample.events if isinstance(e, ModelEvent) and e.role == ROLE]
    answered = [call for call in calls if _was_answered(call)]
    usages = [usage_of(call.input, call.tools, call.output) for call in answered]
    replies = {call.output.message.id: call.output.message for call in answered}
    carried = {m.id for messages in (sample.messages, *(c.input for c in calls)) for m in messages}
    turns = [call for call in answered if call.output.message.id in carried]
    edits = [e.data for e in sample.events if isinstance(e, InfoEvent) and e.source == SOURCE]
    # An edit with an empty ref only adds text, such as a reminder.
    causes = Counter(str(e["cause"]) for e in edits if isinstance(e, dict) and e.get("ref") != "")
    return Trace(
        trial=sample.store[TRIAL_KEY],
        log=log.name,
        sample=f"{sample.id}, epoch {sample.epoch}" if design.task else str(sample.id),
        started=str(sample.started_at),
        grade=_grade(sample, design),
        ending=_ending(sample),
        history=sample.messages,
        usage=summed(usages),
        dollars=sum(map(design.profile.dollars, usages)),
        estimated=not all(reported_usage(call.output) for call in answered),
        requests=len(calls),
        side_requests=len(answered) - len(turns),
        cuts=_cuts(turns),
        causes=dict(sorted(causes.items())),
        is_authentic=all(
            _is_part(m, replies.get(m.id)) for m in sample.messages if m.role == "assistant"
        ),
    )


def _grade(sample: EvalSample, design: Design) -> Grade | None:
    """Our own tasks count once they are graded, even if interrupted before Inspect scored them."""
    if GRADE_KEY in sample.store:
        return Grade(**sample.store[GRADE_KEY])
    try:
        is_scored = design.task and sample.scores and not sample.error
        return grade_of(sample.scores or {}, design, sample.target) if is_scored else None
    except ContextError:  # The run halted on this score, and said why.
        return None


def _ending(sample: EvalSample) -> Ending | None:
    if ending := sample.store.get(ENDING_KEY):
        return Ending(**ending)
    if limit := sample.limit:
        return Ending("task_limit", f"it reached the task's own {limit.type} limit")
    return None


def _cuts(turns: Sequence[ModelEvent]) -> int:
    """An eval's sub-agents and simulated users have other tools, and are followed apart."""
    cuts, latest = 0, dict[tuple[str, ...], list[str]]()
    for call in turns:
        agent = tuple(tool.name for tool in call.tools)
        earlier, prompt = latest.get(agent, []), [m.role + content_of(m) for m in call.input]
        cuts += bool(agent) and prompt[: len(earlier)] != earlier
        latest[agent] = prompt
    return cuts


def _was_answered(call: ModelEvent) -> bool:
    if call.error or call.pending or call.output.empty:
        return False
    return call.output.stop_reason != "model_length"


def _is_part(said: ChatMessageAssistant, reply: ChatMessageAssistant | None) -> bool:
    """The agent is not shown a reply's calls of the arm's own tools."""
    calls = (reply and reply.tool_calls) or []
    return bool(
        reply and said.text == reply.text and all(c in calls for c in said.tool_calls or [])
    )
