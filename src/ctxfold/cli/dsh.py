"""`ctxfold dsh install | uninstall | doctor | run`."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
from dataclasses import asdict
from pathlib import Path

import click

from ctxfold.core.errors import invalid
from ctxfold.core.settings import STRATEGIES
from ctxfold.hosts.dsh import installation
from ctxfold.hosts.dsh.launch import plugin_patch, users_dsh
from ctxfold.hosts.dsh.setup import dsh_home

_which_dsh = click.option(
    "--dsh", "program", metavar="PROGRAM", help="Default: the dsh on PATH, or else the extra's."
)


@click.group()
def command() -> None:
    """Use ctxfold in DeepSeek Harness. The home is $DSH_HOME, or else ~/.dsh."""


@command.command()
@click.option(
    "--strategy", type=click.Choice(STRATEGIES), help="Default: as installed, or else auto."
)
@click.option("--profile", help="Install for this profile only.")
def install(strategy: str | None, profile: str | None) -> None:
    """Add the plugin to dsh's patch file. Everything else in the file stays as it is."""
    home = dsh_home()
    path = installation.patch_path(home, profile)
    changed = installation.install(path, strategy)
    click.echo(f"{'Installed' if changed else 'Already installed'} in {path}.")
    _mend(home)
    found = [one for one in installation.installations(home) if one.profile in (None, profile)]
    if found and found[0].path != path:
        click.echo(f"But the entry in {found[0].path} takes its place in every profile.")
    elif found and found[0].switched_off:
        click.echo(f"But it is disabled by {found[0].switched_off}. Remove that to enable it.")
    else:
        click.echo("It acts the next time dsh starts. Check it with: ctxfold dsh doctor")


def _mend(home: Path) -> None:
    for path in installation.mend_all(home):
        click.echo(f"Switched dsh's own compaction back on in {path}.", err=True)


@command.command()
@click.option("--profile", help="Remove it from this profile only.")
def uninstall(profile: str | None) -> None:
    """Remove the plugin. Conversations stay, and open without it."""
    home = dsh_home()
    paths = [installation.patch_path(home, profile)] if profile else installation.patch_paths(home)
    removed = [path for path in paths if installation.uninstall(path)]
    lines = [f"Removed from {path}." for path in removed]
    lines += [
        f"It is a bundle of {one.profile}. Run: dsh plugin --profile {one.profile} remove ctxfold"
        for one in installation.installations(home)
        if one.path.name == "package.json" and profile in (None, one.profile)
    ]
    click.echo("\n".join(lines) or f"Not installed in {home}.")


@command.command()
@click.option("--json", "as_json", is_flag=True, help="Print the checks as JSON.")
@_which_dsh
def doctor(as_json: bool, program: str | None) -> None:
    """Say what is installed, whether it works on your dsh, and how to mend it."""
    from ctxfold.demo.doctor import examine  # `serve` must start without the scripted model

    checks = []
    for check in examine(dsh_home(), program):
        checks.append(check)
        if not as_json:
            click.echo(f"{'ok  ' if check.ok else 'FAIL'} {check.name}: {check.detail}")
            click.echo(f"     {check.remedy}\n" if check.remedy else "", nl=False)
    healthy = all(check.ok for check in checks)
    if as_json:
        click.echo(json.dumps({"ok": healthy, "checks": [asdict(check) for check in checks]}))
    raise SystemExit(0 if healthy else 1)


@command.command()
@click.argument("task")
@_which_dsh
def run(task: str, program: str | None) -> None:
    """Have dsh do one TASK in this folder, with ctxfold, installed or not.

    It uses your own DEEPSEEK_API_KEY and DEEPSEEK_BASE_URL, or what dsh has saved.
    """
    if not task.strip():
        raise invalid("The task is empty.")
    home = dsh_home()
    environment = {**os.environ, "DSH_HOME": str(home)}
    if environment.get("DEEPSEEK_BASE_URL"):  # a server of the user's own may need no key
        environment.setdefault("DEEPSEEK_API_KEY", "none")
    arguments = [*users_dsh(program), "--profile", "headless"]
    _mend(home)
    is_installed = any(o.profile in (None, "headless") for o in installation.installations(home))
    with tempfile.TemporaryDirectory() as folder:
        if not is_installed:
            patch = Path(folder, "ctxfold.patch.yml")
            patch.write_text(json.dumps([plugin_patch({})], ensure_ascii=False), "utf-8")
            arguments += ["--patch", str(patch)]
        # On standard input, no task is too long or can pass for an option.
        finished = subprocess.run(arguments, input=task.encode(errors="replace"), env=environment)
    raise SystemExit(finished.returncode)


@command.command(hidden=True)
def serve() -> None:
    """Answer the plugin on standard input and output. The bundle starts this."""
    from ctxfold.hosts.dsh import server

    server.serve()
