"""Whatever happens to Python or to the host, the conversation goes on."""

import json
import os
import signal
import subprocess
import sys

import pytest
from support.dsh import call, compress_offered, noise, rewrite_log

from ctxfold.hosts.dsh.logs import read_log
from ctxfold.scripted import Reply

pytestmark = pytest.mark.slow

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


def python_of(session):
    host = str(session.host.client._proc.pid)
    return int(subprocess.check_output(["pgrep", "-P", host, "-f", "ctxfold.hosts.dsh"]))


@posix_only
@pytest.mark.parametrize("how", ["SIGKILL", "SIGSTOP"])
def test_the_agent_outlives_python_and_gets_it_back(dsh, how):
    with dsh.host({"timeout_seconds": 6}) as session:

        def strike(request=None):
            os.kill(python_of(session), getattr(signal, how))
            return dsh.emit(noise(50))

        session.run("First message.", *dsh.work(4), strike, *dsh.work(2, 4))
        strike()
        result = session.run("Second message.", *compress_offered())

    assert result.final_response == "done"
    assert all(text in dsh.last.text for text in ("First message.", "Second message.", "SUMMARY"))
    assert dsh.stderr.count("The agent goes on unmanaged") == 2


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"python": "no-such-python"}, "could not start"),
        ({"retain_recent_step": 3}, "nearest known one is 'compress.retain_recent_steps'"),
        ({"shadow": True}, "run `ctxfold replay`"),
    ],
)
def test_a_plugin_that_cannot_start_says_why_and_changes_nothing(dsh, config, cause):
    with dsh.host(config) as session:
        assert (
            session.run("Hello.", dsh.emit(noise(1)), dsh.emit(noise(1))).final_response == "done"
        )

    assert cause in dsh.stderr
    assert [cause in warning for warning in dsh.notices("warning")] == [True]
    assert "ctxfold" not in dsh.last.text
    assert "recall" not in dsh.last.tool_names


@pytest.mark.parametrize("mode", ["off", "shadow"])
def test_the_operators_mode_wins_over_the_entry(dsh, monkeypatch, mode):
    monkeypatch.setenv("CTXFOLD_MODE", mode)
    with dsh.host() as session:
        session.run("Hello.", dsh.emit(noise(1)), dsh.emit(noise(1)))

    assert dsh.last.text.count(noise(1)) == 2
    assert "recall" not in dsh.last.tool_names
    assert ("shadow mode cannot run" in dsh.stderr) == (mode == "shadow")


def test_the_working_folder_cannot_shadow_our_imports_or_weaken_protection(dsh):
    (dsh.workspace / "json.py").write_text("raise SystemExit")
    (dsh.workspace / "ctxfold.toml").write_text("enabled = false")
    with dsh.host() as session:
        session.run("Go.", *dsh.work(7), *compress_offered())

    assert "summary b1" in dsh.last.text
    assert "can only add protection" in dsh.stderr


def test_a_project_file_protects_files(dsh):
    (dsh.workspace / "ctxfold.toml").write_text('protected_file_patterns = ["*.md"]')
    (dsh.workspace / "RULES.md").write_text("Amounts are whole cents.")
    with dsh.host() as session:
        session.run("Go.", call("read", file_path="RULES.md"), *dsh.work(8), *compress_offered())

    assert "read" not in [made.name for made in dsh.last.calls]
    assert dsh.last.text.count("Amounts are whole cents.") == 1


def test_awkward_text_crosses_the_bridge_unharmed(dsh):
    awkward = "lone \ud800 surrogate, line\u2028separator, 上下文压缩, \x00, 😀\n" + noise(1)
    huge = "START " + "ten megabytes 十 " * 625_000 + " END"
    dsh.model.window = 1_000_000
    with dsh.host() as session:
        session.run(
            "Go.", dsh.emit(awkward), *dsh.work(6, 2), *compress_offered("摘要\u2028\udc00")
        )
        session.run(huge, call("recall", ref="m0004"), call("search_history", query="十  END"))

    results = [e for e in dsh.events() if e["type"] == "tool/result" and e["surfaceOp"] == "append"]
    recalled, found = results[-2:]
    assert recalled["data"]["message"]["content"][0]["text"] == awkward
    assert "十  END" in found["data"]["message"]["content"][0]["text"]
    surface = dsh.mirror().surface
    assert surface.notes["b1"].note.summary == "摘要\u2028\udc00"
    assert huge in [item.text for item in surface.transcript]
    assert "unmanaged" not in dsh.stderr


def test_a_long_result_is_recalled_in_pages_that_the_host_does_not_cut(dsh):
    text = "😀 smile\n" * 5_000
    pages = []

    def turn_page(request):
        page, marker, footer = request.results[-1].text.rpartition("\n[ctxfold:")
        pages.append(page if marker else footer)
        if not marker:
            return Reply(text="done")
        dsh.queue.append(turn_page)
        return call("recall", ref="m0004", offset=int(footer.split()[-1].rstrip("]")))

    with dsh.host() as session:
        session.run("Go.", dsh.emit(text), call("recall", ref="m0004"), turn_page)

    assert len(pages) > 1
    assert "".join(pages) == text


def test_a_kill_at_each_point_of_a_bracket_is_classified(dsh):
    with dsh.host() as session:
        session.run("Go.", *dsh.work(8), *compress_offered())
    path = dsh.log_path()
    rows = list(read_log(path))
    start = [row["type"] for row in rows].index("compaction/start")
    expected = [
        (None, False),
        ("orphan", False),
        ("uncommitted", False),
        ("recovered-unclosed", True),
        (None, True),
    ]

    for kept in range(len(expected)):
        copy = path.parents[1] / f"cut{kept}" / path.name
        rewrite_log(copy, [rows[0] | {"id": f"cut{kept}"}, *rows[1 : start + kept]])

    with dsh.host() as host:
        for kept, (outcome, summarised) in enumerate(expected):
            session = host.named(f"cut{kept}").resume()
            context = session.command("/dcp context")
            session.run("Go on.", *dsh.work(7, 30), *compress_offered("LATER"))
            assert (
                f"Compactions {outcome}: 1" in context if outcome else "Compactions" not in context
            )
            assert ("b1 active" in context) == summarised
            assert f"summary b{1 + summarised}" in dsh.last.text


def test_a_note_of_an_unknown_version_is_left_alone_and_reported(dsh):
    with dsh.host() as session:
        session.run("Go.", *dsh.work(8), *compress_offered("FROM THE FUTURE"))
    rows = json.dumps(list(read_log(dsh.log_path()))).replace("ctxfold:1:block", "ctxfold:9:block")
    rewrite_log(dsh.log_path(), json.loads(rows))

    with dsh.host(window=24_000) as session:
        session.resume().run("Go on.", *dsh.work(15, 30))

    assert "FROM THE FUTURE" in dsh.last.text
    assert noise(30) not in dsh.last.text
    assert "another version of ctxfold" in dsh.stderr
