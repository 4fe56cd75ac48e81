"""The demo's job, an audit of service logs, and the scripted model that does it.

The script uses only what its request shows it, so it needs `recall` once the first log is hidden.
"""

from __future__ import annotations

import json
import random
import re
from dataclasses import dataclass, field
from pathlib import Path

from ctxfold.scripted import Reply, Request, ToolCall

TASK = (
    "Audit every log in logs/ for errors. Then write report.md with the error count of each, and "
    "the deploy id from the first log. Do not change the logs."
)
_DEPLOY_ID = re.compile(r"deploy id (dep-\w+)")
_ROUTES = ("orders", "carts", "users", "stock", "prices", "invoices")


def write_logs(workspace: Path, count: int) -> None:
    rng = random.Random(1)
    (workspace / "logs").mkdir(parents=True, exist_ok=True)
    for number in range(1, count + 1):
        lines = [
            f"{'ERROR' if rng.random() < 0.03 else 'INFO'} worker {rng.randrange(9)} served "
            f"{rng.choice(_ROUTES)} in {rng.randrange(900)} ms after {rng.randrange(4)} retries"
            for _ in range(70)
        ]
        if number == 1:
            lines[35] = f"INFO started with deploy id dep-{rng.getrandbits(48):012x}"
        (workspace / _log(number)).write_text("\n".join(lines) + "\n", "utf-8")


def _log(number: int) -> str:
    return f"logs/service-{number:03d}.log"


@dataclass
class Auditor:
    logs: int
    compress_after: int
    errors: list[int] = field(default_factory=list)
    actions: list[str] = field(default_factory=list)
    """What each reply did, in words."""
    _last_tool: str = ""

    def __call__(self, request: Request) -> Reply:
        result, said = request.results[-1].text if request.results else "", ""
        if self._last_tool == "read":
            self.errors.append(result.count("ERROR"))
            said = f"{_log(len(self.errors))} has {self.errors[-1]} errors."
        if self._last_tool == "write":
            self.actions.append("done")
            return Reply(text="The audit is in report.md.")
        call = self._next_call(request, result)
        self._last_tool = call.name
        words = [value for value in call.arguments.values() if isinstance(value, str)]
        self.actions.append(" ".join([call.name, *words[:1]]))
        return Reply(text=said, calls=[call])

    def _next_call(self, request: Request, result: str) -> ToolCall:
        done = len(self.errors)
        if self._last_tool == "dcp_context" and result.endswith("}"):
            span = json.loads(result[result.rindex("{") :])
            summary = f"Errors in the logs so far, in order: {self.errors}."
            return ToolCall(
                "compress", {"topic": "first logs", "content": [{**span, "summary": summary}]}
            )
        is_due = done == self.compress_after and self._last_tool == "read"
        if is_due and "compress" in request.tool_names:
            return ToolCall("dcp_context", {})
        if done < self.logs:
            return ToolCall("read", {"file_path": _log(done + 1)})
        if self._last_tool == "search_history":
            return ToolCall("recall", {"ref": re.findall(r"(m\d+) result", result)[0]})
        if not (found := _DEPLOY_ID.search(request.text)):
            return ToolCall("search_history", {"query": "started with deploy id"})
        rows = [f"- {_log(n)}: {count}" for n, count in enumerate(self.errors, 1)]
        report = "\n".join([f"# Audit of {found[1]}", *rows, ""])
        return ToolCall("write", {"file_path": "report.md", "content": report})
