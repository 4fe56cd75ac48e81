"""pi. It has no MCP client, so an extension offers the tools and reroutes its requests."""

from __future__ import annotations

import shlex
from pathlib import Path

from ctxfold.proxy.agents.description import (
    PROXY_VARIABLE,
    CannotWrap,
    Invocation,
    KnownAgent,
    Launch,
)
from ctxfold.proxy.routes import Routes

_EXTENSION = Path(__file__).with_name("pi.mjs")
_COMMANDS = ("install", "remove", "uninstall", "update", "list", "config")


def _launch(invocation: Invocation) -> Launch:
    # pi knows these only as its first argument, and would take them for a prompt after ours.
    if invocation.arguments and invocation.arguments[0] in _COMMANDS:
        raise CannotWrap(f"`pi {invocation.arguments[0]}` calls no model")
    arguments = ["--extension", str(_EXTENSION), *invocation.arguments]
    return Launch(arguments=arguments, routes=Routes(plugin=True))


def _instructions(proxy_url: str) -> str:
    return f"{PROXY_VARIABLE}={proxy_url} pi --extension {shlex.quote(str(_EXTENSION))}"


AGENT = KnownAgent(
    name="pi",
    launch=_launch,
    instructions=_instructions,
    key_headers=("x-ctxfold-pi-session",),
    summary_pattern=rb"The conversation history before this point was compacted",
    call_id_field="ctxfold/callId",
)
