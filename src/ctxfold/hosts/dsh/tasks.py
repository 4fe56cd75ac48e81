"""What Python can ask the shim to do. The shim sends the outcome back into the job."""

from __future__ import annotations

from collections.abc import Generator
from typing import Literal, NamedTuple, TypeVar

from ctxfold.core.items import Json


class Task(NamedTuple):
    name: Literal["commit", "commitIdle", "ask", "followUp"]
    params: Json


T = TypeVar("T")
Job = Generator[Task, Json, T]
