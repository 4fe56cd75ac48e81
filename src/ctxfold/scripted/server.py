"""The HTTP side: routes, JSON and event streams, on a free loopback port."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from ctxfold.scripted.chat import Chat
from ctxfold.scripted.exchange import HttpError, Json, Reply, Request
from ctxfold.scripted.messages import Messages
from ctxfold.scripted.protocol import Protocol
from ctxfold.scripted.responses import Responses

PROTOCOLS = (Messages(), Chat(), Responses())
CREDENTIALS = ("authorization", "x-api-key", "api-key")


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(
        self,
        answer: Callable[[Protocol, dict[str, str], Json], Request],
        release: Callable[[Request], None],
    ) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer = answer
        self.release = release


class _Handler(BaseHTTPRequestHandler):
    server: Server
    disable_nagle_algorithm = True

    def log_message(self, format: str, *args: Any) -> None:
        """Keep the client's output clean."""

    def do_POST(self) -> None:
        raw = self.rfile.read(int(self.headers.get("content-length", 0)))
        # Matching the end lets one base URL serve clients that add /v1 and those that do not.
        path = self.path.partition("?")[0]
        protocol = next((p for p in PROTOCOLS if path.endswith(p.route)), None)
        if protocol is None:
            self._refuse(PROTOCOLS[0], HttpError(404, f"no route {path}", "not_found_error"))
            return
        headers = {k.lower(): v for k, v in self.headers.items() if k.lower() not in CREDENTIALS}
        try:
            request = self.server.answer(protocol, headers, json.loads(raw))
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            self._refuse(protocol, HttpError(400, f"malformed request: {error!r}"))
            return
        self._deliver(protocol, request)
        self.server.release(request)

    def _deliver(self, protocol: Protocol, request: Request) -> None:
        streaming = request.body.get("stream")
        match request.outcome:
            case Reply() as reply if streaming:
                self._send_events(protocol.stream(request, reply))
            case Reply() as reply:
                self._send(200, json.dumps(protocol.whole(request, reply)))
            case HttpError() as error if streaming and (events := protocol.error_stream(error)):
                self._send_events(events)
            case HttpError() as error:
                self._refuse(protocol, error)

    def _refuse(self, protocol: Protocol, error: HttpError) -> None:
        self._send(error.status, json.dumps(protocol.error(error)))

    def _send_events(self, events: Iterable[str]) -> None:
        self._send(200, "".join(events), "text/event-stream")

    def _send(self, status: int, payload: str, content_type: str = "application/json") -> None:
        data = payload.encode()
        with suppress(ConnectionError):  # The client was cancelled or killed.
            self.send_response(status)
            self.send_header("content-type", content_type)
            self.send_header("content-length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)
