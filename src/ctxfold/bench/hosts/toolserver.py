"""Serves a task's tools over MCP on loopback, so that dsh's agent has the same ones as ours."""

from __future__ import annotations

import json
import secrets
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from ctxfold.bench.task import TaskTool
from ctxfold.core.items import Json

RunTool = Callable[[TaskTool, Json], str]
_METHOD_NOT_FOUND = -32601


@contextmanager
def serve_tools(tools: Sequence[TaskTool], run: RunTool) -> Iterator[str]:
    """Yield the server's URL. Its path is a secret, since one of the tools may run code."""
    path = f"/{secrets.token_urlsafe()}"

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            if self.path != path:
                return self._send(404)
            call = json.loads(self.rfile.read(int(self.headers["content-length"])))
            if "id" not in call:
                return self._send(202)
            answer = _answer(call["method"], call.get("params") or {}, tools, run)
            return self._send(200, json.dumps({"jsonrpc": "2.0", "id": call["id"], **answer}))

        def do_GET(self) -> None:
            self._send(405)

        def log_message(self, format: str, *args: Any) -> None:
            pass

        def _send(self, status: int, body: str = "") -> None:
            self.send_response(status)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body.encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}{path}"
        finally:
            server.shutdown()


def _answer(method: str, params: Json, tools: Sequence[TaskTool], run: RunTool) -> Json:
    match method:
        case "initialize":
            result = {
                "protocolVersion": params["protocolVersion"],
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "ctxfold-bench", "version": "1"},
            }
        case "tools/list":
            result = {"tools": [_describe(**tool.schema) for tool in tools]}
        case "tools/call":
            tool = next(tool for tool in tools if tool.name == params["name"])
            text = run(tool, params.get("arguments") or {})
            result = {"content": [{"type": "text", "text": text}]}
        case _:
            return {"error": {"code": _METHOD_NOT_FOUND, "message": f"no method {method}"}}
    return {"result": result}


def _describe(name: str, description: str, parameters: Json) -> Json:
    return {"name": name, "description": description, "inputSchema": parameters}
