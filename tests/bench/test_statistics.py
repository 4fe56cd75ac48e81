from random import Random

import pytest

from ctxfold.bench.reports.figures import compare_arms
from ctxfold.bench.reports.statistics import estimate, holm, p_value


def trials(scores_by_task):
    return [
        {"task": f"t{task}", "repeat": repeat, "score": score, "tokens": 100, "dollars": 0.1}
        for task, scores in enumerate(scores_by_task)
        for repeat, score in enumerate(scores)
    ]


def compare(ours, theirs, **options):
    (comparison,) = compare_arms({"a": trials(ours), "b": trials(theirs)}, **options)
    return comparison


def simulate(seed, tasks, effect):
    """Tasks differ in difficulty, and the first arm is `effect` likelier to solve each."""
    random = Random(seed)
    chances = [random.uniform(0.1, 0.6) for _ in range(tasks)]
    ours, theirs = (
        [[float(random.random() < chance + lift) for _ in range(2)] for chance in chances]
        for lift in (effect, 0)
    )
    return compare(ours, theirs)


def test_a_known_effect_is_covered_by_the_interval_and_found():
    results = [simulate(seed, tasks=60, effect=0.3) for seed in range(60)]

    assert sum(r["score"]["low"] <= 0.3 <= r["score"]["high"] for r in results) >= 53
    assert sum(r["winner"] == "a" for r in results) >= 55
    assert sum(r["score"]["mean"] for r in results) / 60 == pytest.approx(0.3, abs=0.03)


def test_without_an_effect_a_winner_is_named_about_one_time_in_twenty_or_less():
    assert sum(simulate(seed, tasks=24, effect=0)["winner"] is not None for seed in range(100)) <= 7


def test_all_ties_are_inconclusive_and_their_interval_narrows_with_more_tasks():
    few, many = (compare([[1.0]] * tasks, [[1.0]] * tasks) for tasks in (12, 120))

    assert (few["winner"], few["p"], few["tied_tasks"]) == (None, 1, 12)
    assert few["score"] == pytest.approx({"mean": 0, "low": -0.2646, "high": 0.2646}, abs=1e-4)
    assert 0 < many["score"]["high"] < 0.04
    assert few["tokens"] == {"mean": 0, "low": None, "high": None}


def test_repeats_of_a_task_add_no_certainty():
    ours, theirs = [1.0, 1.0, 1.0, 0.0, 1.0], [0.0, 0.0, 1.0, 1.0, 0.0]

    once = compare([[s] for s in ours], [[s] for s in theirs])
    twenty_times = compare([[s] * 20 for s in ours], [[s] * 20 for s in theirs])

    assert twenty_times == once


@pytest.mark.parametrize(("tasks", "winner"), [(1, None), (5, None), (6, "b")])
def test_a_clean_sweep_needs_six_tasks(tasks, winner):
    assert compare([[0.0]] * tasks, [[1.0]] * tasks)["winner"] == winner


def test_an_unfinished_run_names_no_winner():
    assert compare([[0.0]] * 20, [[1.0]] * 20, is_complete=False)["winner"] is None


def test_the_test_agrees_with_the_sign_test_on_pass_or_fail_scores():
    assert p_value([1] * 8 + [-1] + [0] * 30) == pytest.approx(2 * 10 / 2**9)


def test_a_perfect_score_has_the_exact_binomial_bound():
    assert estimate([1.0] * 12, (0, 1)).low == pytest.approx(0.7354, abs=1e-4)


def test_several_comparisons_are_adjusted_together():
    assert holm([0.04, 0.01, 0.03]) == [0.06, 0.03, 0.06]
