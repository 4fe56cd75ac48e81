"""Moving a store to a new format, and pruning it."""

import time
from contextlib import closing

import pytest
from support.contexts import fails_with

from ctxfold.store import SessionLog, idle_sessions, open_database, prune


def set_format(store, version):
    with closing(open_database(store)) as database:
        is_server = "://" in store
        database.execute(
            f"UPDATE ctxfold_format SET version = {version}"
            if is_server
            else f"PRAGMA user_version = {version}"
        )


def format_of(database):
    is_server = "://" in database.label
    statement = "SELECT max(version) FROM ctxfold_format" if is_server else "PRAGMA user_version"
    return database.execute(statement)[0][0]


def test_a_store_of_format_1_is_marked_by_a_write_and_not_by_a_read(store):
    with closing(open_database(store)) as database:
        SessionLog(database, "s").append(["old"])
    set_format(store, 1)

    with closing(open_database(store)) as database:
        log = SessionLog(database, "s")
        assert (list(log.unread()), format_of(database)) == (["old"], 1)
        log.append(["new"])
        assert format_of(database) == 2


def test_a_mark_that_a_newer_version_has_set_meanwhile_is_not_lowered(store):
    set_format(store, 1)
    with closing(open_database(store)) as database:
        set_format(store, 3)
        with fails_with("storage_failed", "Upgrade ctxfold"):
            SessionLog(database, "s").append(["new"])
        assert (format_of(database), database.sessions()) == (3, [])


@pytest.mark.slow
@pytest.mark.parametrize(("rights", "marked"), [("SELECT", 1), ("SELECT, INSERT", 2)])
def test_a_role_that_may_only_select_and_insert_keeps_working(postgres_url, rights, marked):
    set_format(postgres_url, 1)
    role = f"worker_{marked}"
    with closing(open_database(postgres_url)) as owner:
        owner.execute(f"CREATE ROLE {role} LOGIN")
        owner.execute(f"GRANT SELECT, INSERT ON ctxfold_records TO {role}")
        owner.execute(f"GRANT {rights} ON ctxfold_format TO {role}")

    with closing(open_database(postgres_url.replace("ctxfold@", f"{role}@"))) as database:
        SessionLog(database, "s").append(["new"])
        assert (database.sessions(), format_of(database)) == (["s"], marked)


def test_pruning_goes_by_the_last_write_and_spares_what_is_written_meanwhile(store, monkeypatch):
    with closing(open_database(store)) as database:
        logs = {name: SessionLog(database, name) for name in ("damaged", "old", "resumed", "woken")}
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda: 1e9)
            for log in logs.values():
                log.append(["first"])
                log.append(["second"])
        logs["resumed"].append(["third"])
        database.execute("UPDATE ctxfold_records SET body = ? WHERE session = 'damaged'", [b"rot"])

        idle = idle_sessions(database, 3_600)
        logs["woken"].append(["third"])

        assert idle == {"old": 2, "woken": 2}
        assert database.delete_unchanged(idle) == ["old"]
        assert prune(database, 3_600) == []
        assert database.sessions() == ["damaged", "resumed", "woken"]
        assert prune(database, -60) == ["resumed", "woken"]
