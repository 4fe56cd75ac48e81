"""One scenario through each real framework and provider client. Only the model is scripted."""

import asyncio
import re
import subprocess
import sys
import threading
from base64 import b64encode
from dataclasses import replace
from itertools import takewhile

import pytest
from hosts.drivers import FRAMEWORKS, driver_class
from hosts.drivers.base import INSTRUCTIONS, MODELS, PICTURE, code_of, page_text
from hosts.scripts import (
    PLACEHOLDER,
    SUMMARY,
    Plan,
    answer,
    asks_for_summary,
    call,
    read,
    reading,
    repeat_result,
)

from ctxfold import ContextError, Profile
from ctxfold.scripted import HttpError, Reply, ScriptedModel, ToolCall
from ctxfold.sessions.session import Session
from ctxfold.store import open_database

pytestmark = pytest.mark.slow

WINDOW = 6_000
SMALL = Profile(window=WINDOW)
MODES = ("sync", "stream", "async", "astream")
RULE = "Review the report. Never round a figure."
CLIENTS = [
    (framework, protocol)
    for framework in FRAMEWORKS
    for protocol in ("openai", "anthropic", "responses")
    if (framework, protocol) != ("openai_agents", "anthropic")
]
each_client = pytest.mark.parametrize(("framework", "protocol"), CLIENTS)
each_framework = pytest.mark.parametrize("framework", FRAMEWORKS)


@pytest.fixture
def start(framework, tmp_path):
    def start(server, protocol="openai", folder=tmp_path, **options):
        return driver_class(framework)(server.base_url, protocol, folder, **options)

    return start


@pytest.fixture
def strict(framework):
    def strict(script, window=WINDOW):
        # LangChain's chat completions client never sends reasoning back, with or without us.
        rules = {"require_reasoning": framework != "langchain", "bind_thinking": True}
        return ScriptedModel(script, window=window, **rules)

    return strict


def refusals(model):
    return [request.outcome.message for request in model.requests if request.status != 200]


def stray_messages(folder, name):
    """Count the stored messages that are not on the conversation's one path."""
    database = open_database(folder / "context.db")
    session = Session(database, name)
    session.catch_up()
    database.close()
    return len(session.messages) - len(session.lineage(session.tip))


@each_client
def test_a_long_run_fits_and_loses_nothing(strict, start, protocol, tmp_path):
    """Each turn runs in another mode, after a restart from the framework's own persistence."""
    steps = 50 if protocol == "openai" else 6
    profile = Profile(window=WINDOW, binds_reasoning=protocol == "anthropic")
    plan, changes, streamed = Plan(), [], ""
    with strict(plan) as model:
        for turn, mode in enumerate(MODES):
            plan.replies = [*reading(steps, turn * steps), answer(f"Turn {turn} is done.")]
            with start(model, protocol, model=profile, on_event=changes.append) as agent:
                prompt = f"Go on with part {turn}." if turn else RULE
                assert agent.turn(prompt, "review", mode) == f"Turn {turn} is done."
                streamed += "".join(agent.streamed)
        plan.replies = [
            call("search_history", query="code of p1 is"),
            lambda request: call("recall", ref=re.search(r"m\d{4}", request.last_text)[0]),
            repeat_result,
        ]
        with start(model, protocol, model=profile) as agent:
            recalled = agent.turn("What was on page 1?", "review")
            saved, name = agent.saved("review"), agent.stored_name("review")
            usage = agent.conversations.open(name).stats()["usage"]

    asked = [request for request in model.requests if not asks_for_summary(request)]
    assert refusals(model) == []
    assert all(RULE in request.text for request in asked)
    assert all(INSTRUCTIONS in request.system and "recall" in request.system for request in asked)
    assert code_of("p1") not in asked[-3].text
    assert page_text("p1") in recalled
    assert {page_text(f"p{step}") for step in range(4 * steps)} <= set(saved)
    assert not any("[ctxfold" in text for text in saved[: saved.index("What was on page 1?")])
    assert "Turn 1 is done." in streamed and "Turn 3 is done." in streamed
    assert "Handoff" not in streamed
    assert changes
    assert stray_messages(tmp_path, name) == 0
    assert usage["billed"]["prompt_tokens"] == sum(
        request.prompt_tokens for request in model.requests
    )
    assert usage["billed"]["cache_read_tokens"] == sum(r.cached_tokens for r in model.requests)


