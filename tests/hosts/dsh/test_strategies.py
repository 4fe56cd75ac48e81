"""`summary` and `reset` as dsh's compaction, child agents, and the other profiles."""

import json
import re

import pytest
from support.dsh import call, compress_offered, is_summary_request, noise, wait_until

from ctxfold.hosts.dsh.logs import find_logs, read_log
from ctxfold.scripted import HttpError, Reply

pytestmark = pytest.mark.slow

TASK = "Find the batch id, and answer in JSON."
WINDOW = 24_000


def test_summary_acts_under_pressure_and_is_accountsed(dsh):
    dsh.model.window = WINDOW
    with dsh.host({"strategy": "summary"}, window=WINDOW) as session:
        session.run(TASK, *dsh.work(50, lines=40))

    asked = [request for request in dsh.model.requests if is_summary_request(request)]
    assert all(request.status == 200 for request in dsh.model.requests)
    assert asked[0].cached_tokens > 0.7 * asked[0].prompt_tokens
    assert dsh.last.text.count("A SUMMARY by the model.") == dsh.last.text.count(TASK) == 1
    assert not {"recall", "notes", "compress"} & set(dsh.last.tool_names)
    accounts = dsh.mirror().traffic.accounts
    assert accounts.summaries == len(asked)
    assert accounts.billed.prompt_tokens == sum(
        request.prompt_tokens for request in dsh.model.requests
    )


@pytest.mark.parametrize("strategy", ["summary", "reset"])
def test_an_overflow_starts_the_strategys_own_transition(dsh, strategy):
    dsh.model.window = WINDOW
    with dsh.host({"strategy": strategy}) as session:
        assert session.run(TASK, *dsh.work(14)).final_response == "done"

    assert ("A SUMMARY" in dsh.last.text) == (strategy == "summary")
    assert ("context was cleared" in dsh.last.text) == (strategy == "reset")


def test_a_failed_summary_changes_nothing_and_is_told(dsh):
    cut_off = Reply(text="cut o", stop_reason="max_tokens")
    replies = {"empty": Reply(text=" "), "cut": cut_off, "refused": HttpError(400, "scripted")}
    with dsh.host({"strategy": "summary"}) as host:
        for name, reply in replies.items():
            dsh.summarise = lambda request, reply=reply: reply
            session = host.named(name)
            session.run(TASK, *dsh.work(3))
            session.command("/dcp window")
            session.run("And now?")
            assert noise(0) in dsh.last.text

    for name in replies:
        assert "No summary was made" in dsh.notices("warning", name)[0]
        assert not any(event["type"].startswith("compaction/") for event in dsh.events(name))


def test_the_summarisers_backoff_outlives_a_restart(dsh):
    def asked():
        return sum(map(is_summary_request, dsh.model.requests))

    dsh.summarise = lambda request: Reply(text=" ")
    config = {"strategy": "summary", "transition": {"trigger_ratio": 0.1}}
    with dsh.host(config, window=60_000) as session:
        session.run(TASK, *dsh.work(14))
    before, skips = asked(), dsh.mirror().traffic.accounts.backoff.skips_left
    assert skips

    with dsh.host(config, window=60_000) as session:
        session.resume().run("Go on.", *dsh.work(skips - 1, 20, lines=1))
        assert asked() == before
        dsh.summarise = lambda request: Reply(text="A SUMMARY")
        session.run("And now?")

    assert asked() == before + 1
    assert dsh.mirror().traffic.accounts.backoff.failures == 0


def test_reset_keeps_notes_and_history_across_a_restart(dsh):
    note = call("notes", action="write", path="facts.md", text="batch id is 7f3a")
    with dsh.host({"strategy": "reset"}, window=WINDOW) as session:
        session.run(TASK, note, *dsh.work(12))
    assert not any(map(is_summary_request, dsh.model.requests))
    assert "tokens are left before" in "".join(request.text for request in dsh.model.requests)

    lookups = [call("notes", action="read", path="facts.md"), call("recall", ref="m0006")]
    with dsh.host({"strategy": "reset"}, window=WINDOW) as session:
        session.resume().run("Again.", call("new_context"), *lookups)

    assert "facts.md (16 bytes)" in dsh.last.text
    assert "This is window w3" in dsh.last.text
    assert [result.text for result in dsh.last.results] == ["batch id is 7f3a", noise(0)]


def test_notes_follow_a_fork_and_then_go_their_own_way(dsh):
    with dsh.web({"strategy": "reset"}) as web:
        web.create()
        web.run(TASK, call("notes", action="write", text="shared"))
        fork = web.fork()
        read = call("notes", action="read")
        web.run("Branch.", call("notes", action="append", text=" and mine"), read, session=fork)
        assert dsh.last.results[-1].text == "shared and mine"
        web.run("Trunk.", read)
        assert dsh.last.results[-1].text == "shared"


