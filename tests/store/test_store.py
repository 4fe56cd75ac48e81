"""The store's guarantees, on every backend where they apply."""

import os
import random
import shutil
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from support.contexts import Summariser, compress, cut, fails_with, open_context
from support.dialects import CHAT, DIALECTS, reading_session, rows
from support.format_one import HISTORY, open_sample
from support.store_writer import history_of, open_writer, write

from ctxfold.store import open_database

KILLS = int(os.environ.get("CTXFOLD_KILLS", "6"))
TESTS = Path(__file__).parents[1]


def start_writer(*arguments):
    command = [sys.executable, "-m", "support.store_writer", *arguments]
    return subprocess.Popen(command, cwd=TESTS, stdout=subprocess.PIPE, text=True)


def in_threads(count, work):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(work, range(count)))


def test_every_value_comes_back_exactly(store):
    odd = {
        "n": [2**70, -(2**70), 0.1, True, None],
        "": {},
        "raw": b"\xff",
        "text": "\0\ud83d界\r\n",
    }
    history = [CHAT.system("S"), CHAT.user("\udc80") | {"extra": odd}]
    with open_context(store=store) as context:
        context.save(history)
    with open_context(store=store) as context:
        assert repr(context.history()) == repr(history)


def test_a_cold_reopen_equals_the_live_state(store, dialect):
    history = reading_session(dialect, steps=12)
    with open_context(dialect, 6_000, store, summarize=Summariser()) as live:
        live.prepare(history[:9]).record({"prompt_tokens": 4_500})
        compress(live)
        sent = cut(live, history).messages
        with open_context(dialect, 6_000, store) as cold:
            assert cold.stats() == live.stats()
            assert cold.prepare(cold.history()).messages == sent


def test_one_session_cannot_reach_anothers(store):
    with open_context(store=store, session="theirs", strategy="reset") as theirs:
        theirs.save([CHAT.user("Go."), *CHAT.step("c9", "read", {}, "token hunter2")])
        theirs.run_tool("notes", {"action": "write", "text": "hunter2"})
    for name in ("mine", "Theirs", "theirs ", "%", "' OR 1=1 --"):
        with open_context(store=store, session=name, strategy="reset") as mine:
            assert mine.history() == []
            mine.save([CHAT.user("Go.")])
            assert mine.search("hunter2") == []
            assert all("Refused" in mine.run_tool("recall", {"ref": r}) for r in ("m0003", "c9"))
            assert "hunter2" not in mine.run_tool("notes", {"action": "read"})


def test_a_session_keeps_its_format(store):
    with open_context(store=store) as context:
        context.save([CHAT.user("Hi.")])
    with fails_with("invalid_input", "format='openai'"):
        open_context(DIALECTS["anthropic"], store=store)


