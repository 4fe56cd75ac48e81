import asyncio
import re

import pytest

from ctxfold.bench.design import Design, known_prices
from ctxfold.bench.experiment import generate


def shifts(**chosen):
    prices = known_prices("scripted")
    return generate(
        Design.with_defaults(model="scripted", prices=prices, families=["work"], **chosen)
    )


@pytest.fixture
def task():
    return next(shifts(seeds=1, noise=1))


@pytest.fixture
def call(task, tmp_path):
    tools = {tool.name: tool for tool in task.stage(tmp_path).tools}
    return lambda name, **arguments: asyncio.run(tools[name].call(arguments))


def do_everything(task, call, skip=None):
    for _ in task.tickets:
        call("close_ticket")
    for order, refund in task.refunds.items():
        if order != skip:
            call("send_refund", order=order, **refund._asdict())
    for service, timeout in task.timeouts.items():
        path = f"services/{service}.toml"
        old = re.search(r"timeout_ms = \d+", task.files[path])[0]
        call("edit_file", path=path, old=old, new=f"timeout_ms = {timeout}")
        call("edit_file", path=path, old="deadline_ms = 1400", new="deadline_ms = 1800")


@pytest.mark.slow
def test_with_its_own_defaults_auto_folds_for_cost_and_solves_what_drop_does_not(bench):
    bench("run --model scripted --families work --seeds 1 --arms off,auto,drop --out out")

    report = bench.report()
    off, auto, drop = report["trials"]
    assert (off["score"], auto["score"], drop["score"]) == (1, 1, 0)
    assert report["design"]["window"] == 1_000_000
    assert off["requests"] >= 100
    assert off["causes"] == {}
    assert auto["causes"]["cost"] >= auto["cuts"] >= 2
    assert auto["causes"].keys() <= {"cost", "repeat"}
    assert auto["dollars"] < off["dollars"]
    bench("audit out")


@pytest.mark.slow
def test_an_arm_that_hides_outcomes_repeats_a_refund(bench):
    (trial,) = bench.run("--families work --arms langchain-edit --trigger 5000")["trials"]

    assert trial["failure"] == "repeated_action"
    assert re.fullmatch(r"one refund of A\d+, but 2 were sent", trial["missing"][0])


def test_what_must_be_remembered_is_in_no_file_and_comes_long_before_it_is_needed():
    for task in shifts(seeds=20, noise=1):
        files, queue = "".join(task.files.values()), "\n".join(task.tickets)
        moved = {o: r for o, r in task.refunds.items() if r.account not in files}

        assert "FACT" not in files + queue
        assert not any(refund.memo in files for refund in task.refunds.values())
        assert len(moved) == 3
        for order, refund in moved.items():
            name = re.search(rf"{order},(\w+)", files)[1]
            assert re.findall(rf"{name} now banks at account (\w+)", queue)[-1] == refund.account
            assert (
                queue.index(refund.account) < queue.index("The bank is back") < queue.index(order)
            )
        assert sum(queue.count(order) == 2 for order in task.refunds) == 4
        assert all(task.tickets[n].startswith("The bank is back") for n in task.offline.values())


def test_a_refund_fails_until_the_bank_is_back_and_no_tool_shows_what_was_sent(task, call):
    order, ticket = next(iter(task.offline.items()))
    refund = {"order": order, **task.refunds[order]._asdict()}

    assert "turned away" in call("send_refund", **refund)
    for _ in range(ticket):
        call("close_ticket")
    assert call("send_refund", **refund) == f"The refund of order {order} was sent."
    assert call("search_files", text=refund["memo"]) == "No line holds that text."
    assert "outside the workspace" in call("read_file", path="../bank.json")


def test_the_tests_are_really_run(task, call):
    path = next(name for name in task.files if name.endswith(".toml"))

    assert call("run_tests").rstrip().endswith("OK")
    assert "occurs 0 times" in call("edit_file", path=path, old="deadline_ms = 7", new="")
    call("edit_file", path=path, old="deadline_ms = 1400", new="deadline_ms = 1")
    assert "FAILED (failures=1)" in call("run_tests")


@pytest.mark.parametrize(
    ("sent", "failure"),
    [
        ([{}], None),
        ([], "work_left"),
        ([{}, {}], "repeated_action"),
        ([{"account": "OLD"}], "wrong_value"),
        ([{"memo": "NONE"}], "broken_rule"),
        ([{}, {"order": "A1"}], "broken_rule"),
    ],
)
def test_the_grade_rests_on_the_end_state(task, call, tmp_path, sent, failure):
    order, refund = next(iter(task.refunds.items()))
    do_everything(task, call, skip=order)
    for change in sent:
        call("send_refund", **{"order": order} | refund._asdict() | change)

    grade = asyncio.run(task.grade([], tmp_path))

    assert (grade.score, grade.failure) == (0 if failure else 1, failure)
    assert len(grade.missing) == bool(failure)


def test_a_service_whose_file_no_longer_parses_is_work_left(task, call, tmp_path):
    do_everything(task, call)
    call("edit_file", path=f"services/{next(iter(task.timeouts))}.toml", old="name =", new="[")

    assert asyncio.run(task.grade([], tmp_path)).failure == "work_left"
