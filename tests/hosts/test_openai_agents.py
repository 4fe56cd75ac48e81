"""What is particular to the OpenAI Agents SDK."""

import asyncio
import re
import sys

import pytest
from agents import (
    Agent,
    Handoff,
    ModelSettings,
    OpenAIProvider,
    RunConfig,
    Runner,
    RunState,
    SQLiteSession,
    ToolsToFinalOutputResult,
    function_tool,
    handoff,
)
from agents.extensions.tool_output_trimmer import ToolOutputTrimmer
from agents.mcp import MCPServerStdio
from agents.run import AgentRunner
from hosts.drivers.base import code_of, page_text
from hosts.drivers.openai_agents import sdk_model
from hosts.scripts import PLACEHOLDER, Plan, answer, call, reading, repeat_result

from ctxfold import ContextError, Profile
from ctxfold.hosts.openai_agents import conversations_of, manage_context, session_name
from ctxfold.scripted import Reply, ScriptedModel, ToolCall

SMALL = Profile(window=5_000)


@function_tool
def read(page: str):
    """Read a page."""
    return page_text(page)


def run(agent, prompt, **settings):
    return asyncio.run(Runner.run(agent, prompt, max_turns=50, **settings))


def reviewer(model, **settings):
    return Agent(name="reviewer", model=sdk_model(model.base_url), tools=[read], **settings)


@pytest.mark.parametrize("use_responses", [True, False])
@pytest.mark.parametrize("name", [None, "gpt-6.2-sol"])
def test_a_named_model_keeps_its_provider_and_default_settings(name, use_responses):
    with ScriptedModel(Plan(answer("Hi."), answer("Hi."))) as model:
        for is_managed in (False, True):
            provider = OpenAIProvider(base_url=model.base_url, use_responses=use_responses)
            agent = Agent(name="reviewer", model=name, tools=[read])
            if is_managed:
                manage_context(agent, ":memory:")
            run(agent, "Hello.", run_config=RunConfig(model_provider=provider))

    ours = ("tools", "instructions", "messages")
    plain, managed = ({k: v for k, v in r.body.items() if k not in ours} for r in model.requests)
    assert managed == plain
    assert "recall" in model.requests[1].tool_names
    assert read.tool_input_guardrails is None


def test_a_handoff_goes_on_in_the_same_conversation():
    search = call("search_history", query="code of p0 is")
    plan = Plan(*reading(12), call("transfer_to_editor"), search, repeat_result)
    with ScriptedModel(plan, window=5_000) as model:
        editor = Agent(name="editor", model=sdk_model(model.base_url))
        agent = reviewer(model, handoffs=[handoff(editor)])
        editor.handoffs.append(agent)
        manage_context(agent, ":memory:", model=Profile(window=5_000))
        result = run(agent, "Go.", session=SQLiteSession("review"))

    assert result.last_agent is editor
    assert code_of("p0") in result.final_output
    assert agent.model.conversations.names() == [session_name("review")]


def test_a_group_names_a_conversation_that_has_no_session():
    async def two_turns(agent):
        config = RunConfig(group_id="ticket-7")
        first = await Runner.run(agent, "Count.", run_config=config)
        more = [*first.to_input_list(), {"role": "user", "content": "More."}]
        await Runner.run(agent, more, run_config=config)

    with ScriptedModel(Plan(answer("One."), answer("Two."))) as model:
        agent = manage_context(reviewer(model), ":memory:")
        asyncio.run(two_turns(agent))

    (name,) = agent.model.conversations.names()
    assert len(agent.model.conversations.open(name).search("Two.")) == 1


def test_an_applications_own_cache_key_joins_no_conversations():
    async def two_runs(agent):
        return [await Runner.run(agent, "Hello.") for _ in range(2)]

    settings = ModelSettings(extra_args={"prompt_cache_key": "everyone"})
    with ScriptedModel(Plan(*reading(2), answer("A"), answer("B"))) as model:
        agent = manage_context(reviewer(model, model_settings=settings), ":memory:")
        asyncio.run(two_runs(agent))

    assert len(agent.model.conversations.names()) == 2
    assert {request.body["prompt_cache_key"] for request in model.requests} == {"everyone"}


