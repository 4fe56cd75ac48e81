import json
import re
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import replace
from importlib.metadata import entry_points

import inspect_ai
import pytest
from inspect_ai.agent import react
from inspect_ai.dataset import Sample
from inspect_ai.model import ContentImage, ContentText, get_model
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import ToolDef, ToolError

import ctxfold.hosts.inspect  # noqa: F401  An installed ctxfold is found through its entry point.
from ctxfold import ContextError
from ctxfold.scripted import Reply, ScriptedModel, ToolCall
from ctxfold.store import open_database

PIXEL = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNkYPhf"
    "DwAChwGA60e6kgAAAABJRU5ErkJggg=="
)


def text_of(number):
    return "\n".join(f"page {number}, line {n}: nothing new here at all" for n in range(80))


async def page(number: int):
    if number == 1:
        raise ToolError("page 1 is torn")
    if number == 2:
        return [ContentText(text=text_of(2)), ContentImage(image=PIXEL)]
    return text_of(number)


def page_tool(name="page"):
    return ToolDef(page, name=name, description="Show a page.", parameters={"number": "From 0."})


def reading(pages, then=lambda request: Reply("Done.")):
    def script(request):
        done = max(
            (c.arguments["number"] + 1 for c in request.calls if c.name == "page"), default=0
        )
        if done < pages:
            return Reply(calls=[ToolCall("page", {"number": done}, f"page_{done}")])
        return then(request)

    return script


@pytest.fixture
def run(tmp_path, monkeypatch):
    for name in ("LOCAL_API_KEY", "ANTHROPIC_API_KEY"):
        monkeypatch.setenv(name, "none")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))

    def run(script, *, solver=None, model="openai-api/local/m", args=(), rules=(), **options):
        server = servers.enter_context(ScriptedModel(script, **dict(rules)))
        solver = solver or [use_tools(page_tool()), generate()]
        given = {"window": 8_000, "settings": {"fold": {"summarize": False}}} | dict(args)
        (log,) = inspect_ai.eval(
            inspect_ai.Task([Sample("Read the pages.")], solver=solver),
            model=f"ctxfold/{model}",
            model_base_url=server.base_url,
            model_args=given | ({"strict_tools": False} if "local" in model else {}),
            max_tokens=500,
            log_dir=str(tmp_path / "logs"),
            display="none",
            ctl_server=False,
            **options,
        )
        return server, log.samples[0]

    with ExitStack() as servers:
        yield run


def test_an_unchanged_agent_outlasts_its_window_and_recalls_without_knowing_it(run, tmp_path):
    def finish(request):
        if request.results[-1].name != "recall":
            return Reply(calls=[ToolCall("recall", {"ref": "page_0"})])
        return Reply("Done." if request.results[-1].text == text_of(0) else "Lost.")

    store = str(tmp_path / "runs.db")
    server, sample = run(reading(16, finish), rules={"window": 8_000}, args={"store": store})

    assert sample.output.completion == "Done."
    assert {request.status for request in server.requests} == {200}
    assert text_of(3) not in server.requests[-1].text
    assert [m.function for m in sample.messages if m.role == "tool"] == ["page"] * 16
    assert text_of(3) in [message.text for message in sample.messages]
    billed = sum(request.prompt_tokens + request.outcome.tokens for request in server.requests)
    assert sample.model_usage["openai-api/local/m"].total_tokens == billed
    assert sample.model_usage["ctxfold/openai-api/local/m"].total_tokens == 17
    edits = [event.data for event in sample.events if event.event == "info"]
    database = open_database(store)
    assert database.sessions() == [edits[0]["session"]]
    database.close()


@pytest.mark.slow
@pytest.mark.skipif(
    not entry_points(group="inspect_ai", name="ctxfold"), reason="ctxfold must be installed again"
)
def test_inspects_own_command_finds_the_provider_without_an_import(run, tmp_path):
    (tmp_path / "hello.py").write_text(
        "from inspect_ai import Task, task\n"
        "from inspect_ai.agent import react\n"
        "from inspect_ai.dataset import Sample\n"
        "@task\n"
        "def hello(): return Task([Sample('Hello.')], solver=react())\n"
    )
    submit = Reply(calls=[ToolCall("submit", {"answer": "Hello."})])
    command = "-m inspect_ai._cli.main eval hello.py --model ctxfold/anthropic/claude-sonnet-5-5"

    with ScriptedModel(lambda request: submit) as server:
        options = ["--model-base-url", server.base_url, "-M", "settings={tools: {prefix: c_}}"]
        subprocess.run([sys.executable, *command.split(), *options], cwd=tmp_path, check=True)

    assert {"submit", "c_recall"} <= set(server.requests[0].tool_names)


