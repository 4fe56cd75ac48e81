"""One request for a model, from its arrival to the last byte of the reply.

A managed request may take several attempts: the folded request, smaller ones after an overflow,
and the agent's own if the provider refuses what we changed. The agent sees only the last.
"""

from __future__ import annotations

import json
import re
import secrets
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import aiohttp
from aiohttp import web

from ctxfold import providers
from ctxfold.core.items import Json
from ctxfold.proxy import limits
from ctxfold.proxy.agents import Sender
from ctxfold.proxy.apis import Api
from ctxfold.proxy.calls import ExpectedCalls
from ctxfold.proxy.codings import Decoder
from ctxfold.proxy.manager import Forwarding
from ctxfold.proxy.relay import Relay
from ctxfold.proxy.replies import ReplyReader
from ctxfold.proxy.report import Report
from ctxfold.proxy.upstream import Upstream
from ctxfold.proxy.worker import WorkerFailed
from ctxfold.proxy.worker_client import WorkerClient

_REFUSING = (400, 413, 422)
_MOST_STRIKES = 3


@dataclass(slots=True)
class Services:
    """What all exchanges share."""

    upstream: Upstream
    worker: WorkerClient
    report: Report
    calls: ExpectedCalls = field(default_factory=ExpectedCalls)
    server_errors: Counter[str] = field(default_factory=Counter)
    """For each conversation, how many of our requests in a row got a status 500."""
    refusals: Counter[str] = field(default_factory=Counter)
    """Likewise, how many were refused where the agent's own request was accepted."""


class _Refused(NamedTuple):
    response: aiohttp.ClientResponse
    unsent: bytes
    """What has been read of the reply and not yet relayed."""
    error: Json


