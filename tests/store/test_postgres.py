"""What is particular to PostgreSQL. The tests of every store run on it too."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ctxfold import Context, ContextError, Profile
from ctxfold.store import SessionLog, open_database

psycopg = pytest.importorskip("psycopg")
postgres = pytest.importorskip("ctxfold.store.postgres")
pytestmark = pytest.mark.slow
SMALL = Profile(window=4_000)


def said(*texts):
    roles = ("user", "assistant")
    return [{"role": roles[index % 2], "content": text} for index, text in enumerate(texts)]


def sql(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def test_a_dropped_connection_is_replaced(postgres_url):
    with Context(postgres_url, session="s", model=SMALL) as context:
        context.save(said("one"))
        ended = sql(
            postgres_url,
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
            "WHERE application_name = 'ctxfold' AND datname = current_database()",
        )
        context.save(said("one", "two"))

    assert ended == [(True,)]
    with Context(postgres_url, session="s", model=SMALL) as context:
        assert context.history() == said("one", "two")


def test_a_step_waits_for_a_server_that_restarts(postgres_server, postgres_url):
    with Context(postgres_url, session="s", model=SMALL) as context:
        context.save(said("one"))
        postgres_server.crash()
        restart = threading.Timer(0.2, postgres_server.start)
        restart.start()
        request = context.prepare(said("one", "two", "three"))
        restart.join()

        assert request.messages == context.history() == said("one", "two", "three")


def test_a_server_that_stays_down_is_storage_failed(postgres_server, postgres_url, monkeypatch):
    with Context(postgres_url, session="s", model=SMALL) as context:
        context.save(said("one"))
        postgres_server.crash()
        try:
            with monkeypatch.context() as patch, pytest.raises(ContextError) as failure:
                patch.setattr(postgres, "RECONNECT_SECONDS", 0.1)
                context.prepare(said("one", "two", "three"))
        finally:
            postgres_server.start()

        assert failure.value.code == "storage_failed"
        assert context.history() == said("one")
        assert context.prepare(said("one", "two", "three")).messages == said("one", "two", "three")


def test_workers_that_race_send_the_winners_summary(postgres_url):
    history = said(*(f"Turn {turn}. " + "word " * 80 * (turn % 2) for turn in range(41)))
    both_asked = threading.Barrier(2, timeout=20)

    def work(name):
        def summarize(request):
            both_asked.wait()
            return f"The summary by {name}."

        profile = Profile(window=2_000)
        with Context(
            postgres_url, session="s", model=profile, strategy="summary", summarize=summarize
        ) as c:
            return c.prepare(history).messages

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(work, ["Ann", "Bob"])

    assert first == second
    assert str(first).count("The summary by") == 1


def test_workers_may_create_the_tables_at_once(postgres_url):
    with ThreadPoolExecutor(6) as pool:
        for database in pool.map(open_database, [postgres_url] * 6):
            database.close()

    assert sql(postgres_url, "SELECT version FROM ctxfold_format") == [(2,)]


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_forked_worker_has_its_own_connections(postgres_url):
    database = open_database(postgres_url)
    backend = database.execute("SELECT pg_backend_pid()")

    def work():
        assert database.execute("SELECT pg_backend_pid()") != backend
        SessionLog(database, "child").append(["written"])
        database.close()

    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join()

    assert child.exitcode == 0
    assert database.execute("SELECT pg_backend_pid()") == backend
    assert list(SessionLog(database, "child").unread()) == ["written"]
    database.close()


def test_a_newer_format_is_refused(postgres_url):
    open_database(postgres_url).close()
    sql(postgres_url, "UPDATE ctxfold_format SET version = 99")

    with pytest.raises(ContextError, match="format 99"):
        open_database(postgres_url)


def test_reading_creates_no_tables(postgres_url):
    with pytest.raises(ContextError, match="There is no store"):
        open_database(postgres_url, create=False)

    assert sql(postgres_url, "SELECT to_regclass('ctxfold_records')") == [(None,)]


@pytest.mark.parametrize(
    ("tail", "code"),
    [
        (":hunter2@127.0.0.1:{port}/absent", "storage_failed"),
        ("@127.0.0.1:{port}/absent?password=hunter2", "storage_failed"),
        (":hunter2%zz@127.0.0.1:{port}/absent", "invalid_input"),
        (":x@hunter2@127.0.0.1:{port}/absent", "invalid_input"),
        (":hunter2@127.0.0.1:{port}/absent?colour=red", "invalid_input"),
    ],
)
def test_no_error_shows_the_password(postgres_server, tail, code):
    with pytest.raises(ContextError) as failure:
        open_database("postgresql://ctxfold" + tail.format(port=postgres_server.port))

    assert failure.value.code == code
    assert "hunter2" not in f"{failure.value} {failure.value.__cause__}"
