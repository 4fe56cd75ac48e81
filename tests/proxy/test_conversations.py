"""Which requests are folded, and whose history each of them and each tool call belongs to."""

import asyncio
import json
import re
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from mcp import Client
from support.proxy import LONG, MadeUpAgent, eventually, running_proxy

from ctxfold import Context
from ctxfold.providers import read_usage
from ctxfold.proxy import calls, limits
from ctxfold.proxy.tools import SETTINGS
from ctxfold.scripted import Reply, ScriptedModel, ToolCall
from ctxfold.store import SessionLog, open_database

APIS = ["anthropic", "responses", "openai"]
SUMMARY = "This session is being continued from a previous conversation. Parts were read."
CLASS = "x-claude-code-request-class"


def script(request):
    """Call the tool that the request's header asks for, as the model would of its own accord."""
    if wanted := request.headers.get("x-call"):
        return Reply(calls=[ToolCall(*json.loads(wanted))])
    return Reply(text="Done.")


@pytest.fixture(scope="module")
def model():
    with ScriptedModel(script) as model:
        yield model


@pytest.fixture(scope="module")
def proxy(model, tmp_path_factory):
    with running_proxy(
        tmp_path_factory.mktemp("proxy") / "data/agents.db", model.base_url
    ) as proxy:
        yield proxy


def ask_for_recall(agent, ref, headers=(), **fields):
    call_id = f"call_{time.monotonic_ns()}"
    call = json.dumps([agent.recall, {"ref": ref}, call_id])
    assert agent.send({"x-call": call, **dict(headers)}, **fields).status == 200
    return {"callId": call_id}


def recall(agent, ref, headers=(), **fields):
    return agent.proxy.call("recall", {"ref": ref}, **ask_for_recall(agent, ref, headers, **fields))


def records(proxy, name=""):
    with closing(open_database(proxy.store)) as database:
        rows = database.execute("SELECT session, count(*) FROM ctxfold_records GROUP BY session")
    return [row for row in rows if name in row[0]]


def settle(agent):
    """Send a turn, and wait until its usage is stored."""
    agent.send()
    with Context(
        agent.proxy.store, session=records(agent.proxy, agent.id)[0][0], format=agent.api
    ) as context:
        eventually(lambda: not context.stats()["status"]["pending_calls"])


def test_the_official_client_is_offered_two_tools_that_only_read(proxy):
    async def listed():
        async with Client(f"{proxy.url}/mcp") as client:
            return (await client.list_tools()).tools

    tools = asyncio.run(listed())

    assert [tool.name for tool in tools] == ["recall", "search_history"]
    assert all(tool.annotations.read_only_hint for tool in tools)
    assert "not the user" in tools[0].description


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", APIS)
def test_what_is_folded_can_be_recalled_by_the_name_that_the_notes_use(proxy, model, api, stream):
    agent = MadeUpAgent(proxy, api, LONG)

    recalled = recall(agent, "m0003", stream=stream, safeguards={"kept": 1})

    sent = model.requests[-1]
    assert agent.text(0) not in sent.text and agent.text(0) in recalled
    assert agent.recall in re.findall(r"\w+", sent.text)
    assert sent.body["safeguards"] == {"kept": 1}


@pytest.mark.parametrize(
    ("api", "headers", "fields"),
    [
        ("anthropic", {}, {"tools": []}),
        ("anthropic", {}, {"tools": [{"name": "mcp__memory__recall"}]}),
        ("anthropic", {}, {"tools": [{"name": "mcp__ctxfold__recall", "defer_loading": True}]}),
        ("responses", {"x-openai-subagent": "guardian"}, {}),
        ("responses", {"authorization": "AWS4-HMAC-SHA256 x"}, {}),
        ("responses", {}, {"previous_response_id": "resp_1"}),
    ],
    ids=["no tools", "another recall", "deferred", "reviewer", "signed", "stored by the provider"],
)
def test_a_request_that_is_not_ours_to_fold_goes_out_as_it_came(proxy, model, api, headers, fields):
    agent = MadeUpAgent(proxy, api, LONG)
    settle(agent)
    before = records(proxy, agent.id)

    agent.send(headers, **fields)

    assert model.requests[-1].body == agent.body(**fields)
    assert records(proxy, agent.id) == before


def test_a_deferred_recall_counts_once_a_message_has_loaded_it(proxy, model):
    agent = MadeUpAgent(proxy, steps=LONG)
    loaded = {"type": "tool_reference", "tool_name": agent.recall}
    agent.history[2]["content"][0]["content"] = [loaded]

    agent.send(tools=[{"name": agent.recall, "defer_loading": True}])

    assert agent.text(1) not in model.requests[-1].text
    assert json.dumps(loaded) in json.dumps(model.requests[-1].messages)


