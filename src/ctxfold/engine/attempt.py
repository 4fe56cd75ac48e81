"""Drives the engine's step for any host: the budget, the summary calls and the backoff.

A host supplies only its way of writing a log and of calling a model. Those are generators, and
whatever they yield passes through to the host's own loop.
"""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from ctxfold.core.conditions import Conditions
from ctxfold.core.draft import Draft
from ctxfold.core.errors import ContextError
from ctxfold.core.profile import Profile
from ctxfold.core.surface import Surface
from ctxfold.core.usage import Usage
from ctxfold.engine.accounts import Accounts, Charge
from ctxfold.engine.effects import Summary, SummaryCall, Transition
from ctxfold.engine.engine import Engine
from ctxfold.engine.summaries import failure
from ctxfold.providers import read_usage

T = TypeVar("T")
HostWork = Generator[Any, Any, T]


class Host(Protocol):
    """Whatever a method stores must have reached the accounts by the time that it returns."""

    def begin(self, transition: Transition) -> HostWork[bool]:
        """Store that a summary or reset begins. False cancels it."""

    def skip(self) -> HostWork[None]:
        """Store that a summary was not asked for, because the last ones failed."""

    def reserve(self, call: SummaryCall, charge: Charge) -> HostWork[int]:
        """Store a reservation, and return its ticket."""

    def ask(self, call: SummaryCall) -> HostWork[Summary | Exception]: ...

    def settle(self, ticket: int, usage: Usage | None) -> HostWork[None]: ...


@dataclass(slots=True)
class Attempt:
    engine: Engine
    accounts: Accounts
    profile: Profile
    host: Host
    outcome: str = ""
    """How its summary or reset has ended, or would if it stopped now; "" if none began."""

    def run(self, surface: Surface, conditions: Conditions) -> HostWork[Draft]:
        """Return the edits for the next request. The host has yet to commit them."""
        steps = self.engine.step(surface, conditions)
        answer: Any = None
        try:
            while True:
                if isinstance(effect := steps.send(answer), Transition):
                    answer = yield from self._begin(effect)
                else:
                    answer = yield from self._summary(effect)
        except StopIteration as finished:
            draft: Draft = finished.value
        except ContextError as error:
            raise self._explained(error) from error.__cause__
        if self.outcome and any(change.cause in ("summary", "reset") for change in draft.changes):
            self.outcome = "committed"
        return draft

    def _begin(self, transition: Transition) -> HostWork[bool]:
        if self.accounts.backoff.skips_left and transition.cause != "requested":
            self.outcome = "skipped"
            yield from self.host.skip()
            return False
        self.outcome = "cancelled"
        if begun := (yield from self.host.begin(transition)):
            self.outcome = "failed"
        return begun

    def _summary(self, call: SummaryCall) -> HostWork[Summary | Exception]:
        charge = self.accounts.charge(self.profile, "summary", call.prompt_tokens, call.max_output)
        try:
            self.accounts.require(self.engine.settings.budget, charge)
        except ContextError as error:
            return error
        # Stored first, so that no summary is paid for that the host could not keep.
        ticket, usage = (yield from self.host.reserve(call, charge)), None
        try:
            if isinstance(reply := (yield from self.host.ask(call)), Summary):
                usage = read_usage(reply.usage)
        except GeneratorExit:
            raise
        except BaseException:
            yield from self.host.settle(ticket, None)
            raise
        yield from self.host.settle(ticket, usage)
        return reply

    def _explained(self, error: ContextError) -> ContextError:
        """Name the real cause, where a request does not fit for want of its transition."""
        if error.code == "context_exhausted" and self.outcome == "cancelled":
            message = "before_transition cancelled the transition that this request needs."
            return ContextError("cancelled", message)
        is_due = self.engine.strategy == "summary" and self.outcome == "skipped"
        if error.code == "context_exhausted" and is_due:
            return failure("the summariser failed just now, so it was not asked again yet")
        return error
