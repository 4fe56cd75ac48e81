"""`ctxfold replay` as a user runs it."""

import gzip
import json
import os
import random

import pytest
from support import agent_logs as logs
from support.agent_logs import jsonl
from support.recorded_runs import SECRET, claude_log, long_run, noise, run_of

from ctxfold.cli import replay as cli
from ctxfold.replay import batch
from ctxfold.replay.example import example_run

EVERY_STRATEGY = [f"--strategy={name}" for name in ("auto", "dcp", "summary", "reset")]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "logs" / "deep").mkdir(parents=True)
    (tmp_path / "logs" / "a.jsonl.gz").write_bytes(gzip.compress(jsonl(logs.codex())))
    (tmp_path / "logs" / "deep" / "b.jsonl").write_bytes(
        jsonl(logs.claude_code()) + b'{"type": "us'
    )
    (tmp_path / "logs" / "settings.json").write_text("{}")
    return tmp_path / "logs"


@pytest.fixture
def home_logs(tmp_path):
    """A log of each of two agents where they keep them. Codex's is the later."""
    for age, name, log in [
        (9, ".claude/projects/p", logs.claude_code),
        (1, ".codex/sessions", logs.codex),
    ]:
        path = tmp_path / "home" / name / "a.jsonl"
        path.parent.mkdir(parents=True)
        path.write_bytes(jsonl(log()))
        os.utime(path, (1e9 - age, 1e9 - age))


def formats(result):
    return [run["format"] for run in json.loads(result.stdout)["runs"]]


def test_without_any_log_it_replays_the_example_and_says_so_first(command):
    result = command()

    assert result.stdout.startswith("This run is made up.")
    assert [line.split()[0] for line in result.stdout.splitlines()[7:9]] == ["off", "auto"]
    assert "These are estimates" in result.stdout
    assert json.loads(command("--json").stdout)["made_up"]


def test_without_a_file_the_logs_in_the_usual_places_are_offered(command, home_logs, monkeypatch):
    unasked = command("--json")
    monkeypatch.setattr(cli, "_is_interactive", lambda: True)
    accepted, declined = command(input="y\n"), command(input="n\n")

    assert "Found 1 log of Claude Code in" in unasked.stderr
    assert formats(unasked) == ["generated"]
    assert formats(command("--newest", "1", "--json")) == ["codex"]
    assert "All 2 runs" in accepted.stdout
    assert "made up" in declined.stdout
    assert "made up" not in accepted.stdout


def test_a_stand_in_summary_is_declared_with_its_size(command):
    result = command(
        "--example", "--strategy", "summary", "--window", "32000", "--summary-tokens", "700"
    )

    said = " ".join(result.stdout.split())
    assert "stand-in of up to 700 tokens" in said
    assert "would not fit the window" in said


def test_a_folder_gives_a_run_for_each_log_and_their_total(command, folder):
    result = command("logs", "logs/a.jsonl.gz", "--json")

    report = json.loads(result.stdout)
    runs = report["runs"]
    assert [(run["format"], run["tool_calls"]) for run in runs] == [
        ("codex", 2),
        ("claude-code", 2),
    ]
    assert list(report["total"]) == ["off", "auto"]
    dollars = [run["strategies"]["auto"]["dollars"] for run in runs]
    assert report["total"]["auto"]["dollars"] == pytest.approx(sum(dollars))
    assert "torn" in runs[1]["notices"][0]
    assert "settings.json: this is not a" in result.stderr
    printed = command("logs").stdout
    assert "All 2 runs (4 requests, 4 tool calls)" in printed
    assert "torn" in printed


def test_a_damaged_file_is_named_in_a_folders_report_and_stops_it_only_if_named(command, folder):
    (folder / "broken.jsonl").write_bytes(jsonl(logs.chat()[:2]) + b"oops\n" + jsonl(logs.chat()))
    named = ["logs/broken.jsonl", "logs/a.jsonl.gz"]

    report, stopped = json.loads(command("logs", "--json").stdout), command(*named)

    assert len(report["runs"]) == 2
    assert report["passed_over"][0].startswith("logs/broken.jsonl, line 3")
    assert (stopped.exit_code, stopped.stdout) == (2, "")
    assert "broken.jsonl, line 3" in stopped.stderr
    assert "Passed over logs/broken.jsonl, line 3" in command(*named, "--keep-going").stdout


def test_a_folder_is_ranked_by_saving_with_the_model_and_a_reason(command, tmp_path):
    (tmp_path / "a-short.json").write_text(json.dumps(logs.chat()))
    (tmp_path / "b-long.jsonl").write_bytes(jsonl(claude_log(example_run())))

    lines = command(".").stdout.splitlines()

    assert [lines[n].split()[-1] for n in (1, 3)] == ["b-long.jsonl", "a-short.json"]
    assert lines[2].strip().startswith("claude-sonnet-5-5: the largest request fell from")
    assert lines[4].strip().startswith("deepseek-flash (the default): nothing worth folding")


