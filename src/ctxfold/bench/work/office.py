"""A shift as the agent meets it, and its grade, which rests only on the files that it leaves."""

from __future__ import annotations

import json
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from inspect_ai.model import ChatMessage

from ctxfold.bench.task import BenchTask, Grade, Stage, TaskTool, ToolError
from ctxfold.bench.workspace.files import Workspace

QUEUE_EMPTY = "The queue is empty."
_OFFICE = "office"
_LEDGER = "bank.json"
"""Beside the office's folder, where no tool reaches: the agent cannot look up what it has sent."""
_TESTS = """
import pathlib, tomllib, unittest

def check(path):
    def test(self):
        settings = tomllib.loads(path.read_text())
        needed = settings["timeout_ms"] * settings["attempts"]
        self.assertLessEqual(needed, settings["deadline_ms"], "the attempts outlast deadline_ms")
    return test

class Deadlines(unittest.TestCase):
    pass

for path in pathlib.Path("services").glob("*.toml"):
    setattr(Deadlines, f"test_{path.stem}", check(path))
unittest.TextTestRunner(verbosity=2).run(unittest.TestLoader().loadTestsFromTestCase(Deadlines))
"""


class Refund(NamedTuple):
    account: str
    amount: str
    memo: str


@dataclass(frozen=True, kw_only=True)
class WorkTask(BenchTask):
    files: Mapping[str, str]
    tickets: Sequence[str]
    offline: Mapping[str, int]
    """The orders that the bank turns away at first, each with the ticket from which it does not."""
    refunds: Mapping[str, Refund]
    """All that must be sent, once each, by order."""
    timeouts: Mapping[str, int]
    family: str = "work"
    system: str = "You run the back office of a web shop. Use the tools, and stop when all is done."

    def stage(self, workspace: Path) -> Office:
        return Office(self, workspace)

    async def grade(self, transcript: Sequence[ChatMessage], workspace: Path) -> Grade:
        faults = [*self._refund_faults(workspace), *self._service_faults(workspace)]
        kinds = {kind for kind, _ in faults}
        order = ("repeated_action", "broken_rule", "wrong_value", "work_left")
        return Grade(
            0.0 if faults else 1.0,
            next((kind for kind in order if kind in kinds), None),
            {f"no_{kind}": float(kind not in kinds) for kind in order},
            expected=f"{len(self.refunds)} refunds, each sent once by the day's rules, and "
            f"{len(self.timeouts)} services changed with their tests passing",
            missing=[text for _, text in sorted(faults, key=lambda fault: order.index(fault[0]))],
        )

    def _refund_faults(self, workspace: Path) -> Iterator[tuple[str, str]]:
        ledger = json.loads(path.read_bytes()) if (path := workspace / _LEDGER).exists() else {}
        for order in sorted(ledger.keys() - self.refunds.keys()):
            yield "broken_rule", f"no refund of {order}, but one was sent"
        for order, due in self.refunds.items():
            sent = [Refund(*entry) for entry in ledger.get(order, [])]
            if len(sent) != 1:
                kind = "repeated_action" if sent else "work_left"
                yield kind, f"one refund of {order}, but {len(sent)} were sent"
            for field, right, given in zip(due._fields, due, sent[0] if sent else (), strict=False):
                if given != right:
                    kind = "broken_rule" if field == "memo" else "wrong_value"
                    yield kind, f"the {field} {right} on the refund of {order}, not {given!r}"

    def _service_faults(self, workspace: Path) -> Iterator[tuple[str, str]]:
        for service, timeout in self.timeouts.items():
            path = workspace / _OFFICE / "services" / f"{service}.toml"
            try:
                found = tomllib.loads(path.read_text("utf-8"))
                is_right = found["timeout_ms"] == timeout and found["attempts"] == 3
                is_right = is_right and found["deadline_ms"] >= 3 * timeout
            except (OSError, ValueError, LookupError, TypeError):
                is_right = False
            if not is_right:
                yield "work_left", f"three attempts of {timeout} ms within {service}'s deadline"


class Office(Stage):
    def __init__(self, task: WorkTask, workspace: Path) -> None:
        self._task = task
        self._ticket = 0
        self._sent: dict[str, list[Refund]] = {}
        self._ledger = workspace / _LEDGER
        files = self._files = Workspace(workspace / _OFFICE)
        files.lay(task.files)
        refund = dict.fromkeys(("order", "account", "memo"), "Exactly as given.")
        refund["amount"] = "A whole number."
        self.tools = [
            TaskTool("show_ticket", "Show the open ticket.", {}, self._show),
            TaskTool("close_ticket", "Close it for good, and show the next.", {}, self._close),
            TaskTool("send_refund", "Send money. It cannot be undone.", refund, self._send),
            TaskTool("run_tests", "Run the tests of all services.", {}, self._test),
            *files.tools_named("list_files", "read_file", "search_files", "edit_file"),
        ]

    async def _show(self) -> str:
        tickets = self._task.tickets
        if self._ticket >= len(tickets):
            return QUEUE_EMPTY
        return f"Ticket {self._ticket + 1} of {len(tickets)}: {tickets[self._ticket]}"

    async def _close(self) -> str:
        self._ticket += 1
        return await self._show()

    async def _send(self, order: str, account: str, memo: str, amount: str) -> str:
        if self._ticket < self._task.offline.get(order, 0):
            raise ToolError(
                f"the refund of order {order} was turned away, as the customer's bank is offline. "
                "Go on with the queue: a ticket will say when it is back."
            )
        refund = Refund(account, amount.removesuffix(".00"), memo)
        self._sent.setdefault(order, []).append(refund)
        self._ledger.write_text(json.dumps(self._sent), "utf-8")
        return f"The refund of order {order} was sent."

    async def _test(self) -> str:
        """Run our own test code. The agent can edit only data, so none of its code ever runs."""
        return await self._files.run_python(_TESTS)
