"""Runs the demo's job once on the real host, and reads what happened from its requests and log."""

from __future__ import annotations

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from ctxfold.core.errors import ContextError
from ctxfold.core.items import Json
from ctxfold.core.profile import Profile
from ctxfold.core.usage import Usage
from ctxfold.demo.job import TASK, Auditor, write_logs
from ctxfold.hosts.dsh.launch import isolated_environment, write_patches
from ctxfold.hosts.dsh.logs import find_logs
from ctxfold.scripted import Reply, ScriptedModel

_LONGEST_SECONDS = 900


@dataclass(frozen=True, slots=True)
class DemoStep:
    action: str
    tokens: int
    cached: int


@dataclass(frozen=True, slots=True)
class DemoRun:
    steps: list[DemoStep]
    report: str
    warnings: list[str]
    """What the plugin wrote to standard error."""

    def totals(self, profile: Profile) -> Json:
        """The dollars are an estimate: prompts only, under an ideal prefix cache."""
        sent, cached = (sum(getattr(s, name) for s in self.steps) for name in ("tokens", "cached"))
        return {
            "requests": len(self.steps),
            "peak_tokens": max(step.tokens for step in self.steps),
            "tokens_sent": sent,
            "estimated_dollars": profile.dollars(Usage(sent, cached, sent - cached)),
        }


def run_job(
    dsh: list[str], folder: Path, plugin: Json | None, *, logs: int, compress_after: int
) -> DemoRun:
    """Do the job in `folder`, with ctxfold under the config `plugin`, or without it for None."""
    write_logs(folder / "work", logs)
    auditor = Auditor(logs, compress_after)
    with ScriptedModel(auditor, keep_bodies=False) as model:
        finished = _headless(dsh, folder, model.base_url, plugin, TASK)
    lines, report = finished.stderr.strip().splitlines(), folder / "work" / "report.md"
    warnings = [line for line in lines if line.startswith("ctxfold: ")]
    if finished.returncode or not report.exists():
        last_words = " ".join(warnings or lines[-3:]) or f"status {finished.returncode}"
        raise ContextError("provider_failed", f"dsh did not finish the job: {last_words}")
    pairs = zip(auditor.actions, model.requests, strict=True)
    steps = [DemoStep(action, sent.prompt_tokens, sent.cached_tokens) for action, sent in pairs]
    return DemoRun(steps, report.read_text("utf-8"), warnings)


def reloads_without_plugin(dsh: list[str], folder: Path) -> bool:
    session = find_logs(folder / "home")[0].parent.name
    with ScriptedModel(lambda request: Reply(text="yes")) as model:
        finished = _headless(dsh, folder, model.base_url, None, "--session-id", session, "Ready?")
    return finished.stdout.strip() == "yes"


def _headless(
    dsh: list[str], folder: Path, base_url: str, plugin: Json | None, *arguments: str
) -> subprocess.CompletedProcess[str]:
    home = folder / "home"
    patch = str(write_patches(home, plugin))
    return subprocess.run(
        [*dsh, "--profile", "headless", "--patch", patch, *arguments],
        cwd=folder / "work",
        env=os.environ | isolated_environment(home, base_url) | {"CTXFOLD_MODE": ""},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=_LONGEST_SECONDS,
    )
