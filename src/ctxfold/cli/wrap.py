"""`ctxfold wrap`: runs a coding agent through a private proxy."""

from __future__ import annotations

import logging
import os
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from ctxfold.core.configuration import with_mode
from ctxfold.core.errors import invalid
from ctxfold.core.settings import Settings
from ctxfold.loopback import Guard
from ctxfold.proxy.agents import AGENTS
from ctxfold.proxy.agents.description import (
    PROXY_VARIABLE,
    CannotWrap,
    Invocation,
    without_forward_proxy,
)
from ctxfold.proxy.child import exit_like, run_agent
from ctxfold.proxy.location import default_store
from ctxfold.proxy.report import Report
from ctxfold.proxy.routes import Routes
from ctxfold.proxy.running import ServerOptions, listen, proxy_thread

upstream_option = click.option(
    "--upstream",
    metavar="URL",
    help="The provider's base URL. By default, the one that the agent would have used.",
)
shadow_option = click.option(
    "--shadow", is_flag=True, help="Change no request, and record what would have been saved."
)


@click.command(context_settings={"allow_interspersed_args": False})
@upstream_option
@shadow_option
@click.argument("agent")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[ARGS]...")
def command(upstream: str | None, shadow: bool, agent: str, arguments: tuple[str, ...]) -> None:
    """Run claude, codex, opencode or pi with its context managed.

    Everything after AGENT is the agent's. None of your files is changed.
    """
    if Path(agent).stem not in AGENTS:
        known = ", ".join(AGENTS)
        raise invalid(
            f"AGENT must be one of {known}, not {agent!r}. Others can use `ctxfold proxy`."
        )
    if not (program := shutil.which(agent)):
        raise invalid(f"{agent} was not found. Install it, or give its path.")
    Routes(upstream=upstream)  # checks the URL
    logging.disable()  # Libraries' logs can quote headers, and would spoil the agent's screen.
    settings = with_mode(Settings(shadow=shadow))
    try:
        if not (settings.enabled or upstream):
            raise CannotWrap("CTXFOLD_MODE is off")
        status = _run_wrapped(program, arguments, upstream, settings.shadow)
    except CannotWrap as reason:
        if upstream:
            raise invalid(f"--upstream cannot be used, as {reason}.") from None
        tell(f"Running {agent} without ctxfold, as {reason}.")
        status = _run(program, arguments, dict(os.environ))
    exit_like(status)


def _run_wrapped(program: str, arguments: Sequence[str], upstream: str | None, shadow: bool) -> int:
    with listen() as listener, TemporaryDirectory(prefix="ctxfold-") as folder:
        guard = Guard(listener.getsockname()[1])
        invocation = Invocation(
            arguments=arguments,
            environment=os.environ,
            proxy_url=guard.url,
            folder=Path(folder),
            offers_tools=not shadow,
        )
        launch = AGENTS[Path(program).stem].launch(invocation)
        options = ServerOptions(
            guard=guard,
            routes=replace(launch.routes, upstream=upstream),
            store=default_store(),
            window=launch.window,
            checks_user=launch.exposes_secret,
            outer_proxy=os.environ.get(PROXY_VARIABLE),
        )
        # A line written to the terminal would land in the middle of the agent's screen.
        report = Report(shadow, show=None if sys.stderr.isatty() else tell)
        environment = os.environ | without_forward_proxy(os.environ) | {PROXY_VARIABLE: guard.url}
        with proxy_thread(listener, options, report):
            status = _run(program, launch.arguments, {**environment, **launch.environment})
    for line in report.closing_lines():
        tell(line)
    return status


def _run(program: str, arguments: Sequence[str], environment: dict[str, str]) -> int:
    try:
        return run_agent([program, *arguments], environment)
    except OSError as error:
        raise invalid(f"{program} cannot be started: {error.strerror}.") from None


def tell(text: str) -> None:
    with suppress(OSError):  # The terminal may be gone, and the exit status must stay the agent's.
        click.echo(f"ctxfold: {text}", err=True)
