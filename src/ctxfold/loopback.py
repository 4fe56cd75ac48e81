"""Who may use one of ctxfold's local servers.

Listening on loopback is not enough. Other users of the machine can connect to any port, and so
can a web page in the user's browser, also under a name of its own that it points at 127.0.0.1.
So every URL begins with a secret, and the `Host` and `Origin` headers must be the server's own.
"""

from __future__ import annotations

import secrets
from dataclasses import dataclass, field

ADDRESS = "127.0.0.1"


@dataclass(frozen=True, slots=True)
class Guard:
    """Checks the requests to a server that listens on `ADDRESS` and `port`."""

    port: int
    secret: str = field(default_factory=lambda: secrets.token_hex(16), repr=False)

    @property
    def url(self) -> str:
        """The server's root, without a final slash. Whoever knows it can use the server."""
        return f"http://{ADDRESS}:{self.port}/{self.secret}"

    def admit(self, target: str, host: str | None, origin: str | None) -> str | None:
        """Return what follows the secret in a request's path and query, or None to refuse it."""
        hosts = (f"{ADDRESS}:{self.port}", f"localhost:{self.port}")
        if host not in hosts or origin not in (None, f"http://{host}"):
            return None
        prefix = f"/{self.secret}"
        given, rest = target[: len(prefix)], target[len(prefix) :]
        matches = given.isascii() and secrets.compare_digest(given, prefix)
        return rest if matches and rest[:1] in ("", "/", "?") else None
