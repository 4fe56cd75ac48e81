"""The worker process. It answers calls of `Manager`'s methods, each on a thread of its own.

A frame is a length and a pickle. The pipes are private to the server that started this process.
"""

from __future__ import annotations

import logging
import os
import pickle
import struct
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ctxfold.core.errors import ContextError
from ctxfold.proxy import limits
from ctxfold.proxy.codings import TooLarge
from ctxfold.proxy.manager import Manager, warm_up

FRAME_LENGTH = struct.Struct("!Q")


class WorkerFailed(Exception):
    """The message says what went wrong, without a final period."""


class Answer(NamedTuple):
    number: int | None
    """That of the call. None marks a request's `Dollars` or a warning, which nobody asked for."""
    value: object


def frame(value: object) -> tuple[bytes, bytes]:
    data = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    return FRAME_LENGTH.pack(len(data)), data


class _Warnings(logging.Handler):
    def __init__(self, tell: Callable[[object], None]) -> None:
        super().__init__(logging.WARNING)
        self._tell = tell

    def emit(self, record: logging.LogRecord) -> None:
        self._tell(record.getMessage())


def main(store: str, mode: str) -> None:
    calls, answers, writing = sys.stdin.buffer, sys.stdout.buffer, threading.Lock()
    sys.stdout = sys.stderr  # a stray print must not land between the frames

    def send(number: int | None, value: object) -> None:
        pieces = frame(Answer(number, value))
        with writing:
            answers.writelines(pieces)
            answers.flush()

    def answer(number: int, work: Callable[[], object]) -> None:
        try:
            value = work()
        except TooLarge as error:
            value = error
        except ContextError as error:
            value = WorkerFailed(str(error).rstrip("."))
        except Exception as error:
            value = WorkerFailed(f"{type(error).__name__}: {str(error)[:300].rstrip('.')}")
        send(number, value)

    logging.getLogger("ctxfold").addHandler(_Warnings(partial(send, None)))
    manager = Manager(Path(store), mode == "shadow", partial(send, None))
    for chore in (warm_up, manager.keep_tidy):
        threading.Thread(target=chore, daemon=True).start()
    threads = ThreadPoolExecutor(limits.OPEN_CONVERSATIONS)
    while length := calls.read(FRAME_LENGTH.size):
        number, method, arguments = pickle.loads(calls.read(*FRAME_LENGTH.unpack(length)))
        work = partial(getattr(manager, method), *arguments)
        # `finish` begins here and not on a thread, to precede the conversation's next request.
        threads.submit(answer, number, work() if method == "finish" else work)
    os._exit(0)  # The server is gone. The store is safe at any moment, and a thread may hang.
