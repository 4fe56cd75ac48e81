import json
import shutil

import pytest
from inspect_ai.log import EvalError, read_eval_log, write_eval_log
from inspect_ai.model import ChatMessageUser, ModelOutput
from support.browser import HOSTILE, assert_sound

from ctxfold.bench.experiment import Experiment
from ctxfold.bench.generated.reader import UNKNOWN, respond
from ctxfold.bench.meter import usage_of
from ctxfold.bench.reports.files import write_report
from ctxfold.bench.traces import read_traces
from ctxfold.hosts.inspect.messages import reported_usage
from ctxfold.scripted import Reply

PAIR = "--arms off,drop --families recall"


def rewrite_failed_sample(folder, edit):
    """Edit the trace and rebuild the reports from it, as a careful forger would."""
    (path,) = (folder / "logs").iterdir()
    log = read_eval_log(path)
    edit(*sorted(log.samples, key=lambda sample: sample.metadata["arm"]))
    write_eval_log(log, path)
    protocol = Experiment.read(folder)
    write_report(folder, protocol, read_traces(folder, protocol))


def test_the_figures_are_the_providers_usage_at_the_given_prices(bench):
    server, model = bench.serve(respond)

    report = bench.run("--arms off --families recall --json", model=model)

    prompt = sum(request.prompt_tokens for request in server.requests)
    cached = sum(request.cached_tokens for request in server.requests)
    output = sum(request.outcome.tokens for request in server.requests)
    (arm,) = report["arms"]
    assert arm["cache_share"] == pytest.approx(cached / prompt)
    assert arm["dollars"] == pytest.approx((prompt - cached + cached * 0.1 + output * 4) / 1e6)
    assert json.loads(bench.last.stdout) == report


def test_a_reply_without_usage_is_estimated_and_not_free():
    output = ModelOutput.from_content("m", "word " * 100)

    usage = usage_of([ChatMessageUser(content="word " * 1_000)], [], output)

    assert reported_usage(output) is None
    assert (usage.prompt, usage.output) == pytest.approx((1_000, 100), rel=0.2)


def test_the_audit_passes_an_honest_run_and_names_each_edit_to_its_files(bench):
    report = bench.run(PAIR)
    assert "match the traces of 2 trials" in bench("audit out").stdout

    report["trials"][1]["score"] = 1.0
    (bench.folder / "out/report.json").write_text(json.dumps(report))
    (bench.folder / "out/report.md").write_text("All solved.")

    assert json.loads(bench("audit out --json", status=1).stdout)["differences"] == [
        "report.json.trials[1].score is 1.0, but the traces give 0.0",
        "report.md is not what the traces give",
    ]
    shutil.rmtree(bench.folder / "out/logs")
    assert "report.json.left is 0, but the traces give 2" in bench("audit out", status=1).stdout
    protocol = bench.folder / "out/protocol.json"
    protocol.write_text(protocol.read_text().replace('"output": 0.6', '"output": 0.1'))
    assert "was edited" in bench("audit out", status=2).stderr


def test_a_wrong_answer_is_not_rerun_because_of_an_interrupt_just_after_its_grade(bench):
    report = bench.run(PAIR)

    def interrupt(failed, solved):
        failed.scores = None
        failed.error = EvalError(message="CancelledError()", traceback="", traceback_ansi="")

    rewrite_failed_sample(bench.folder / "out", interrupt)

    assert bench.run(PAIR) == report
    assert "0 of 2 trials to run" in bench.last.stderr


def test_the_audit_grades_again_and_checks_answers_against_the_logged_requests(bench):
    bench.run(PAIR)

    def raise_score(failed, solved):
        failed.store["ctxfold_grade"] = solved.store["ctxfold_grade"]

    def copy_answer(failed, solved):
        failed.messages[-1] = failed.messages[-1].model_copy(
            update={"content": solved.messages[-1].text}
        )

    rewrite_failed_sample(bench.folder / "out", raise_score)
    assert "graded again as (0.0, 'wrong_answer')" in bench("audit out", status=1).stdout
    rewrite_failed_sample(bench.folder / "out", copy_answer)
    assert "no logged request returned" in bench("audit out", status=1).stdout


@pytest.mark.slow
def test_the_page_explains_failures_first_and_shows_a_models_markup_as_text(bench, request):
    _, model = bench.serve(lambda r: Reply(HOSTILE) if respond(r).text == UNKNOWN else respond(r))
    report = bench.run(PAIR, model=model)
    page, loaded = request.getfixturevalue("page"), []
    page.on("request", lambda request: loaded.append(request.url))

    page.goto((bench.folder / "out/report.html").as_uri())
    page.get_by_text("All trials").click()

    assert len(loaded) == 1
    assert_sound(page)
    assert page.get_by_text("off against drop: inconclusive").is_visible()
    cost = page.locator(".tiles .figure").first.inner_text()
    assert float(cost.removeprefix("$")) == pytest.approx(report["dollars"], rel=0.01)
    failed, every = (details.inner_text() for details in page.locator("details").all())
    assert f"the answer {report['trials'][0]['answer']}" in failed
    assert HOSTILE in failed
    assert "inspect view --log-dir logs and open recall-dev-1.drop.1" in failed
    assert every.index("recall-dev-1.drop.1") < every.index("recall-dev-1.off.1")
