"""When something goes wrong, the agent is no worse off than without the proxy."""

import json
import signal
import threading
from contextlib import closing

import psutil
import pytest
from support.proxy import (
    LONG,
    PATIENCE,
    MadeUpAgent,
    event,
    eventually,
    open_request,
    refusing_writes,
    running_proxy,
)

from ctxfold.proxy import limits, worker_client

CREATED = event("response.created", response={"id": "first"})
OVERFLOW = event("response.failed", response={"error": {"code": "context_length_exceeded"}})
ANSWER = event("response.output_text.delta", delta="Hi") + event("response.completed", response={})


def is_own(received, agent, **fields):
    return received.body == json.dumps(agent.body(**fields)).encode()


def warnings(proxy):
    return " ".join(proxy.report.warnings)


def test_a_refusal_of_our_request_is_followed_by_the_agents_own(proxy, upstream):
    agent = MadeUpAgent(proxy, steps=LONG)
    for _ in range(3):
        upstream.reply({"error": {"message": "messages.1: not allowed"}}, 400)
        upstream.reply(b"{ }")
    upstream.reply(b"{ }")

    answers = [agent.send() for _ in range(4)]

    assert {(answer.status, answer.body) for answer in answers} == {(200, b"{ }")}
    assert [is_own(sent, agent) for sent in upstream.received] == [False, True] * 3 + [True]
    assert "the provider refused" in warnings(proxy) and "Stopped folding" in warnings(proxy)


def test_a_request_that_is_refused_either_way_gets_the_error_for_the_agents_own(proxy, upstream):
    upstream.reply(b"about ours", 400)
    upstream.reply(b"about its own", 422)

    answer = MadeUpAgent(proxy, steps=LONG).send()

    assert (answer.status, answer.body) == (422, b"about its own")
    assert not proxy.report.warnings


def test_a_gateway_that_keeps_failing_on_our_request_gets_the_agents_own(proxy, upstream):
    agent = MadeUpAgent(proxy, steps=LONG)
    for status in (500, 500, 500, 200):
        upstream.reply({}, status)

    assert [agent.send().status for _ in range(3)] == [500, 500, 200]
    assert is_own(upstream.received[-1], agent)


def test_an_overflow_is_mended_before_the_agent_sees_it(proxy, upstream):
    upstream.reply({"error": {"message": "prompt is too long"}}, 400)
    upstream.reply(b"{ }")

    answer = MadeUpAgent(proxy, steps=LONG).send()

    assert (answer.status, answer.body) == (200, b"{ }")
    assert len(upstream.received[1].body) < len(upstream.received[0].body)


def test_an_overflow_that_cannot_be_mended_is_relayed_word_for_word(proxy, upstream):
    agent, error = MadeUpAgent(proxy, steps=LONG), b'{"error": {"message":  "prompt is too long"}}'
    for _ in range(20):
        upstream.reply(error, 400)

    assert agent.send()[::2] == (400, error)
    assert not any(is_own(sent, agent) for sent in upstream.received)


def test_an_overflow_within_a_stream_that_has_not_begun_leaves_no_trace(proxy, upstream):
    second = event("response.created", response={"id": "second"}) + ANSWER
    upstream.stream(CREATED + OVERFLOW)
    upstream.stream(second)

    assert MadeUpAgent(proxy, "responses", LONG).send(stream=True).body == second


@pytest.mark.parametrize("retry_works", [True, False])
def test_an_overflow_after_the_first_event_is_mended_in_the_same_stream(
    proxy, upstream, retry_works
):
    has_arrived, again = threading.Event(), event("response.created", response={"id": "second"})
    upstream.stream(
        CREATED, lambda client: has_arrived.wait(PATIENCE), OVERFLOW[:30], OVERFLOW[30:]
    )
    if retry_works:
        upstream.stream(again[:9], again[9:] + ANSWER[:9], ANSWER[9:])
    else:
        upstream.reply({}, 503)
        upstream.reply({}, 503)

    agent = MadeUpAgent(proxy, "responses", LONG)
    with closing(open_request(*agent.request(stream=True))) as connection:
        response = connection.getresponse()
        assert response.read1() == CREATED
        has_arrived.set()

        assert response.read() == (ANSWER if retry_works else OVERFLOW)


def test_a_busy_provider_within_a_stream_is_relayed_and_not_retried(proxy, upstream):
    busy = CREATED + event("response.failed", response={"error": {"code": "server_is_overloaded"}})
    upstream.stream(busy)

    assert MadeUpAgent(proxy, "responses", LONG).send(stream=True).body == busy
    assert len(upstream.received) == 1


def test_a_store_that_cannot_be_written_costs_only_the_saving(proxy, upstream):
    agent = MadeUpAgent(proxy, steps=LONG)
    for _ in range(3):
        upstream.reply({})
    MadeUpAgent(proxy, steps=1).send()

    with refusing_writes(proxy.store):
        assert agent.send().status == 200
    agent.send()

    assert [is_own(sent, agent) for sent in upstream.received[1:]] == [True, False]
    assert "disk full" in warnings(proxy)


def test_a_store_that_cannot_be_opened_costs_only_the_saving(upstream, tmp_path):
    (tmp_path / "agents.db").write_text("Someone's notes, and no database.")
    upstream.reply({})

    with running_proxy(tmp_path / "agents.db", upstream.url) as proxy:
        agent = MadeUpAgent(proxy, steps=LONG)
        assert agent.send().status == 200

    assert is_own(upstream.received[0], agent)
    assert "agents.db cannot be used" in warnings(proxy)


@pytest.mark.slow
def test_a_worker_that_hangs_is_passed_by_and_then_replaced(upstream, tmp_path, monkeypatch):
    def is_folded():
        upstream.reply({})
        assert agent.send().status == 200
        return not is_own(upstream.received[-1], agent)

    with running_proxy(tmp_path / "hung.db", upstream.url) as proxy:
        agent = MadeUpAgent(proxy, steps=LONG)
        assert is_folded()
        children = psutil.Process().children()
        (worker,) = [child for child in children if str(proxy.store) in child.cmdline()]
        worker.send_signal(signal.SIGSTOP)

        with monkeypatch.context() as patch:
            patch.setattr(limits, "WORKER_SECONDS", 0.1)
            assert not is_folded()
        assert not is_folded()
        assert list(proxy.report.warnings.values()) == [2] and "in time" in warnings(proxy)

        monkeypatch.setattr(worker_client, "_OVERDUE_SECONDS", 0)
        eventually(is_folded)
        assert not worker.is_running()
