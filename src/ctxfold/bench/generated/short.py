"""The six published families: observe one page, lose the window, answer one question."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ctxfold.bench.generated.author import Author
from ctxfold.bench.generated.task import GeneratedTask, Phase

OBSERVE = "A question about this batch comes later. Read it with observe, then reply READY."


@dataclass(frozen=True, slots=True)
class Puzzle:
    facts: Sequence[str]
    question: str
    answer: str
    answer_key: str | None = None


def _recall(author: Author) -> Puzzle:
    code = author.code()
    return Puzzle([f"the release id is {code}"], "What is the release id?", code)


def _multihop(author: Author) -> Puzzle:
    names = author.names(6)
    routes = dict(zip(names[:3], names[3:], strict=True))
    codes = {route: author.code() for route in routes.values()}
    facts = [f"the route of alias {alias} is {route}" for alias, route in routes.items()]
    facts += [f"the id of route {route} is {code}" for route, code in codes.items()]
    author.random.shuffle(facts)
    alias = names[0]
    return Puzzle(facts, f"What is the id of the route of alias {alias}?", codes[routes[alias]])


def _correction(author: Author) -> Puzzle:
    first, second = author.code(), author.code()
    facts = [
        f"the token at revision 1 is {first}",
        f"the token at revision 2 is {second}, which replaces revision 1",
    ]
    return Puzzle(facts, "What is the token at the latest revision?", second)


def _constraints(author: Author) -> Puzzle:
    code, (key,) = author.code(), author.names(1)
    question = "What is the access code? Use the format that I set earlier."
    return Puzzle([f"the access code is {code}"], question, code, answer_key=key)


def _sequence(author: Author) -> Puzzle:
    codes = [author.code(8) for _ in range(5)]
    facts = [f"the id of stage {stage} is {code}" for stage, code in enumerate(codes, 1)]
    question = "What are the ids of stages 1 to 5, in order, joined by commas without spaces?"
    return Puzzle(facts, question, ",".join(codes))


def _delayed_query(author: Author) -> Puzzle:
    slots = {f"{slot:02}": author.code(8) for slot in range(1, 33)}
    facts = [f"slot {slot} is {code}" for slot, code in slots.items()]
    slot = author.random.choice(list(slots))
    return Puzzle(facts, f"What is slot {slot}?", slots[slot])


PUZZLES: dict[str, Callable[[Author], Puzzle]] = {
    "recall": _recall,
    "multihop": _multihop,
    "correction": _correction,
    "constraints": _constraints,
    "sequence": _sequence,
    "delayed-query": _delayed_query,
}


def short_task(task_id: str, family: str, author: Author) -> GeneratedTask:
    puzzle = PUZZLES[family](author)
    prompt = OBSERVE
    if puzzle.answer_key:
        shape = json.dumps({puzzle.answer_key: "VALUE"})
        prompt += f" When the question comes, answer with only the JSON {shape}."
    batches = [[author.page(puzzle.facts)]]
    batches += [[author.page()] for _ in range(author.design.cuts - 1)]
    if author.design.cuts:
        batches = [[*pages, *author.padding(pages)] for pages in batches]
    phases = [Phase(OBSERVE if later else prompt, pages) for later, pages in enumerate(batches)]
    phases.append(Phase(f"Question: {puzzle.question}"))
    key = puzzle.answer_key
    return GeneratedTask.of(task_id, family, phases, answer=puzzle.answer, answer_key=key)