class ModelExchange(Relay):
    """Has the worker manage a request for a model, and falls back to relaying it."""

    def __init__(
        self,
        services: Services,
        request: web.BaseRequest,
        destination: str,
        body: bytes,
        api: Api,
        sender: Sender,
    ) -> None:
        super().__init__(services.upstream, request, destination, body)
        self._services, self._api, self._sender = services, api, sender
        self._ticket: str | None = secrets.token_hex(8)
        """Names the request to the worker, until the worker has been told how it ended."""
        self._to_show: _Refused | None = None
        """The refusal that the agent gets if no later attempt does better."""
        self._refusal_of_ours: Json | None = None
        self._is_accepted = False

    async def _relay(self) -> None:
        try:
            if forwarding := await self._prepare():
                await self._manage(forwarding)
            else:
                await super()._relay()
        finally:
            self._finish(None)

    async def _prepare(self) -> Forwarding | None:
        coding = self.headers.get("content-encoding", "")
        arguments = (self._ticket, self._sender, self._api, coding, self._body)
        try:
            forwarding: Forwarding | None = await self._services.worker.call(
                self._sender.conversation, "prepare", *arguments, size=len(self._body)
            )
        except WorkerFailed as failure:
            self._services.report.warn(
                f"Sent the agent's own request, as ctxfold failed: {failure}."
            )
            return None
        if forwarding is None:
            self._ticket = None
        elif forwarding.is_turn:
            self._services.calls.forget(forwarding.conversation)
        return forwarding

    async def _manage(self, forwarding: Forwarding) -> None:
        if self._services.refusals[forwarding.conversation] >= _MOST_STRIKES:
            forwarding = self._give_up(forwarding)
        refused = await self._attempt(forwarding)
        while refused and (smaller := await self._recover(forwarding, refused.error)):
            forwarding = smaller
            refused = await self._attempt(forwarding)
        # The agent's own request is larger than ours, so it is no cure for an overflow.
        if refused and forwarding.body and not providers.read_overflow(refused.error):
            self._refusal_of_ours = refused.error
            refused = await self._attempt(self._give_up(forwarding))
        if refused and self._to_show:
            await self._pass_on(self._to_show.response, self._to_show.unsent)

    def _give_up(self, forwarding: Forwarding) -> Forwarding:
        """Turn to the agent's own request, whose usage says nothing about the one we prepared."""
        self._finish(None)
        return forwarding._replace(body=None, added_tokens=0)

    async def _recover(self, forwarding: Forwarding, error: Json) -> Forwarding | None:
        if not (self._ticket and providers.read_refusal(error)):
            return None
        try:
            smaller: Forwarding | None = await self._services.worker.call(
                forwarding.conversation, "recover", self._ticket, error, size=len(self._body)
            )
        except WorkerFailed as failure:
            self._services.report.warn(f"Could not mend a refused request: {failure}.")
            return None
        return smaller

    async def _attempt(self, forwarding: Forwarding) -> _Refused | None:
        """Relay one reply, unless it is a refusal that another request might avoid."""
        if forwarding.added_tokens:
            self.headers["accept-encoding"] = "identity"
        response = await self._send(forwarding.body)
        reader = ReplyReader(self._api, response.headers, forwarding.tools, forwarding.added_tokens)
        is_answer = response.status == 200
        if self._reply is not None and not (is_answer and reader.can_be_joined):
            # An earlier attempt's stream has begun, and this reply cannot continue it.
            return await _read_refusal(response)
        if is_answer:
            refused = await self._stream(forwarding, response, reader)
        elif self._is_refusal(forwarding, response.status):
            refused = await _read_refusal(response)
        else:
            await self._pass_on(response)
            return None
        self._to_show = refused
        return refused

    def _is_refusal(self, forwarding: Forwarding, status: int) -> bool:
        """Agents retry a 500 themselves, but some gateways give it for what they cannot read."""
        if status == 500 and forwarding.body:
            self._services.server_errors[forwarding.conversation] += 1
            return self._services.server_errors[forwarding.conversation] >= _MOST_STRIKES
        return status in _REFUSING

    async def _stream(
        self, forwarding: Forwarding, response: aiohttp.ClientResponse, reader: ReplyReader
    ) -> _Refused | None:
        """Relay a reply of status 200, which can still hold a refusal in place of content.

        The events before any content are relayed at once. If a refusal follows them, the next
        attempt continues the same stream, without its own such events.
        """
        is_joining, unsent, sent = self._reply is not None, bytearray(), 0
        while True:
            chunk = await response.content.readany()
            is_last = response.content.at_eof()
            unsent += reader.feed(chunk, is_last=is_last)
            preamble = max(reader.preamble_bytes - sent, 0)
            if is_joining:
                del unsent[:preamble]
                sent, preamble = sent + preamble, 0
            refusal = reader.refusal if sent <= reader.preamble_bytes else None
            if refusal and _blames_request(refusal):
                return _Refused(response, bytes(unsent) + reader.kept_back(), refusal)
            await self._note(forwarding, reader)
            if reader.has_content or reader.refusal or is_last or not reader.is_stream:
                ready = len(unsent)
            else:
                ready = preamble if reader.can_be_joined else 0
            if ready or is_last:
                data = bytes(unsent[:ready])
                del unsent[:ready]
                sent += ready
                is_final = reader.has_content or is_last or not reader.is_stream
                await self._write(response, data, same_length=is_final and not reader.added_tokens)
            if is_last:
                return None

    async def _note(self, forwarding: Forwarding, reader: ReplyReader) -> None:
        """Act on what the reply has said, before the agent can."""
        if reader.has_content and not self._is_accepted:
            self._is_accepted = True
            self._note_acceptance(forwarding)
        has_id = self._sender.client.call_id_field is not None
        for call in reader.take_calls():
            await self._services.calls.expect(forwarding.conversation, call, has_id=has_id)
        if reader.has_ended:
            self._finish(reader.usage or None)

    def _note_acceptance(self, forwarding: Forwarding) -> None:
        services, name = self._services, forwarding.conversation
        if forwarding.body:
            del services.refusals[name], services.server_errors[name]
        elif self._refusal_of_ours:
            services.refusals[name] += 1
            services.report.warn(
                "Sent the agent's own request, as the provider refused the one that ctxfold had "
                f"changed (status {self._refusal_of_ours.get('status', 200)})."
            )
            if services.refusals[name] == _MOST_STRIKES:
                services.report.warn(f"Stopped folding {name} for the rest of this run.")

    def _finish(self, usage: Json | None) -> None:
        if self._ticket:
            outcome = (self._ticket, usage, self._is_accepted)
            self._services.worker.tell(self._sender.conversation, "finish", *outcome)
            self._ticket = None


def _blames_request(event: Json) -> bool:
    """A stream has no status that tells a bad request from a busy provider."""
    return bool(providers.read_refusal(event) or re.search(r'"invalid_|: 400\b', json.dumps(event)))


async def _read_refusal(response: aiohttp.ClientResponse) -> _Refused:
    start = bytearray()
    while len(start) < limits.ERROR_BYTES and (chunk := await response.content.readany()):
        start += chunk
    error: Json = {"status": response.status}
    with suppress(ValueError, RecursionError):
        error["body"] = Decoder(response.headers.get("content-encoding", "")).decode(bytes(start))
        error["body"] = json.loads(error["body"])
    return _Refused(response, bytes(start), error)
