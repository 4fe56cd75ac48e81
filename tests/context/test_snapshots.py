"""A session that is reopened from a snapshot is the one that a whole replay gives."""

import gc
from dataclasses import fields

import pytest
from support.contexts import open_context
from support.dialects import CHAT, DIALECTS, reading_session
from support.generated_runs import Run

from ctxfold.context import view
from ctxfold.context.bulk import in_bulk
from ctxfold.context.inspection import load
from ctxfold.context.path import Path
from ctxfold.context.transcript import Transcript
from ctxfold.core.items import Item, Unit
from ctxfold.core.surface import Surface
from ctxfold.engine.engine import Engine
from ctxfold.formats import FORMATS
from ctxfold.store import open_database


def described(value):
    if isinstance(value, Surface | Unit | Item):
        return {field.name: described(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, dict):
        return {key: described(child) for key, child in value.items() if child != 0}
    if isinstance(value, str) or not hasattr(value, "__iter__"):
        return value
    return [described(child) for child in value]


def opened(database, format, *, whole):
    session = load(database, "default")
    session.snapshot = None if whole else session.snapshot
    found = Path(session, FORMATS[format]).view
    found.refresh()
    return found


class Restarted(Run):
    """Every other request comes from a new process, and is checked against a whole replay."""

    thawed = 0

    def _ask(self):
        if len(self.exchanges) % 2:
            short, whole = (opened(self.database, self.format, whole=w) for w in (False, True))
            self.thawed += isinstance(short.surface.transcript, Transcript)
            assert described(short.surface) == described(whole.surface)
            assert (short.marked, short.outdated) == (whole.marked, whole.outdated)
            self.context = self.open()
        return super()._ask()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("strategy", ["auto", "dcp", "summary", "reset"])
@pytest.mark.parametrize("format", DIALECTS)
def test_generated_runs_are_the_same_with_snapshots(format, strategy, seed, monkeypatch):
    expected = Restarted(format, strategy, seed).play(steps=30)
    monkeypatch.setattr(view, "SNAPSHOT_EVERY", 4)

    run = Restarted(format, strategy, seed).play(steps=30)

    assert run.thawed or len(run.exchanges) < 10
    assert [e.request for e in run.exchanges] == [e.request for e in expected.exchanges]


@pytest.fixture
def long_session():
    history, database = reading_session(steps=600, lines=20), open_database(":memory:")
    context = open_context(store=database)
    for end in (201, 601, len(history)):
        request = context.prepare(history[:end])
    return database, history, request


def test_reopening_a_long_session_reads_few_of_its_messages(long_session, monkeypatch):
    database, history, request = long_session
    read, seen = FORMATS["openai"].read, []
    monkeypatch.setattr(FORMATS["openai"], "read", lambda m: seen.append(m) or read(m))

    assert open_context(store=database).prepare(history).messages == request.messages
    assert len(seen) < len(history) - 500


def test_what_a_snapshot_skips_can_be_recalled_and_restored(long_session):
    database, history, request = long_session
    context = open_context(store=database)
    assert history[4] not in request.messages

    assert context.recall("m0005") == history[4]["content"]
    context.restore("m0005")

    assert history[4] in context.prepare(history).messages


def test_a_change_before_the_snapshot_is_seen(long_session):
    database, history, _ = long_session
    context = open_context(store=database)

    request = context.prepare([CHAT.user("Another task."), *history[1:]])

    assert request.messages[0] == CHAT.user("Another task.")
    assert context.recall("m0001") == "Another task."


def test_a_snapshot_of_an_unknown_layout_is_ignored(long_session):
    database, history, request = long_session
    load(database, "default").log.append([], b"\x7f from a later version")

    assert open_context(store=database).prepare(history).messages == request.messages


def test_a_context_that_is_dropped_is_freed_at_once(long_session):
    """A server drops conversations all the time, and their text must not wait for a collection."""
    database, history, _ = long_session
    gc.collect()
    with in_bulk():
        context = open_context(store=database)
        context.prepare([*history, CHAT.user("Go on.")]).record(None)
        context.restore("m0005")
        del context

        assert not [left for left in gc.get_objects(0) if isinstance(left, Item | Engine)]
