"""`ctxfold sessions` and `ctxfold conformance`, through the command line."""

import json
import os
import random
import re
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from click.testing import CliRunner
from support.contexts import compress, open_context
from support.dialects import CHAT, reading_session

from ctxfold.cli import main
from ctxfold.core.protection import Protection
from ctxfold.store import open_database

NASTY = "\x1b]0;title\x07\x1b[2J\x9b1m\r\u202e\udc80 许可证 needle"
HISTORY = [CHAT.system("S"), *reading_session(steps=2), *CHAT.step("x", NASTY, {}, NASTY)]


def run(*arguments, status=0, **options):
    result = CliRunner().invoke(main, list(map(str, arguments)), color=True, **options)
    assert result.exit_code == status, result.output + repr(result.exception)
    return result.output


def sessions(*arguments, **options):
    return run("sessions", *arguments, **options)


@pytest.fixture
def filled(store):
    with open_context(store=store, session="build") as context:
        context.prepare(HISTORY).record({"prompt_tokens": 2_500, "completion_tokens": 10})
        compress(context, startRef="m0002", endRef="m0004")
    with open_context(store=store, session="other") as context:
        context.prepare([CHAT.user("Another needle.")])
    return store


def test_output_survives_a_code_page_that_lacks_its_letters(filled):
    command = [sys.executable, "-m", "ctxfold", "sessions", "search", filled, "needle"]

    output = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"})

    assert rb"\u8bb8\u53ef\u8bc1 needle" in output


def test_the_reports_describe_a_session_and_write_nothing(filled):
    def report(*arguments):
        return json.loads(sessions(*arguments, "--json"))

    build, other = before = report("list", filled)
    assert (build["session"], build["messages"], build["requests"]) == ("build", 8, 1)
    assert other["status"]["pending_calls"] == ["request"]
    states = [row["state"] for row in report("show", filled, "build")]
    assert states == ["visible", "in b1", "in b1", *["visible"] * 4]
    assert report("show", filled, "build", "--ref", "m0007")["text"] == NASTY
    hits = [(hit["session"], hit["ref"]) for hit in report("search", filled, "NEEDLE")]
    assert hits == [("build", "m0006"), ("build", "m0007"), ("other", "m0001")]
    assert len(report("search", filled, "needle", "--session", "other")) == 1
    with open_context(store=filled, session="build") as context:
        assert report("stats", filled, "build") == context.stats()
    assert report("list", filled) == before


def test_no_output_can_drive_a_terminal(filled):
    for command, *arguments in (
        ["list"],
        ["show", "build"],
        ["show", "build", "--ref", "m0006-m0007"],
        ["search", "许可证"],
        ["search", "许可证", "--json"],
        ["stats", "build"],
        ["export", "build"],
        ["export", "build", "--events"],
    ):
        output = sessions(command, filled, *arguments)
        assert output.replace("\n", "").isprintable()
        assert command != "show" or "\\udc80 许可证" in output


def test_an_export_is_the_history_and_replaces_no_file(filled, tmp_path):
    assert list(map(json.loads, sessions("export", filled, "build").splitlines())) == HISTORY
    file = tmp_path / "out.jsonl"
    sessions("export", filled, "build", "--events", "-o", file)
    kinds = {json.loads(line)["event"] for line in file.read_text().splitlines()}
    assert {"message", "plan", "request", "settle"} <= kinds
    assert os.name != "posix" or file.stat().st_mode & 0o777 == 0o600
    assert "exists" in sessions("export", filled, "build", "-o", file, status=2)


def test_delete_asks_first_and_removes_only_that_session(filled):
    sessions("delete", filled, "build", input="n\n", status=1)
    sessions("delete", filled, "build", input="y\n")
    assert re.fullmatch("other: .*a request is pending\n", sessions("list", filled))
    assert "Another needle." in sessions("show", filled)


def test_delete_erases_the_bytes_even_while_the_store_is_open_elsewhere(tmp_path):
    file, secret = tmp_path / "agent.db", random.Random(0).randbytes(30_000).hex()

    def traces():
        everything = b"".join(path.read_bytes() for path in tmp_path.iterdir())
        pieces = (body[at : at + 32] for at in range(100, len(body) - 100, 500))
        return sum(piece in everything for piece in [b"confidential", *pieces])

    with open_context(store=file, session="kept") as kept, closing(open_database(file)) as database:
        with open_context(store=file, session="confidential") as context:
            context.save([CHAT.user(secret)])
        kept.save(HISTORY)
        [(_, _, body)] = database.read("confidential", 1, 1)
        assert traces() > 50
        sessions("delete", file, "confidential", "--yes")
        assert traces() == 0
        assert kept.history() == HISTORY


def test_a_damaged_session_is_listed_exported_up_to_the_damage_and_deleted(filled):
    with closing(open_database(filled)) as database:
        database.execute("DELETE FROM ctxfold_records WHERE session = 'build' AND seq = 2")
    assert re.match("build: .*record 2 is missing.\nother: 1 messages", sessions("list", filled))
    assert "shard1 99" in sessions("export", filled, "build", "--events", status=1)
    sessions("delete", filled, "build", "--yes")


def test_bad_arguments_give_status_2_and_the_cause(filled, tmp_path):
    assert "no store" in sessions("list", tmp_path / "typo.db", status=2)
    assert not (tmp_path / "typo.db").exists()
    assert "'build', 'other'" in sessions("show", filled, status=2)
    assert "no session 'b\\udc80'" in sessions("delete", filled, "b\udc80", "--yes", status=2)
    assert "not a ref" in sessions("show", filled, "build", "--ref", "b9", status=2)
    assert "1 to 2000" in sessions("search", filled, " ", status=2)


def test_every_scenario_conforms_and_leaves_its_trace(tmp_path):
    report = json.loads(run("conformance", "--out", tmp_path, "--json"))
    assert report == json.loads((tmp_path / "report.json").read_text())
    outcomes = {trial["outcome"] for trial in report["trials"]}
    assert outcomes == {"answered", "lost", "summary_failed", "provider_failed"}
    links = re.findall(r"\]\((.*?)\)", (tmp_path / "report.md").read_text())
    assert links == [trial["trace"] for trial in report["trials"]]
    for trial in report["trials"]:
        trace = list(map(json.loads, Path(tmp_path, trial["trace"]).read_text().splitlines()))
        assert trace[-1]["outcome"] == trial["expected"]


def test_conformance_notices_a_broken_promise(tmp_path, monkeypatch):
    monkeypatch.setattr(Protection, "is_verbatim", lambda *arguments: False)
    output = run("conformance", "--out", tmp_path, "--scenario", "constraint", status=1)
    assert re.search("reset +lost +UNEXPECTED", output)


def test_prune_asks_first_and_deletes_only_what_is_old(filled):
    def prune(age, *more, **options):
        return sessions("prune", filled, "--older-than", age, *more, **options)

    assert "such as 30d" in prune("30", status=2)
    assert prune("1d") == "Deleted 0 sessions.\n"
    assert prune("0s", "--dry-run") == "build\nother\nWould delete 2 sessions.\n"
    assert "Delete 2 sessions for good?" in prune("0s", input="n\n", status=1)
    assert json.loads(prune("0s", "--yes", "--json"))["sessions"] == ["build", "other"]
    assert sessions("list", filled) == "The store is empty.\n"
