"""One model call of a framework, and the tool calls that it leads to."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

from ctxfold.context import Context, Request, SummaryRequest
from ctxfold.context.context import RequestOptions, Summarize
from ctxfold.core.errors import ContextError
from ctxfold.core.profile import Profile
from ctxfold.core.usage import Usage
from ctxfold.engine.placeholders import may_hold_placeholder
from ctxfold.hosts.shared.pool import Conversations
from ctxfold.sessions.rendering import Positions

T = TypeVar("T")
Arguments = Mapping[str, Any] | str
logger = logging.getLogger("ctxfold")


@dataclass(eq=False)
class AgentStep:
    """Wraps one `Request`. Leaving its `with` block settles a call that got no reply.

    The tools act on this step's own history, whatever else is going on in its session.
    """

    conversations: Conversations
    session: str
    profile: Profile | None
    """If it is not known, the tools go by the model of the session's last request."""
    history: list[Any]
    natives: Callable[[list[Any], Positions], list[Any]] = lambda sent, positions: list(sent)
    """Turns what a `Context` returns for this history into the framework's messages."""
    summarize: Summarize | None = None
    tools: Any = None
    system: Any = None
    max_output: int | None = None
    other_marks: Sequence[float] | None = None
    request: Request | None = None
    """The request that is under way."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.finish(None)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.afinish(None)

    def send(self, call: Callable[[list[Any]], T]) -> T:
        """Call the model with the managed messages, and again after a refusal that we can mend."""
        with self._unless_watching():
            self.request = self._context().prepare(self.history, **self._options())
        while True:
            sent = self._messages()
            try:
                return call(sent)
            except Exception as error:
                if not self.request:
                    raise
                self.request = self.request.recover(error)

    async def asend(self, call: Callable[[list[Any]], Awaitable[T]]) -> T:
        sent = await self.aprepare()
        while True:
            try:
                return await call(sent)
            except Exception as error:
                sent = await self.arecover(error)

    async def aprepare(self) -> list[Any]:
        """Return the messages to send."""
        with self._unless_watching():
            is_open = self.conversations.is_in_memory(self.session)
            context = self._context() if is_open else await asyncio.to_thread(self._context)
            self.request = await context.aprepare(self.history, **self._options())
        return self._messages()

    async def arecover(self, error: Exception) -> list[Any]:
        """Return the messages to send instead, or raise `error` if others would not avoid it."""
        if not self.request:
            raise error
        self.request = await self.request.arecover(error)
        return self._messages()

    def finish(self, usage: Usage | None, answer: Sequence[Any] = ()) -> None:
        """Record the usage, and store an `answer` that no further step will bring."""
        request, self.request, self.summarize = self.request, None, None
        if not request:
            return
        try:
            request.record(usage if usage and usage.prompt else None)
            if answer:
                self._context().save([*self.history, *answer])
        except ContextError as error:  # the reply is paid for, and the framework keeps it
            logger.warning("%s: a reply was not recorded (%s).", self.session, error.code)

    async def afinish(self, usage: Usage | None, answer: Sequence[Any] = ()) -> None:
        if self.request:
            # The write goes on even if the task is cancelled, so that no call is left pending.
            await asyncio.shield(asyncio.to_thread(self.finish, usage, answer))

    def run_tool(self, name: str, arguments: Arguments) -> str:
        return self._context().run_tool(name, arguments, history=self.history, model=self.profile)

    def check_call(self, name: str, arguments: Arguments) -> str | None:
        if self.conversations.only_watches:
            return None
        return self._context().check_call(name, arguments, history=self.history)

    def _context(self) -> Context:
        return self.conversations.context(self.session, len(self.history))

    @contextmanager
    def _unless_watching(self) -> Iterator[None]:
        """Where ctxfold only watches, no fault of its own may stop the agent. A budget may."""
        try:
            yield
        except Exception as error:
            code = error.code if isinstance(error, ContextError) else type(error).__name__
            if not self.conversations.only_watches or code == "budget_exhausted":
                raise
            self.conversations.warn_once(f"A request was sent without being recorded ({code}).")

    def _options(self) -> RequestOptions:
        return RequestOptions(
            tools=self.tools,
            system=self.system,
            max_output=self.max_output,
            model=self.profile,
            summarize=self._summarize,
            other_marks=self.other_marks,
        )

    def _messages(self) -> list[Any]:
        if request := self.request:
            return self.natives(request.messages, request.positions)
        return self.natives(self.history, range(len(self.history)))

    def _summarize(self, asked: SummaryRequest) -> Any:
        summarize = self.conversations.summarize or self.summarize
        assert summarize, "a step that prepares a request brings a summariser"
        return summarize(replace(asked, messages=self.natives(asked.messages, asked.positions)))


def may_copy_placeholder(arguments: object) -> bool:
    """Tell whether a call is worth `check_call`, without opening its conversation."""
    return may_hold_placeholder(str(arguments))
