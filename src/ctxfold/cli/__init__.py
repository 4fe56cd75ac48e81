"""The `ctxfold` command. Each subcommand is `command` in the module of its name."""

from __future__ import annotations

import io
import sys
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from typing import Any

import click

from ctxfold.core.errors import ContextError


class _Commands(click.Group):
    """Imports a subcommand only when it runs, so that none pays for another's libraries."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        modules = iter_modules([str(Path(__file__).parent)])
        return sorted(module.name for module in modules if not module.name.startswith("_"))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = import_module(f"{__name__}.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ContextError as error:
            failure = click.ClickException(str(error))
            failure.exit_code = 2 if error.code == "invalid_input" else 1  # type: ignore[misc]
            raise failure from error


@click.group(cls=_Commands)
@click.version_option(package_name="ctxfold")
def main() -> None:
    """Keep a long-running agent's context valid, small and cheap."""
    # A pipe on Windows has the local code page, which lacks most of the letters in users' text.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