@each_client
def test_a_summary_uses_the_cached_prefix_and_is_not_streamed(strict, start, protocol):
    profile = Profile(window=WINDOW, binds_reasoning=protocol == "anthropic")
    plan, options = (
        Plan(),
        {"strategy": "summary", "config": {"transition": {"trigger_ratio": 0.4}}},
    )
    with strict(plan) as model, start(model, protocol, model=profile, **options) as agent:
        for turn, mode in enumerate(("stream", "astream")):
            plan.replies, model.requests[:] = [*reading(6, 6 * turn), answer("Done.")], []
            agent.turn(RULE, "review", mode)

            summaries = list(filter(asks_for_summary, model.requests))
            assert refusals(model) == []
            assert summaries[0].cached_tokens > summaries[0].prompt_tokens / 2
            assert SUMMARY in model.requests[-1].text
        assert "".join(agent.streamed).count("Done.") == 2
        assert "Handoff" not in "".join(agent.streamed + agent.saved("review"))


@each_client
@pytest.mark.parametrize("mode", ["sync", "astream"])
def test_an_overflow_is_retried_with_less(strict, start, protocol, mode):
    """The provider's window is a third of what the profile claims."""
    profile = Profile(window=12_000, binds_reasoning=protocol == "anthropic")
    plan = Plan(*reading(9), answer("Done."))
    with strict(plan, window=4_000) as model, start(model, protocol, model=profile) as agent:
        assert agent.turn(RULE, "review", mode) == "Done."

    assert 1 <= len(refusals(model)) <= 2


@each_framework
@pytest.mark.parametrize("mode", ["sync", "astream"])
def test_another_error_reaches_the_caller_unchanged(start, mode):
    plan = Plan(HttpError(403, "no credit left"), answer("Done."))
    with ScriptedModel(plan) as model, start(model) as agent:
        with pytest.raises(Exception, match="no credit left") as failure:
            agent.turn(RULE, "review", mode)
        status = agent.conversations.open(agent.stored_name("review")).stats()["status"]

        assert not isinstance(failure.value, ContextError)
        assert status["pending_calls"] == []
        assert agent.turn(RULE, "review", mode) == "Done."


@each_framework
def test_a_cut_off_summary_is_not_used(strict, start):
    plan = Plan(*reading(30))

    def script(request):
        if not asks_for_summary(request):
            return plan(request)
        limit = request.body.get("max_tokens") or request.body["max_completion_tokens"]
        return Reply(text="So far " + "    " * limit, thinking="Hm.", stop_reason="max_tokens")

    with (
        strict(script) as model,
        start(model, model=SMALL, strategy="summary") as agent,
        pytest.raises(ContextError, match="did not end by itself"),
    ):
        agent.turn(RULE, "review")


@each_framework
def test_a_summariser_of_the_callers_gets_the_frameworks_messages(strict, start, framework):
    kinds = set()

    def summarize(request):
        kinds.update(type(message).__name__ for message in request.messages)
        return "Mine."

    options = {"model": Profile(window=4_000), "summarize": summarize}
    plan = Plan(*reading(12), answer("Done."))
    with strict(plan) as model, start(model, strategy="summary", **options) as agent:
        agent.turn(RULE, "review")

    assert not any(map(asks_for_summary, model.requests))
    assert "Mine." in model.requests[-1].text
    assert (
        kinds
        == {
            "langchain": {"HumanMessage", "AIMessage", "ToolMessage"},
            "pydantic_ai": {"ModelRequest", "ModelResponse"},
            "openai_agents": {"dict"},
        }[framework]
    )


@each_framework
def test_the_model_compresses_beside_a_parallel_call(strict, start):
    def compress(request):
        span = dict(re.findall(r'"(startRef|endRef)": "(\w+)"', request.last_text))
        arguments = {"topic": "pages", "content": [{**span, "summary": "All pages agree."}]}
        calls = [ToolCall("compress", arguments), ToolCall("read", {"page": "last"})]
        return Reply(thinking="Enough.", calls=calls)

    plan = Plan(*reading(12), call("dcp_context"), compress, answer("Done."))
    with strict(plan, window=None) as model, start(model, strategy="dcp") as agent:
        agent.turn(RULE, "review")

    before, after = model.requests[-2:]
    assert refusals(model) == []
    assert code_of("p1") in before.text and code_of("p1") not in after.text
    assert "All pages agree." in after.text and code_of("last") in after.text


@each_framework
@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_call_that_copies_a_placeholder_is_not_run(strict, start, mode):
    def copy(request):
        lines = request.text.splitlines()
        return call("write", text=next(x for x in lines if re.match(PLACEHOLDER, x)))

    harmless = call("write", text="[ctxfold: a line of my own]")
    plan = Plan(*reading(14), harmless, copy, repeat_result)
    with strict(plan) as model, start(model, model=SMALL) as agent:
        said = agent.turn(RULE, "review", mode)

    assert "was not run" in said
    assert agent.written == ["[ctxfold: a line of my own]"]