class TestSharing:
    def test_killed_writers_lose_nothing_that_was_acknowledged(self, store):
        """CTXFOLD_KILLS=100 gives the long form."""
        pause = random.Random(1)
        for _ in range(KILLS // 2):
            writers = {name: start_writer(store, name) for name in ("a", "b")}
            first_lines = {name: writer.stdout.readline() for name, writer in writers.items()}
            time.sleep(pause.random() / 20)
            for name, writer in writers.items():
                writer.kill()
                acknowledged = int((first_lines[name] + writer.stdout.read()).split()[-1])
                writer.communicate()
                with open_writer(store, name) as context:
                    history = context.history()
                assert len(history) >= acknowledged
                assert history == history_of(name, len(history))

    def test_processes_and_threads_create_and_share_one_store(self, store):
        processes = [start_writer(store, name, "12") for name in ("p0", "p1")]
        in_threads(4, lambda n: write(store, f"t{n}", 12))
        for process in processes:
            process.communicate()
            assert process.returncode == 0
        for name in ("p0", "p1", "t0", "t1", "t2", "t3"):
            with open_writer(store, name) as context:
                assert context.history() == history_of(name, 25)

    @pytest.mark.parametrize("shared", [True, False], ids=["one context", "a context each"])
    def test_forks_of_one_session_each_get_their_own_view(self, store, shared):
        def work(n):
            context, history = contexts[0 if shared else n], history_of(f"fork{n}-", 25)
            for end in range(1, 26, 2):
                shown = CHAT.text(context.prepare(history[:end]).messages)
                assert shown.count("fork") == shown.count(f"fork{n}-") > 0

        contexts = [open_writer(store, "one") for _ in range(4)]
        in_threads(4, work)
        usage = contexts[0].stats()["usage"]
        assert usage["estimated"]["requests"] - usage["summary_requests"] == 4 * 13
        assert all(transition["closed"] for transition in contexts[1].stats()["transitions"])
        for context in contexts:
            context.close()

    def test_equal_writes_of_several_workers_all_count(self, store):
        def work(n):
            with open_context(store=store, strategy="reset") as context:
                for _ in range(10):
                    context.run_tool("notes", {"action": "append", "text": "x"})

        in_threads(4, work)
        with open_context(store=store, strategy="reset") as context:
            assert context.run_tool("notes", {"action": "read"}) == "x" * 40

    def test_two_workers_that_summarise_at_once_send_the_same_request(self, store):
        both_asked = threading.Barrier(2, timeout=20)

        def work(n):
            def summarise(request):
                both_asked.wait()
                return f"Summary by worker {n}."

            options = {"strategy": "summary", "summarize": summarise}
            with open_context(window=8_000, store=store, **options) as context:
                return context.prepare(reading_session()).messages

        first, second = in_threads(2, work)
        assert first == second

    def test_a_session_deleted_during_a_summary_starts_again_whole(self, store):
        def summarise(request):
            if not deletions:
                with closing(open_database(store)) as database:
                    deletions.append(database.delete("default"))
            return "Done."

        deletions, history = [], reading_session()
        options = {"window": 8_000, "store": store, "strategy": "summary"}
        with open_context(summarize=summarise, **options) as context:
            context.save(history[:5])
            sent = context.prepare(history).messages
        with open_context(**options) as context:
            assert context.history() == history
            assert context.prepare(history).messages == sent


class TestDamage:
    @pytest.mark.parametrize(
        ("statement", "values", "named"),
        [
            ("UPDATE ctxfold_records SET body = ?", [b"rot"], "record 2 does not match"),
            ("UPDATE ctxfold_records SET digest = ?", [b"rot"], "record 2 does not match"),
            ("DELETE FROM ctxfold_records", [], "record 2 is missing"),
        ],
    )
    def test_inner_damage_is_refused_by_name(self, store, statement, values, named):
        write(store, "hurt", 3)
        write(store, "sound", 3)
        with closing(open_database(store)) as database:
            database.execute(f"{statement} WHERE session = 'hurt' AND seq = 2", values)
        with fails_with("storage_failed", f"'hurt' is damaged: {named}"):
            open_writer(store, "hurt")
        with open_writer(store, "sound") as context:
            assert context.history() == history_of("sound", 7)

    def test_a_changed_byte_never_gives_other_messages(self, tmp_path):
        write(tmp_path / "sound.db", "s", 4)
        sound, refused = (tmp_path / "sound.db").read_bytes(), 0
        used = [offset for offset, byte in enumerate(sound) if byte]
        for offset in random.Random(2).sample(used, 40):
            file = tmp_path / f"{offset}.db"
            file.write_bytes(sound[:offset] + bytes([sound[offset] ^ 4]) + sound[offset + 1 :])
            try:
                with open_writer(file, "s") as context:
                    history = context.history()
            except Exception as error:
                assert error.code == "storage_failed"
                refused += 1
            else:
                assert history == history_of("s", len(history))
        assert refused > 20


class TestSQLiteFile:
    def test_a_full_disk_commits_nothing_and_the_run_goes_on_once_there_is_room(self, tmp_path):
        database, history = open_database(tmp_path / "agent.db"), reading_session(steps=1)
        longer = history + CHAT.step("c", "read", {}, random.Random(3).randbytes(50_000).hex())
        context = open_context(store=database)
        context.prepare(history)
        before = context.stats()
        database.execute("PRAGMA max_page_count = 1")  # SQLite's own way to run out of disk
        for call in (context.prepare, context.save):
            with fails_with("storage_failed", "disk is full"):
                call(longer)
            assert (context.history(), context.stats()) == (history, before)
        database.execute("PRAGMA max_page_count = 100000")
        context.prepare(longer)
        assert open_context(store=tmp_path / "agent.db").history() == longer

    @pytest.mark.parametrize("kind", ["newer", "foreign", "text"])
    def test_a_file_that_is_not_ours_to_write_is_refused_untouched(self, kind, tmp_path):
        file = tmp_path / "agent.db"
        if kind == "text":
            file.write_text(rows("diary", 50))
        else:
            if kind == "newer":
                write(file, "s", 1)
            with closing(sqlite3.connect(file)) as connection:
                connection.executescript("PRAGMA user_version = 3; CREATE TABLE later (x)")
        before = file.read_bytes()
        cause = {"newer": "format 3", "foreign": "not a ctxfold store", "text": "not a database"}
        with fails_with("storage_failed", cause[kind]):
            open_context(store=file)
        assert (list(tmp_path.iterdir()), file.read_bytes()) == ([file], before)

    def test_a_folder_or_a_closed_store_is_a_storage_failure(self, tmp_path):
        with fails_with("storage_failed"):
            open_context(store=tmp_path)
        with open_context() as context:
            pass
        with fails_with("storage_failed", "closed"):
            context.prepare([])

    @pytest.mark.skipif(os.name != "posix", reason="file modes")
    def test_only_its_owner_can_read_it(self, tmp_path):
        with open_context(store=tmp_path / "new folder" / "agent.db") as context:
            context.save([CHAT.user("Hi.")])
            assert {file.stat().st_mode & 0o777 for file in tmp_path.glob("*/*")} == {0o600}

    @pytest.mark.parametrize("name", ["format-1.sqlite", "format-1-snapshots.sqlite"])
    def test_a_store_in_format_1_still_opens(self, name, tmp_path):
        """Each file is what `python -m support.format_one` wrote in the version that added it."""
        file = shutil.copy(TESTS / "store" / "data" / name, tmp_path)
        with open_sample(file) as context:
            assert context.history() == HISTORY
            assert context.stats()["blocks"] == {"b1": "consumed", "b2": "active"}
            assert context.stats()["usage"]["billed"]["requests"] == 2
            assert "Shards 0 and 1 are clean." in context.recall("b1")
            messages = context.prepare(HISTORY).messages
        assert "Six shards are clean." in CHAT.text(messages)
        assert HISTORY[3] in messages
        assert "shard2 0:" not in CHAT.text(messages)
