"""Many conversations on one open store, of which only the recent ones stay in memory."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from functools import partial
from typing import Any, TypedDict

from ctxfold import providers
from ctxfold.context import Context, SummaryRequest
from ctxfold.core.draft import Change
from ctxfold.core.errors import invalid
from ctxfold.core.profile import Profile
from ctxfold.core.settings import Strategy
from ctxfold.engine.effects import Transition
from ctxfold.formats import Format
from ctxfold.hosts.shared.recent import Recent
from ctxfold.store import Database, Location, open_database

logger = logging.getLogger("ctxfold")
Summarize = Callable[[SummaryRequest], Any]


class AdapterOptions(TypedDict, total=False):
    """What every adapter takes. Those without a description are `Context`'s."""

    model: str | Profile | None
    """By default, that of each request."""
    session: str | Callable[[], str] | None
    """The conversation's name, or a function that gives it. By default, the framework's id."""
    summarize: Summarize | None
    """By default, the model of each request. It is given the framework's own messages."""
    keep_open: int
    """How many idle conversations stay in memory. The others are read from the store again."""
    strategy: Strategy
    config: Mapping[str, Any] | None
    on_event: Callable[[Change], object] | None
    before_transition: Callable[[Transition], Any] | None
    after_transition: Callable[[Transition], Any] | None
    clock: Callable[[], float] | None


class Loan:
    """A `Context` that one step has to itself, and the summariser that this step brings."""

    def __init__(self, make: Callable[[Summarize], Context]) -> None:
        # The context holds this list and not the loan, so that both go without a cycle to collect.
        summarizers: list[Summarize] = []
        self.summarizers = summarizers
        self.context = make(lambda request: summarizers[0](request))


class Conversations:
    """Lends each step a `Context` of its own.

    A second step that comes meanwhile, on a fork of the same conversation, gets another one, as a
    second worker would. A loan that never comes back is merely collected.
    """

    def __init__(self, store: Location | Database, format: Format, options: AdapterOptions) -> None:
        _require_known(options)
        given: dict[str, Any] = dict(options)
        self._session, self.summarize = given.pop("session", None), given.pop("summarize", None)
        model, self.keep_open = given.pop("model", None), given.pop("keep_open", 256)
        if type(self.keep_open) is not int or self.keep_open < 1:
            raise invalid(f"keep_open must be a positive whole number, not {self.keep_open!r}.")
        self._profile = self._last_profile = None if model is None else providers.resolve(model)
        self._options = {**given, "format": format}
        name = "default" if self._session is None or callable(self._session) else self._session
        # This reports bad options now, and not in the middle of a run.
        with self._context(":memory:", name, Profile(window=1), self.summarize) as sample:
            self.tools, self.tool_names = sample.tools, sample.tool_names
            self.guidance = sample.guidance
        self.settings = sample._engine.settings
        self.strategy = given.get("strategy", "auto")
        self.only_watches = self.strategy == "off"
        """Requests are to go out as the framework made them."""
        self._warned: set[str] = set()
        self._idle: Recent[Loan] = Recent(self.keep_open)
        self._owns_store = not isinstance(store, Database)
        self._database = store if isinstance(store, Database) else open_database(store)

    def names(self) -> list[str]:
        """Return the name of every conversation in the store."""
        return self._database.sessions()

    def open(self, name: str) -> Context:
        """Return a stored conversation, for `stats`, `recall`, `search`, `restore` and the like."""
        if not self._database.digests(name, 1):
            raise invalid(f"The store {self._database.label} has no conversation {name!r}.")
        return self._context(self._database, name, self.profile(), None)

    def delete(self, name: str) -> None:
        """Remove a conversation from the store. The framework's own copy of it stays."""
        self._database.delete(name)
        self._idle.pop(name)

    def close(self) -> None:
        self._idle = Recent(self.keep_open)
        if self._owns_store:
            self._database.close()

    def chosen_name(self) -> str | None:
        """Return the name that the `session` option gives the current conversation, if any."""
        if not callable(self._session):
            return self._session  # type: ignore[no-any-return]
        if not (isinstance(name := self._session(), str) and name):
            raise invalid(f"The session function must return the conversation's name: {name!r}.")
        return name

    def profile(self, name: str | None = None, window: int | None = None) -> Profile:
        """Return the profile of the `model` option, or else of the model that the framework names.

        `window` is the framework's own figure, for a model whose prices are not known. With no
        name, it is the model of the last request.
        """
        if name is None:
            if self._last_profile is None:
                raise invalid("No model is known yet. Pass model= to the adapter.")
            return self._last_profile
        profile = self._profile or providers.cautious(name, window)
        self._last_profile = profile
        return profile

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

    def is_idle(self, name: str, profile: Profile) -> bool:
        """Tell whether `lend` will have no need to read the store."""
        return (loan := self._idle.get(name)) is not None and loan.context.profile == profile

    def lend(self, name: str, profile: Profile, summarize: Summarize | None) -> Loan:
        loan = self._idle.pop(name)
        if loan is None or loan.context.profile != profile:
            loan = Loan(partial(self._context, self._database, name, profile))
        loan.summarizers[:] = [summarize] if summarize else []
        return loan

    def take_back(self, loan: Loan, messages: int) -> None:
        loan.summarizers.clear()
        self._idle.put(loan.context.session, loan, messages)

    def _context(
        self, store: Location | Database, name: str, profile: Profile, summarize: Summarize | None
    ) -> Context:
        return Context(store, session=name, model=profile, summarize=summarize, **self._options)


def _require_known(options: Mapping[str, object]) -> None:
    known = sorted(AdapterOptions.__annotations__)
    for name in options:
        if name not in known:
            nearest = get_close_matches(name, known, 1)
            hint = f"Did you mean {nearest[0]}?" if nearest else f"There are {', '.join(known)}."
            raise invalid(f"There is no option {name!r}. {hint}")
