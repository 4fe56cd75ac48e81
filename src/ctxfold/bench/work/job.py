"""Generates a shift: the office's files, its queue of tickets, and the state that it must end in.

What the agent must remember is said once, in the prompt or in a ticket, and is in no file.
"""

from __future__ import annotations

from dataclasses import dataclass

from ctxfold.bench.generated.author import Author
from ctxfold.bench.work.office import Refund, WorkTask

CUSTOMERS, SERVICES = 22, 22
_REGIONS = ("north", "south", "east", "west")
_PROMPT = (
    "Work through the ticket queue until it is empty, one ticket at a time. Orders are in "
    "orders.csv, each customer's region and account in customers/, and each service's settings in "
    "services/. A refund is the order's total. Customers sometimes ask twice, and nothing stops "
    "a second refund but you. Never refund an order of more than {limit}: just close its ticket. "
    "After you change a service, run the tests, and if they fail raise that service's deadline."
)


@dataclass(slots=True)
class _Customer:
    name: str
    order: str
    region: str
    account: str
    total: int


def work(task_id: str, author: Author) -> WorkTask:
    random, names = author.random, author.names(CUSTOMERS + SERVICES)
    limit = random.randrange(600, 900, 10)
    memos = {region: author.code(6) for region in _REGIONS}
    # The last region comes up only near the end, so no earlier call shows its memo.
    regions = random.choices(_REGIONS[:-1], k=CUSTOMERS - 2) + [_REGIONS[-1]] * 2
    customers = [
        _Customer(name, f"A{order}", region, author.code(10), random.randrange(20, limit))
        for name, region, order in zip(
            names, regions, random.sample(range(10_000, 100_000), CUSTOMERS), strict=False
        )
    ]
    early, late = customers[:14], customers[14:]
    late[0].total = limit + random.randrange(10, 90)
    files = {"orders.csv": _orders(customers)}
    files |= {f"customers/{customer.name}.md": _record(customer, author) for customer in customers}

    timeouts, changes = {}, []
    for service in names[CUSTOMERS:]:
        before, timeouts[service] = random.randrange(100, 300, 10), random.randrange(300, 600, 10)
        files[f"services/{service}.toml"] = _settings(service, before, author)
        changes.append(f"Set timeout_ms of service {service} to {timeouts[service]}.")

    moved, offline, asking_again = late[1:4], early[:3], early[3:7]
    first = _shuffled(author, *map(_request, early[:7]), *_moves(moved, author), *changes[:6])
    middle = _shuffled(
        author, *map(_request, early[7:]), *_moves(moved[1:], author), *changes[6:14]
    )
    last = _shuffled(author, *map(_request, [*late, *asking_again]), *changes[14:])
    rules = (f"Refunds to region {region} need the memo {memo}." for region, memo in memos.items())
    handover = "\n".join(["From accounting, for today. Nothing to do yet.", *rules])
    reopening = "The bank is back. Send the refunds that it turned away today."
    return WorkTask(
        id=task_id,
        prompts=[_PROMPT.format(limit=limit)],
        files=files,
        tickets=[handover, *first, *middle, reopening, *last],
        offline=dict.fromkeys((c.order for c in offline), len(first) + len(middle) + 1),
        refunds={
            c.order: Refund(c.account, str(c.total), memos[c.region])
            for c in customers
            if c.total <= limit
        },
        timeouts=timeouts,
    )


def _request(customer: _Customer) -> str:
    return f"A customer wants a refund of order {customer.order}."


def _moves(customers: list[_Customer], author: Author) -> list[str]:
    """Give each a new account. Their files go on showing the first one."""
    for customer in customers:
        customer.account = author.code(10)
    return [f"Customer {c.name} now banks at account {c.account}." for c in customers]


def _shuffled(author: Author, *tickets: str) -> list[str]:
    return author.random.sample(tickets, len(tickets))


def _orders(customers: list[_Customer]) -> str:
    rows = sorted(f"{customer.order},{customer.name},{customer.total}" for customer in customers)
    return "\n".join(["order,customer,total", *rows, ""])


def _record(customer: _Customer, author: Author) -> str:
    heading = f"# {customer.name}\nRegion: {customer.region}\nAccount: {customer.account}"
    return "\n".join([heading, "", "## Sessions, as exported last night", *author.block(), ""])


def _settings(service: str, timeout: int, author: Author) -> str:
    values = f'name = "{service}"\ntimeout_ms = {timeout}\nattempts = 3\ndeadline_ms = 1400'
    return "\n".join([values, "", "# Last load test:", *(f"# {s}" for s in author.block()), ""])
