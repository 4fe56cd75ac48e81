import pytest
from inspect_ai.log import read_eval_log

from ctxfold.scripted import HttpError, Reply, ToolCall

EVAL = '''
from inspect_ai import Task, task
from inspect_ai.agent import react
from inspect_ai.dataset import Sample
from inspect_ai.model import get_model
from inspect_ai.scorer import Score, accuracy, includes, scorer
from inspect_ai.solver import solver
from inspect_ai.tool import tool
from inspect_ai.util import sandbox


@tool
def page():
    async def execute(number: int):
        """Show a page.

        Args:
            number: From 0.
        """
        word = await sandbox().read_file("word.txt")
        filler = " ".join(f"p{number}w{n}" for n in range(500))
        return f"page {number} says {word}{number}. {filler}"

    return execute


@scorer(metrics=[accuracy()])
def judged():
    async def score(state, target):
        await get_model().generate("Judge this.")
        return Score(value=7)

    return score


@solver
def fragile():
    async def solve(state, generate):
        assert state.sample_id != "a/1", "no image for this sample"
        return state

    return solve


@task
def pages(message_limit=None, breaks=False):
    given = {"input": "Read six pages.", "target": "word5", "files": {"word.txt": "word"}}
    return Task(
        dataset=[Sample(id=name, **given) for name in ("a/1", "b", "c")],
        sandbox="local",
        setup=fragile() if breaks else None,
        solver=react(tools=[page()]),
        scorer=[includes(), judged()],
        message_limit=message_limit,
    )
'''


def read_pages(request):
    if "page" not in request.tool_names or "detailed summary" in request.last_text:
        return Reply("Fine.")
    number = max((c.arguments["number"] + 1 for c in request.calls if c.name == "page"), default=0)
    if number < 6:
        return Reply(calls=[ToolCall("page", {"number": number})])
    return Reply(calls=[ToolCall("submit", {"answer": request.results[-1].text[:18]})])


@pytest.fixture
def run(bench):
    (bench.folder / "pages.py").write_text(EVAL)

    def run(arguments, script=read_pages, **options):
        run.server, model = bench.serve(script)
        return bench.run(f"--task pages.py@pages {arguments}", model=model, **options)

    return run


@pytest.mark.slow
def test_an_eval_runs_under_each_arm_with_its_own_agent_and_scorer(bench, run):
    arguments = "--arms off,auto,langchain-edit:keep=1 --window 5000 --trigger 3000 --limit 2"

    report = run(arguments)

    assert [(arm["solved"], arm["failures"]) for arm in report["arms"]] == [
        (0, {"context_exhausted": 2}),
        (2, {}),
        (2, {}),
    ]
    assert [comparison["tasks"] for comparison in report["comparisons"]] == [2, 2, 2]
    assert report["trials"][0]["expected"] == "word5"
    assert report["arms"][1]["causes"]["window"] > 0
    judging = [request for request in run.server.requests if request.text == "Judge this."]
    assert len(judging) == 6
    assert sum(arm["requests"] for arm in report["arms"]) == len(run.server.requests) - 6
    logs = [read_eval_log(path) for path in (bench.folder / "out/logs").iterdir()]
    assert len({frozenset(sample.id for sample in log.samples) for log in logs}) == 1
    bench("audit out")
    assert run(arguments) == report
    assert not run.server.requests


def test_the_evals_own_limit_and_the_trials_budget_end_a_trial_which_still_counts(run):
    limited = run("--arms auto --limit 1 -T message_limit=6")
    starved = run("--arms auto --limit 1 --requests 2", out="starved")

    assert limited["arms"][0]["failures"] == {"task_limit": 1}
    assert starved["arms"][0]["failures"] == {"budget_exhausted": 1}


def test_a_sample_that_crashes_is_left_and_does_not_hold_up_the_budget(bench, run):
    report = run(
        "--arms off -T breaks=true --tokens 99000 --window 20000 --max-dollars 0.7", status=1
    )

    assert (report["left"], report["arms"][0]["solved"]) == (1, 2)
    assert "no image for this sample" in bench.last.stderr


def test_an_outage_stops_an_eval_and_it_resumes_with_its_repeats(bench, run):
    arguments = "--arms off --limit 1 --repeats 2 --concurrency 1"
    run(arguments, lambda r: HttpError(401, "bad key") if r.index > 8 else read_pages(r), status=1)
    assert "1 of 2 trials left" in bench.last.stderr

    assert [trial["repeat"] for trial in run(arguments)["trials"]] == [1, 2]
    assert len(run.server.requests) == 8


def test_a_score_that_is_no_share_stops_the_run_at_once(bench, run):
    run("--arms off --score judged --concurrency 1", status=1)

    assert "no score judged from 0 to 1; --score may name: includes" in bench.last.stderr
    assert len(run.server.requests) == 8
