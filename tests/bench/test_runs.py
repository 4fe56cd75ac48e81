import json
import os
import subprocess
import sys
import threading

import pytest
from inspect_ai.log import read_eval_log

from ctxfold.bench.generated.reader import respond
from ctxfold.scripted import HttpError, Reply, ToolCall

PAIRS = "--arms summary,drop --families recall,sequence,correction --concurrency 1"
ONE = "--arms off --families recall"


def reports(folder):
    return {path.name: path.read_bytes() for path in folder.glob("report.*")}


def sessions(server):
    return [request.system[:20] for request in server.requests]


def test_the_protocol_is_on_disk_before_the_first_request_and_no_file_has_the_key(bench):
    seen = []

    def script(request):
        seen.append(json.loads((bench.folder / "out/protocol.json").read_text()))
        return respond(request)

    report = bench.run(ONE, model=bench.serve(script)[1])

    assert set(seen[0]["hashes"]) == {"source", "dependencies", "settings", "tasks"}
    assert report["arms"][0]["dollars"] < seen[0]["most_dollars"]
    assert "at most 16 requests and $0.11" in bench.last.stderr
    (log,) = (bench.folder / "out/logs").iterdir()
    texts = [path.read_text() for path in (bench.folder / "out").glob("*.*")]
    assert bench.key not in "".join([*texts, read_eval_log(log).model_dump_json()])


def test_no_trial_of_any_run_is_served_from_anothers_cache(bench):
    server, model = bench.serve(respond)

    for out in ("first", "second"):
        bench.run("--arms auto,dcp --families recall --noise 80", model=model, out=out)

    openings = [
        request
        for request in server.requests
        if not request.calls and len(request.turns) == 2 and "Read it" in request.last_text
    ]
    assert max(request.cached_tokens for request in openings) <= 1, "only the empty prefix"
    assert len({json.dumps(request.body["tools"][0]) for request in openings}) == 4
    assert any(request.cached_tokens for request in server.requests)


def test_a_dry_run_writes_nothing(bench):
    result = bench("run --model scripted --split eval --out out --dry-run")

    assert "96 of 96 trials to run: at most 1,536 requests" in result.stderr
    assert not (bench.folder / "out").exists()


def test_an_outage_stops_the_run_and_resuming_gives_the_same_report(bench):
    outage = range(9, 10)
    flaky = lambda r: HttpError(401, "bad key") if r.index in outage else respond(r)  # noqa: E731
    server, model = bench.serve(flaky, cache=False)

    partial = bench.run(PAIRS, model=model, status=1)

    assert "stopped with 4 of 6 trials left" in bench.last.stderr
    assert "bad key" in bench.last.stderr
    assert "Incomplete: 4 of 6" in bench.last.stdout
    assert [trial["score"] for trial in partial["trials"]] == [1, 0]
    assert len(server.requests) == 10

    bench.run(PAIRS, model=model)

    assert len(set(sessions(server))) == 7, "a scored trial ran again"
    assert "on 1 attempts that do not count" in bench.last.stderr
    bench.run(PAIRS, model=model, out="straight")
    assert reports(bench.folder / "out") == reports(bench.folder / "straight")


@pytest.mark.slow
def test_a_killed_run_keeps_its_finished_trials(bench):
    reached, killed = threading.Event(), threading.Event()

    def script(request):
        if request.index == 9:
            reached.set()
            killed.wait(60)
        return respond(request)

    server, model = bench.serve(script, cache=False)
    arguments = f"-m ctxfold bench run {model} --out out --seeds 1 --noise 4 {PAIRS}"
    with subprocess.Popen([sys.executable, *arguments.split()], env=os.environ) as process:
        while not reached.wait(0.05):
            assert process.poll() is None
        process.kill()
    killed.set()

    bench.run(PAIRS, model=model)

    assert "4 of 6 trials to run" in bench.last.stderr
    assert len(set(sessions(server))) == 7
    bench.run(PAIRS, model=model, out="straight")
    assert reports(bench.folder / "out") == reports(bench.folder / "straight")
    bench("audit out")


def test_two_shards_merge_to_the_report_of_one_run(bench):
    _, model = bench.serve(respond, cache=False)
    halves = [bench.run(f"{PAIRS} --shard {k}/2", model=model, out=f"shard{k}") for k in (1, 2)]
    bench.run(f"{PAIRS} --concurrency 4", model=model, out="whole")

    bench("merge shard2 shard1 --out merged")

    assert [half["left"] for half in halves] == [2, 4]
    assert reports(bench.folder / "merged") == reports(bench.folder / "whole")
    assert len(reports(bench.folder / "merged")) == 3
    bench("audit merged")


