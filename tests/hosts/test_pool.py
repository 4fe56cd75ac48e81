"""What the adapters share: their options, and the bound on what stays in memory."""

import gc
import logging
import subprocess
import sys

import pytest

from ctxfold import Context, ContextError, Profile, Usage
from ctxfold.formats import FORMATS
from ctxfold.hosts.shared import AgentStep, Conversations, recent
from ctxfold.store import open_database

SMALL = Profile(window=4_000)


def conversations(store=":memory:", **options):
    return Conversations(store, FORMATS["openai"], {"model": SMALL, **options})


def step(pool, name, *texts):
    return AgentStep(pool, name, SMALL, [{"role": "user", "content": text} for text in texts])


def serve(pool, name, *texts):
    with step(pool, name, *texts) as one:
        one.send(list)


def open_contexts(prefix):
    gc.collect()
    found = (value for value in gc.get_objects() if type(value) is Context)
    return sorted(context.session for context in found if context.session.startswith(prefix))


def test_only_recent_conversations_stay_in_memory_and_the_others_come_back():
    pool = conversations(keep_open=3)
    for number in range(20):
        serve(pool, f"user-{number:02}", f"I am {number}.")

    assert open_contexts("user-") == ["user-17", "user-18", "user-19"]
    assert pool.open("user-00").recall("m0001") == "I am 0."


def test_long_conversations_leave_memory_sooner(monkeypatch):
    monkeypatch.setattr(recent, "MOST_MESSAGES", 10)
    pool = conversations()
    for name, length in (("long-a", 4), ("long-b", 4), ("long-c", 4)):
        serve(pool, name, *map(str, range(length)))
    assert open_contexts("long-") == ["long-b", "long-c"]

    serve(pool, "long-d", *map(str, range(30)))
    assert open_contexts("long-") == ["long-d"]


def test_a_tool_sees_its_own_step_when_a_fork_has_gone_further():
    pool = conversations()
    behind = step(pool, "shared", "Start.")
    behind.send(list)
    behind.finish(None)
    serve(pool, "shared", "Start.", "A confidential word.")

    assert behind.run_tool("search_history", {"query": "confidential"}).startswith("Nothing")


def test_a_reply_outlives_a_store_that_fails(caplog):
    database = open_database(":memory:")
    one = step(conversations(database), "review", "My private text.")
    one.send(list)
    database.close()
    with caplog.at_level(logging.WARNING, "ctxfold"):
        one.finish(Usage(prompt=10))

    assert caplog.messages == ["review: a reply was not recorded (storage_failed)."]


def test_a_deleted_conversation_is_gone_from_memory_too():
    pool = conversations()
    serve(pool, "leaving", "Forget me.")
    pool.delete("leaving")

    assert pool.names() == open_contexts("leaving") == []
    with pytest.raises(ContextError, match="has no conversation 'leaving'"):
        pool.open("leaving")


def test_a_session_function_is_asked_each_time():
    pool = conversations(session=iter(["ann", "bob", None]).__next__)

    assert [pool.chosen_name(), pool.chosen_name()] == ["ann", "bob"]
    with pytest.raises(ContextError, match="must return the conversation's name"):
        pool.chosen_name()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"stratgy": "auto"}, "Did you mean strategy"),
        ({"strategy": "best"}, "strategy"),
        ({"model": "my-own"}, "Profile"),
        ({"config": {"colour": 1}}, "colour"),
        ({"keep_open": 0}, "keep_open"),
        ({"session": ""}, "session"),
        ({"summarize": "gpt"}, "summarize"),
    ],
)
def test_a_bad_option_is_refused_before_a_store_is_made(tmp_path, options, cause):
    with pytest.raises(ContextError, match=cause):
        conversations(tmp_path / "context.db", **options)

    assert list(tmp_path.iterdir()) == []


def test_a_missing_framework_names_its_extra():
    code = "import sys; sys.modules['agents'] = None; import ctxfold.hosts.openai_agents"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)

    assert 'pip install ".[openai-agents]"' in done.stderr
