"""The real deepagents, whose own summariser would act at 85% of the model's window."""

import pytest
from deepagents import HarnessProfile, register_harness_profile
from hosts.drivers.base import code_of, page_text
from hosts.drivers.langchain import chat_model
from hosts.scripts import Plan, answer, call, reading, repeat_result
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware

from ctxfold import ContextError, Profile
from ctxfold.hosts.deepagents import ContextMiddleware, create_deep_agent
from ctxfold.scripted import ScriptedModel

pytestmark = pytest.mark.slow
WINDOW = 11_000
SMALL = Profile(window=WINDOW)
RULE = "Review the report. Never round a figure."
THREAD = {"configurable": {"thread_id": "review"}}


def read(page: str):
    """Read a page."""
    return page_text(page)


def client(model, protocol="openai", **settings):
    return chat_model(model.base_url, protocol, profile={"max_input_tokens": WINDOW}, **settings)


def long_job():
    return [*reading(24), call("search_history", query="code of p0 is"), repeat_result]


@pytest.mark.parametrize("theirs", [[], [AnthropicPromptCachingMiddleware()]], ids=["", "caching"])
def test_the_users_rule_outlasts_the_window(theirs):
    context = ContextMiddleware(":memory:", model=SMALL)
    with ScriptedModel(Plan(*long_job()), window=WINDOW) as model:
        agent = create_deep_agent(context, client(model, "anthropic"), [read], middleware=theirs)
        state = agent.invoke({"messages": [RULE]}, THREAD)

    assert all(r.status == 200 and RULE in r.text and r.tool_names for r in model.requests)
    assert page_text("p0") not in model.requests[-2].text
    assert code_of("p0") in state["messages"][-1].text


@pytest.mark.parametrize("kind", ["general-purpose", "checker", "twin"])
def test_each_task_of_a_subagent_is_a_managed_conversation(kind):
    subagents = [
        {"name": "checker", "description": "Checks.", "system_prompt": "Check."},
        {"name": "twin", "description": "Goes on.", "mode": "fork"},
    ]
    delegate = call("task", description=RULE, subagent_type=kind)
    plan = Plan(delegate, answer("Too short."), delegate, *long_job(), repeat_result)
    context = ContextMiddleware(":memory:", model=SMALL)
    with ScriptedModel(plan, window=WINDOW) as model:
        agent = create_deep_agent(context, client(model), [read], subagents=subagents)
        state = agent.invoke({"messages": ["Delegate."]}, THREAD)

    assert all(r.status == 200 and RULE in r.text for r in model.requests[3:-1])
    assert code_of("p0") in state["messages"][-1].text
    main, *tasks = sorted(context.conversations.names())
    assert main == "review" and [name[:13] for name in tasks] == ["review/tools:"] * 2


@pytest.mark.parametrize("options", [{"strategy": "off"}, {"strategy": "dcp"}])
def test_the_summariser_of_deepagents_stays_where_ctxfold_does_not_keep_to_the_window(options):
    plan = Plan(*reading(24), answer("Done."))

    def script(request):
        return plan(request) if request.tool_names else answer("Their summary.")

    with ScriptedModel(script) as model:
        agent = create_deep_agent(ContextMiddleware(":memory:", **options), client(model), [read])
        agent.invoke({"messages": [RULE]}, THREAD)

    assert "Their summary." in model.requests[-1].text


def test_a_harness_profile_cannot_exclude_ctxfold_unnoticed():
    profile = HarnessProfile(excluded_middleware={"AnthropicPromptCachingMiddleware"})
    register_harness_profile("openai:uncached", profile)
    with pytest.raises(ContextError, match="excludes AnthropicPromptCachingMiddleware"):
        create_deep_agent(ContextMiddleware(":memory:"), "openai:uncached")
