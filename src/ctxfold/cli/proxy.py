"""`ctxfold proxy`: runs the proxy by itself, for editors and other clients."""

from __future__ import annotations

import json
import logging
import os
import re
import signal
import textwrap
import time
from contextlib import suppress

import click

from ctxfold.cli.wrap import shadow_option, tell, upstream_option
from ctxfold.core.configuration import with_mode
from ctxfold.core.errors import invalid
from ctxfold.core.settings import Settings
from ctxfold.loopback import Guard
from ctxfold.proxy import routes
from ctxfold.proxy.agents import AGENTS
from ctxfold.proxy.location import default_store
from ctxfold.proxy.report import Report
from ctxfold.proxy.running import ServerOptions, listen, proxy_thread

_SECRET_VARIABLE = "CTXFOLD_PROXY_SECRET"


@click.command()
@upstream_option
@shadow_option
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="By default, a free one.")
@click.option("--json", "as_json", is_flag=True, help="Print the URLs as one line of JSON.")
def command(upstream: str | None, shadow: bool, port: int, as_json: bool) -> None:
    """Run the proxy until Ctrl-C, and print how to point each client at it.

    The URLs hold a new secret each time. To keep them, give --port and set CTXFOLD_PROXY_SECRET.
    """
    logging.disable()  # Libraries' logs can quote a request's headers.
    with listen(port) as listener:
        guard = _guard(listener.getsockname()[1])
        options = ServerOptions(guard=guard, routes=_routes(upstream, guard), store=default_store())
        report = Report(with_mode(Settings(shadow=shadow)).shadow, show=tell)
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with proxy_thread(listener, options, report) as thread, suppress(KeyboardInterrupt):
            click.echo(json.dumps(_urls(guard)) if as_json else _instructions(guard))
            while thread.is_alive():
                time.sleep(0.5)
    for line in report.closing_lines():
        tell(line)


def _guard(port: int) -> Guard:
    if not (secret := os.environ.get(_SECRET_VARIABLE)):
        return Guard(port)
    if not re.fullmatch(r"[A-Za-z0-9_-]{32,200}", secret):
        raise invalid(f"{_SECRET_VARIABLE} must be 32 to 200 random letters, digits, - or _.")
    return Guard(port, secret)


def _routes(upstream: str | None, guard: Guard) -> routes.Routes:
    def users_own(variable: str) -> str | None:
        url = os.environ.get(variable)
        return url if url and guard.secret not in url else None  # it may be set for our clients

    if upstream and guard.secret in upstream:
        raise invalid("--upstream must be the provider's URL, not the proxy's own.")
    openai = users_own("OPENAI_BASE_URL")
    return routes.Routes(
        anthropic=users_own("ANTHROPIC_BASE_URL") or routes.ANTHROPIC_URL,
        openai=openai or routes.OPENAI_URL,
        chatgpt=None if openai else f"{routes.CHATGPT_URL}/codex",
        plugin=True,
        upstream=upstream,
    )


def _urls(guard: Guard) -> dict[str, str]:
    return {
        "url": guard.url,
        "anthropic": guard.url + routes.ANTHROPIC_ROUTE,
        "openai": guard.url + routes.OPENAI_ROUTE,
        "mcp": guard.url + routes.MCP_ROUTE,
    }


def _instructions(guard: Guard) -> str:
    urls = _urls(guard)
    sections = {
        "Any client": (
            f"ANTHROPIC_BASE_URL={urls['anthropic']}\nOPENAI_BASE_URL={urls['openai']}\n"
            f"Add this MCP server as ctxfold, or nothing is folded: {urls['mcp']}"
        ),
        **{name: agent.instructions(guard.url) for name, agent in AGENTS.items()},
    }
    parts = [f"{name}\n{textwrap.indent(text, '  ')}" for name, text in sections.items()]
    return "\n\n".join(["The proxy is running. Keep its URLs private. Ctrl-C ends it.", *parts])
