"""The proxy's HTTP server: checks who is asking, and hands each request to its endpoints."""

from __future__ import annotations

import asyncio
import socket
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from importlib import import_module
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit
from weakref import WeakSet

import aiohttp
from aiohttp import web

from ctxfold.core.errors import Refused
from ctxfold.core.items import Json
from ctxfold.loopback import ADDRESS
from ctxfold.proxy import limits, peers
from ctxfold.proxy.agents import caller_of, sender_of
from ctxfold.proxy.agents.description import TOOLS
from ctxfold.proxy.apis import api_at
from ctxfold.proxy.codings import TooLarge
from ctxfold.proxy.exchange import ModelExchange, Services
from ctxfold.proxy.relay import Relay, remove_default_headers
from ctxfold.proxy.report import Report
from ctxfold.proxy.routes import MCP_ROUTE
from ctxfold.proxy.running import ServerOptions
from ctxfold.proxy.upstream import Upstream
from ctxfold.proxy.worker import WorkerFailed
from ctxfold.proxy.worker_client import WorkerClient

if TYPE_CHECKING:
    from ctxfold.proxy.mcp_server import McpServer

_MANAGED_HEADER = "x-ctxfold-managed"
"""Tells an outer proxy that an inner one has folded the request, and has the model's tools."""


@asynccontextmanager
async def serving(
    listener: socket.socket, options: ServerOptions, report: Report
) -> AsyncIterator[None]:
    worker = WorkerClient(options.store, report)
    await worker.start()
    services = Services(Upstream(), worker, report)
    endpoints = _Endpoints(options, services)
    application = web.Application(client_max_size=limits.BODY_BYTES)
    application.router.add_route("*", "/{path:.*}", endpoints.handle)
    application.on_response_prepare.append(remove_default_headers)
    runner = web.AppRunner(
        application,
        access_log=None,
        auto_decompress=False,
        handler_cancellation=True,
        max_field_size=limits.HEADER_BYTES,
        read_bufsize=2**21,
        shutdown_timeout=0.1,
    )
    await runner.setup()
    await web.SockSite(runner, listener, backlog=socket.SOMAXCONN).start()
    mcp = asyncio.create_task(endpoints.serve_mcp())
    try:
        yield
    finally:
        await runner.cleanup()
        mcp.cancel()
        await services.upstream.close()
        await worker.close()


class _Endpoints:
    def __init__(self, options: ServerOptions, services: Services) -> None:
        self._options, self._services = options, services
        self._mcp: asyncio.Future[McpServer | None] = asyncio.get_running_loop().create_future()
        self._own_connections: WeakSet[object] = WeakSet()

    async def serve_mcp(self) -> None:
        report = self._services.report
        try:
            # The SDK takes over half a second to import, and model requests need not wait for it.
            module = await asyncio.to_thread(import_module, "ctxfold.proxy.mcp_server")
            server: McpServer = module.McpServer(self._run_tool, offers_tools=not report.shadow)
        except Exception as error:
            report.warn(f"Nothing is folded, as the MCP server failed to start: {error!r}.")
            self._mcp.set_result(None)
            return
        async with server.sessions.run():
            self._mcp.set_result(server)
            await asyncio.Event().wait()

    async def handle(self, request: web.Request) -> web.StreamResponse:
        headers, options = request.headers, self._options
        target = options.guard.admit(request.raw_path, headers.get("host"), headers.get("origin"))
        if target is None or not await self._is_from_user(request):
            return _error(403, "This request lacks the proxy's secret, or comes from elsewhere.")
        if headers.get("upgrade", "").lower() == "websocket":
            # Over a WebSocket, Codex sends only what is new. This status has it use HTTP at once.
            return _error(426, "The proxy speaks only HTTP.")
        try:
            if (request.content_length or 0) > limits.BODY_BYTES:
                raise TooLarge
            body = await request.read()
            if target == MCP_ROUTE and (mcp := await asyncio.shield(self._mcp)):
                return await mcp.handle(request, body)
            if destination := options.routes.destination(target, headers):
                return await self._forward(request, destination, body)
        except (TooLarge, web.HTTPRequestEntityTooLarge):
            message = f"The request's body is larger than {limits.BODY_BYTES:,} bytes."
            return _error(413, message, "request_too_large")
        return _error(404, "The proxy has no such route.")

    async def _is_from_user(self, request: web.Request) -> bool:
        connection = request.transport
        if not self._options.checks_user or connection in self._own_connections:
            return True
        address, port = request.get_extra_info("peername", ("", 0))
        is_own: bool = address == ADDRESS and await asyncio.to_thread(
            peers.is_own, port, self._options.guard.port
        )
        if is_own and connection:
            self._own_connections.add(connection)
        return is_own

    async def _forward(
        self, request: web.Request, destination: str, body: bytes
    ) -> web.StreamResponse:
        services, url = self._services, urlsplit(destination)
        api = api_at(url.path) if request.method == "POST" else None
        sender = api and sender_of(request.headers, url.path, api.format, self._options.window)
        services.report.model_requests += api is not None
        if not (api and sender) or sender.kind == "untouched" or _MANAGED_HEADER in request.headers:
            relay = Relay(services.upstream, request, destination, body)
        else:
            relay = ModelExchange(services, request, destination, body, api, sender)
        if self._options.outer_proxy and destination.startswith(self._options.outer_proxy):
            relay.headers[_MANAGED_HEADER] = "1"
        try:
            return await relay.run()
        except (aiohttp.ClientError, OSError) as error:
            # Only an error of the system is quoted: others can hold the URL, with a key in it.
            cause = getattr(error, "strerror", None) or type(error).__name__
            message = f"No answer from {url.hostname} ({cause})."
            services.report.warn(message)
            return _error(502, message, "api_error")

    async def _run_tool(self, name: str, arguments: Json, meta: Mapping[str, Any]) -> str:
        services = self._services
        if name not in TOOLS:
            raise Refused(f"There is no such tool; there are {' and '.join(TOOLS)}.")
        conversation = services.calls.claim(name, arguments, caller_of(meta))
        try:
            text: str = await services.worker.call(
                conversation, "run_tool", conversation, name, arguments
            )
        except WorkerFailed as failure:
            services.report.warn(f"Could not answer {name}: {failure}.")
            raise Refused(f"ctxfold failed: {failure}. Try once more.") from None
        services.report.tool_calls += 1
        return text


def _error(status: int, message: str, kind: str = "invalid_request_error") -> web.Response:
    """Return an error in a shape that the clients of every provider can read."""
    body = {"type": "error", "error": {"type": kind, "message": f"ctxfold: {message}"}}
    return web.json_response(body, status=status)
