import pytest

from ctxfold.bench.generated.reader import respond
from ctxfold.hosts.dsh.logs import read_log
from ctxfold.scripted import HttpError, Reply

pytest.importorskip("deepseek_harness")
pytestmark = pytest.mark.slow


def test_the_arms_are_cut_at_the_same_point_in_the_real_host(bench):
    server, model = bench.serve(respond)

    report = bench.run(
        "--host dsh --arms summary,reset,auto --families recall --noise 20", model=model
    )

    assert [(trial["score"], trial["cuts"]) for trial in report["trials"]] == [(1, 1)] * 3
    assert report["trials"][0]["side_requests"] == 1
    assert sum(trial["requests"] for trial in report["trials"]) == len(server.requests)
    summaries = [request for request in server.requests if "FACT" in request.outcome.text]
    assert summaries
    assert not any("Question:" in request.text for request in summaries)
    assert ["observe"] in [request.tool_names for request in server.requests]
    assert [list(trial["causes"]) for trial in report["trials"][:2]] == [["summary"], ["reset"]]
    for trial in report["trials"]:
        (log,) = (bench.folder / "out/sessions" / trial["id"]).iterdir()
        assert "FACT the release id" in str(list(read_log(log)))
    bench("audit out")


def test_the_hosts_own_compaction_is_an_arm(bench):
    server, model = bench.serve(respond)
    pressure = "--families recall --cut-by pressure --window 8000 --noise 30"

    (trial,) = bench.run(f"--arms dsh-native {pressure}", model=model)["trials"]

    assert trial["score"] == 1
    assert trial["causes"]["summary"] == trial["side_requests"] > 0
    assert any("compaction engine" in request.last_text for request in server.requests)
    assert not any("recall" in request.tool_names for request in server.requests)


def test_the_host_neither_compacts_nor_trims_nor_retries_by_itself(bench):
    server, model = bench.serve(respond)
    arguments = "--host dsh --arms off --families recall --cut-by pressure --cuts 2 --noise 80"

    (trial,) = bench.run(f"{arguments} --window 8000", model=model)["trials"]

    assert (trial["failure"], trial["cuts"]) == ("context_exhausted", 0)
    assert sum(request.prompt_tokens > 8_000 for request in server.requests) == 1
    assert all(result.text.count("\n") >= 160 for result in server.requests[-1].results)


def test_a_failed_summary_fails_the_trial_although_the_host_goes_on_uncut(bench):
    _, model = bench.serve(lambda r: Reply("") if "FACT" in respond(r).text else respond(r))

    report = bench.run("--host dsh --arms summary --families recall", model=model)

    assert report["arms"][0]["failures"] == {"summary_failed": 1}


def test_an_outage_stops_the_run(bench):
    _, model = bench.serve(lambda request: HttpError(401, "bad key"))

    bench.run("--host dsh --arms off --concurrency 1", model=model, status=1)

    assert "6 of 6 trials left" in bench.last.stderr
    assert "bad key" in bench.last.stderr
