"""Checks an installation, and tries the plugin on the host that is installed here."""

from __future__ import annotations

import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from ctxfold.core.errors import ContextError
from ctxfold.core.items import Json
from ctxfold.demo.run import reloads_without_plugin, run_job
from ctxfold.hosts.dsh.installation import installed, patch_paths
from ctxfold.hosts.dsh.setup import read_setup

TESTED_HOST = "0.2.1rc2"
_INSTALL = "Run: ctxfold dsh install"
_GET_HOST = f"Run: pip install deepseek-harness-sdk=={TESTED_HOST}"
_TRIAL_LOGS = 8


@dataclass(frozen=True, slots=True)
class Check:
    name: str
    ok: bool
    detail: str
    remedy: str = ""


def examine(home: Path) -> Iterator[Check]:
    found = False
    for path in patch_paths(home):
        try:
            entry = installed(path)
        except ContextError as error:
            yield Check("patch file", False, str(error), "Mend it; dsh does not start on it.")
            continue
        if entry:
            found = True
            yield from _entry_checks(path, entry)
    if not found:
        yield Check("installed", False, f"ctxfold is not installed in {home}", _INSTALL)
    yield from _host_checks()


def _entry_checks(path: Path, entry: Json) -> Iterator[Check]:
    config, shim = entry["config"], str(entry["name"])
    yield Check("installed", True, f"in {path}, with the strategy {config.get('strategy', 'auto')}")
    if Path(shim).is_file():
        yield Check("shim", True, shim)
    else:
        yield Check("shim", False, f"{shim} is missing", _INSTALL)
    python = str(config.get("python"))
    if shutil.which(python) and _exits_cleanly([python, "-P", "-m", "ctxfold.hosts.dsh"]):
        yield Check("python", True, python)
    else:
        yield Check("python", False, f"{python} cannot run ctxfold", _INSTALL)
    try:
        read_setup({"config": config})
        yield Check("settings", True, "valid")
    except ContextError as error:
        yield Check("settings", False, str(error), f"Edit the entry's config in {path}")


def _exits_cleanly(command: list[str]) -> bool:
    try:
        return subprocess.run(command, input=b"", capture_output=True, timeout=60).returncode == 0
    except (OSError, subprocess.TimeoutExpired):
        return False


def _host_checks() -> Iterator[Check]:
    try:
        host = version("deepseek-harness-sdk")
    except PackageNotFoundError:
        yield Check("host", False, "this Python has no dsh to try the plugin on", _GET_HOST)
        return
    tested = "the tested version" if host == TESTED_HOST else f"tested: {TESTED_HOST}"
    yield Check("host", True, f"dsh {host} ({tested})")
    try:
        problem = _trial()
    except Exception as error:  # the host's failures have no common type
        first_line = str(error).partition("\n")[0]
        problem = f"{type(error).__name__}: {first_line}"
    passed = "with a scripted model, it compressed, recalled, and the log reloaded without it"
    yield Check("trial", not problem, problem or passed, _GET_HOST if problem else "")


def _trial() -> str:
    """Run a short job in a temporary home, and say what went wrong, if anything did."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        run = run_job(Path(name), {}, logs=_TRIAL_LOGS, compress_after=_TRIAL_LOGS)
        tools = {step.action.split()[0] for step in run.steps}
        if "compress" not in tools:
            return "the plugin did not start on this host"
        if "recall" not in tools:
            return "this host refuses ctxfold's writes, so nothing can be hidden"
        return "" if reloads_without_plugin(Path(name)) else "the log did not reload"
