"""Two families of long tool work, in which the first page still matters after several cuts."""

from __future__ import annotations

from collections.abc import Sequence

from ctxfold.bench.generated.author import Author
from ctxfold.bench.generated.task import GeneratedTask, Phase

FEWEST_CUTS = 3
ITEMS_PER_BATCH = 3
BRIEFING = "Call observe to read the briefing, which holds for all later batches. Then reply READY."
WORK = "Call observe until the batch ends, and do what its pages ask. Then reply DONE."


def triage(task_id: str, author: Author) -> GeneratedTask:
    """A rule: the briefing says which desk takes each kind of ticket."""
    desks = {kind: author.code(8) for kind in author.names(3 * ITEMS_PER_BATCH)}
    rules = [f"the desk for kind {kind} is {desk}" for kind, desk in desks.items()]
    # The last batch has kinds of its own, so earlier calls cannot stand in for the rule.
    late, early = list(desks)[:ITEMS_PER_BATCH], list(desks)[ITEMS_PER_BATCH:]
    author.random.shuffle(rules)
    batches = [author.random.sample(early, ITEMS_PER_BATCH) for _ in range(_cuts(author) - 1)]
    phases = [_phase(author, BRIEFING, [rules])]
    submissions: dict[str, str] = {}
    for kinds in [*batches, late]:
        tickets = {f"T-{author.code(6)}": kind for kind in kinds}
        submissions |= {ticket: desks[kind] for ticket, kind in tickets.items()}
        asks = [[f"ticket {t} has kind {kind}: submit its desk"] for t, kind in tickets.items()]
        phases.append(_phase(author, WORK, asks))
    return GeneratedTask.of(task_id, "triage", phases, submissions=submissions)


def renames(task_id: str, author: Author) -> GeneratedTask:
    """A fact: the briefing gives each service's key, and every batch renames the services."""
    rounds = _cuts(author) - 1
    unused = author.names(ITEMS_PER_BATCH * (rounds + 1))
    keys = {unused.pop(): author.code() for _ in range(ITEMS_PER_BATCH)}
    briefing = [f"the key of service {name} is {key}" for name, key in keys.items()]
    phases, submissions = [_phase(author, BRIEFING, [briefing])], {}
    for _ in range(rounds):
        asks = []
        for old in author.random.sample(list(keys), len(keys)):
            change, new = f"C-{author.code(6)}", unused.pop()
            keys[new], submissions[change] = keys.pop(old), new
            asks.append([f"change {change} renames {old} to {new}: submit the new name"])
        phases.append(_phase(author, WORK, asks))
    name = author.random.choice(list(keys))
    phases.append(Phase(f"Question: What is the key of the service now called {name}?"))
    return GeneratedTask.of(task_id, "renames", phases, answer=keys[name], submissions=submissions)


def _cuts(author: Author) -> int:
    return max(FEWEST_CUTS, author.design.cuts)


def _phase(author: Author, prompt: str, facts_by_page: Sequence[Sequence[str]]) -> Phase:
    pages = [author.page(facts) for facts in facts_by_page]
    return Phase(prompt, [*pages, *author.padding(pages)])
