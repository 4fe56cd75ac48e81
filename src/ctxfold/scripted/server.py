"""The HTTP side: routes, JSON and event streams, on a free loopback port."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple
from urllib.parse import unquote

from ctxfold.scripted.chat import Chat
from ctxfold.scripted.converse import Converse
from ctxfold.scripted.exchange import HttpError, Json, Reply, Request
from ctxfold.scripted.gemini import Gemini
from ctxfold.scripted.messages import Messages
from ctxfold.scripted.protocol import Protocol
from ctxfold.scripted.responses import Responses

PROTOCOLS = (Messages(), Chat(), Responses(), Gemini(), Converse())
CREDENTIALS = ("authorization", "x-api-key", "api-key", "x-goog-api-key", "x-amz-security-token")


class Posted(NamedTuple):
    """A request as it came over HTTP."""

    protocol: Protocol
    model: str
    streamed: bool
    headers: dict[str, str]
    body: Json
    size: int


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(
        self,
        answer: Callable[[Posted], Request],
        before_event: Callable[[Request, int], None],
        release: Callable[[Request], None],
    ) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer = answer
        self.before_event = before_event
        self.release = release


class _Handler(BaseHTTPRequestHandler):
    server: Server
    disable_nagle_algorithm = True

    def log_message(self, format: str, *args: Any) -> None:
        """Keep the client's output clean."""

    def do_POST(self) -> None:
        raw = self.rfile.read(int(self.headers.get("content-length", 0)))
        # Matching the end lets one base URL serve clients that add /v1 and those that do not.
        path = unquote(self.path.partition("?")[0])
        for protocol in PROTOCOLS:
            if route := re.search(protocol.route + "$", path):
                self._serve(protocol, route.groupdict(), raw)
                return
        self._refuse(PROTOCOLS[0], HttpError(404, f"no route {path}", "not_found_error"))

    def _serve(self, protocol: Protocol, in_path: Json, raw: bytes) -> None:
        headers = {k.lower(): v for k, v in self.headers.items() if k.lower() not in CREDENTIALS}
        try:
            body = json.loads(raw)
            model, streamed = (in_path.get(key) or body.get(key) for key in ("model", "stream"))
            posted = Posted(protocol, str(model), bool(streamed), headers, body, len(raw))
            request = self.server.answer(posted)
        except (ValueError, LookupError, TypeError, AttributeError) as fault:
            self._refuse(protocol, HttpError(400, f"malformed request: {fault!r}"))
            return
        match request.outcome:
            case Reply() as reply if streamed:
                self._stream(protocol, request, protocol.stream(request, reply))
            case Reply() as reply:
                self._send(200, protocol.whole(request, reply))
            case HttpError() as error if streamed and (events := protocol.error_stream(error)):
                self._stream(protocol, request, events)
            case HttpError() as error:
                self._refuse(protocol, error)
        self.server.release(request)

    def _refuse(self, protocol: Protocol, error: HttpError) -> None:
        self._send(error.status, protocol.error(error))

    def _send(self, status: int, body: Json) -> None:
        data = json.dumps(body).encode()
        with suppress(ConnectionError):  # The client was cancelled or killed.
            self._begin(status, "application/json", len(data))
            self.wfile.write(data)

    def _stream(self, protocol: Protocol, request: Request, events: Iterable[str | bytes]) -> None:
        encoded = [event.encode() if isinstance(event, str) else event for event in events]
        with suppress(ConnectionError):
            # The length lets a client tell a stream that was cut from one that ended.
            self._begin(200, protocol.stream_type, sum(map(len, encoded)))
            for number, event in enumerate(encoded):
                self.server.before_event(request, number)
                self.wfile.write(event)

    def _begin(self, status: int, content_type: str, length: int) -> None:
        self.send_response(status)
        self.send_header("content-type", content_type)
        self.send_header("content-length", str(length))
        self.end_headers()
