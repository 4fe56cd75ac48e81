"""The replay's page, in a real browser as wide as a phone."""

import json
import stat
from dataclasses import replace

import pytest
from support import agent_logs as logs
from support.agent_logs import jsonl
from support.browser import HOSTILE, assert_sound
from support.recorded_runs import SECRET, claude_log, long_run, noise, step

pytestmark = pytest.mark.slow


def test_a_reader_goes_by_keyboard_from_the_ranking_to_a_miss_and_its_edit(command, tmp_path, page):
    steps = [step(0, f"{HOSTILE}\nkey {SECRET}"), *long_run(f"{SECRET}\n{HOSTILE}").steps[1:]]
    run = replace(long_run(""), steps=[replace(each, model=HOSTILE) for each in steps])
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs" / f"<b id=injected>{'long-name-' * 9}.jsonl").write_bytes(
        jsonl(claude_log(run))
    )
    (tmp_path / "logs" / "short.json").write_text(json.dumps(logs.chat()))
    (tmp_path / "logs" / "<img src=x>.json").write_text("{}")
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))

    command("logs", "--strategy", "reset", "--window", "12000", "--html", "page.html")
    page.goto(address := (tmp_path / "page.html").as_uri())
    page.locator("#ranking a", has_text="long-name").press("Enter")
    miss = page.locator(".miss")
    miss.locator("summary").press("Enter")
    lacked, source = miss.locator(".pane").all_inner_texts()
    miss.locator("a").press("Enter")
    hidden, shown = page.locator(".edit[open] .pane").all_inner_texts()

    assert SECRET in lacked
    assert all(HOSTILE in text for text in (lacked, source, hidden))
    assert SECRET not in shown
    assert "<img src=x>.json: this is not a log" in page.inner_text("#passed-over")
    assert page.locator("#ranking tbody th", has_text="long-name").bounding_box()["width"] > 250
    assert (fetched, stat.S_IMODE((tmp_path / "page.html").stat().st_mode)) == ([address], 0o600)
    assert_sound(page)


def test_the_first_screen_has_the_saving_and_says_that_the_run_is_made_up(command, tmp_path, page):
    total = json.loads(command("--example", "--json", "--html", "page.html").stdout)["total"]

    page.goto((tmp_path / "page.html").as_uri())

    assert f"({1 - total['auto']['relative']:.1%}) less with auto" in page.inner_text("h1")
    assert page.get_by_text("This run is made up").bounding_box()["y"] < 200
    assert_sound(page)


def test_a_strategy_that_failed_has_no_figure_and_no_line(command, tmp_path, page):
    huge = {"role": "user", "content": noise(0, 900)}
    (tmp_path / "a.json").write_text(json.dumps([*logs.chat(), huge, *logs.chat()[1:]]))

    command("a.json", "--window", "4000", "--strategy", "summary", "--html", "page.html")
    page.goto((tmp_path / "page.html").as_uri())

    assert page.inner_text("h1") == "summary could not finish this run"
    assert "$" not in page.locator("tbody tr", has_text="summary").inner_text()
    assert page.locator("path.line").count() == 2