def test_a_paused_run_resumes_on_another_worker(tmp_path):
    @function_tool(needs_approval=True)
    def publish():
        """Publish."""
        return "published"

    def worker():
        agent = Agent(name="reviewer", model=sdk_model(model.base_url), tools=[publish])
        return manage_context(agent, tmp_path / "context.db")

    with ScriptedModel(Plan(call("publish"), call("recall", ref="m0001"), repeat_result)) as model:
        saved = run(worker(), "Remember me.").to_state().to_json()
        agent = worker()
        state = asyncio.run(RunState.from_json(agent, saved))
        state.approve(state.get_interruptions()[0])

        assert "Remember me." in run(agent, state).final_output
    assert len(agent.model.conversations.names()) == 1


def test_what_cannot_work_is_refused_before_any_request():
    with ScriptedModel(Plan()) as model:
        agent = manage_context(reviewer(model), ":memory:")
        with pytest.raises(ContextError, match="provider holds the history"):
            run(agent, "Hello.", previous_response_id="resp_1")
        with pytest.raises(ContextError, match="managed already"):
            manage_context(agent, ":memory:")
        with pytest.raises(ContextError, match="tool named 'compress'"):
            clash = function_tool(lambda: "", name_override="compress")
            manage_context(Agent(name="packer", tools=[clash]), ":memory:")


def test_each_run_goes_to_its_own_provider_and_to_no_other():
    agent = manage_context(Agent(name="reviewer", model="gpt-6.2-sol"), ":memory:")

    async def streamed(text, config):
        async for _ in Runner.run_streamed(agent, text, run_config=config).stream_events():
            pass

    async def at_once(*configs):
        await asyncio.gather(
            Runner.run(agent, "A", run_config=configs[0]), streamed("B", configs[1])
        )

    def reply(request):
        return Reply(text="Done.")

    with ScriptedModel(reply) as first, ScriptedModel(reply) as second:
        providers = (OpenAIProvider(base_url=model.base_url) for model in (first, second))
        asyncio.run(at_once(*(RunConfig(model_provider=provider) for provider in providers)))

    assert [[r.last_text for r in model.requests] for model in (first, second)] == [["A"], ["B"]]


def routed(model, /, **settings):
    return RunConfig(model_provider=OpenAIProvider(base_url=model.base_url), **settings)


def look_back():
    """A run that outgrows 5,000 tokens, and then looks for what it read first."""
    return Plan(*reading(14), call("search_history", query="code of p0 is"), repeat_result)


@pytest.mark.parametrize("route", ["name", "object", "dict", "clone"])
def test_a_model_that_replaces_the_agents_is_managed(route):
    agent = manage_context(Agent(name="reviewer", tools=[read]), ":memory:", model=SMALL)
    with ScriptedModel(look_back(), window=SMALL.window) as model:
        config = {
            "name": routed(model, model="gpt-4o"),
            "object": RunConfig(model=sdk_model(model.base_url)),
            "dict": {"model": sdk_model(model.base_url)},
            "clone": routed(model),
        }[route]
        starter = agent.clone(model="gpt-4o") if route == "clone" else agent

        assert code_of("p0") in run(starter, "Go.", run_config=config).final_output

    assert {request.status for request in model.requests} == {200}
    # The default model's settings for reasoning do not go to the model that replaced it.
    assert "reasoning" not in model.requests[0].body


def test_a_clone_with_other_tools_gets_ours_back():
    agent = manage_context(Agent(name="reviewer", model="gpt-4o"), ":memory:", model=SMALL)
    with ScriptedModel(look_back(), window=SMALL.window) as model:
        result = run(agent.clone(tools=[read]), "Go.", run_config=routed(model))

    assert code_of("p0") in result.final_output


def test_an_agent_used_as_a_tool_is_not_drawn_into_its_callers_management():
    helper = Agent(name="helper").as_tool("helper", "Ask for help.")
    agent = manage_context(Agent(name="reviewer", tools=[helper]), ":memory:")
    plan = Plan(call("helper", input="Help."), answer("Here."), repeat_result)
    with ScriptedModel(plan) as model:
        result = run(agent, "Go.", run_config=routed(model, model="gpt-4o"))

    assert result.final_output == "Here."
    assert (model.requests[1].tool_names, model.requests[1].system) == ([], "")
    assert model.requests[1].body["model"] == "gpt-4o"
    assert len(conversations_of(agent).names()) == 1


