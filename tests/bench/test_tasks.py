import asyncio
from collections import Counter

import pytest
from inspect_ai.model import ChatMessageAssistant, ChatMessageTool

from ctxfold.bench.design import LONG_FAMILIES, SHORT_FAMILIES, Design, known_prices
from ctxfold.bench.experiment import generate
from ctxfold.bench.generated.task import NO_PAGES
from ctxfold.bench.schedule import TrialLimits, schedule

EVERY_FAMILY = SHORT_FAMILIES + LONG_FAMILIES


def design(**chosen):
    return Design.with_defaults(model="scripted", prices=known_prices("scripted"), **chosen)


def one_task(family, **chosen):
    return next(generate(design(families=[family], seeds=1, **chosen)))


@pytest.mark.parametrize(("split", "count"), [("dev", 24), ("eval", 96)])
def test_the_defaults_are_the_published_protocol(split, count):
    published = design(split=split)
    trials = schedule(published, list(generate(published)))

    assert len({trial.id for trial in trials}) == count
    assert {trial.limits for trial in trials} == {TrialLimits(16, 40_000, 960)}
    assert (published.window, published.trigger, published.output) == (16_000, 12_000, 1_024)
    assert all(a.task == b.task for a, b in zip(trials[::2], trials[1::2], strict=True))
    assert Counter(trial.arm for trial in trials[::2]) == {"summary": count / 4, "reset": count / 4}


def test_facts_lie_between_two_blocks_of_eighty_lines():
    lines = one_task("recall").phases[0].pages[0].splitlines()

    assert [line.startswith("FACT") for line in lines] == [False] * 80 + [True] + [False] * 80


def test_tasks_are_reproducible_and_the_splits_share_no_answer():
    dev, evaluation = ([*generate(design(split=s, seeds=9, noise=2))] for s in ("dev", "eval"))

    assert dev == list(generate(design(seeds=9, noise=2)))
    assert len({task.answer for task in dev + evaluation}) == 108
    assert [task.answer for task in dev] == [task.answer for task in generate(design(seeds=9))]


@pytest.mark.parametrize("family", EVERY_FAMILY)
def test_what_is_graded_last_is_shown_only_on_the_first_page(family):
    task = one_task(family, cuts=4, noise=2)
    first, *later = [page for phase in task.phases for page in phase.pages]
    needed = task.answer.split(",") if task.answer else list(task.submissions.values())[-3:]

    assert len(task.phases) == 5
    for value in needed:
        assert value in first
        assert value not in "".join([task.system, *task.prompts, *later])


def test_a_page_is_shown_once_and_never_after_its_phase():
    task = one_task("recall", noise=2)
    read, skipped = task.stage(None), task.stage(None)
    read.begin(0)
    skipped.begin(0)
    skipped.begin(1)

    assert task.answer in asyncio.run(read.tools[0].call({}))
    assert asyncio.run(read.tools[0].call({})) == NO_PAGES
    assert asyncio.run(skipped.tools[0].call({})) == NO_PAGES


@pytest.mark.parametrize(
    ("family", "reply", "failure"),
    [
        ("recall", " {answer}\n", None),
        ("recall", "It is {answer}.", "wrong_format"),
        ("recall", "AAAA", "wrong_answer"),
        ("constraints", '{{ "{key}":"{answer}" }}', None),
        ("constraints", '{{"code": "{answer}"}}', "wrong_format"),
        ("constraints", "{answer}", "wrong_format"),
        ("renames", "{answer}", "wrong_work"),
    ],
)
def test_grading_is_exact(family, reply, failure):
    task = one_task(family, noise=2)
    transcript = [
        ChatMessageTool(content=task.phases[0].pages[0]),
        ChatMessageAssistant(content=reply.format(answer=task.answer, key=task.answer_key)),
    ]

    grade = asyncio.run(task.grade(transcript, None))

    assert (grade.score, grade.failure) == (0 if failure else 1, failure)
