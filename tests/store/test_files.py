"""What the world does to a store: forks, full disks, read-only folders and mistaken locations."""

import ctypes
import os
import random
import shutil
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from support.contexts import fails_with

from ctxfold import ContextError
from ctxfold.store import SessionLog, open_database

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's forks and rights")
REFUSED = 3


def events(store, session):
    with closing(open_database(store, create=False)) as database:
        return list(SessionLog(database, session).unread())


def add(database, session, *values):
    log = SessionLog(database, session)
    list(log.unread())
    for value in values:
        log.append([value])


def in_child(work, fork=os.fork):
    """Fork now. The function that this returns lets the child work, and gives its exit status."""
    wait, go = os.pipe()
    if not (child := fork()):
        status = 1
        try:
            os.close(go)
            os.read(wait, 1)
            work()
            status = 0
        except ContextError:
            status = REFUSED
        finally:
            os._exit(status)
    os.close(wait)

    def finish():
        os.close(go)
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

    return finish


@pytest.fixture
def file(tmp_path):
    return tmp_path / "a?b#c%20" / "agent.db"


@pytest.mark.parametrize("reopens", [False, True], ids=["inherited store", "the child's own"])
class TestFork:
    def outlive_the_parents_store(self, file, reopens, fork):
        inherited = open_database(file)
        add(inherited, "child", 0)
        finish = in_child(
            lambda: add(open_database(file) if reopens else inherited, "child", 1, 2), fork
        )
        add(inherited, "parent", 0)
        inherited.close()
        with closing(open_database(file)) as database:
            add(database, "parent", 1)
            status = finish()
        assert events(file, "parent") == [0, 1]
        return status, events(file, "child")

    def test_a_childs_writes_are_kept(self, file, reopens):
        assert self.outlive_the_parents_store(file, reopens, os.fork) == (0, [0, 1, 2])

    def test_they_are_refused_after_a_fork_that_python_was_not_told_of(self, file, reopens):
        fork = ctypes.PyDLL(None).fork
        assert self.outlive_the_parents_store(file, reopens, fork) == (REFUSED, [0])


def test_a_store_that_was_only_opened_is_safe_in_any_fork(file):
    database = open_database(file)

    assert in_child(lambda: add(database, "s", 1), ctypes.PyDLL(None).fork)() == 0
    assert events(file, "s") == [1]


def test_a_fork_amid_another_threads_writes_blocks_nobody(file):
    database = open_database(file)
    writer = threading.Thread(target=add, args=(database, "thread", *range(200)))
    writer.start()
    statuses = [in_child(lambda n=n: add(database, "children", n))() for n in range(5)]
    writer.join()

    assert statuses == [0] * 5
    assert (events(file, "children"), events(file, "thread")) == ([*range(5)], [*range(200)])


def test_a_store_stays_itself_through_a_fork_and_a_change_of_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    databases = [open_database("agent.db"), open_database(":memory:")]
    for database in databases:
        add(database, "s", 1)
    monkeypatch.chdir("/")

    assert in_child(lambda: None)() == 0
    assert [database.sessions() for database in databases] == [["s"], ["s"]]


@pytest.mark.parametrize("suffix", ["", "-wal"])
def test_a_write_to_a_removed_file_is_not_acknowledged(file, suffix):
    with closing(open_database(file)) as database:
        add(database, "s", 1)
        Path(f"{file}{suffix}").unlink()
        with fails_with("storage_failed", "removed while it was open"):
            add(database, "s", 2)


def sessions(*arguments, before=None):
    command = [sys.executable, "-m", "ctxfold", "sessions", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, preexec_fn=before)


