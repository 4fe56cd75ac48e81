"""Serves the inspector on loopback. It answers GET alone, and only behind its secret."""

from __future__ import annotations

import sys
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl

from ctxfold.core.errors import invalid
from ctxfold.inspector.site import Response, Site
from ctxfold.loopback import ADDRESS, Guard

_HEADERS = {
    "Cache-Control": "no-store",  # pages quote transcripts
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",  # the address holds the secret
    "X-Content-Type-Options": "nosniff",
}
_REFUSAL = Response(
    "Open the address that `ctxfold ui` printed.\n", "text/plain", HTTPStatus.FORBIDDEN
)


class InspectorServer(ThreadingHTTPServer):
    def __init__(self, site: Site, port: int = 0) -> None:
        try:
            super().__init__((ADDRESS, port), _PageHandler)
        except OSError as error:
            raise invalid(f"Port {port} cannot be used: {error.strerror}.") from error
        self.site, self.guard = site, Guard(self.server_port)
        self.url = f"{self.guard.url}/"

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A browser often leaves before a page has arrived, and that is no error."""
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class _PageHandler(BaseHTTPRequestHandler):
    server: InspectorServer
    timeout = 60

    def do_GET(self) -> None:
        target = self.server.guard.admit(self.path, self.headers["Host"], self.headers["Origin"])
        if target is None:
            self._send(_REFUSAL)
        elif not target.startswith("/"):  # links are relative, so the root needs its slash
            self._send(Response("", status=HTTPStatus.FOUND), Location=self.server.url)
        else:
            page, _, query = target[1:].partition("?")
            self._send(self.server.site.respond(page, dict(parse_qsl(query))))

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing: every address holds the secret."""

    def _send(self, response: Response, **headers: str) -> None:
        body = response.text.encode()
        self.send_response(response.status)
        self.send_header("Content-Type", f"{response.media_type}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        for name, value in (_HEADERS | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
