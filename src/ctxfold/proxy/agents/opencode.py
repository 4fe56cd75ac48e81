"""opencode. It has many providers, so a plugin reroutes whichever is in use."""

from __future__ import annotations

import json
import shlex
from pathlib import Path

from ctxfold.core.items import Json
from ctxfold.proxy.agents.description import (
    PROXY_VARIABLE,
    SERVER_NAME,
    CannotWrap,
    Invocation,
    KnownAgent,
    Launch,
)
from ctxfold.proxy.routes import MCP_ROUTE, Routes

_CONFIG = "OPENCODE_CONFIG_CONTENT"
_PLUGIN = Path(__file__).with_name("opencode.mjs")


def _launch(invocation: Invocation) -> Launch:
    if "--pure" in invocation.arguments:
        raise CannotWrap("--pure turns off the plugin that points opencode at the proxy")
    try:
        config = json.loads(invocation.environment.get(_CONFIG) or "{}")
        config = _with_proxy(config, invocation.proxy_url, invocation.offers_tools)
    except (ValueError, TypeError, AttributeError):
        raise CannotWrap(f"{_CONFIG} is not a plain JSON object") from None
    return Launch(
        arguments=invocation.arguments,
        routes=Routes(plugin=True),
        environment={_CONFIG: json.dumps(config)},
    )


def _with_proxy(config: Json, proxy_url: str, offers_tools: bool) -> Json:
    config = config | {"plugin": [*config.get("plugin", ()), _PLUGIN.as_uri()]}
    if offers_tools:
        server = {"type": "remote", "url": proxy_url + MCP_ROUTE, "oauth": False}
        config["mcp"] = config.get("mcp", {}) | {SERVER_NAME: server}
    return config


def _instructions(proxy_url: str) -> str:
    config = json.dumps(_with_proxy({}, proxy_url, offers_tools=True))
    return f"export {PROXY_VARIABLE}={proxy_url} {_CONFIG}={shlex.quote(config)}"


AGENT = KnownAgent(
    name="opencode",
    launch=_launch,
    instructions=_instructions,
    key_headers=("x-opencode-session-id",),
    summary_pattern=rb"What did we do so far\?",
)
