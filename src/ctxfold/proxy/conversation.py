"""One conversation of an agent, or of one of its subagents, as the worker follows it."""

from __future__ import annotations

import logging
import re
import threading
from collections.abc import Callable
from math import inf
from typing import Any, NamedTuple

from ctxfold import providers
from ctxfold.context import Context, Request
from ctxfold.core.items import Json
from ctxfold.core.profile import Profile, default_reserve
from ctxfold.formats import FORMATS
from ctxfold.proxy.agents import OTHER_CLIENT, Sender
from ctxfold.proxy.links import Link, Links
from ctxfold.proxy.tools import SETTINGS
from ctxfold.store import Database

_NEARLY_FULL = 0.8
"""From this share of a limit on, an agent is told how large its own history is."""
_MARGIN = 1.1
"""Allows for an estimate that is too low."""


class Incoming(NamedTuple):
    """An agent's request for a model."""

    sender: Sender
    format: str
    raw: bytes
    body: Json
    history: list[Any]
    opening: str
    tool_prefix: str

    @property
    def window(self) -> int | None:
        """The most tokens that the agent lets its history have, if that is known."""
        return self.sender.window or self.sender.client.window

    @property
    def profile(self) -> Profile:
        return providers.cautious(str(self.body.get("model")), self.window)


class AgentConversation:
    """Hold `lock` while calling any method."""

    def __init__(self, name: str, database: Database, links: Links, shadow: bool) -> None:
        self.name, self._database, self._links, self._shadow = name, database, links, shadow
        self.lock = threading.Lock()
        self.unrecorded: list[Callable[[], None]] = []
        """How its requests ended. This may be added to without the lock."""
        self._context: Context | None = None
        self._link = Link(name, "")
        self._is_linked = False
        self._history: list[Any] = []
        """That of the latest turn."""
        self._summarized: list[Any] | None = None
        """The history that the agent has asked a summary of since then."""

    def record(self) -> None:
        while self.unrecorded:
            self.unrecorded.pop(0)()

    def prepare(self, incoming: Incoming) -> Request:
        context = self._open(incoming)
        if self._was_compacted(incoming):
            before = max(self._history, self._summarized or [], key=len)
            context.continue_with(incoming.history, after=before or None)
        if incoming.opening != self._link.opening or not self._is_linked:
            link = self._link._replace(opening=incoming.opening)
            self._links.save(self.name, link)
            self._link, self._is_linked = link, True
        self._history, self._summarized = incoming.history, None
        return context.prepare_body(incoming.body, model=incoming.profile)

    def preview(self, incoming: Incoming) -> Json:
        """Return a side request with the folds that exist, so that the cache serves it."""
        if incoming.sender.kind == "compaction":
            self._summarized = incoming.history[:-1]  # the last message asks for the summary
        return self._open(incoming).preview_body(incoming.body, model=incoming.profile)

    def run_tool(self, name: str, arguments: Json) -> str:
        assert self._context, "a call is expected only after a request"
        name = self._context.settings.tools.prefix + name
        return self._context.run_tool(name, arguments, history=self._history or None)

    def _open(self, incoming: Incoming) -> Context:
        if not self._context:
            self._link = self._links.find(self.name, incoming.opening)
        elif self._context.settings.tools.prefix == incoming.tool_prefix:
            return self._context
        self._context = Context(
            self._database,
            session=self._link.session,
            format=FORMATS[incoming.format],
            config=SETTINGS | {"tools.prefix": incoming.tool_prefix, "shadow": self._shadow},
        )
        return self._context

    def _was_compacted(self, incoming: Incoming) -> bool:
        """Tell the agent's own compaction from a rewind, which is meant to remove messages."""
        is_shorter, opening = len(incoming.history) < len(self._history), self._link.opening
        opens_anew = opening != incoming.opening if opening else is_shorter
        if self._summarized is not None:
            return is_shorter or opens_anew
        return opens_anew and bool(re.search(incoming.sender.client.summary_pattern, incoming.raw))


def tokens_to_add(incoming: Incoming, request: Request) -> int:
    """Return how much to raise the usage that the agent gets, so that it compacts in time.

    An agent compacts when the usage in a reply nears its window. The provider's is that of the
    folded request, so the agent's own history would grow until it could not be sent without us.
    """
    profile = incoming.profile
    assumed = min(incoming.window or profile.window, profile.window)
    # A refusal may have shown that the provider takes less than the agent assumes.
    reserved = incoming.body.get("max_tokens") or default_reserve(profile.window)
    window = min(assumed, request.room + reserved)
    fullness = max(
        request.unmanaged_tokens / window, len(incoming.raw) / (profile.max_request_bytes or inf)
    )
    if fullness > _MARGIN:
        logging.getLogger("ctxfold").warning(
            "A conversation's own history may be too long to resume without ctxfold. Have the "
            "agent compact it before you leave."
        )
    # Other clients may not compact at all, or may bill by the usage.
    if fullness < _NEARLY_FULL or incoming.sender.client is OTHER_CLIENT:
        return 0
    return max(round(fullness * _MARGIN * assumed) - request.tokens, 0)
