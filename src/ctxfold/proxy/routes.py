"""Where each request goes. Below the proxy's secret, the first step of a path names the route."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import urlsplit

from ctxfold.core.errors import invalid
from ctxfold.proxy.apis import api_at

ANTHROPIC_URL = "https://api.anthropic.com"
OPENAI_URL = "https://api.openai.com/v1"
CHATGPT_URL = "https://chatgpt.com/backend-api"

ANTHROPIC_ROUTE = "/anthropic"
OPENAI_ROUTE = "/openai/v1"
PLUGIN_ROUTE = "/to"
"""Followed by the whole URL that the agent was about to call, as in /to/https/host/v1/messages."""
MCP_ROUTE = "/mcp"


@dataclass(frozen=True, slots=True, kw_only=True)
class Routes:
    """Base URLs as each provider's SDK takes them. A route that is None does not exist."""

    anthropic: str | None = None
    openai: str | None = None
    chatgpt: str | None = None
    """Takes the place of `openai` for a ChatGPT login, which the public API refuses."""
    plugin: bool = False
    upstream: str | None = None
    """The user's `--upstream`, which takes the place of them all."""

    def __post_init__(self) -> None:
        for url in filter(None, (self.anthropic, self.openai, self.chatgpt, self.upstream)):
            _require_base_url(url)

    def destination(self, target: str, headers: Mapping[str, str]) -> str | None:
        """Return the URL for a path and query below the secret, or None if no route has it."""
        if self.anthropic and (rest := _below(ANTHROPIC_ROUTE, target)) is not None:
            return (self._upstream_for("anthropic") or self.anthropic).rstrip("/") + rest
        if self.openai and (rest := _below(OPENAI_ROUTE, target)) is not None:
            login = self.chatgpt if "chatgpt-account-id" in headers else None
            return (self._upstream_for("openai") or login or self.openai).rstrip("/") + rest
        if self.plugin and (rest := _below(PLUGIN_ROUTE, target)):
            return self._plugin_destination(rest)
        return None

    def _plugin_destination(self, rest: str) -> str | None:
        scheme, _, address = rest[1:].partition("/")
        path, mark, query = address.partition("?")
        if scheme not in ("http", "https") or not (api := api_at(path)):
            return None
        if not (base := self._upstream_for(api.format)):
            return f"{scheme}://{address}"
        version = "/v1" if api.format == "anthropic" else ""
        return base + version + path[path.rindex(api.endpoint) :] + mark + query

    def _upstream_for(self, format: str) -> str | None:
        """Anthropic's base URLs leave /v1 out and OpenAI's have it. Either way is understood."""
        if not (url := (self.upstream or "").rstrip("/")):
            return None
        if format == "anthropic":
            return url.removesuffix("/v1")
        return url if urlsplit(url).path else f"{url}/v1"


def _below(route: str, target: str) -> str | None:
    rest = target[len(route) :]
    return rest if target.startswith(route) and rest[:1] in ("", "/", "?") else None


def _require_base_url(url: str) -> None:
    # The URL is not quoted in the message, since it may hold a password.
    problem = invalid(
        "A base URL must be http:// or https://, a host and perhaps a path, with no password or "
        "query, such as https://api.anthropic.com."
    )
    try:
        parts = urlsplit(url)
        has_address = parts.hostname and parts.port != 0
    except ValueError:
        raise problem from None
    if parts.scheme not in ("http", "https") or not has_address or set("?# ") & set(url):
        raise problem
    if "@" in parts.netloc:
        raise problem