def test_requests_that_one_log_copied_from_another_are_billed_once(command, tmp_path):
    steps = example_run(tasks=3).steps
    whole, fork = claude_log(run_of(steps)), claude_log(run_of(steps[:12]), session="fork")
    shared = len(claude_log(run_of(steps[:10])))
    for name, lines in {
        "a": whole[:shared],
        "b": whole,
        "c": whole[:shared] + fork[shared:],
    }.items():
        (tmp_path / f"{name}.jsonl").write_bytes(jsonl(lines))

    report = json.loads(command(".", "--json").stdout)

    assert [run["requests"] for run in report["runs"]] == [len(steps), 2]
    assert report["total"]["off"]["requests"] == len(steps) + 2
    assert report["passed_over"] == ["a.jsonl: all of it is also in b.jsonl"]


@pytest.mark.slow
def test_worker_processes_give_the_same_report(command, folder, monkeypatch):
    monkeypatch.setattr(batch, "WORTH_WORKERS_BYTES", 0)

    assert command("logs", "--jobs", "2").stdout == command("logs", "--jobs", "1").stdout != ""


def test_the_json_lists_each_miss(command, tmp_path):
    (tmp_path / "a.jsonl").write_bytes(jsonl(claude_log(long_run(SECRET))))

    result = command("a.jsonl", "--json", "--strategy", "reset", "--window", "12000")

    [miss] = json.loads(result.stdout)["runs"][0]["strategies"]["reset"]["misses"]
    assert (miss["request"], miss["lacked"]) == (31, [SECRET])
    assert miss["source"] == {"ref": "m0003", "what": "result of look"}
    assert (miss["hidden_by"]["cause"], miss["hidden_by"]["request"] < 31) == ("reset", True)


def test_a_strategy_that_failed_has_no_bill(command, tmp_path):
    too_large = [{"role": "system", "content": noise(0, 900)}, *logs.chat()]
    (tmp_path / "a.json").write_text(json.dumps(too_large))
    (tmp_path / "b.json").write_text(json.dumps(logs.chat()))

    report = json.loads(command(".", "--window", "4000", "--json").stdout)
    printed = command(".", "--window", "4000").stdout

    for failed in (report["total"]["auto"], report["runs"][0]["strategies"]["auto"]):
        assert [failed[key] for key in ("dollars", "input_dollars", "saved_dollars")] == [None] * 3
    assert report["ranking"] == ["b.json", "a.json"]
    assert "on the 1 that it finished" in printed


def test_prices_can_be_given(command, folder):
    prices = ["--input-price", "3", "--cache-read-price", "0.5", "--output-price", "7"]

    result = command("logs/a.jsonl.gz", "--json", "--model", "mine", "--window", "9000", *prices)

    [run] = json.loads(result.stdout)["runs"]
    expected = {"window": 9000, "input": 3, "cache_read": 0.5, "cache_write": 3, "output": 7}
    assert (run["model"], run["profile"] | expected) == ("mine", run["profile"])


def test_a_free_model_has_no_ratio(command, folder):
    result = command("logs", "--input-price", "0", "--json", "--html", "page.html")

    assert json.loads(result.stdout)["total"]["auto"]["relative"] is None


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing.jsonl"], "does not exist"),
        (["logs/settings.json"], "this is not a log of"),
        (["empty"], "no run to replay in empty"),
        (["--model", "homemade"], "--input-price"),
        (["--example", "logs"], "never added to real ones"),
        (["--newest", "3"], "no logs in the agents' usual places"),
        (["--window", "0"], "--window"),
        (["--input-price", "nan"], "must be a number"),
        (["--html", "nowhere/page.html"], "does not exist"),
        (["--html", "logs/a.jsonl.gz", "logs/deep/b.jsonl"], "names a log"),
    ],
)
def test_bad_input_exits_2_and_names_the_cause(command, folder, tmp_path, arguments, cause):
    (tmp_path / "empty").mkdir()

    result = command(*arguments)

    assert result.exit_code == 2
    assert cause in result.stderr


def test_a_name_from_a_log_cannot_steer_the_terminal(command, tmp_path):
    (tmp_path / "a.json").write_text(json.dumps({"model": "\x1b]0;x\x07", "messages": logs.chat()}))

    assert "\\x1b]0;x\\x07" in command("a.json").stdout


@pytest.mark.parametrize("seed", range(12))
def test_a_shuffled_history_with_odd_text_replays_under_every_strategy(command, tmp_path, seed):
    chance = random.Random(seed)
    history = [dict(message) for message in logs.chat() * 8]
    history += [{"role": "system", "content": "Be brief."}] * 2
    for message in history:
        odd = ["", " ", "\ud800\0", "shared_name_1", "long line of text\n" * 300]
        message["content"] = chance.choice(odd)
        other = chance.randrange(len(history))
        if chance.random() < 0.2:
            history[other], history[0] = history[0], history[other]
    (tmp_path / "a.json").write_text(json.dumps(history))
    model = ["deepseek-flash", "claude-sonnet-5-5", "gpt-6.2-sol"][seed % 3]

    result = command(
        "a.json",
        "--model",
        model,
        "--window",
        "4000",
        "--json",
        "--html",
        "page.html",
        *EVERY_STRATEGY,
    )

    assert result.exit_code == 0, result.output
    assert json.loads(result.stdout)["total"]["auto"]["over_window"] == 0


def test_a_log_may_come_through_a_pipe(command):
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb"):
        with os.fdopen(writing, "wb") as pipe:
            pipe.write(jsonl(logs.opencode()))

        assert formats(command(f"/dev/fd/{reading}", "--json")) == ["opencode"]