def test_different_experiments_cannot_be_resumed_or_merged_as_one(bench):
    bench.run(ONE)
    bench.run(f"{ONE} --noise 5", out="other")

    bench.run(f"{ONE} --noise 5", status=2)

    assert "differs in noise" in bench.last.stderr
    assert "differs in noise" in bench("merge out other --out both", status=2).stderr


@pytest.mark.parametrize("limit", ["--requests 5", "--tokens 2500"])
def test_a_trial_that_never_ends_is_stopped_by_its_budget_and_still_counts(bench, limit):
    server, model = bench.serve(lambda request: Reply(calls=[ToolCall("observe")]))

    (arm,) = bench.run(f"{ONE} {limit}", model=model)["arms"]

    assert (arm["trials"], arm["solved"], arm["failures"]) == (1, 0, {"budget_exhausted": 1})
    assert len(server.requests) == 5 if "requests" in limit else 1_000 < arm["tokens"] <= 2_500


def test_a_summary_is_charged_to_the_trials_budget(bench):
    report = bench.run("--arms summary,off --families recall --requests 3")

    assert [trial["failure"] for trial in report["trials"]] == ["budget_exhausted", None]


def test_no_trial_starts_unless_its_worst_case_fits_the_runs_budget(bench):
    server, model = bench.serve(respond, cache=False)
    arguments = "--arms off --families short --concurrency 4"

    report = bench.run(f"{arguments} --max-dollars 0.107", model=model, status=1)

    assert 0 < len(report["trials"]) < 6
    assert len(server.requests) == 3 * len(report["trials"])
    assert "would pass --max-dollars" in bench.last.stderr
    assert bench.run(f"{arguments} --max-dollars 1", model=model)["left"] == 0


@pytest.mark.parametrize(
    ("last_reply", "failure"),
    [
        (HttpError(400, "messages.3 is malformed"), "provider_failed"),
        (HttpError(400, "request exceeds the available context size"), "context_exhausted"),
        (Reply("The id is", stop_reason="max_tokens"), "output_limit"),
    ],
)
def test_failures_are_counted_by_kind(bench, last_reply, failure):
    _, model = bench.serve(lambda r: last_reply if "Question:" in r.text else respond(r))

    assert bench.run(ONE, model=model)["arms"][0]["failures"] == {failure: 1}


def test_an_empty_summary_fails_the_trial_without_a_switch_of_strategy(bench):
    def script(request):
        reply = respond(request)
        return Reply("") if "FACT" in reply.text else reply

    report = bench.run("--arms summary --families recall", model=bench.serve(script)[1])

    assert report["arms"][0]["failures"] == {"summary_failed": 1}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--arms summary,sumary", "unknown arm 'sumary'"),
        ("--arms reset,reset", "each only once"),
        ("--families nope", "unknown family 'nope'"),
        ("--seeds 0", "--seeds must be between 1 and 1,000"),
        ("--trigger 15900", "leave room for --output"),
        ("--shard 3/2", "--shard takes K/N"),
        ("--prices 1,2", "--prices takes"),
        ("--prices 1,2,nan,4", "--prices must be"),
        ("--tasks T037", "--tasks needs --pawbench"),
        ("--pawbench .", "not a PawBench checkout"),
        ("--host dsh --arms drop", "only with --host loop"),
        ("--host loop --arms dsh-native", "only with --host dsh"),
        ("--arms dsh-native", "cannot be forced to cut"),
        ("--arms auto:fold.cation=2", "fold.cation"),
        ("--arms auto:fold.caution", "write settings as"),
        ("--arms auto:fold=1:fold.caution=2", "no group of settings"),
        ("--arms inspect-edit:kep=2", "cannot use the arm inspect-edit:kep=2"),
        ("--families work,recall", "the only family"),
        ("--limit 3", "need --task"),
        ("--task absent.py", "absent.py"),
        ("--task absent.py --seeds 2", "for generated tasks only"),
        ("--task absent.py --host dsh", "its own tasks and agent"),
        ("--model-arg api_key=sk-1", "environment variable"),
        ("--model openai-api/local/unheard-of", "give --prices"),
        ("--model openai-api/other/m --prices 0,0,0,0", "OTHER_API_KEY"),
        (
            "--model openai-api/local/m --prices 0,0,0,0 --base-url http://a:b@127.0.0.1",
            "credentials",
        ),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(bench, arguments, cause):
    assert cause in bench(f"run --model scripted --out out {arguments}", status=2).stderr
    assert not (bench.folder / "out").exists()


def test_a_folder_with_other_files_is_left_alone(bench):
    (bench.folder / "report.md").write_text("mine")

    assert "is not empty" in bench("run --model scripted --out .", status=2).stderr
    assert (bench.folder / "report.md").read_text() == "mine"
