"""One PawBench task, staged and graded as PawBench does it."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from inspect_ai.model import ChatMessage

from ctxfold.bench.task import BenchTask, Grade
from ctxfold.bench.workspace.files import Workspace, copy_files, run_script
from ctxfold.core.items import Json

SYSTEM = (
    "Complete the user's task in the workspace, with the tools. Paths are relative to the "
    "workspace. There is no shell and no network. When you have finished, say so briefly."
)
GRADER_SECONDS = 180
_CALL_GRADER = Path(__file__).with_name("call_grader.py")
_REPAIRS_ITS_FIXTURES = ("T038_",)


@dataclass(frozen=True, kw_only=True)
class PawTask(BenchTask):
    grader: str
    """Python source that defines `grade(transcript, workspace_path)`."""
    files: Mapping[str, str | Path]
    """Each fixture's place in the workspace, and its text or the file to copy."""
    family: str = "pawbench"
    system: str = SYSTEM

    def stage(self, workspace: Path) -> Workspace:
        staged = Workspace(workspace)
        staged.lay(self.files)
        return staged

    async def grade(self, transcript: Sequence[ChatMessage], workspace: Path) -> Grade:
        with TemporaryDirectory() as scratch:
            copy, job = Path(scratch, "workspace"), Path(scratch, "job.json")
            Workspace(copy).lay({name: self.files[name] for name in self._inputs})
            copy_files(workspace, copy, keep=self._inputs)
            copy_files(workspace / "output", copy, keep=self._inputs)
            events = [_event(message) for message in transcript]
            job.write_text(json.dumps({"grader": self.grader, "transcript": events}), "utf-8")
            await run_script(_CALL_GRADER, str(job), cwd=copy, seconds=GRADER_SECONDS)
            checks = json.loads(job.read_text("utf-8")).get("checks")
        if not checks:
            return Grade(0.0, "grader_failed", expected="a grade")
        return Grade.of_checks(fmean(checks.values()), checks, "full marks on every check")

    @property
    def _inputs(self) -> list[str]:
        """The files that are restored for grading, so that editing them gains nothing."""
        if self.id.startswith(_REPAIRS_ITS_FIXTURES):
            return []
        return [name for name in self.files if name.startswith("fixtures/")]


def _event(message: ChatMessage) -> Json:
    content: list[Json] = [{"type": "text", "text": message.text}]
    if message.role == "assistant":
        content += [
            {"type": "toolCall", "id": call.id, "name": call.function, "arguments": call.arguments}
            for call in message.tool_calls or []
        ]
    role = "toolResult" if message.role == "tool" else message.role
    return {"type": "message", "message": {"role": role, "content": content}}