@pytest.mark.slow
@pytest.mark.parametrize(
    "again", [("delete", "private", "--yes"), ("prune", "--older-than", "9d", "--yes")], ids=min
)
def test_a_delete_that_ran_out_of_disk_is_finished_by_the_next(file, again):
    import resource

    def is_in_files():
        return any(secret[9_000:9_040] in path.read_bytes() for path in file.parent.iterdir())

    secret = random.Random(1).randbytes(20_000)
    with closing(open_database(file)) as database:
        add(database, "other", random.Random(2).randbytes(3_000_000))
        add(database, "private", secret)

    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))

    full = sessions("delete", file, "private", "--yes", before=fill_disk)
    assert (full.returncode, is_in_files()) == (1, True)
    assert "delete again" in full.stderr

    assert sessions(again[0], file, *again[1:]).returncode == 0
    assert not is_in_files()
    assert len(events(file, "other")) == 1
    assert sessions("delete", file, "private", "--yes").returncode == 2


def obey_modes():
    """Make this process heed file modes, even as root, by giving up its capabilities."""
    header, no_capabilities = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
    assert ctypes.CDLL(None).capset(header, no_capabilities) == 0


@contextmanager
def read_only(*paths):
    for path in paths:
        path.chmod(0o500)
    try:
        yield
    finally:
        for path in paths:
            path.chmod(0o700)


@pytest.mark.parametrize("locked", ["folder", "files", "both"])
@pytest.mark.parametrize("copied", [[], ["-wal"], ["-wal", "-shm"]], ids=str)
def test_a_read_only_backup_is_read_whole_and_left_as_it_was(file, tmp_path, copied, locked):
    (folder := tmp_path / "backup").mkdir()
    with closing(open_database(file)) as database:
        add(database, "s", 1, 2)
        for suffix in copied and ["", *copied]:
            shutil.copy(f"{file}{suffix}", folder)
    if not copied:
        shutil.copy(file, folder)
    before = {path: path.read_bytes() for path in folder.iterdir()}
    paths = {"folder": [folder], "files": [*before], "both": [folder, *before]}[locked]

    def read():
        obey_modes()
        assert events(folder / file.name, "s") == [1, 2]
        with fails_with("storage_failed", "read-only"):
            add(open_database(folder / file.name), "s", 3)

    with read_only(*paths):
        assert in_child(read)() == 0
    after = {path: path.read_bytes() for path in folder.iterdir()}
    assert [path.name for path in before | after if before.get(path) != after.get(path)] in (
        [],
        ["agent.db-shm"],  # an index, which holds no records
    )


def test_a_store_that_was_read_only_takes_writes_once_it_is_not(file):
    with closing(open_database(file)) as database:
        add(database, "s", 1)

    def work():
        obey_modes()
        with read_only(file, file.parent):
            database = open_database(file)
            assert database.sessions() == ["s"]
        add(database, "s", 2)

    assert in_child(work)() == 0
    assert events(file, "s") == [1, 2]


@pytest.mark.parametrize("kind", [str, Path])
@pytest.mark.parametrize(
    "location",
    [
        "host=127.0.0.1 port=9 password=hunter2",
        " user = agent\tpassword = 'hunter2 x'",
        "dbname=agents",
        "Server=127.0.0.1;User Id=agent;Password=hunter2",
        "postgresql+psycopg://agent:hunter2@127.0.0.1:9/agents",
        '"postgresql://127.0.0.1:9/agents?password=hunter2"',
        "postgresql:/agent:hunter2@127.0.0.1:9/agents",
        "jdbc:postgresql://127.0.0.1:9/agents?password=hunter2",
        "mysql://agent:hunter2@127.0.0.1:9/agents",
        "agent:hunter2@127.0.0.1:9/agents",
        "sqlite:///agent.db",
        "file:agent.db?mode=memory",
    ],
)
def test_a_connection_string_never_becomes_a_file(location, kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    with pytest.raises(ContextError, match="postgresql://user") as failure:
        open_database(kind(location))

    assert (failure.value.code, list(tmp_path.iterdir())) == ("invalid_input", [])
    assert "hunter2" not in str(failure.value)


@pytest.mark.parametrize(
    "name", ["user=42/a.db", "ann@example.com.db", "10:30 run.db", "./host=a port=1", "files/a.db"]
)
def test_an_odd_file_name_is_still_a_file(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    open_database(name).close()

    with closing(sqlite3.connect(tmp_path / name)) as connection:
        assert connection.execute("PRAGMA user_version").fetchone() == (2,)