@pytest.mark.parametrize("kind", ["auxiliary", "compaction"])
def test_a_side_request_is_served_by_the_cache_and_changes_nothing(proxy, model, kind):
    agent = MadeUpAgent(proxy, steps=LONG)
    settle(agent)
    turn, before = model.requests[-1], records(proxy, agent.id)
    aside = [{"role": "assistant", "content": "Done."}, {"role": "user", "content": "What next?"}]

    agent.send({CLASS: kind}, messages=agent.history + aside)

    assert model.requests[-1].cached_tokens > 0.95 * turn.prompt_tokens
    assert agent.text(0) not in model.requests[-1].text
    assert records(proxy, agent.id) == before
    assert agent.text(0) in recall(agent, "m0003")


def test_a_subagent_recalls_its_own_history(proxy):
    parent, child = MadeUpAgent(proxy, steps=20), MadeUpAgent(proxy, steps=20)
    child.id = parent.id
    ids = [
        ask_for_recall(parent, "m0003"),
        ask_for_recall(child, "m0003", {"x-claude-code-agent-id": "a"}),
    ]

    childs, parents = (proxy.call("recall", {"ref": "m0003"}, **meta) for meta in reversed(ids))

    assert child.text(0) in childs and parent.text(0) in parents


def test_a_call_that_names_its_thread_is_answered_from_that_thread(proxy):
    agents = [MadeUpAgent(proxy, "responses", 2) for _ in range(2)]
    for agent in agents:
        agent.send()

    assert all(a.text(0) in proxy.call("recall", {"ref": "m0003"}, threadId=a.id) for a in agents)
    assert "no such tool" in proxy.call("compress", {}, threadId=agents[0].id)


def test_fifty_conversations_that_make_one_call_without_ids_each_get_their_own(proxy, monkeypatch):
    monkeypatch.setattr(calls, "_TURN_SECONDS", 120)
    agents = [MadeUpAgent(proxy, "openai", 2) for _ in range(50)]

    def without_id(agent):
        ask_for_recall(agent, "m3", stream=True)
        return proxy.call("recall", {"ref": "m3"})

    with ThreadPoolExecutor(50) as threads:
        answers = list(threads.map(without_id, agents))

    assert all(agent.text(0) in answer for agent, answer in zip(agents, answers, strict=True))


def test_a_call_that_cannot_be_tied_to_one_conversation_gets_no_history(proxy, monkeypatch):
    monkeypatch.setattr(calls, "_TURN_SECONDS", 0)
    for _ in range(2):
        ask_for_recall(MadeUpAgent(proxy, "openai", 2), "m03")

    assert "cannot tell which is yours" in proxy.call("recall", {"ref": "m03"})
    assert "did not see this call" in proxy.call("search_history", {"query": "merge"})


