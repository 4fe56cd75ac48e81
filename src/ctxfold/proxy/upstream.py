"""The HTTP client for providers. It adds, remembers and follows nothing."""

from __future__ import annotations

import os
import ssl
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from io import BytesIO
from urllib.request import getproxies, proxy_bypass

import aiohttp
import truststore
from multidict import CIMultiDict
from yarl import URL

from ctxfold.proxy import limits

_HOP_BY_HOP = frozenset(
    "connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer "
    "transfer-encoding upgrade".split()
)
_CERTIFICATE_FILES = ("NODE_EXTRA_CA_CERTS", "CODEX_CA_CERTIFICATE", "SSL_CERT_FILE")
"""The agents trust these authorities, so the proxy that connects for them must too."""
_CONNECT_SECONDS = 30


def end_to_end(headers: Mapping[str, str]) -> CIMultiDict[str]:
    """Return the headers without those that describe only one connection."""
    named = {name.strip() for name in headers.get("connection", "").lower().split(",")}
    dropped = _HOP_BY_HOP | named
    return CIMultiDict([pair for pair in headers.items() if pair[0].lower() not in dropped])


class Upstream:
    def __init__(self) -> None:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=_tls()),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            # How long a reply may take is the agent's decision: it hangs up.
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
            max_field_size=limits.HEADER_BYTES,
        )

    async def send(
        self, method: str, destination: str, headers: CIMultiDict[str], body: bytes
    ) -> aiohttp.ClientResponse:
        url = URL(destination, encoded=True)
        return await self._session.request(
            method,
            url,
            headers=headers,
            data=aiohttp.BytesIOPayload(BytesIO(body)) if body else None,
            allow_redirects=False,
            proxy=_forward_proxy(url.scheme, url.host or ""),
        )

    async def close(self) -> None:
        await self._session.close()


def _tls() -> ssl.SSLContext:
    context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    for file in filter(None, map(os.environ.get, _CERTIFICATE_FILES)):
        with suppress(OSError):  # The agents also pass over a file that they cannot use.
            context.load_verify_locations(file)
    return context


@lru_cache(maxsize=64)
def _forward_proxy(scheme: str, host: str) -> str | None:
    """Read HTTPS_PROXY and its like. aiohttp's `trust_env` would also send logins from .netrc."""
    if host in ("127.0.0.1", "localhost", "::1") or proxy_bypass(host):
        return None
    proxies = getproxies()
    url = proxies.get(scheme) or proxies.get("all")
    return f"http://{url}" if url and "://" not in url else url
