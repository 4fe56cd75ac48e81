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
from ctxfold.demo.doctor import examine
from ctxfold.hosts.dsh import installation
from ctxfold.hosts.dsh.launch import dsh_command, plugin_patches
from ctxfold.hosts.dsh.setup import dsh_home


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
    path = installation.patch_path(dsh_home(), profile)
    changed = installation.install(path, strategy)
    click.echo(f"{'Installed' if changed else 'Already installed'} in {path}.")
    click.echo("It acts the next time dsh starts. Check it with: ctxfold dsh doctor")


@command.command()
@click.option("--profile", help="Remove it from this profile only.")
def uninstall(profile: str | None) -> None:
    """Remove the plugin. Conversations stay, and open without it."""
    home = dsh_home()
    paths = [installation.patch_path(home, profile)] if profile else installation.patch_paths(home)
    removed = [path for path in paths if installation.uninstall(path)]
    click.echo(
        "\n".join(f"Removed from {path}." for path in removed) or f"Not installed in {home}."
    )


@command.command()
@click.option("--json", "as_json", is_flag=True, help="Print the checks as JSON.")
def doctor(as_json: bool) -> None:
    """Say what is installed, whether it works on this host, and how to mend it."""
    checks = []
    for check in examine(dsh_home()):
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
def run(task: str) -> None:
    """Have dsh do one TASK in this folder, with ctxfold, installed or not.

    It uses your own DEEPSEEK_API_KEY and DEEPSEEK_BASE_URL, or what dsh has saved.
    """
    if not task.strip():
        raise invalid("The task is empty.")
    home = dsh_home()
    environment = {**os.environ, "DSH_HOME": str(home)}
    if environment.get("DEEPSEEK_BASE_URL"):  # a server of the user's own may need no key
        environment.setdefault("DEEPSEEK_API_KEY", "none")
    arguments = [*dsh_command(), "--profile", "headless"]
    paths = [
        p for p in installation.patch_paths(home) if p.parent in (home, home / "profiles/headless")
    ]
    with tempfile.TemporaryDirectory() as folder:
        if not any(map(installation.installed, paths)):
            patch = Path(folder, "ctxfold.patch.yml")
            patch.write_text(json.dumps(plugin_patches({}), ensure_ascii=False), "utf-8")
            arguments += ["--patch", str(patch)]
        # On standard input, no task is too long or can pass for an option.
        finished = subprocess.run(arguments, input=task.encode(errors="replace"), env=environment)
    raise SystemExit(finished.returncode)
