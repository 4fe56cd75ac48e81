"""One model call of a framework, and the tool calls that it leads to."""

from __future__ import annotations

import asyncio
import logging
import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

from ctxfold.context import Context, Request, SummaryRequest
from ctxfold.context.rendering import Positions
from ctxfold.core.errors import ContextError
from ctxfold.core.profile import Profile
from ctxfold.core.usage import Usage
from ctxfold.engine.placeholders import PLACEHOLDER_START
from ctxfold.hosts.shared.pool import Conversations, Loan, Summarize

T = TypeVar("T")
Arguments = Mapping[str, Any] | str
logger = logging.getLogger("ctxfold")


@dataclass(eq=False)
class Step:
    """Call `prepare`, then `recover` after each error, then `finish`.

    The tools act on this step's own history, whatever else is going on in its session.
    """

    conversations: Conversations
    session: str
    profile: Profile
    history: list[Any]
    natives: Callable[[list[Any], Positions], list[Any]] = lambda sent, positions: list(sent)
    """Turns what a `Context` returns for this history into the framework's messages."""
    summarize: Summarize | None = None
    tools: Any = None
    system: Any = None
    max_output: int | None = None
    _loan: Loan | None = None
    _request: Request | None = None
    _tool_lock: threading.Lock = field(default_factory=threading.Lock)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.finish(None)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.afinish(None)

    def send(self, call: Callable[[list[Any]], T]) -> T:
        """Call the model with the managed messages, and again with fewer after an overflow."""
        sent = self.prepare()
        while True:
            try:
                return call(sent)
            except Exception as error:
                sent = self.recover(error)

    async def asend(self, call: Callable[[list[Any]], Awaitable[T]]) -> T:
        sent = await self.aprepare()
        while True:
            try:
                return await call(sent)
            except Exception as error:
                sent = await self.arecover(error)

    def prepare(self) -> list[Any]:
        """Return the messages to send."""
        return self._sending(self._borrow().prepare(self.history, **self._sizes()))

    async def aprepare(self) -> list[Any]:
        is_open = self.conversations.is_idle(self.session, self.profile)
        context = self._borrow() if is_open else await asyncio.to_thread(self._borrow)
        return self._sending(await context.aprepare(self.history, **self._sizes()))

    def recover(self, error: BaseException) -> list[Any]:
        """Return fewer messages after an overflow. Any other error ends the step, and is raised."""
        try:
            return self._sending(self._borrow().recover(error))
        except Exception:
            self.finish(None)
            raise

    async def arecover(self, error: BaseException) -> list[Any]:
        try:
            return self._sending(await self._borrow().arecover(error))
        except Exception:
            await self.afinish(None)
            raise

    def finish(self, usage: Usage | None, answer: Sequence[Any] = ()) -> None:
        """Record the usage, and store an `answer` that no further step will bring."""
        loan, request = self._loan, self._request
        self._loan = self._request = self.summarize = None
        if not (loan and request):
            return
        try:
            request.record(usage if usage and usage.prompt else None)
            if answer:
                loan.context.save([*self.history, *answer])
        except ContextError as error:  # the reply is paid for, and the framework keeps it
            logger.warning("%s: a reply was not recorded (%s).", self.session, error.code)
        self.conversations.take_back(loan, len(self.history))

    async def afinish(self, usage: Usage | None, answer: Sequence[Any] = ()) -> None:
        if self._request:
            # The write goes on even if the task is cancelled, so that no call is left pending.
            await asyncio.shield(asyncio.to_thread(self.finish, usage, answer))

    def run_tool(self, name: str, arguments: Arguments) -> str:
        return self._in_turn(lambda c: c.run_tool(name, arguments, history=self.history))

    def check_call(self, name: str, arguments: Arguments) -> str | None:
        return self._in_turn(lambda c: c.check_call(name, arguments, history=self.history))

    def _in_turn(self, act: Callable[[Context], T]) -> T:
        # Without the lock, each of several parallel calls would read the conversation anew.
        with self._tool_lock:
            loan = self.conversations.lend(self.session, self.profile, None)
            result = act(loan.context)
            self.conversations.take_back(loan, len(self.history))
            return result

    def _borrow(self) -> Context:
        if self._loan is None:
            self._loan = self.conversations.lend(self.session, self.profile, self._summarize)
        return self._loan.context

    def _sizes(self) -> dict[str, Any]:
        return {"tools": self.tools, "system": self.system, "max_output": self.max_output}

    def _sending(self, request: Request) -> list[Any]:
        self._request = request
        return self.natives(request.messages, request.positions)

    def _summarize(self, asked: SummaryRequest) -> Any:
        summarize = self.conversations.summarize or self.summarize
        assert summarize, "a step that prepares a request brings a summariser"
        return summarize(replace(asked, messages=self.natives(asked.messages, asked.positions)))


def may_copy_placeholder(arguments: object) -> bool:
    """Tell whether a call is worth `check_call`, without opening its conversation."""
    return PLACEHOLDER_START in str(arguments)