@each_framework
@pytest.mark.parametrize(
    ("ids", "options"),
    [("abcd", {}), ([None] * 4, {}), ([None] * 4, {"session": "shared"})],
    ids=["ids", "no ids", "one session for all"],
)
def test_conversations_that_start_alike_never_see_each_others_text(start, ids, options):
    secrets = [f"secret{n}" for n in range(4)]
    unused = secrets.copy()

    def script(request):
        if not request.results:
            reply = read(unused.pop())
        elif len(request.results) < 3:
            reply = call("search_history", query="The code of")
        else:
            return repeat_result(request)
        # Some servers number their calls from zero in every conversation.
        only = ToolCall(reply.calls[0].name, reply.calls[0].arguments, f"c{len(request.results)}")
        return Reply(thinking="Next.", calls=[only])

    with ScriptedModel(script) as model, start(model, **options) as agent:
        answers = agent.at_once([(RULE, name) for name in ids])
        names = agent.conversations.names()

    def seen(text):
        return [secret for secret in secrets if code_of(secret) in text]

    assert sorted(map(seen, answers)) == [[secret] for secret in secrets]
    assert all(len(seen(request.text)) <= 1 for request in model.requests)
    assert len(names) == (1 if options else 4)


@each_framework
def test_a_restart_sends_the_same_bytes(strict, start):
    plan = Plan(*reading(16), answer("Done."), answer("Yes."))
    with strict(plan) as model:
        for prompt in (RULE, "Are you sure?"):
            with start(model, model=SMALL) as agent:
                agent.turn(prompt, "review")

    before, after = (request.messages for request in model.requests[-2:])
    assert "[ctxfold" in str(before)
    assert after[: len(before)] == before


@each_framework
def test_the_model_and_the_id_come_from_the_framework(start):
    with ScriptedModel(Plan(answer("Done."))) as model, start(model) as agent:
        agent.turn(RULE, "review")
        context = agent.conversations.open(agent.stored_name("review"))

        assert context.profile.input == 0.15
        assert context.search("Done")


@each_framework
def test_reset_has_its_own_tools_and_off_has_none(strict, start):
    plan = Plan(call("notes", action="write", text="Keep this."), call("new_context"))
    plan.replies += [call("notes", action="read"), repeat_result, answer("Done.")]
    with strict(plan) as model:
        with start(model, strategy="reset") as agent:
            assert "Keep this." in agent.turn(RULE, "review")
        with start(model, strategy="off") as agent:
            agent.turn(RULE, "other")

    assert model.requests[2].calls == []
    assert sorted(model.requests[-1].tool_names) == ["read", "write"]
    assert model.requests[-1].system == INSTRUCTIONS


@each_framework
def test_a_budget_stops_the_run(start):
    options = {"config": {"budget": {"requests": 3}}}
    with (
        ScriptedModel(Plan(*reading(9))) as model,
        start(model, **options) as agent,
        pytest.raises(ContextError) as failure,
    ):
        agent.turn(RULE, "review")

    assert (failure.value.code, len(model.requests)) == ("budget_exhausted", 3)


@pytest.mark.parametrize("framework", ["langchain", "pydantic_ai"])
def test_a_claude_turn_always_begins_with_its_thinking(start, monkeypatch):
    """Older Claude models think once a turn, and refuse a turn whose thinking is gone."""
    monkeypatch.setitem(MODELS, "anthropic", "claude-sonnet-4-5")
    steps = [*reading(20), answer("Done.")]

    def script(request):
        if asks_for_summary(request):
            return answer(SUMMARY)
        turn = list(takewhile(lambda t: t.role != "user" or not t.text, reversed(request.turns)))
        assert not turn or turn[-1].thinking
        return replace(steps.pop(0), thinking="" if turn else "A new turn.")

    with ScriptedModel(script, window=WINDOW) as model:
        with start(model, "anthropic", model=SMALL) as agent:
            assert agent.turn(RULE, "review") == "Done."

        assert code_of("p0") not in model.requests[-1].text


@each_framework
def test_the_command_line_reads_a_session_with_no_framework_installed(start, tmp_path):
    with ScriptedModel(Plan(read("p1"), answer("Done."))) as model, start(model) as agent:
        agent.turn(RULE, "review")
    hide = "sys.modules.update(dict.fromkeys(['langchain_core', 'pydantic_ai', 'agents']))"
    program = f"import sys; {hide}; from ctxfold.cli import main; main()"
    search = ["sessions", "search", tmp_path / "context.db", code_of("p1")]

    found = subprocess.check_output([sys.executable, "-c", program, *search], text=True)

    assert f"The code of p1 is {code_of('p1')}" in found


