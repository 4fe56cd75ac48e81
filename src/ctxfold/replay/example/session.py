"""The example's agent: for each task it searches, reads, edits and runs the tests."""

from __future__ import annotations

import json
from datetime import UTC, datetime
from random import Random

from ctxfold.core.items import Call, Item
from ctxfold.replay.example.project import Function, Module, make_project, pytest_output, search
from ctxfold.replay.run import RecordedRun, RecordedStep

SYSTEM = "You are a coding agent in a Python repository. Read before you edit, and run the tests."
MODEL = "claude-sonnet-5-5"
READING_SECONDS, BREAK_SECONDS = 90, 2_400
START = datetime(2026, 3, 2, 9, tzinfo=UTC).timestamp()


def example_run(tasks: int = 14, seed: int = 1) -> RecordedRun:
    session = _Session(Random(seed))
    for number in range(1, tasks + 1):
        session.do_task()
        session.wait(BREAK_SECONDS if number % 5 == 0 else READING_SECONDS)
    return RecordedRun(
        name="example", source="generated", system=SYSTEM, steps=session.steps, is_made_up=True
    )


class _Session:
    def __init__(self, random: Random) -> None:
        self.steps: list[RecordedStep] = []
        self._random = random
        self._project = make_project(random)
        self._inputs: list[Item] = []
        self._already_read: list[Module] = []
        self._now = START

    def do_task(self) -> None:
        module, *neighbours = self._random.sample(self._project, 3)
        function = self._random.choice(module.functions)
        field = function.name.rpartition("_")[2]
        self._ask(f"The {field} of a {module.noun} is sometimes off by a cent. Find it and fix it.")
        word = f"{module.noun}_{field}"
        found = search(self._project, word)
        self._use("grep", {"pattern": word}, found, f"I'll find where the {field} is computed.")
        for each in (module, *neighbours):
            self._read(each)
        self._test([module], function, "A test should show the fault.")
        self._edit(module, function, f"`{function.name}` never rounds its product.")
        for other in self._random.sample(module.functions, self._random.randint(1, 3)):
            self._edit(module, other)
        if self._random.random() < 0.3:
            # Agents also edit from memory, which is what makes a recall necessary.
            earlier = self._random.choice(self._already_read)
            said = f"I saw the same pattern in {earlier.path}."
            self._edit(earlier, self._random.choice(earlier.functions), said)
        self._test([module, *neighbours], None)
        report = f"Fixed: `{function.name}` now rounds to cents. The tests pass."
        self._step(Item("assistant", report), [])

    def wait(self, seconds: float) -> None:
        self._now += seconds

    def _ask(self, text: str) -> None:
        self._inputs.append(Item("user", text))

    def _read(self, module: Module) -> None:
        self._already_read.append(module)
        self._use("read", {"path": module.path}, module.listing())

    def _edit(self, module: Module, function: Function, said: str = "") -> None:
        old = function.formula
        target, _, value = old.partition(" = ")
        function.rewrite(f"{target} = round({value}, 2)")
        arguments = {"path": module.path, "old": old, "new": function.formula}
        self._use("edit", arguments, f"Replaced 1 line in {module.path}.", said)

    def _test(self, modules: list[Module], failing: Function | None, said: str = "") -> None:
        command = "pytest -v -k '" + " or ".join(module.noun for module in modules) + "'"
        self._use("bash", {"command": command}, pytest_output(self._random, modules, failing), said)

    def _use(self, tool: str, arguments: dict[str, str], output: str, said: str = "") -> None:
        call = Call(f"call_{len(self.steps)}", tool, json.dumps(arguments))
        self._step(
            Item("assistant", said, calls=(call,)), [Item("result", output, call_id=call.id)]
        )

    def _step(self, reply: Item, results: list[Item]) -> None:
        step = RecordedStep(
            inputs=self._inputs, reply=reply, results=results, time=self._now, model=MODEL
        )
        self.steps.append(step)
        self._inputs = []
        self._now += self._random.uniform(3, 25)
