"""The agents that the proxy knows, one module each, and who sent a request."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from ctxfold.proxy.agents import claude, codex, opencode, pi
from ctxfold.proxy.agents.description import Client, Kind
from ctxfold.proxy.apis import COMPACT

AGENTS = {agent.name: agent for agent in (claude.AGENT, codex.AGENT, opencode.AGENT, pi.AGENT)}
OTHER_CLIENT = Client(name="client", key_headers=("x-ctxfold-session",))
OWN_HEADERS = "x-ctxfold-"
"""Headers that begin so are meant for the proxy, and go no further."""
_LONGEST_ID = 200


class Sender(NamedTuple):
    """What a request's headers say, with no credential."""

    client_name: str
    conversation: str | None
    kind: Kind
    window: int | None
    """The window that the user or our plugin says the agent assumes."""

    @property
    def client(self) -> Client:
        return AGENTS.get(self.client_name, OTHER_CLIENT)


class Caller(NamedTuple):
    """What an MCP call's `_meta` says about where it comes from."""

    call_id: str | None = None
    conversation: str | None = None


def caller_of(meta: Mapping[str, object]) -> Caller:
    caller = Caller()
    for agent in AGENTS.values():
        if agent.call_id_field and agent.call_id_field in meta:
            caller = caller._replace(call_id=str(meta[agent.call_id_field]))
        field, format = agent.conversation_field or ("", "")
        if meta.get(field):
            caller = caller._replace(conversation=f"{agent.name}/{meta[field]}/{format}")
    return caller


def sender_of(
    headers: Mapping[str, str], path: str, format: str, configured_window: int | None
) -> Sender:
    known = (agent for agent in AGENTS.values() if agent.key_headers[0] in headers)
    client = next(known, OTHER_CLIENT)
    ids = [headers[name][:_LONGEST_ID] for name in client.key_headers if headers.get(name)]
    # An agent that changes to another API rewrites its history, which is then stored apart.
    conversation = "/".join([client.name, *ids, format]) if ids else None
    kind = "compaction" if path.endswith(COMPACT) else client.kind(headers)
    if headers.get("authorization", "").startswith("AWS4-"):
        kind = "untouched"  # the signature covers the body
    stated = headers.get("x-ctxfold-window", "")
    window = int(stated) if stated.isdecimal() and len(stated) < 10 else None
    return Sender(client.name, conversation, kind, window or configured_window)