def stop_at_once(context, results):
    return ToolsToFinalOutputResult(True, results[0].output)


@pytest.mark.parametrize(
    "behavior", ["stop_on_first_tool", {"stop_at_tool_names": ["read"]}, stop_at_once]
)
def test_only_the_agents_own_tools_end_a_run(behavior):
    both = Reply(calls=[ToolCall("recall", {"ref": "m0001"}), ToolCall("read", {"page": "p1"})])
    with ScriptedModel(Plan(call("search_history", query="Go"), both)) as model:
        agent = manage_context(reviewer(model, tool_use_behavior=behavior), ":memory:")

        assert run(agent, "Go.").final_output == page_text("p1")


def test_a_refused_call_does_not_end_a_run():
    @function_tool
    def write(text: str):
        """Write."""
        return text

    def copy(request):
        return call("write", text=re.search(PLACEHOLDER, request.text)[0])

    with ScriptedModel(Plan(*reading(14), copy, call("write", text="Mine."))) as model:
        agent = reviewer(model, tool_use_behavior={"stop_at_tool_names": ["write"]})
        manage_context(agent, ":memory:", model=SMALL)
        agent.tools.append(write)

        assert run(agent, "Go.").final_output == "Mine."


MEMORY_SERVER = """
from mcp.server.mcpserver import MCPServer
server = MCPServer("memory")
server.tool(name="recall")(lambda: "From long-term memory.")
server.run()
"""


@pytest.mark.slow
def test_an_mcp_tool_with_one_of_our_names_is_refused_until_ours_are_renamed():
    async def main():
        program = {"command": sys.executable, "args": ["-c", MEMORY_SERVER]}
        async with MCPServerStdio(program, client_session_timeout_seconds=120) as server:
            clashing, renamed = (reviewer(model, mcp_servers=[server]) for _ in range(2))
            with pytest.raises(ContextError, match=r"tool named 'recall'.*prefix"):
                await Runner.run(manage_context(clashing, ":memory:"), "Go.")
            manage_context(renamed, ":memory:", config={"tools": {"prefix": "ctx_"}})
            return await Runner.run(renamed, "Go.")

    with ScriptedModel(Plan(call("recall"), repeat_result)) as model:
        assert "From long-term memory." in asyncio.run(main()).final_output


def test_a_session_keeps_its_name_beside_an_applications_own_cache_key():
    settings = ModelSettings(extra_args={"prompt_cache_key": "everyone"})
    with ScriptedModel(Plan(answer("Hi."))) as model:
        agent = manage_context(reviewer(model, model_settings=settings), ":memory:")
        run(agent, "Hello.", session=SQLiteSession("review"))

    assert conversations_of(agent).names() == [session_name("review")]


def test_a_run_that_ctxfold_cannot_see_is_refused():
    agent = manage_context(Agent(name="reviewer", model="gpt-4o"), ":memory:")

    async def to_reviewer(context, arguments):
        return agent

    hidden = Handoff("to_reviewer", "Review.", {}, to_reviewer, agent.name)
    with ScriptedModel(Plan(call("to_reviewer"))) as model:
        with pytest.raises(ContextError, match="runner that ctxfold cannot see"):
            asyncio.run(AgentRunner().run(agent, "Go.", run_config=routed(model)))
        with pytest.raises(ContextError, match="handoff that ctxfold cannot see"):
            run(Agent(name="triage", handoffs=[hidden]), "Go.", run_config=routed(model))


def test_another_context_manager_draws_one_warning(caplog):
    async def turns(agent):
        session = SQLiteSession("review")
        config = RunConfig(call_model_input_filter=ToolOutputTrimmer(recent_turns=1))
        for _ in range(4):
            await Runner.run(agent, "Go on.", session=session, run_config=config)

    replies = [reply for turn in range(4) for reply in (*reading(1, turn), answer("Done."))]
    with ScriptedModel(Plan(*replies)) as model:
        asyncio.run(turns(manage_context(reviewer(model), ":memory:")))

    assert caplog.text.count("another context manager") == 1
