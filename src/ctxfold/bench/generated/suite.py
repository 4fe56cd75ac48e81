"""The generated tasks of a design."""

from __future__ import annotations

from ctxfold.bench.design import Design
from ctxfold.bench.generated.author import Author
from ctxfold.bench.generated.long import renames, triage
from ctxfold.bench.generated.short import short_task
from ctxfold.bench.generated.task import GeneratedTask

_LONG = {"triage": triage, "renames": renames}


def generate(design: Design) -> list[GeneratedTask]:
    """The split is part of each seed, so no number of seeds makes the splits overlap."""
    return [
        _task(f"{family}-{design.split}-{seed}", family, design)
        for seed in range(1, design.seeds + 1)
        for family in design.families
    ]


def _task(task_id: str, family: str, design: Design) -> GeneratedTask:
    author = Author(task_id, design)
    if family in _LONG:
        return _LONG[family](task_id, author)
    return short_task(task_id, family, author)
