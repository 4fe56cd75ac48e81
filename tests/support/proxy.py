"""A proxy to test, an upstream whose every byte a test decides, and a made-up agent."""

import json
import sqlite3
import threading
import time
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import urlsplit
from uuid import uuid4

from support.coding_runs import source

from ctxfold.loopback import Guard
from ctxfold.proxy.report import Report
from ctxfold.proxy.routes import Routes
from ctxfold.proxy.running import ServerOptions, listen, proxy_thread

PATIENCE = 60
LONG = 120
"""A history of so many steps is folded at once."""


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


@contextmanager
def refusing_writes(store):
    with closing(sqlite3.connect(store, timeout=PATIENCE, isolation_level=None)) as connection:
        connection.execute(
            "CREATE TRIGGER full BEFORE INSERT ON ctxfold_records "
            "BEGIN SELECT raise(ABORT, 'disk full'); END"
        )
        try:
            yield
        finally:
            connection.execute("DROP TRIGGER full")


def open_request(url, body=b"", headers=(), method="POST"):
    """Send exactly these headers, besides the length and by default the host."""
    parts, headers = urlsplit(url), dict(headers)
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    connection = HTTPConnection(parts.netloc, timeout=PATIENCE)
    target = url.removeprefix(f"http://{parts.netloc}")
    connection.putrequest(method, target, skip_host="Host" in headers, skip_accept_encoding=True)
    for name, value in ({"Content-Length": len(data)} | headers).items():
        connection.putheader(name, value)
    connection.endheaders(data)
    return connection


class Answer(NamedTuple):
    status: int
    headers: list
    body: bytes


def post(*arguments, **options):
    with closing(open_request(*arguments, **options)) as connection:
        response = connection.getresponse()
        return Answer(response.status, response.getheaders(), response.read())


class Proxy(NamedTuple):
    url: str
    store: object
    report: Report

    def mcp(self, method, **params):
        headers = {"Content-Type": "application/json", "Accept": "application/json"}
        call = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return json.loads(post(f"{self.url}/mcp", call, headers).body)["result"]

    def call(self, name, arguments, **meta):
        return self.mcp("tools/call", name=name, arguments=arguments, _meta=meta)["content"][0][
            "text"
        ]


@contextmanager
def running_proxy(store, upstream, shadow=False, **options):
    listener, report = listen(), Report(shadow, show=None)
    guard = Guard(listener.getsockname()[1])
    routes = Routes(anthropic=upstream, openai=f"{upstream}/v1", plugin=True)
    options = ServerOptions(guard=guard, routes=routes, store=store, **options)
    with proxy_thread(listener, options, report):
        yield Proxy(guard.url, store, report)


class Received(NamedTuple):
    method: str
    target: str
    headers: list
    body: bytes


class _RawHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def serve(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.received.append(Received(self.command, self.path, self.headers.items(), body))
        self.close_connection = True
        with suppress(ConnectionError):
            self.server.replies.pop(0)(self.connection)

    do_GET = do_POST = do_HEAD = do_DELETE = serve


class RawUpstream(ThreadingHTTPServer):
    """Each of `replies` is given the socket of one request."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _RawHandler)
        self.url, self.received, self.replies = f"http://127.0.0.1:{self.server_port}", [], []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def reply(self, body, status=200, headers=(("Content-Type", "application/json"),)):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        head = response_head(status, [*headers, ("Content-Length", len(data))])
        self.replies.append(lambda client: client.sendall(head + data))

    def stream(self, *steps, headers=(), ends=True):
        """Send each step that is bytes as one chunk, and call each other one with the socket."""
        chunked = [("Content-Type", "text/event-stream"), ("Transfer-Encoding", "chunked")]

        def play(client):
            client.sendall(response_head(200, [*chunked, *headers]))
            for step in (*steps, b"") if ends else steps:
                if callable(step):
                    step(client)
                else:
                    client.sendall(b"%x\r\n%s\r\n" % (len(step), step))

        self.replies.append(play)


def response_head(status, headers):
    lines = [f"{name}: {value}\r\n" for name, value in [*headers, ("Connection", "close")]]
    return f"HTTP/1.1 {status} Scripted\r\n{''.join(lines)}\r\n".encode()


def event(kind, **fields):
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()


class MadeUpAgent:
    """Sends requests shaped like Claude Code's, Codex's or opencode's, by the API's name."""

    def __init__(self, proxy, api="anthropic", steps=0, seed=None):
        self.proxy, self.api, self.id = proxy, api, uuid4().hex
        self.seed = seed or self.id
        self.path, self.key_header, self.model, self.recall = {
            "anthropic": (
                "/anthropic/v1/messages",
                "x-claude-code-session-id",
                "claude-sonnet-4-5",
                "mcp__ctxfold__recall",
            ),
            "responses": ("/openai/v1/responses", "thread-id", "gpt-5.5", "recall"),
            "openai": (
                "/openai/v1/chat/completions",
                "x-opencode-session-id",
                "gpt-5.5",
                "ctxfold_recall",
            ),
        }[api]
        self.history = [{"role": "user", "content": "Mend the parcel router."}]
        self.browse(steps)

    def text(self, step):
        return source(f"{self.seed} {step}", 20)

    def browse(self, steps):
        for _ in range(steps):
            self.add_step(self.text(len(self.history) // 2))

    def add_step(self, result):
        name, arguments = uuid4().hex, {"path": f"part_{len(self.history)}.py"}
        function = {"name": "read", "arguments": json.dumps(arguments)}
        use = {"type": "tool_use", "id": name, "name": "read", "input": arguments}
        block = {"type": "tool_result", "tool_use_id": name, "content": result}
        call = {"id": name, "type": "function", "function": function}
        self.history += {
            "anthropic": [
                {"role": "assistant", "content": [use]},
                {"role": "user", "content": [block]},
            ],
            "responses": [
                {"type": "function_call", "call_id": name, **function},
                {"type": "function_call_output", "call_id": name, "output": result},
            ],
            "openai": [
                {"role": "assistant", "content": None, "tool_calls": [call]},
                {"role": "tool", "tool_call_id": name, "content": result},
            ],
        }[self.api]

    def body(self, **fields):
        tool, schema = {"name": self.recall}, {"type": "object"}
        function = {"type": "function", **tool, "parameters": schema}
        namespace = {"type": "namespace", "name": "mcp__ctxfold", "tools": [function]}
        own = {
            "anthropic": {"max_tokens": 1_000, "tools": [tool | {"input_schema": schema}]},
            "responses": {"tools": [namespace]},
            "openai": {"tools": [{"type": "function", "function": tool}]},
        }[self.api]
        history = {"input" if self.api == "responses" else "messages": self.history}
        return {"model": self.model, **own, **history, **fields}

    def request(self, headers=(), body=None, **fields):
        headers = {self.key_header: self.id} | dict(headers)
        return self.proxy.url + self.path, body or self.body(**fields), headers

    def send(self, *arguments, **options):
        return post(*self.request(*arguments, **options))