def test_a_fork_inherits_the_folds_and_sees_nothing_of_its_sibling(proxy, model):
    parent, fork = MadeUpAgent(proxy), MadeUpAgent(proxy)
    for _ in range(LONG // 6):
        parent.browse(6)
        parent.send()
    shared, fork.history = model.requests[-1], parent.history.copy()
    parent.add_step("only the parent's")
    fork.add_step("only the fork's")

    assert "only the fork's" in recall(fork, f"m{2 * LONG + 3}")
    assert model.requests[-1].cached_tokens > 0.95 * shared.prompt_tokens
    assert "only the parent's" in recall(parent, f"m{2 * LONG + 3}")
    assert parent.text(0) not in shared.text and parent.text(0) in recall(fork, "m0003")


def test_refs_keep_their_meaning_across_compactions_and_restarts(model, tmp_path):
    with running_proxy(tmp_path / "agents.db", model.base_url) as proxy:
        agent = MadeUpAgent(proxy, steps=20)
        first = agent.text(0)
        agent.send()
    with running_proxy(tmp_path / "agents.db", model.base_url) as agent.proxy:
        agent.history = [{"role": "user", "content": SUMMARY}]
        agent.send()
        agent.add_step("after the first compaction")
        agent.send()
        agent.send(
            {CLASS: "compaction"}, messages=[*agent.history, {"role": "user", "content": "Sum up."}]
        )
        agent.history = [{"role": "user", "content": "A summary in other words."}]

        assert first in recall(agent, "m0003")
        assert "after the first compaction" in recall(agent, "m0044")
        assert model.requests[-1].text == "A summary in other words."


def test_an_agent_that_changes_to_another_api_is_still_managed(proxy):
    before, after = (MadeUpAgent(proxy, api, 2, seed="same") for api in ("responses", "openai"))
    after.key_header, after.id = before.key_header, before.id
    after.history[1]["tool_calls"][0]["id"] = before.history[1]["call_id"]
    after.history[2]["tool_call_id"] = before.history[1]["call_id"]

    assert all(agent.text(0) in recall(agent, "m0003") for agent in (before, after))


def test_what_the_user_has_rewound_cannot_be_found(proxy):
    agent = MadeUpAgent(proxy)
    agent.add_step("a pasted password")
    agent.send()
    agent.history = [{"role": "user", "content": "Start again."}]
    agent.add_step("something else")

    assert "something else" in recall(agent, "m0003")


def test_a_client_that_names_no_conversation_is_known_by_its_opening(proxy, model):
    one, other = MadeUpAgent(proxy, "openai", LONG), MadeUpAgent(proxy, "openai", 40)
    one.key_header = other.key_header = "x-unknown"

    assert all(agent.text(0) in recall(agent, "m0003") for agent in (one, other, one))
    assert one.text(0) not in model.requests[-1].text


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", APIS)
def test_usage_is_raised_only_once_the_agents_own_history_nears_its_window(
    proxy, model, api, stream
):
    def reported(window):
        options = {"stream_options": {"include_usage": True}} if stream and api == "openai" else {}
        text = agent.send({"x-ctxfold-window": window}, stream=stream, **options).body.decode()
        lines = [line[5:] for line in text.splitlines() if '"usage"' in line] if stream else [text]
        usage = {}
        for each in map(json.loads, lines):
            usage |= (each.get("message") or each.get("response") or each)["usage"] or {}
        return read_usage(usage).prompt

    agent = MadeUpAgent(proxy, api, LONG)
    own_tokens = len(json.dumps(agent.history)) // 4

    assert reported(4 * own_tokens) == model.requests[-1].prompt_tokens < own_tokens / 2
    assert 0.95 * own_tokens < reported(own_tokens) < 1.3 * own_tokens


def test_the_provider_gets_the_requests_that_the_library_would_send(proxy, model):
    agent = MadeUpAgent(proxy)
    config = SETTINGS | {"tools.prefix": "mcp__ctxfold__"}
    with Context(":memory:", format="anthropic", config=config) as context:
        for _ in range(LONG // 6):
            agent.browse(6)
            usage = json.loads(agent.send().body)["usage"]
            request = context.prepare_body(agent.body())
            request.record(usage)

            assert model.requests[-1].body == request.body
    assert agent.text(0) not in model.requests[-1].text


def test_shadow_sends_the_agents_bytes_and_says_what_it_would_have_saved(model, tmp_path):
    with running_proxy(tmp_path / "agents.db", model.base_url, shadow=True) as proxy:
        agent = MadeUpAgent(proxy)
        agent.recall = "read"
        for _ in range(30):
            agent.browse(6)
            agent.send(cache_control={"type": "ephemeral"})
            size = len(json.dumps(agent.body(cache_control={"type": "ephemeral"})))
            assert model.requests[-1].headers["content-length"] == str(size)
        assert proxy.mcp("tools/list")["tools"] == []

    first, second = proxy.report.closing_lines()
    assert first == "Followed 30 of 30 model requests in shadow mode, and changed none."
    assert re.match(r"They would have cost \$.* less than without ctxfold", second)


def test_the_store_is_private_and_holds_no_credential(proxy):
    agent = MadeUpAgent(proxy, steps=2)
    agent.send({"x-api-key": "hush-1", "authorization": "Bearer hush-2"})
    settle(agent)

    files = list(proxy.store.parent.iterdir())
    assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in (proxy.store.parent, *files)} == {
        0
    }
    with closing(open_database(proxy.store)) as database:
        stored = [
            list(SessionLog(database, name).unread())
            for name in database.sessions()
            if agent.id in name
        ]
    assert "Mend the parcel router." in str(stored) and "hush" not in str(stored)


def test_a_conversation_expires(model, tmp_path, monkeypatch):
    with running_proxy(tmp_path / "agents.db", model.base_url) as proxy:
        fresh = MadeUpAgent(proxy, steps=1)
        fresh.send()
    then = time.time() - (limits.KEPT_DAYS + 1) * 86_400
    with monkeypatch.context() as patch, Context(proxy.store, session="old") as context:
        patch.setattr(time, "time", lambda: then)
        context.save([{"role": "user", "content": "Long ago."}])

    with running_proxy(proxy.store, model.base_url):
        eventually(lambda: [name for name, _ in records(proxy)] == [f"claude/{fresh.id}/anthropic"])
