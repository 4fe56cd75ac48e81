"""Relays one request and its reply, byte for byte and as they arrive."""

from __future__ import annotations

import aiohttp
from aiohttp import web
from multidict import CIMultiDict

from ctxfold.proxy.agents import OWN_HEADERS
from ctxfold.proxy.upstream import Upstream, end_to_end


class RelayedReply(web.StreamResponse):
    def __init__(self, response: aiohttp.ClientResponse, headers: CIMultiDict[str]) -> None:
        super().__init__(status=response.status, reason=response.reason, headers=headers)
        self.absent = [name for name in ("content-type", "date", "server") if name not in headers]


async def remove_default_headers(request: web.Request, reply: web.StreamResponse) -> None:
    """Take back the headers that aiohttp adds to a reply that lacks them."""
    for name in reply.absent if isinstance(reply, RelayedReply) else ():
        reply.headers.popall(name, None)


class Relay:
    def __init__(
        self, upstream: Upstream, request: web.BaseRequest, destination: str, body: bytes
    ) -> None:
        self._upstream, self._request = upstream, request
        self._destination, self._body = destination, body
        self.headers = end_to_end(request.headers)
        own = [name for name in self.headers if name.lower().startswith(OWN_HEADERS)]
        for name in ("host", "expect", "content-length", *own):
            self.headers.popall(name, None)
        self._responses: list[aiohttp.ClientResponse] = []
        self._reply: web.StreamResponse | None = None

    async def run(self) -> web.StreamResponse:
        """Raises `aiohttp.ClientError` if the upstream fails before any of its reply is sent."""
        try:
            await self._relay()
        except (aiohttp.ClientError, ConnectionError):
            if self._reply is None:
                raise
            if transport := self._request.transport:
                transport.close()  # The agent must see that the reply was cut, not an orderly end.
        finally:
            for response in self._responses:
                response.close()  # If the agent has hung up, this cancels the call.
        assert self._reply is not None
        return self._reply

    async def _relay(self) -> None:
        await self._pass_on(await self._send(None))

    async def _send(self, body: bytes | None) -> aiohttp.ClientResponse:
        """Send another body, or for None the agent's own."""
        headers = self.headers.copy()
        if body is not None:
            headers.popall("content-encoding", None)
        method = self._request.method
        response = await self._upstream.send(method, self._destination, headers, body or self._body)
        self._responses.append(response)
        return response

    async def _pass_on(self, response: aiohttp.ClientResponse, start: bytes = b"") -> None:
        await self._write(response, start)
        async for chunk in response.content.iter_any():
            await self._write(response, chunk)

    async def _write(
        self, response: aiohttp.ClientResponse, data: bytes, *, same_length: bool = True
    ) -> None:
        if self._reply is None:
            headers = end_to_end(response.headers)
            if not same_length:
                headers.popall("content-length", None)
            self._reply = RelayedReply(response, headers)
            await self._reply.prepare(self._request)
        if data:
            await self._reply.write(data)
