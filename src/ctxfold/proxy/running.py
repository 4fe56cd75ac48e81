"""Runs the proxy on a background thread. This module loads none of the proxy's libraries."""

from __future__ import annotations

import asyncio
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from ctxfold.core.errors import invalid
from ctxfold.loopback import ADDRESS, Guard
from ctxfold.proxy.report import Report
from ctxfold.proxy.routes import Routes

_LIBRARIES = ("aiohttp", "brotli", "mcp", "msgspec", "psutil", "truststore")


@dataclass(frozen=True, slots=True, kw_only=True)
class ServerOptions:
    guard: Guard
    routes: Routes
    store: Path
    window: int | None = None
    """The window that the user has configured for the agent."""
    checks_user: bool = False
    """Whether to refuse other users who know the secret."""
    outer_proxy: str | None = None
    """The URL of the proxy of a wrapped agent that has started this one."""


def listen(port: int = 0) -> socket.socket:
    """Take a loopback port. Clients can connect at once, and wait until the server runs."""
    if missing := [name for name in _LIBRARIES if find_spec(name) is None]:
        raise invalid(f'The proxy needs {", ".join(missing)}: pip install ".[proxy]"')
    try:
        return socket.create_server((ADDRESS, port), backlog=socket.SOMAXCONN)
    except OSError as error:
        raise invalid(f"The proxy cannot listen on port {port}: {error.strerror}.") from None


@contextmanager
def proxy_thread(
    listener: socket.socket, options: ServerOptions, report: Report
) -> Iterator[threading.Thread]:
    """Serve until the block ends. The libraries load meanwhile, so the block starts at once."""
    stop: Future[None] = Future()

    async def serve() -> None:
        from ctxfold.proxy.server import serving

        async with serving(listener, options, report):
            await asyncio.wrap_future(stop)

    def run() -> None:
        if sys.platform != "win32":
            # A signal that this thread took would not wake the main one, which must handle it.
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            asyncio.run(serve())
        except Exception as error:
            report.warn(f"The proxy stopped: {error!r}.")
        finally:
            listener.close()

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        yield thread
    finally:
        if not stop.done():
            stop.set_result(None)
        thread.join()
