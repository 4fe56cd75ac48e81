"""What is particular to the OpenAI Agents SDK."""

import asyncio

import pytest
from agents import (
    Agent,
    ModelSettings,
    OpenAIProvider,
    RunConfig,
    Runner,
    RunState,
    SQLiteSession,
    function_tool,
    handoff,
)
from hosts.drivers.base import code_of, page_text
from hosts.drivers.openai_agents import sdk_model
from hosts.scripts import Plan, answer, call, reading, repeat_result

from ctxfold import ContextError, Profile
from ctxfold.hosts.openai_agents import manage_context, session_name
from ctxfold.scripted import Reply, ScriptedModel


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