@each_framework
def test_renamed_tools_work_and_the_notes_use_their_names(strict, start):
    names = {"prefix": "ctx_", "recall": "look_back"}
    plan = Plan(*reading(14), call("look_back", ref="m0001"), repeat_result)
    with strict(plan) as model, start(model, model=SMALL, config={"tools": names}) as agent:
        assert RULE in agent.turn(RULE, "review")

    last = model.requests[-2]
    assert {"look_back", "ctx_search_history"} < set(last.tool_names)
    assert "look_back" in last.system and "look_back" in last.text
    assert not re.search(r"\b(recall|search_history)\b", last.system + last.text)


@each_framework
@pytest.mark.parametrize("mode", ["async", "astream"])
def test_a_cancelled_call_is_not_left_pending(start, mode):
    arrived, released = threading.Event(), threading.Event()

    def hang(request):
        arrived.set()
        released.wait(120)
        return answer("Too late.")

    async def cancel_midway():
        run = asyncio.ensure_future(getattr(agent, f"run_{mode}")(RULE, "review"))
        await asyncio.to_thread(arrived.wait, 120)
        assert pending()
        run.cancel()
        await asyncio.wait([run])
        async with asyncio.timeout(60):  # a framework may wind down in the background
            while pending():
                await asyncio.sleep(0.02)

    def pending():
        context = agent.conversations.open(agent.stored_name("review"))
        return context.stats()["status"]["pending_calls"]

    with ScriptedModel(hang) as model, start(model) as agent:
        try:
            agent.loop.run_until_complete(cancel_midway())
        finally:
            released.set()


@each_framework
def test_an_unknown_model_gets_a_cautious_window_and_one_warning(
    start, framework, monkeypatch, caplog
):
    monkeypatch.setitem(MODELS, "openai", f"gateway-alias-for-{framework}")
    with ScriptedModel(Plan(read("p1"), answer("Done."))) as model, start(model) as agent:
        assert agent.turn(RULE, "review") == "Done."

    (warning,) = [r.getMessage() for r in caplog.records if r.name.startswith("ctxfold")]
    assert MODELS["openai"] in warning and "Profile" in warning


@each_framework
def test_a_fresh_worker_reads_a_conversations_statistics(start):
    with ScriptedModel(Plan(answer("Done."))) as model:
        with start(model) as agent:
            agent.turn(RULE, "review")
        with start(model) as agent:
            context = agent.conversations.open(agent.stored_name("review"))

            assert context.profile.name == MODELS["openai"]
            billed = context.stats()["usage"]["billed"]
            assert billed["prompt_tokens"] == model.requests[0].prompt_tokens


@each_client
@pytest.mark.parametrize("how", ["setting", "shadow", "off"])
def test_in_shadow_or_off_each_request_is_the_frameworks_own(
    start, protocol, how, monkeypatch, tmp_path
):
    def run(folder, **options):
        steps = [
            replace(reply, calls=[replace(c, id=f"c{n}{i}") for i, c in enumerate(reply.calls)])
            for n, reply in enumerate(reading(10))
        ]
        (tmp_path / folder).mkdir()
        with ScriptedModel(Plan(*steps, answer("Done."))) as model:
            with start(model, protocol, folder=tmp_path / folder, **options) as agent:
                agent.turn(RULE, "review")
                name = agent.stored_name("review")
                stats = agent.conversations and agent.conversations.open(name).stats()
            return [request.body for request in model.requests], stats

    plain, _ = run("plain", managed=False)
    if how != "setting":
        monkeypatch.setenv("CTXFOLD_MODE", how)
    watched, stats = run(
        "watched", model=Profile(window=3_000), config={"shadow": how == "setting"}
    )

    assert watched == plain
    assert (stats["dollars"]["with_ctxfold"] != stats["dollars"]["spent"]) == (how != "off")


@each_framework
def test_in_shadow_a_broken_store_stops_nothing(start, caplog):
    database = open_database(":memory:")
    with (
        ScriptedModel(Plan(read("p1"), answer("Done."))) as model,
        start(model, store=database, config={"shadow": True}) as agent,
    ):
        database.close()

        assert agent.turn(RULE, "review") == "Done."
    assert caplog.text.count("without being recorded") == 1


@pytest.mark.parametrize(("framework", "protocol"), [c for c in CLIENTS if c[1] != "openai"])
def test_recall_shows_a_hidden_picture_again(start, protocol):
    plan = Plan(Reply(calls=[ToolCall("look")]), *reading(16))
    plan.replies += [call("recall", ref="m0003"), answer("Done.")]
    with ScriptedModel(plan) as model, start(model, protocol, model=SMALL, sees=True) as agent:
        agent.turn(RULE, "review")

    shown = [b64encode(PICTURE).decode() in str(request.body) for request in model.requests]
    assert refusals(model) == []
    assert (shown[1], shown[-2], shown[-1]) == (True, False, True)
