"""`ctxfold replay` as a user runs it, and its page in a real browser."""

import gzip
import json
import random
import shutil

import pytest
from click.testing import CliRunner
from support import agent_logs as logs
from support.agent_logs import jsonl

from ctxfold.cli import main
from ctxfold.replay.example import example_run

STRATEGIES = ["off", "auto", "dcp", "summary", "reset"]
MARKUP = '</pre></title><script>document.title="ran"</script><img src=x>&amp;'


@pytest.fixture
def replay(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(main, ["replay", *arguments])


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "logs" / "deep").mkdir(parents=True)
    (tmp_path / "logs" / "a.jsonl.gz").write_bytes(gzip.compress(jsonl(logs.codex())))
    (tmp_path / "logs" / "deep" / "b.jsonl").write_bytes(
        jsonl(logs.claude_code()) + b'{"type": "us'
    )
    (tmp_path / "logs" / "settings.json").write_text("{}")
    return tmp_path / "logs"


def test_without_a_file_it_replays_the_example_and_says_what_that_is(replay):
    result = replay()

    assert result.exit_code == 0
    assert [line.split()[0] for line in result.stdout.splitlines()[5:10]] == STRATEGIES
    assert "made up" in result.stdout
    assert "These are estimates" in result.stdout


def test_a_stand_in_summary_is_declared_with_its_size(replay):
    result = replay(
        "--example", "--strategy", "summary", "--window", "32000", "--summary-tokens", "700"
    )

    said = " ".join(result.stdout.split())
    assert "stand-in of up to 700 tokens" in said
    assert "would not fit the window" in said


def test_a_folder_gives_a_run_for_each_log_and_their_total(replay, folder):
    result = replay("logs", "logs/a.jsonl.gz", "--json")

    report = json.loads(result.stdout)
    runs = report["runs"]
    assert [(run["format"], run["tool_calls"]) for run in runs] == [
        ("codex", 2),
        ("claude-code", 2),
    ]
    assert list(report["total"]) == STRATEGIES
    dollars = [run["strategies"]["auto"]["dollars"] for run in runs]
    assert report["total"]["auto"]["dollars"] == pytest.approx(sum(dollars))
    assert "torn" in runs[1]["notices"][0]
    assert "torn" in result.stderr
    assert "settings.json: this is not a" in result.stderr
    assert "All 2 runs (4 requests, 4 tool calls)" in replay("logs").stdout


def test_damage_stops_the_replay_unless_asked_to_keep_going(replay, folder):
    (folder / "broken.jsonl").write_bytes(jsonl(logs.chat()[:2]) + b"oops\n" + jsonl(logs.chat()))

    stopped, continued = replay("logs"), replay("logs", "--keep-going", "--json")

    assert (stopped.exit_code, stopped.stdout) == (2, "")
    assert len(json.loads(continued.stdout)["runs"]) == 2
    assert all("broken.jsonl, line 3" in result.stderr for result in (stopped, continued))


def test_prices_can_be_given(replay, folder):
    prices = ["--input-price", "3", "--cache-read-price", "0.5", "--output-price", "7"]

    result = replay("logs/a.jsonl.gz", "--json", "--model", "mine", "--window", "9000", *prices)

    [run] = json.loads(result.stdout)["runs"]
    expected = {"window": 9000, "input": 3, "cache_read": 0.5, "cache_write": 3, "output": 7}
    assert (run["model"], run["profile"] | expected) == ("mine", run["profile"])


def test_a_free_model_has_no_ratio(replay, folder):
    result = replay("logs", "--input-price", "0", "--json", "--html", "page.html")

    assert json.loads(result.stdout)["total"]["auto"]["relative"] is None


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing.jsonl"], "does not exist"),
        (["logs/settings.json"], "this is not a dsh"),
        (["empty"], "no run to replay in empty"),
        (["--model", "homemade"], "--input-price"),
        (["--window", "0"], "--window"),
        (["--input-price", "nan"], "must be a number"),
        (["--html", "nowhere/page.html"], "does not exist"),
        (["--html", "logs/a.jsonl.gz", "logs/deep/b.jsonl"], "names a log"),
    ],
)
def test_bad_input_exits_2_and_names_the_cause(replay, folder, tmp_path, arguments, cause):
    (tmp_path / "empty").mkdir()

    result = replay(*arguments)

    assert result.exit_code == 2
    assert cause in result.stderr


def test_a_name_from_a_log_cannot_steer_the_terminal(replay, tmp_path):
    (tmp_path / "a.json").write_text(json.dumps({"model": "\x1b]0;x\x07", "messages": logs.chat()}))

    assert "\\x1b]0;x\\x07" in replay("a.json").stdout


@pytest.mark.parametrize("seed", range(12))
def test_a_shuffled_history_with_odd_text_replays_under_every_strategy(replay, tmp_path, seed):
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

    result = replay("a.json", "--window", "4000", "--json", "--html", "page.html")

    assert result.exit_code == 0, result.output
    assert json.loads(result.stdout)["total"]["auto"]["over_window"] == 0


@pytest.fixture
def page():
    playwright = pytest.importorskip("playwright.sync_api")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        yield browser.new_page(viewport={"width": 400, "height": 800})
        browser.close()


def test_the_page_stands_alone_and_transcript_text_stays_text(replay, tmp_path, page):
    history = [m for s in example_run(tasks=4).steps for m in (*s.inputs, s.reply, *s.results)]
    for message in history:
        message["content"] = f"{MARKUP}\n{message['content']}"
    (tmp_path / "a.json").write_text(json.dumps({"model": MARKUP, "messages": history}))
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))

    assert replay("a.json", "--window", "12000", "--html", "page.html").exit_code == 0
    page.goto((tmp_path / "page.html").as_uri())
    edit = page.locator(".edit", has_text="assistant").first
    edit.locator("summary").click()

    assert (page.title(), fetched) == ("ctxfold replay", [page.url])
    assert page.locator("script, img").count() == 0
    assert page.locator("svg polyline").count() == 2 * len(STRATEGIES)
    hidden, shown = edit.locator(".pane").all_inner_texts()
    assert MARKUP in hidden
    assert "ctxfold" in shown
    assert page.evaluate("document.documentElement.scrollWidth") <= 400
