"""The inspector's server and what it reads, without a browser."""

import html
import json
import re
import shutil
import signal
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection
from os import environ
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from click.testing import CliRunner
from support.dialects import CHAT
from support.inspected import StoredRun, serving

from ctxfold.cli import main
from ctxfold.inspector import site
from ctxfold.inspector.ranking import Ranking
from ctxfold.inspector.sessions import load
from ctxfold.store import SessionLog, open_database

SAMPLES = Path(__file__).parents[1] / "store" / "data"


def fetch(url, method="GET", **headers):
    parts = urlsplit(url)
    with closing(HTTPConnection(parts.netloc, timeout=60)) as connection:
        connection.request(method, f"{parts.path}?{parts.query}".rstrip("?"), headers=headers)
        response = connection.getresponse()
        return response.status, html.unescape(response.read().decode()), response.headers


def links(text):
    return {link.partition("#")[0] for link in re.findall(r'href="\./([^"]*)"', text)}


@pytest.fixture
def file(tmp_path):
    StoredRun(path := tmp_path / "agent.db").read(14).look_up("recall", ref="m0009").ask()
    return path


def test_only_a_get_with_the_secret_and_our_own_host_is_answered(file):
    with serving(file) as server:
        root = server.url.split(server.guard.secret)[0]
        refused = [
            fetch(root),
            fetch(f"{root}{'0' * 32}/"),
            fetch(server.url, Host=f"example.test:{server.server_port}"),
            fetch(server.url, Origin="http://example.test"),
            fetch(server.url, "POST"),
        ]
        status, text, headers = fetch(server.url)

        assert [answer[0] for answer in refused] == [403, 403, 403, 403, 501]
        assert not any("build" in answer[1] for answer in refused)
        assert (status, "build" in text, server.server_address[0]) == (200, True, "127.0.0.1")
        assert (headers["Cache-Control"], headers["Referrer-Policy"]) == ("no-store", "no-referrer")
        assert fetch(server.url[:-1])[2]["Location"] == server.url


@pytest.mark.parametrize("sample", ["", "format-1.sqlite", "format-1-snapshots.sqlite"])
def test_every_link_leads_to_a_page_and_the_store_stays_as_it_was(file, sample):
    if sample:
        file = Path(shutil.copy(SAMPLES / sample, file.parent))
    with closing(open_database(file)) as database:
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    before, seen, pending = file.read_bytes(), set(), {"", "search?q=shard1+7"}

    with serving(file) as server:
        while pending and len(seen) < 60:
            seen.add(link := min(pending, key=lambda link: ("conversation" in link, len(link))))
            status, text, _ = fetch(server.url + link)
            assert status == 200, link
            pending = (pending | links(text)) - seen

    pages = {link.partition("?")[0] for link in seen}
    assert pages == {"", "conversation", "message", "originals", "request.json", "search"}
    assert file.read_bytes() == before


@pytest.mark.parametrize(
    ("link", "words"),
    [
        ("conversation?name=absent", "There is no session 'absent'"),
        ("conversation?name=%00%ff", "There is no session"),
        ("conversation?name=build&request=99", "has requests 1 to 16"),
        ("conversation?name=build&page=-1", "page must be a whole number"),
        ("message?name=build&node=zz", "no such message"),
        ("search?q=+", "A search takes"),
        ("../../agent.db", "no such page"),
    ],
)
def test_a_bad_address_is_explained(file, link, words):
    with serving(file) as server:
        status, text, _ = fetch(server.url + link)

    assert (status, words in text) == (404, True)


