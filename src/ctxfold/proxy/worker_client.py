"""The server's side of the worker process: starts it, calls it, and replaces it when it fails."""

from __future__ import annotations

import asyncio
import pickle
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from ctxfold.engine.accounts import Dollars
from ctxfold.proxy import limits
from ctxfold.proxy.report import Report
from ctxfold.proxy.worker import FRAME_LENGTH, WorkerFailed, frame

_START = "import sys; from ctxfold.proxy.worker import main; main(*sys.argv[1:])"
_RESTART_SECONDS = 2.0
"""The least time between two starts."""
_OVERDUE_SECONDS = 60.0
"""A call that is this much too late is taken to hang for good, and its process is replaced."""
_CLOSING_SECONDS = 5.0
_PIPE_BYTES = 2**20
"""The most that Linux allows by default. Most requests then cross in one write."""


@dataclass(slots=True)
class _Pending:
    answer: asyncio.Future[Any]
    conversation: str | None
    deadline: float


class WorkerClient:
    def __init__(self, store: Path, report: Report) -> None:
        self._arguments = (str(store), "shadow" if report.shadow else "manage")
        self._report = report
        self._numbers = count()
        self._pending: dict[int, _Pending] = {}
        self._process: asyncio.subprocess.Process | None = None
        self._task: asyncio.Task[None] | None = None

    async def start(self) -> None:
        await self._spawn()
        self._task = asyncio.create_task(self._keep_running())

    async def call(
        self, conversation: str | None, method: str, *arguments: object, size: int = 0
    ) -> Any:
        """Return what the `Manager` returns, or raise `WorkerFailed`. `size` is in bytes."""
        now, seconds = time.monotonic(), limits.WORKER_SECONDS + size / 1e6
        overdue = [each for each in self._pending.values() if each.deadline < now]
        if any(each.deadline + _OVERDUE_SECONDS < now for each in overdue):
            self._kill()
        if any(each.conversation == conversation for each in overdue):
            raise WorkerFailed("its worker did not answer in time")
        answer = self._send(conversation, method, arguments, now + seconds)
        await asyncio.wait([answer], timeout=seconds)
        if not answer.done():
            raise WorkerFailed("its worker did not answer in time")
        if isinstance(value := answer.result(), Exception):
            raise value
        return value

    def tell(self, conversation: str | None, method: str, *arguments: object) -> None:
        """Make a call that nobody waits for. It reaches the worker before any later one."""
        self._send(conversation, method, arguments, time.monotonic() + limits.WORKER_SECONDS)

    async def close(self) -> None:
        """Let the last usage be recorded, and end the process."""
        if answers := [each.answer for each in self._pending.values()]:
            await asyncio.wait(answers, timeout=_CLOSING_SECONDS)
        if self._task:
            self._task.cancel()
        if process := self._process:
            self._kill()
            await process.wait()

    def _send(
        self, conversation: str | None, method: str, arguments: object, deadline: float
    ) -> asyncio.Future[Any]:
        answer = asyncio.get_running_loop().create_future()
        if self._process and self._process.stdin:
            number = next(self._numbers)
            self._pending[number] = _Pending(answer, conversation, deadline)
            for piece in frame((number, method, arguments)):
                self._process.stdin.write(piece)
        else:
            answer.set_result(WorkerFailed("its worker process ended"))
        return answer

    async def _spawn(self) -> None:
        with suppress(OSError):
            self._process = await asyncio.create_subprocess_exec(
                # -P keeps the modules of the user's project, which is the working folder, out.
                *(sys.executable, "-P", "-c", _START, *self._arguments),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.DEVNULL,
                pipesize=_PIPE_BYTES,
                limit=limits.BODY_BYTES,
                start_new_session=True,  # out of reach of the terminal's Ctrl-C
            )

    async def _keep_running(self) -> None:
        while True:
            next_start = time.monotonic() + _RESTART_SECONDS
            if self._process and self._process.stdout:
                with suppress(asyncio.IncompleteReadError, pickle.UnpicklingError):
                    await self._read_answers(self._process.stdout)
            self._kill()
            for each in self._pending.values():
                each.answer.set_result(WorkerFailed("its worker process ended"))
            self._pending.clear()
            await asyncio.sleep(next_start - time.monotonic())
            await self._spawn()

    async def _read_answers(self, answers: asyncio.StreamReader) -> None:
        while True:
            (length,) = FRAME_LENGTH.unpack(await answers.readexactly(FRAME_LENGTH.size))
            number, value = pickle.loads(await answers.readexactly(length))
            if number is not None:
                self._pending.pop(number).answer.set_result(value)
            elif isinstance(value, Dollars):
                self._report.add_request(value)
            else:
                self._report.warn(value)

    def _kill(self) -> None:
        if process := self._process:
            self._process = None
            with suppress(ProcessLookupError):
                process.kill()
