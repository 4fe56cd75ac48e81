"""Checks an installation, and tries the plugin on the dsh that the user runs."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ctxfold.core.errors import ContextError
from ctxfold.demo.run import reloads_without_plugin, run_job
from ctxfold.hosts.dsh import installation
from ctxfold.hosts.dsh.installation import Installation
from ctxfold.hosts.dsh.launch import GET_DSH, users_dsh
from ctxfold.hosts.dsh.setup import read_setup

_TESTED_HOST = "0.2.1-rc.2"
_INSTALL = "Run: ctxfold dsh install"
_TRIAL_LOGS = 8


@dataclass(frozen=True, slots=True)
class Diagnosis:
    name: str
    ok: bool
    detail: str
    remedy: str = ""


def examine(home: Path, program: str | None) -> Iterator[Diagnosis]:
    try:
        yield from _examine_home(home)
    except ContextError as error:
        yield Diagnosis("patch file", False, str(error), "Mend it; dsh does not start on it.")
    try:
        dsh = users_dsh(program)
    except ContextError as error:
        yield Diagnosis("host", False, str(error))
        return
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        yield from _examine_host(dsh, Path(folder))


def _examine_home(home: Path) -> Iterator[Diagnosis]:
    if not (found := installation.installations(home)):
        yield Diagnosis("installed", False, f"ctxfold is not installed in {home}", _INSTALL)
    for entry in found:
        yield from _examine_entry(entry)
    for path in installation.patch_paths(home):
        if installation.disables_native_compaction(path):
            detail = f"{path} switches dsh's own compaction off, so nothing acts if ctxfold fails"
            by_hand = "Remove the entry that disables compaction-basic"
            remedy = _INSTALL if installation.has_old_switch(path) else by_hand
            yield Diagnosis("backstop", False, detail, remedy)


def _examine_entry(entry: Installation) -> Iterator[Diagnosis]:
    strategy = entry.config.get("strategy", "auto")
    yield Diagnosis("installed", True, f"in {entry.path}, with the strategy {strategy}")
    if entry.switched_off:
        yield Diagnosis("enabled", False, f"it is disabled by {entry.switched_off}", "Undo that")
    elif os.environ.get("CTXFOLD_MODE", "").strip().lower() == "off":
        yield Diagnosis("enabled", False, "it is disabled by CTXFOLD_MODE=off", "Unset that")
    if entry.shim.is_file():
        yield Diagnosis("shim", True, str(entry.shim))
    else:
        yield Diagnosis("shim", False, f"{entry.shim} is missing", _INSTALL)
    if python := entry.config.get("python"):
        command = [str(python), "-P", "-m", "ctxfold.hosts.dsh"]
    else:  # where bridge.mjs looks
        folders = os.pathsep.join([*os.get_exec_path(), str(Path.home() / ".local" / "bin")])
        command = [shutil.which("ctxfold", path=folders) or "ctxfold", "dsh", "serve"]
    if _output_of(command) is None:
        yield Diagnosis("python", False, f"{' '.join(command)} cannot be run", _INSTALL)
    else:
        yield Diagnosis("python", True, command[0])
    try:
        read_setup({"config": entry.config}).engine_for({})
        yield Diagnosis("settings", True, "valid")
    except ContextError as error:
        yield Diagnosis("settings", False, str(error), "Edit ctxfold's config in cordis.patch.yml")


def _examine_host(dsh: list[str], folder: Path) -> Iterator[Diagnosis]:
    version = _output_of([*dsh, "--version"], DSH_HOME=str(folder / "home"))
    if version is None:
        yield Diagnosis("host", False, f"{dsh[0]} does not run", GET_DSH)
        return
    try:
        problem = _trial(dsh, folder)
    except (ContextError, OSError, subprocess.TimeoutExpired) as error:
        problem = str(error)
    tested = "the tested version" if version == _TESTED_HOST else f"tested: {_TESTED_HOST}"
    yield Diagnosis("host", not problem, f"dsh {version} at {dsh[0]} ({tested})")
    passed = "with a scripted model, it compressed, recalled, and the log reloaded without it"
    yield Diagnosis("trial", not problem, problem or passed, GET_DSH if problem else "")


def _trial(dsh: list[str], folder: Path) -> str:
    """Run a short job in a temporary home, and say what went wrong, if anything did."""
    run = run_job(dsh, folder, {}, logs=_TRIAL_LOGS, compress_after=_TRIAL_LOGS)
    if run.warnings:
        return " ".join(run.warnings)
    if not any(step.action.startswith("recall") for step in run.steps):
        return "the plugin hid nothing on this host"
    return "" if reloads_without_plugin(dsh, folder) else "the log did not reload"


def _output_of(command: list[str], **variables: str) -> str | None:
    """Return what a command prints, or None if it fails."""
    try:
        finished = subprocess.run(
            command, input=b"", capture_output=True, env=os.environ | variables, timeout=120
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return None if finished.returncode else finished.stdout.decode(errors="replace").strip()
