"""Serves `recall` and `search_history` over MCP's streamable HTTP, on the official SDK."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from importlib.metadata import version
from typing import Any

from aiohttp import web
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

from ctxfold.core.errors import Refused
from ctxfold.core.items import Json
from ctxfold.proxy.agents.description import SERVER_NAME
from ctxfold.proxy.tools import offered_tools

RunTool = Callable[[str, Json, Mapping[str, Any]], Awaitable[str]]
"""Takes a call's name, arguments and `_meta`. It may raise `Refused`."""


class McpServer:
    def __init__(self, run_tool: RunTool, offers_tools: bool) -> None:
        self._run_tool = run_tool
        self._tools = [
            types.Tool(
                name=tool.name,
                description=tool.description,
                input_schema=tool.parameters,
                # Codex asks no approval for a read-only tool.
                annotations=types.ToolAnnotations(read_only_hint=True, open_world_hint=False),
                # Claude Code would otherwise hide the tool until the model searches for it.
                _meta={"anthropic/alwaysLoad": True},
            )
            for tool in (offered_tools() if offers_tools else ())
        ]
        server = Server(
            SERVER_NAME,
            version=version("ctxfold"),
            on_list_tools=self._list,
            on_call_tool=self._call,
        )
        self.sessions = StreamableHTTPSessionManager(server, json_response=True, stateless=True)

    async def handle(self, request: web.BaseRequest, body: bytes) -> web.Response:
        """Hand one request to the SDK, which speaks ASGI. `sessions.run()` must be running."""
        scope = {
            "type": "http",
            "method": request.method,
            "path": "/",
            "query_string": b"",
            "headers": [(name.lower(), value) for name, value in request.raw_headers],
        }
        incoming = [{"type": "http.request", "body": body}]
        sent: list[Mapping[str, Any]] = []

        async def receive() -> Json:
            return incoming.pop() if incoming else {"type": "http.disconnect"}

        async def send(message: Mapping[str, Any]) -> None:
            sent.append(message)

        await self.sessions.handle_request(scope, receive, send)
        start, *pieces = sent
        return web.Response(
            status=start["status"],
            headers=[(name.decode(), value.decode()) for name, value in start["headers"]],
            body=b"".join(piece.get("body", b"") for piece in pieces),
        )

    async def _list(self, context: object, params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=self._tools)

    async def _call(
        self, context: object, params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        try:
            text = await self._run_tool(params.name, params.arguments or {}, params.meta or {})
        except Refused as refusal:
            return types.CallToolResult(content=[_text(str(refusal))], is_error=True)
        return types.CallToolResult(content=[_text(text)])


def _text(text: str) -> types.TextContent:
    # Agents cut output in the middle of a surrogate pair, and the SDK cannot send half of one.
    return types.TextContent(type="text", text=text.encode(errors="backslashreplace").decode())
