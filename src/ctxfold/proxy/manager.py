"""The worker's conversations. The server calls the public methods here, on many threads."""

from __future__ import annotations

import json
import logging
import threading
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from ctxfold import providers
from ctxfold.context import Request
from ctxfold.core.errors import ContextError, invalid
from ctxfold.core.items import Json
from ctxfold.engine.accounts import Dollars
from ctxfold.formats import FORMATS
from ctxfold.hosts.shared.recent import Recent
from ctxfold.proxy import limits
from ctxfold.proxy.agents import OTHER_CLIENT, Sender
from ctxfold.proxy.agents.description import TOOLS
from ctxfold.proxy.apis import Api
from ctxfold.proxy.codings import Decoder
from ctxfold.proxy.conversation import AgentConversation, Incoming, tokens_to_add
from ctxfold.proxy.links import Links, opening_of
from ctxfold.proxy.tools import tool_prefix
from ctxfold.store import Database, open_database, prune

_DAY_SECONDS = 86_400


class Forwarding(NamedTuple):
    """What the server is to send for a request, and what it is to do with the reply."""

    conversation: str
    body: bytes | None
    """None stands for the agent's own bytes."""
    tools: dict[str, str]
    """The offered names of our tools, and their own."""
    is_turn: bool
    added_tokens: int = 0


@dataclass(slots=True)
class _Turn:
    conversation: AgentConversation
    incoming: Incoming
    request: Request


class Manager:
    def __init__(self, store: Path, shadow: bool, count: Callable[[Dollars], None]) -> None:
        self._store, self._shadow, self._count = store, shadow, count
        self._lock = threading.Lock()
        self._opened: tuple[Database, Links] | None = None
        self._conversations: Recent[AgentConversation] = Recent(limits.OPEN_CONVERSATIONS)
        self._turns: Recent[_Turn] = Recent(limits.OPEN_CONVERSATIONS)
        """Those in flight, by ticket."""

    def prepare(
        self, ticket: str, sender: Sender, api: Api, coding: str, data: bytes
    ) -> Forwarding | None:
        """Return None for a request that is not ours to manage."""
        if not (incoming := self._read(sender, api, Decoder(coding).decode(data))):
            return None
        # A client that names no conversation is known by its opening, once it has one.
        if not (sender.conversation or incoming.opening):
            return None
        name = sender.conversation or f"{OTHER_CLIENT.name}/{incoming.opening}"
        conversation = self._conversation(name, len(incoming.history))
        with conversation.lock:
            conversation.record()
            if sender.kind != "turn":
                return _forwarding(name, incoming, conversation.preview(incoming))
            turn = _Turn(conversation, incoming, conversation.prepare(incoming))
        self._turns.put(ticket, turn, 0)
        return self._to_send(turn)

    def recover(self, ticket: str, error: Json) -> Forwarding | None:
        """Return another request after a refusal, or None if no other would do better."""
        if not (turn := self._turns.get(ticket)):
            return None
        try:
            turn.request = turn.request.recover(error)
        except ContextError as failure:
            if failure.code == "storage_failed":
                raise
            return None
        return self._to_send(turn)

    def finish(self, ticket: str, usage: Json | None, was_answered: bool) -> Callable[[], None]:
        """Queue how a request ended, without waiting. Return the work that stores it."""
        if not (turn := self._turns.pop(ticket)):
            return lambda: None
        conversation, request = turn.conversation, turn.request
        record = partial(self._record, request, usage) if was_answered else request.discard
        conversation.unrecorded.append(record)

        def store() -> None:
            with conversation.lock:
                conversation.record()

        return store

    def run_tool(self, name: str, tool: str, arguments: Json) -> str:
        if not (conversation := self._conversations.get(name)):
            raise invalid("it does not have this conversation open")
        with conversation.lock:
            return conversation.run_tool(tool, arguments)

    def keep_tidy(self) -> None:
        """Delete the conversations that have expired, now and every day."""
        while True:
            try:
                with closing(self._open_store()) as database:
                    Links(database).forget(prune(database, limits.KEPT_DAYS * _DAY_SECONDS))
            except (ContextError, OSError) as error:
                logging.getLogger("ctxfold").warning("Old conversations are not deleted. %s", error)
            time.sleep(_DAY_SECONDS)

    def _read(self, sender: Sender, api: Api, raw: bytes) -> Incoming | None:
        format, body = FORMATS[api.format], _decode(raw)
        read = format.read_body(body)
        prefix = tool_prefix(api, body, raw)
        if self._shadow and prefix is None and any(api.tools(body)):
            prefix = ""  # The agent is given no tools of ours, as they would change its requests.
        if prefix is None or not read.is_whole:
            return None
        opening = opening_of(format, read.history)
        return Incoming(sender, api.format, raw, body, read.history, opening, prefix)

    def _conversation(self, name: str, messages: int) -> AgentConversation:
        with self._lock:
            if not self._opened:
                database = self._open_store()
                self._opened = database, Links(database)
            conversation = self._conversations.get(name)
            conversation = conversation or AgentConversation(name, *self._opened, self._shadow)
            self._conversations.put(name, conversation, messages)
            return conversation

    def _open_store(self) -> Database:
        self._store.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        return open_database(self._store)

    def _to_send(self, turn: _Turn) -> Forwarding:
        forwarding = _forwarding(turn.conversation.name, turn.incoming, turn.request.body)
        added = tokens_to_add(turn.incoming, turn.request) if forwarding.body else 0
        return forwarding._replace(added_tokens=added)

    def _record(self, request: Request, usage: Json | None) -> None:
        try:
            counted = providers.read_usage(usage)
        except ContextError:
            counted = None  # A gateway's odd usage must not fail the conversation's next request.
        request.record(counted)
        self._count(request.dollars)


def warm_up() -> None:
    """Load what the library loads on first use, so that no request waits for it."""
    providers.look_up("claude")
    time.sleep(2)  # A fold is still far off, and the agent's start needs the processor.
    import_module("ctxfold.policies.keep.selection")


def _forwarding(name: str, incoming: Incoming, body: Json) -> Forwarding:
    data = None if body == incoming.body else _encode(body)
    tools = {incoming.tool_prefix + tool: tool for tool in TOOLS}
    return Forwarding(name, data, tools, is_turn=incoming.sender.kind == "turn")


def _decode(raw: bytes) -> Any:
    """msgspec is three times as fast, but refuses the half surrogate pairs that cut text has."""
    try:
        return msgspec.json.decode(raw)
    except msgspec.DecodeError:
        return json.loads(raw)


def _encode(body: Json) -> bytes:
    try:
        return msgspec.json.encode(body)
    except UnicodeEncodeError:
        return json.dumps(body, separators=(",", ":")).encode()
