"""Runs an agent so that the terminal, the signals and the exit status are its own.

The agent shares our process group, so the terminal's keys reach it directly. This process only
passes on the signals that are sent to it alone, and stops and ends as the agent does.
"""

from __future__ import annotations

import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NoReturn

_FROM_KEYS = ("SIGINT", "SIGQUIT", "SIGTSTP", "SIGBREAK")
_PASSED_ON = (*_FROM_KEYS, "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")


def run_agent(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """Return the agent's exit status, or minus the number of the signal that ended it."""
    # Descriptors stay open for arguments such as <(...). Python's own are never inherited.
    child = subprocess.Popen(command, env=environment, close_fds=False)

    def pass_on(number: int, frame: object) -> None:
        was_typed = signal.Signals(number).name in _FROM_KEYS and _has_the_terminal()
        if child.returncode is None and not was_typed:
            with suppress(ProcessLookupError):
                os.kill(child.pid, number)

    for number in signal.Signals:
        if number.name in _PASSED_ON:
            signal.signal(number, pass_on)
    if sys.platform == "win32":
        return child.wait()
    while os.WIFSTOPPED(status := os.waitpid(child.pid, os.WUNTRACED)[1]):
        os.kill(os.getpid(), signal.SIGSTOP)  # The shell waits for us, and not for the agent.
        os.kill(child.pid, signal.SIGCONT)
    child.returncode = os.waitstatus_to_exitcode(status)
    return child.returncode


def exit_like(status: int) -> NoReturn:
    """End with a status from `run_agent`. A shell tells a signal from an exit code."""
    if status < 0:
        with suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    sys.exit(status if status >= 0 else 128 - status)


def _has_the_terminal() -> bool:
    if sys.platform == "win32":
        return True
    try:
        with open(os.ctermid(), "rb", buffering=0) as terminal:  # noqa: PTH123
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
