"""Any Inspect eval as a source of tasks. Its solver, sandbox and scorer run as they are."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from inspect_ai import Task
from inspect_ai._eval.loader import load_tasks  # What `inspect eval` uses. It has no public name.
from inspect_ai.dataset import Sample
from inspect_ai.model import Model, modelapi
from inspect_ai.scorer import Score, value_to_float

from ctxfold.bench.arms import open_arm
from ctxfold.bench.design import Design
from ctxfold.bench.meter import MeteredModel
from ctxfold.bench.task import Grade, Schedulable, digest
from ctxfold.core.errors import invalid
from ctxfold.hosts.inspect.provider import FrontAPI, SampleChats

_running: ContextVar[SampleChats] = ContextVar("the conversations of the running trial")
_GRADES = ("C", "P", "I", "N", "yes", "no", "true", "false")
"""The words that Inspect turns into numbers."""


@dataclass(frozen=True, kw_only=True)
class EvalCase(Schedulable):
    source: Task
    sample: Sample

    @property
    def digest(self) -> str:
        given = self.sample.input
        texts = given if isinstance(given, str) else [message.text for message in given]
        return digest([self.source.version, texts, self.sample.target, self.sample.choices])


def load_cases(design: Design) -> list[EvalCase]:
    """Return the samples in an order that only their ids decide. `limit` takes a fair part."""
    try:
        found = load_tasks([str(design.task)], dict(design.task_args))
    except Exception as error:
        raise invalid(f"cannot load the task {design.task}: {error}") from error
    if len(found) != 1:
        raise invalid(
            f"--task {design.task} names {len(found)} tasks; give one, as inspect_evals/NAME "
            "(pip install inspect-evals) or FILE.py@NAME"
        )
    task, cases = found[0], []
    if task.model or not task.scorer or not task.dataset:
        raise invalid(f"{design.task} must have samples and a scorer, and leave its model open")
    for number, sample in enumerate(task.dataset, 1):
        sample.id = number if sample.id is None else sample.id
        name = re.sub(r"[^\w.-]|^\W", "_", given := str(sample.id))[:80]  # It names folders.
        name += "" if name == given else f"-{digest(given)[:6]}"
        cases.append(EvalCase(id=name, family=task.name, source=task, sample=sample))
    return sorted(cases, key=lambda case: digest(case.id))[: design.limit]


def grade_of(scores: Mapping[str, Score], design: Design, target: str | Sequence[str]) -> Grade:
    """Grade by the score that `design.score` names, or else by the first."""
    values: dict[str, Any] = {}
    for scorer, score in scores.items():
        values |= score.value if isinstance(score.value, Mapping) else {scorer: score.value}
    checks = {
        name: value_to_float()(value)
        for name, value in values.items()
        if isinstance(value, int | float) or value in _GRADES
    }
    checks = {name: number for name, number in checks.items() if 0 <= number <= 1}
    if (name := design.score or next(iter(values), "")) not in checks:
        usable = ", ".join(checks) or "none"
        raise invalid(f"the task gave no score {name} from 0 to 1; --score may name: {usable}")
    wanted = target if isinstance(target, str) else "; ".join(target)
    return Grade.of_checks(checks[name], checks, wanted or f"full marks on {name}")


@modelapi(name="ctxfold-bench")
class TrialAPI(FrontAPI):
    """The eval's model. A solver reaches it through the trial's arm, and a scorer directly."""

    def chats(self) -> SampleChats | Model:
        return _running.get(self.model)


@contextmanager
def under_arm(arm: str, meter: MeteredModel) -> Iterator[None]:
    token = _running.set(SampleChats(meter, lambda: open_arm(arm, meter)))
    try:
        yield
    finally:
        _running.reset(token)
