"""Runs the demo's job once on the real host, and reads what happened from its requests and log."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from ctxfold.core.errors import ContextError
from ctxfold.core.items import Json
from ctxfold.core.profile import Profile
from ctxfold.core.usage import Usage
from ctxfold.demo.job import TASK, Auditor, write_logs
from ctxfold.hosts.dsh.launch import isolated
from ctxfold.scripted import Reply, ScriptedModel

SESSION = "demo"


@dataclass(frozen=True, slots=True)
class Step:
    action: str
    tokens: int
    cached: int


@dataclass(frozen=True, slots=True)
class Run:
    steps: list[Step]
    report: str

    def totals(self, profile: Profile) -> Json:
        """The dollars are an estimate: prompts only, under an ideal prefix cache."""
        sent, cached = (sum(getattr(s, name) for s in self.steps) for name in ("tokens", "cached"))
        return {
            "requests": len(self.steps),
            "peak_tokens": max(step.tokens for step in self.steps),
            "tokens_sent": sent,
            "estimated_dollars": profile.dollars(Usage(sent, cached, sent - cached)),
        }


def run_job(folder: Path, plugin: Json | None, *, logs: int, compress_after: int) -> Run:
    """Do the job in `folder`, with ctxfold under the config `plugin`, or without it for None."""
    home, workspace = folder / "home", folder / "work"
    write_logs(workspace, logs)
    auditor = Auditor(logs, compress_after)
    with (
        ScriptedModel(auditor, keep_bodies=False) as model,
        isolated(home, workspace, model.base_url, plugin=plugin) as host,
    ):
        result = host.run(TASK, session_id=SESSION)
    if result.finish_reason != "completed":
        raise ContextError(
            "provider_failed", f"dsh ended the job with {result.events[-1]['data']}."
        )
    pairs = zip(auditor.actions, model.requests, strict=True)
    steps = [Step(action, sent.prompt_tokens, sent.cached_tokens) for action, sent in pairs]
    return Run(steps, (workspace / "report.md").read_text("utf-8"))


def reloads_without_plugin(folder: Path) -> bool:
    with (
        ScriptedModel(lambda request: Reply(text="yes")) as model,
        isolated(folder / "home", folder / "work", model.base_url, plugin=None) as host,
    ):
        return bool(host.resume_session(SESSION).run("Still there?").final_response == "yes")
