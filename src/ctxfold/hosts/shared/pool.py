"""Many conversations on one open store, of which only the recent ones stay in memory."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from difflib import get_close_matches
from functools import lru_cache
from typing import Any, TypedDict

from ctxfold import providers
from ctxfold.context import Context
from ctxfold.context.context import Summarize
from ctxfold.core.draft import Change
from ctxfold.core.errors import ContextError, invalid
from ctxfold.core.profile import Profile
from ctxfold.core.settings import Config, Strategy
from ctxfold.engine.effects import Transition
from ctxfold.formats import Format
from ctxfold.hosts.shared.recent import Recent
from ctxfold.store import Database, Location, open_database

logger = logging.getLogger("ctxfold")
_WINDOW_AND_PRICES = ("window", "input", "cache_read", "cache_write", "output", "tiers")


class AdapterOptions(TypedDict, total=False):
    """What every adapter takes. Those without a description are `Context`'s."""

    model: str | Profile | None
    """By default, that of each request."""
    session: str | Callable[[], str] | None
    """The conversation's name, or a function that gives it. By default, the framework's id."""
    summarize: Summarize | None
    """By default, the model of each request. It is given the framework's own messages."""
    keep_open: int
    """How many conversations stay in memory. The others are read from the store again."""
    strategy: Strategy
    config: Config | None
    on_event: Callable[[Change], object] | None
    before_transition: Callable[[Transition], Any] | None
    after_transition: Callable[[Transition], Any] | None
    clock: Callable[[], float] | None


class Conversations:
    """An adapter's options and store, and one `Context` for each conversation in use."""

    def __init__(self, store: Location | Database, format: Format, options: AdapterOptions) -> None:
        _require_known(options)
        given: dict[str, Any] = dict(options)
        self._session: str | Callable[[], str] | None = given.pop("session", None)
        self.summarize: Summarize | None = given.get("summarize")
        self.keep_open: int = given.pop("keep_open", 256)
        if type(self.keep_open) is not int or self.keep_open < 1:
            raise invalid(f"keep_open must be a positive whole number, not {self.keep_open!r}.")
        self._options = {**given, "format": format}
        # This reports bad options now, and not in the middle of a run.
        name = None if callable(self._session) else self._session
        with Context(":memory:", session=name, **self._options) as sample:
            self.tools, self.tool_names = sample.tools, sample.tool_names
            self.guidance, self.settings = sample.guidance, sample.settings
            self.strategy = sample.strategy
            self._profile = sample.profile if given.get("model") else None
        self.only_watches = self.strategy == "off" or self.settings.shadow
        """Whether every request is to go out as the framework made it."""
        self.adds_marks = self.settings.cache.marks and not self.only_watches
        self._warned: set[str] = set()
        self._open: Recent[Context] = Recent(self.keep_open)
        self._owns_store = not isinstance(store, Database)
        self._database = store if isinstance(store, Database) else self._opened(store)

    def names(self) -> list[str]:
        """Return the name of every conversation in the store."""
        return self._database.sessions()

    def open(self, name: str) -> Context:
        """Return a stored conversation, for `stats`, `recall`, `search`, `restore` and the like."""
        if not self._database.digests(name, 1):
            raise invalid(f"The store {self._database.label} has no conversation {name!r}.")
        return Context(self._database, session=name, **self._options)

    def delete(self, name: str) -> None:
        """Remove a conversation from the store. The framework's own copy of it stays."""
        self._database.delete(name)
        self._open.pop(name)

    def close(self) -> None:
        self._open = Recent(self.keep_open)
        if self._owns_store:
            self._database.close()

    def context(self, name: str, messages: int) -> Context:
        """Return the `Context` that a conversation's steps share. It may have to be read first."""
        context = self._open.get(name) or Context(self._database, session=name, **self._options)
        self._open.put(name, context, messages)
        return context

    def is_in_memory(self, name: str) -> bool:
        return self._open.get(name) is not None

    def chosen_name(self) -> str | None:
        """Return the name that the `session` option gives the current conversation, if any."""
        if not callable(self._session):
            return self._session
        if not (isinstance(name := self._session(), str) and name):
            raise invalid(f"The session function must return the conversation's name: {name!r}.")
        return name

    def profile(self, name: str, window: int | None = None) -> Profile:
        """Return the profile of the `model` option, or else of the model that the framework names.

        `window` is the framework's own figure, for a model that is not known.
        """
        if not (given := self._profile):
            return providers.cautious(name, window)
        return given if given.provider else _with_rules_of(name, given)

    def with_guidance(self, system: str | None) -> str | None:
        return "\n\n".join(filter(None, [system, self.guidance.strip()])) or system

    def require_own_names(self, names: set[str]) -> None:
        """Refuse the application's tools `names` if one has the name of one of ours."""
        if taken := sorted(names & self.tool_names):
            raise invalid(
                f"The agent has a tool named {taken[0]!r}, and so has ctxfold. Rename ctxfold's "
                'tools, as with config={"tools": {"prefix": "ctx_"}}.'
            )

    def warn_once(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            logger.warning("%s", text)

    def _opened(self, store: Location) -> Database:
        try:
            return open_database(store)
        except ContextError as error:
            if not self.only_watches or error.code != "storage_failed":
                raise
            self.warn_once(f"This process records in memory only. {error}")
            return open_database(":memory:")


@lru_cache(maxsize=256)
def _with_rules_of(name: str, given: Profile) -> Profile:
    """A profile that was made by hand to cap the window must not cost a model its cache marks."""
    named, blank = providers.cautious(name, given.window), Profile(window=given.window)
    unset = (f.name for f in fields(Profile) if getattr(given, f.name) == getattr(blank, f.name))
    return replace(
        given, **{key: getattr(named, key) for key in unset if key not in _WINDOW_AND_PRICES}
    )


def _require_known(options: Mapping[str, object]) -> None:
    known = sorted(AdapterOptions.__annotations__)
    for name in options:
        if name not in known:
            nearest = get_close_matches(name, known, 1)
            hint = f"Did you mean {nearest[0]}?" if nearest else f"There are {', '.join(known)}."
            raise invalid(f"There is no option {name!r}. {hint}")