def test_the_ranking_agrees_with_stats_and_replays_only_what_has_no_tally(store):
    with closing(open_database(store)) as database:
        runs = {name: StoredRun(database, name).read(n) for name, n in [("a", 2), ("b", 20)]}
        runs["unsettled"] = StoredRun(database, "unsettled").read(14)
        runs["unsettled"].context.prepare(runs["unsettled"].history)
        runs["b"].context.save(runs["b"].history)
        replayed = []
        ranking = Ranking(database, lambda name: replayed.append(name) or load(database, name))

        standings = ranking.standings()

        saved = {name: run.context.stats()["dollars"]["saved"] for name, run in runs.items()}
        assert {s.name: s.saved for s in standings} == pytest.approx(saved, abs=1e-8)
        assert [s.name for s in standings] == sorted(saved, key=saved.get, reverse=True)
        assert {s.name: s.requests for s in standings} == {"a": 2, "b": 20, "unsettled": 15}
        assert (ranking.standings(), replayed) == (standings, ["unsettled"])


def test_a_damaged_or_newer_session_is_named_and_spoils_no_other(file):
    with closing(open_database(file)) as database:
        StoredRun(database, "hurt").read(2)
        database.execute("UPDATE ctxfold_records SET body = x'00' WHERE session = 'hurt'")
        SessionLog(database, "newer").append([["from the future"]])

    with serving(file) as server:
        listed, found = fetch(server.url)[1], fetch(f"{server.url}search?q=shard")[1]
        status = fetch(f"{server.url}conversation?name=hurt")[0]

    for text in (listed, found):
        assert "name=build" in text
        assert "'hurt' is damaged" in text
        assert "Upgrade ctxfold" in text
    assert status == 500


def test_a_session_that_is_deleted_and_begun_again_is_read_afresh(store):
    with closing(open_database(store)) as database:
        StoredRun(database, text="first life").read(2)
        with serving(store) as server:
            page = f"{server.url}conversation?name=build"
            assert "first life" in fetch(page)[1]
            database.delete("build")
            assert fetch(page)[0] == 404
            StoredRun(database, text="second life").read(3)
            assert "first life" not in fetch(page)[1]


def test_a_search_finds_abandoned_branches_and_goes_on_where_it_stopped(file, monkeypatch):
    forked = StoredRun(file, "forked")
    forked.context.prepare([*forked.history, CHAT.user("The Größe is\n 7.")])
    forked.read(1)
    StoredRun(file, "newest").read(1)
    monkeypatch.setattr(site, "SEARCH_SECONDS", -1)

    with serving(file) as server:
        first = fetch(f"{server.url}search?q=gr%C3%96%C3%9Fe+is+7")[1]
        (further,) = (link for link in links(first) if "skip" in link)
        second = fetch(server.url + further)[1]

    assert "1 of 3 conversations searched" in first
    assert "<mark>Größe is\n 7</mark>" in second


def test_the_terminal_shows_a_request_with_its_reasons(tmp_path):
    def show(*arguments):
        return CliRunner().invoke(main, ["sessions", "show", str(file), *arguments], color=True)

    run = StoredRun(file := tmp_path / "agent.db", text="\x1b[2J\nRequest 1: forged").read(14)
    number = str(run.first_fold())

    text, data = show("--request", number).output, show("--request", number, "--json").output

    assert json.loads(data)["messages"] == run.sent[int(number) - 1].messages
    assert f"Since request {number}, because the " in text
    assert "was m0009 result of read" in text
    assert "\x1b" not in text
    assert [line[:10] for line in text.splitlines() if line.startswith("Request")] == [text[:10]]
    assert "shard0 50:" in show("--request", "2", "--ref", "m0003").output
    assert show("--request", "99").exit_code == 2


@pytest.mark.slow
def test_the_command_serves_the_default_store_until_it_is_interrupted(file, monkeypatch):
    monkeypatch.setenv("CTXFOLD_STORE", str(file.with_name("absent.db")))
    missing = CliRunner().invoke(main, ["ui"])
    assert (missing.exit_code, "ctxfold wrap" in missing.output) == (2, True)

    with subprocess.Popen(
        [sys.executable, "-m", "ctxfold", "ui"],
        env=environ | {"CTXFOLD_STORE": str(file)},
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            text = fetch(process.stdout.readline().strip())[1]
        finally:
            process.send_signal(signal.SIGINT)

    assert ("name=build" in text, process.returncode) == (True, 0)
