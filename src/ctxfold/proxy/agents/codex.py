"""Codex."""

from __future__ import annotations

import json
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ctxfold.core.items import Json
from ctxfold.proxy.agents.description import (
    SERVER_NAME,
    CannotWrap,
    Invocation,
    Kind,
    KnownAgent,
    Launch,
    take_option,
)
from ctxfold.proxy.routes import CHATGPT_URL, MCP_ROUTE, OPENAI_ROUTE, OPENAI_URL, Routes

_SYSTEM_CONFIG = Path("/etc/codex/config.toml")
_OVERRIDE = ("-c", "--config")
_KINDS: dict[str, Kind] = {"turn": "turn", "compaction": "compaction"}


def _launch(invocation: Invocation) -> Launch:
    for flag in ("--oss", "--remote", "--cloud"):
        if take_option(invocation.arguments, flag).values:
            raise CannotWrap(f"the proxy cannot connect as {flag} asks")
    overrides, arguments = take_option(invocation.arguments, *_OVERRIDE)
    config = _config(invocation, overrides)
    # The user's provider keeps its name: under another, Codex would hide their earlier threads.
    provider = config.get("model_provider", "openai")
    key = "openai_base_url" if provider == "openai" else f"model_providers.{provider}.base_url"
    if provider != "openai" and key not in config:
        raise CannotWrap(f"Codex's settings give the provider {provider} no base_url")
    chatgpt = str(config.get("chatgpt_base_url", CHATGPT_URL)).rstrip("/") + "/codex"
    ours: Json = {key: invocation.proxy_url + OPENAI_ROUTE}
    if invocation.offers_tools:
        ours |= _mcp_settings(invocation.proxy_url)
    # The last override of a key wins, so the user's go first.
    overrides += [f"{name}={json.dumps(value)}" for name, value in ours.items()]
    window = config.get("model_context_window")
    return Launch(
        arguments=[*(part for each in overrides for part in ("-c", each)), *arguments],
        routes=Routes(
            openai=str(config.get(key) or OPENAI_URL), chatgpt=None if config.get(key) else chatgpt
        ),
        window=window if isinstance(window, int) else None,
        exposes_secret=True,
    )


def _mcp_settings(proxy_url: str) -> Json:
    """Codex asks no approval for tools that are marked read-only, as ours are."""
    return {
        f"mcp_servers.{SERVER_NAME}.url": proxy_url + MCP_ROUTE,
        # Otherwise Codex waits about a second for the server, and then leaves it out of the turn.
        f"mcp_servers.{SERVER_NAME}.required": True,
        f"mcp_servers.{SERVER_NAME}.omit_tools_from": ["deferred", "code_mode"],
    }


def _config(invocation: Invocation, overrides: list[str]) -> Json:
    """Return Codex's settings by dotted key. A project's own file cannot choose the provider."""
    home = Path(invocation.environment.get("CODEX_HOME") or Path.home() / ".codex")
    files = [_SYSTEM_CONFIG]
    if "--ignore-user-config" not in invocation.arguments:
        profiles = take_option(invocation.arguments, "-p", "--profile").values
        files += [home / "config.toml", *(home / f"{name}.config.toml" for name in profiles[-1:])]
    config: Json = {}
    for file in filter(Path.exists, files):
        try:
            config.update(_dotted("", tomllib.loads(file.read_text("utf-8-sig"))))
        except (OSError, ValueError) as error:
            raise CannotWrap(f"{file} may name a base URL, and cannot be read ({error})") from None
    for override in overrides:
        key, _, text = map(str.strip, override.partition("="))
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except ValueError:
            value = text.strip("\"'")  # Codex takes what is not TOML as text
        config.update(_dotted(key, value))
    return config


def _dotted(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _dotted(f"{key}.{name}" if key else name, inner)
    else:
        yield key, value


def _kind(headers: Mapping[str, str]) -> Kind:
    if headers.get("x-openai-subagent", "").startswith("guardian"):
        return "untouched"  # the reviewer of approvals must see what Codex shows it
    try:
        metadata = json.loads(headers.get("x-codex-turn-metadata", "{}"))
        return _KINDS.get(metadata.get("request_kind", "turn"), "side")
    except (ValueError, AttributeError, TypeError):
        return "untouched"


def _instructions(proxy_url: str) -> str:
    settings = {"openai_base_url": proxy_url + OPENAI_ROUTE} | _mcp_settings(proxy_url)
    lines = [f"{name} = {json.dumps(value)}" for name, value in settings.items()]
    return "\n".join(["In ~/.codex/ctxfold.config.toml, for --profile ctxfold:", *lines])


AGENT = KnownAgent(
    name="codex",
    launch=_launch,
    instructions=_instructions,
    key_headers=("thread-id",),
    kind=_kind,
    summary_pattern=rb'"type": ?"compaction"|Another language model started to solve this problem',
    window=272_000,
    call_id_field="callId",
    conversation_field=("threadId", "responses"),
)
