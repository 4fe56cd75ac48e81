"""The two tools that the proxy offers, and how it finds them in an agent's request."""

from __future__ import annotations

from ctxfold.core.configuration import read_settings
from ctxfold.core.items import Json
from ctxfold.engine.engine import Engine
from ctxfold.engine.prompts import Tool
from ctxfold.proxy.agents.description import SERVER_NAME
from ctxfold.proxy.apis import Api

SETTINGS = {"compress.enabled": False}
"""Only tools that read are offered, so that they can run without the user's approval."""


def offered_tools() -> list[Tool]:
    """The guidance stands in `recall`'s description, which leaves the system prompt alone."""
    engine = Engine("auto", read_settings(SETTINGS))
    return [
        tool._replace(description=f"{tool.description} {engine.guidance.strip()}")
        if tool.name == "recall"
        else tool
        for tool in engine.tools
    ]


def tool_prefix(api: Api, body: Json, raw: bytes) -> str | None:
    """Return what the agent puts before our tools' names, or None if it does not offer `recall`."""
    for namespace, tool in api.tools(body):
        name = str(tool.get("name"))
        if not name.endswith("recall"):
            continue
        # Claude Code declares a late server's tools as deferred, and loads them in a message.
        if tool.get("defer_loading") and raw.count(f'"{name}"'.encode()) < 2:
            continue
        # Other servers have tools of this name too.
        if SERVER_NAME in namespace + name or f"[{SERVER_NAME}" in str(tool.get("description")):
            return name.removesuffix("recall")
    return None