@pytest.mark.parametrize("strategy", ["summary", "reset"])
def test_compact_runs_the_strategy(dsh, strategy):
    with dsh.host({"strategy": strategy}, probe={"commandAfterTurn": "/compact"}) as session:
        session.run(TASK, *dsh.work(3))
        wait_until(lambda: any("kind" in entry for entry in dsh.probed()))
        session.run("And now?")

    result = next(entry for entry in dsh.probed() if "kind" in entry)
    assert result["text"].startswith("Compacted 6 history items")
    assert noise(0) not in dsh.last.text
    assert TASK in dsh.last.text


def test_compact_runs_the_strategy_in_a_preset_of_web_right_after_a_start(dsh):
    with dsh.web(None) as web:
        web.create()
        web.run(TASK, *dsh.work(3))
    with dsh.web({"strategy": "reset"}) as web:
        assert web.command("/compact")["text"].startswith("Compacted")
        web.run("And now?")

    assert "context was cleared" in dsh.last.text
    assert not any(map(is_summary_request, dsh.model.requests))


def test_a_budget_stops_the_request_that_would_pass_it_and_loses_no_message(dsh):
    with dsh.host({"budget": {"requests": 3}}) as session:
        assert session.run(TASK, *dsh.work(3)).finish_reason == "error"
        refused = session.run("Typed too late.")
    assert len(dsh.model.requests) == 3
    assert "budget.requests is 3" in json.dumps(refused.events)

    with dsh.host({"budget": {"requests": 4}}) as session:
        assert session.resume().run("Go on.").final_response == "done"
    assert "Typed too late." in dsh.last.text


def test_a_budget_leaves_room_for_the_longest_reply(dsh):
    with dsh.host({"budget": {"tokens": 50_000}}, window=960_000) as session:
        refused = session.run("Hello.")

    assert not dsh.model.requests
    assert "60,000 tokens" in json.dumps(refused.events)


def test_stats_give_the_dollars_saved_once(dsh):
    prices = {"input": 3.0, "cache_read": 0.3, "output": 15.0}
    with dsh.host({"model": prices}) as session:
        session.run(TASK, *(dsh.emit(noise(1, 400)) for _ in range(12)))
        stats = session.command("/dcp stats")
    managed = list(dsh.model.requests)
    with dsh.host(None) as session:
        session.named("plain").run(TASK, *(dsh.emit(noise(1, 400)) for _ in range(12)))

    def bill(requests):
        return sum(3 * r.prompt_tokens - 2.7 * r.cached_tokens for r in requests) / 1e6

    (saved,) = re.findall(r"saved about \$([\d.]+),", stats)
    plain = dsh.model.requests[len(managed) :]
    assert float(saved) == pytest.approx(bill(plain) - bill(managed), rel=0.15)


@pytest.mark.parametrize("allowed", [False, True])
def test_a_child_is_managed_apart_from_its_parent(dsh, allowed):
    brief = "CHILD: check the tests, and edit nothing."
    early = [{"startRef": "m0003", "endRef": "m0005", "summary": "first look"}]
    child = [
        *dsh.work(6),
        call("compress", topic="t", content=early),
        *dsh.work(14, 10),
        Reply(text="REPORT"),
    ]
    parent = [call("subagent", description="check", prompt=brief)]
    sent = []

    def route(request):
        dsh.queue.append(route)
        if brief in request.turns[0].text:
            sent.append(request)
            return child.pop(0)
        if "REPORT" in request.text and "recall" not in [made.name for made in request.calls]:
            return call("recall", ref="m0004")
        return parent.pop(0) if parent else Reply(text="done")

    config = {"subagents": {"enable_compression_in_child": allowed, "read_child_session": True}}
    with dsh.host(config, window=40_000) as session:
        session.run("Delegate.", route, route)
        wait_until(lambda: any(result.name == "recall" for result in dsh.last.results))

    assert ("first look\n" in sent[7].text + "\n") == allowed
    assert ("off in a subagent" in sent[7].last_text) != allowed
    assert brief in sent[-1].text
    assert noise(10) not in sent[-1].text
    assert dsh.last.results[-1].text.startswith("started subagent")
    assert "REPORT" in dsh.last.results[-1].text
    assert not any(event["type"].startswith("compaction/") for event in dsh.events())
    assert len([path for path in find_logs(dsh.home) if next(read_log(path)).get("origin")]) == 1


def test_the_minimal_profile_compresses_too(dsh):
    dsh.profile = "sdk-minimal"
    with dsh.host(probe={"accounts": False}) as session:
        session.run("Go.", *dsh.work(8), *compress_offered())

    assert "summary b1" in dsh.last.text, dsh.stderr
    assert "SUMMARY" in json.dumps(dsh.events())
