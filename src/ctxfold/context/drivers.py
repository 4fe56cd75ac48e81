"""Runs a step that yields callbacks, with or without an event loop."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Generator
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")
Callback = Callable[[], Any]
Work = Generator[Callback, Any, T]
"""Yields each call of the user's code, and is sent its result or thrown its exception."""


def _resume(work: Work[T], outcome: Any) -> tuple[bool, Any]:
    """Run to the next callback, or to the end. Return which it was, and what was given."""
    try:
        failed = isinstance(outcome, BaseException)
        return False, work.throw(outcome) if failed else work.send(outcome)
    except StopIteration as finished:
        return True, finished.value


def run(work: Work[T]) -> T:
    done, value = _resume(work, None)
    while not done:
        try:
            if isinstance(outcome := value(), Awaitable):
                outcome = _wait(outcome)
        except BaseException as error:
            outcome = error
        done, value = _resume(work, outcome)
    result: T = value
    return result


async def run_async(work: Work[T], discard: Callable[[T], object]) -> T:
    """Run what blocks in threads. `discard` gets a result that came after a cancellation."""
    import asyncio  # slow to import, and already loaded if we are here

    async def resume(outcome: Any) -> tuple[bool, Any]:
        job = partial(copy_context().run, _resume, work, outcome)
        stretch = asyncio.get_running_loop().run_in_executor(None, job)
        try:
            return await asyncio.shield(stretch)
        except asyncio.CancelledError as cancellation:
            # A thread cannot be stopped. Let it finish, so that the step ends in order.
            with suppress(Exception):
                done, value = await stretch
                await (asyncio.to_thread(discard, value) if done else resume(cancellation))
            raise

    done, value = await resume(None)
    while not done:
        try:
            if isinstance(outcome := await asyncio.to_thread(value), Awaitable):
                outcome = await outcome
        except BaseException as error:
            outcome = error
        done, value = await resume(outcome)
    result: T = value
    return result


def _wait(awaitable: Awaitable[Any]) -> Any:
    """Finish an async callback for a synchronous caller, whose thread may have a loop running."""
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    async def finish() -> Any:
        return await awaitable

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(copy_context().run, asyncio.run, finish()).result()
