"""The shape in which each agent's module says what is particular to it."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from ctxfold.loopback import ADDRESS
from ctxfold.proxy.routes import Routes

SERVER_NAME = "ctxfold"
"""The name under which agents know our MCP server. They put it into the tools' names."""
TOOLS = ("recall", "search_history")
PROXY_VARIABLE = "CTXFOLD_PROXY"
"""Gives our plugins the proxy's URL."""

Kind = Literal["turn", "compaction", "side", "untouched"]
"""A turn is stored and folded. Compaction and side requests only get the folds that exist."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Invocation:
    """What the user typed, and the proxy that the agent is to be pointed at."""

    arguments: Sequence[str]
    environment: Mapping[str, str]
    proxy_url: str
    folder: Path
    """Private, and deleted when the agent ends."""
    offers_tools: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class Launch:
    arguments: Sequence[str]
    routes: Routes
    environment: Mapping[str, str] = field(default_factory=dict)
    """What to add to the user's."""
    window: int | None = None
    """The window that the user has configured for the agent, in tokens."""
    exposes_secret: bool = False
    """The proxy's URL stands in `arguments`, where other users can read it."""


class CannotWrap(Exception):
    """The agent must run without the proxy. The message says why."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Client:
    """What the proxy knows about a program's requests."""

    name: str
    key_headers: tuple[str, ...]
    """Together they name a conversation. The first is in every request, and marks the agent."""
    kind: Callable[[Mapping[str, str]], Kind] = lambda headers: "turn"
    summary_pattern: bytes = b""
    """Is found in a request once the agent has compacted its history."""
    window: int | None = None
    """The most tokens that the agent lets its history have, whatever the model could take."""
    call_id_field: str | None = None
    """The field of an MCP call's `_meta` that has the id of the model's call."""
    conversation_field: tuple[str, str] | None = None
    """The field there that has the conversation's id, and the format of such a conversation."""


@dataclass(frozen=True, slots=True, kw_only=True)
class KnownAgent(Client):
    launch: Callable[[Invocation], Launch]
    instructions: Callable[[str], str]
    """Given the URL of a proxy that runs by itself, says how to point the agent at it."""


class SplitArguments(NamedTuple):
    values: list[str]
    others: list[str]


def take_option(arguments: Sequence[str], *names: str) -> SplitArguments:
    """Split a command line into the values of one option and everything else."""
    values: list[str] = []
    others: list[str] = []
    remaining = iter(arguments)
    for argument in remaining:
        name, equals, value = argument.partition("=")
        if argument == "--":
            others += [argument, *remaining]
        elif name in names:
            values.append(value if equals else next(remaining, ""))
        elif argument[:2] in names:
            values.append(argument[2:])
        else:
            others.append(argument)
    return SplitArguments(values, others)


def write_json(path: Path, value: object) -> str:
    path.write_text(json.dumps(value), "utf-8")
    return str(path)


def without_forward_proxy(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that keep an agent from sending our URL to the user's HTTP proxy."""
    if not any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in environment):
        return {}
    exempt = environment.get("no_proxy") or environment.get("NO_PROXY")
    if exempt == "*":
        return {}
    return dict.fromkeys(("no_proxy", "NO_PROXY"), f"{exempt},{ADDRESS}" if exempt else ADDRESS)
