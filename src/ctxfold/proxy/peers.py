"""Tells whether a loopback connection comes from this user.

The secret in the URL is enough where it stays private. Codex takes its base URL only from the
user's files or the command line, and every user of the machine can read command lines.
"""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

import psutil

_SOCKET_TABLE = Path("/proc/net/tcp")
_ESTABLISHED = "01"
_LOOPBACK = ("0100007F", "7F000001")
"""127.0.0.1 as that table writes it, in both byte orders."""


def is_own(client_port: int, server_port: int) -> bool:
    """The client's address must be 127.0.0.1."""
    return _has_our_uid(client_port, server_port) or _is_our_descendant(client_port, server_port)


def _has_our_uid(client_port: int, server_port: int) -> bool:
    """Linux names each socket's owner, also for a process that hides its open files."""
    if not _SOCKET_TABLE.exists():
        return False
    ends = [
        [f"{ip}:{client_port:04X}", f"{ip}:{server_port:04X}", _ESTABLISHED] for ip in _LOOPBACK
    ]
    rows = map(str.split, _SOCKET_TABLE.read_text().splitlines())
    return any(row[1:4] in ends and int(row[7]) in (os.geteuid(), 0) for row in rows)


def _is_our_descendant(client_port: int, server_port: int) -> bool:
    ends = (("127.0.0.1", client_port), ("127.0.0.1", server_port))
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if any((each.laddr, each.raddr) == ends for each in process.net_connections("tcp4")):
                return True
    return False