def test_a_reply_that_calls_both_sides_tools_comes_back_whole_in_later_requests(run):
    both = [ToolCall("search_history", {"query": "pages"}), ToolCall("page", {"number": 0})]

    server, sample = run(lambda r: reading(2)(r) if r.calls else Reply(calls=both))

    assert [call.function for call in sample.messages[1].tool_calls] == ["page"]
    assert [r.name for r in server.requests[-1].results] == ["search_history", "page", "page"]
    assert "page 1 is torn" in server.requests[-1].results[-1].text
    assert server.requests[-1].messages[:5] == server.requests[-2].messages


def test_claude_accepts_every_request_after_a_fold_and_serves_them_from_its_cache(run):
    def script(request):
        return replace(reading(14, lambda r: Reply(calls=[submit]))(request), thinking="Hm.")

    submit = ToolCall("submit", {"answer": "all read"})
    server, sample = run(
        script,
        solver=react(tools=[page_tool()]),
        model="anthropic/claude-sonnet-5-5",
        args={"window": 12_000},
        rules={"bind_thinking": True},
    )

    assert sample.output.completion.endswith("all read")
    assert {request.status for request in server.requests} == {200}
    assert text_of(0) not in server.requests[-1].text
    assert '"image"' in json.dumps(server.requests[3].body)
    assert server.requests[5].cached_tokens > 0.7 * server.requests[5].prompt_tokens


def test_a_window_that_is_smaller_than_stated_is_recovered_from(run):
    server, sample = run(reading(12), args={"window": 50_000}, rules={"window": 8_000})

    assert sample.output.completion == "Done."
    assert 400 in [request.status for request in server.requests]


def test_in_shadow_the_agent_meets_an_overflow_as_it_would_without_ctxfold(run):
    server, sample = run(reading(12), args={"settings": {"shadow": True}}, rules={"window": 8_000})

    assert sample.output.stop_reason == "model_length"
    assert server.requests[-1].tool_names == ["page"]


@pytest.mark.parametrize(("limit", "requests"), [("message_limit=29", 14), ("turn_limit=14", 14)])
def test_the_evals_limits_count_the_agents_own_history(run, limit, requests):
    name, value = limit.split("=")

    server, sample = run(reading(99), **{name: int(value)})

    assert (sample.limit.type, len(server.requests)) == (name.removesuffix("_limit"), requests)


def test_a_request_without_tools_is_left_alone(run):
    server, _ = run(lambda request: Reply("C"), solver=generate())

    assert server.requests[0].messages == [{"role": "user", "content": "Read the pages."}]
    assert not server.requests[0].tool_names


def test_a_model_that_only_ever_looks_back_is_handed_to_the_agents_limits(run):
    search = Reply(calls=[ToolCall("search_history", {"query": "x"})])

    server, sample = run(lambda request: search, args={"window": 90_000}, turn_limit=2)

    assert (sample.limit.type, len(server.requests)) == ("turn", 50)
    assert {request.status for request in server.requests} == {200}


def test_a_tool_of_the_same_name_is_refused_with_the_way_out(run):
    solver = [use_tools(page_tool("recall")), generate()]

    _, clash = run(lambda request: Reply("Done."), solver=solver)
    server, _ = run(
        lambda r: Reply("Done."), solver=solver, args={"settings": {"tools": {"prefix": "c_"}}}
    )

    assert "tools.prefix" in clash.error.message
    assert {"recall", "c_recall"} <= set(server.requests[0].tool_names)


@pytest.mark.parametrize(
    ("args", "cause"), [({}, "-M window=TOKENS"), ({"window": 9_000, "strategy": "atuo"}, "atuo")]
)
def test_bad_arguments_are_refused_before_any_sample(args, cause):
    with pytest.raises(ContextError, match=re.escape(cause)):
        get_model("ctxfold/mockllm/model", **args)
