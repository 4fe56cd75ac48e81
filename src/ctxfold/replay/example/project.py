"""The made-up project that the example's agent works on, and what its tools print."""

from __future__ import annotations

from dataclasses import dataclass
from random import Random

NOUNS = (
    "invoice", "refund", "ledger", "coupon", "parcel", "carrier", "tariff", "customer", "order",
    "payment", "receipt", "basket", "supplier", "pallet", "voucher", "currency", "deposit", "quote",
)  # fmt: skip
VERBS = ("load", "merge", "round", "check", "split", "apply", "export", "settle", "match", "rank")
FIELDS = ("total", "weight", "balance", "discount", "surcharge", "quantity", "margin", "credit")


@dataclass
class Function:
    name: str
    lines: list[str]

    @property
    def formula(self) -> str:
        """The line that the agent's edits change."""
        return self.lines[-4]

    def rewrite(self, formula: str) -> None:
        self.lines[-4] = formula


@dataclass
class Module:
    noun: str
    functions: list[Function]

    @property
    def path(self) -> str:
        return f"shop/{self.noun}s.py"

    @property
    def lines(self) -> list[str]:
        head = [f'"""Rules for {self.noun}s."""', "", "from decimal import Decimal", ""]
        return head + [line for function in self.functions for line in function.lines]

    def listing(self) -> str:
        return "\n".join(f"{number:4}\t{line}" for number, line in enumerate(self.lines, start=1))


def make_project(random: Random) -> list[Module]:
    pairs = [(verb, field) for verb in VERBS for field in FIELDS]
    return [
        Module(
            noun,
            [
                _function(random, noun, *pair)
                for pair in random.sample(pairs, random.randint(9, 22))
            ],
        )
        for noun in NOUNS
    ]


def _function(random: Random, noun: str, verb: str, field: str) -> Function:
    name, other = f"{verb}_{noun}_{field}", random.choice(NOUNS)
    value, limit = f"{other}_{field}", random.randint(20, 990)
    return Function(
        name,
        [
            f"def {name}({noun}, {other}_rows):",
            f'    """{verb.title()} the {field} of one {noun} against its {other}s."""',
            f"    {value} = sum(row.{field} for row in {other}_rows if row.{noun} == {noun})",
            f"    if {value} > {limit}:",
            f'        raise ValueError(f"{noun} {{{noun}.id}}: {field} is over {limit}")',
            f"    {noun}.{field} = {value} * {random.randint(101, 199) / 100} + {noun}.base",
            f"    return {noun}.{field}",
            "",
            "",
        ],
    )


def search(project: list[Module], word: str) -> str:
    return "\n".join(
        f"{module.path}:{number}:{line}"
        for module in project
        for number, line in enumerate(module.lines, start=1)
        if word in line
    )


def pytest_output(random: Random, modules: list[Module], failing: Function | None) -> str:
    lines = [
        f"tests/test_{module.noun}s.py::test_{function.name} "
        f"{'FAILED' if function is failing else 'PASSED'} ({random.randint(2, 480)} ms)"
        for module in modules
        for function in module.functions
    ]
    if failing is None:
        return "\n".join([*lines, f"{len(lines)} passed"])
    cents = random.randint(1_000, 90_000)
    problem = f"E   AssertionError: {cents / 100 + 0.004:.3f} != {cents / 100:.2f}"
    return "\n".join([*lines, *failing.lines[:-2], problem, f"1 failed, {len(lines) - 1} passed"])
