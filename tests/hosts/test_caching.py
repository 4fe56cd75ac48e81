"""Each framework's default set-up, on each client, against the scripted provider's real caches."""

import asyncio
import json

import boto3
import pytest
from agents import Agent as SdkAgent
from agents import OpenAIChatCompletionsModel, OpenAIResponsesModel, Runner, function_tool
from hosts.drivers.base import INSTRUCTIONS, page_text
from hosts.scripts import Plan, answer, reading
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langchain_aws import ChatBedrockConverse
from langchain_aws.middleware.prompt_caching import BedrockPromptCachingMiddleware
from langchain_openai import ChatOpenAI
from openai import AsyncOpenAI
from pydantic_ai import Agent, UsageLimits
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.bedrock import BedrockConverseModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.models.openai import OpenAIResponsesModel as ResponsesModel
from pydantic_ai.models.openrouter import OpenRouterModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.bedrock import BedrockProvider
from pydantic_ai.providers.litellm import LiteLLMProvider
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.providers.openrouter import OpenRouterProvider

from ctxfold import Profile
from ctxfold.hosts.deepagents import create_deep_agent
from ctxfold.hosts.langchain import ContextMiddleware
from ctxfold.hosts.openai_agents import manage_context
from ctxfold.hosts.pydantic_ai import ContextCapability
from ctxfold.scripted import HttpError, ScriptedModel

pytestmark = pytest.mark.slow
GPT, CLAUDE = "gpt-6.2-sol", "claude-sonnet-5-5"
ROUTED, ON_BEDROCK = f"anthropic/{CLAUDE}", f"us.anthropic.{CLAUDE}"
TASK = "Review the report. It opens like this:\n" + "\n".join(map(page_text, "abcdef"))


def read(page: str) -> str:
    """Read a page."""
    return "\n".join(page_text(f"{page}-{part}") for part in range(3))


def openai_client(url):
    return AsyncOpenAI(base_url=url, api_key="none", max_retries=0)


def bedrock_client(url):
    keys = {"aws_access_key_id": "none", "aws_secret_access_key": "none"}
    return boto3.client("bedrock-runtime", "us-east-1", endpoint_url=url, **keys)


def langchain(url, client, before=(), after=(), deep=False, **options):
    if client == "bedrock":
        boto = bedrock_client(url)
        model = ChatBedrockConverse(model=ON_BEDROCK, client=boto, bedrock_client=boto)
    elif client == "anthropic":
        model = ChatAnthropic(model=CLAUDE, base_url=url, max_tokens=400)
    else:
        name, responses = (ROUTED, False) if client == "gateway" else (GPT, True)
        model = ChatOpenAI(model=name, base_url=url, use_responses_api=responses)
    context = ContextMiddleware(":memory:", **options)
    if deep:
        agent = create_deep_agent(context, model, [read], memory=["/AGENTS.md"], middleware=before)
    else:
        middleware = [*before, context, *after]
        agent = create_agent(model, [read], system_prompt=INSTRUCTIONS, middleware=middleware)
    agent.invoke({"messages": [TASK]})


def pydantic_ai(url, client, settings=None, **options):
    openai = {"openai_client": openai_client(url)}
    model = {
        "openai": lambda: ResponsesModel(GPT, provider=OpenAIProvider(**openai)),
        "anthropic": lambda: AnthropicModel(CLAUDE, provider=AnthropicProvider(base_url=url)),
        "gateway": lambda: OpenAIChatModel(ROUTED, provider=LiteLLMProvider(**openai)),
        "openrouter": lambda: OpenRouterModel(ROUTED, provider=OpenRouterProvider(**openai)),
        "bedrock": lambda: BedrockConverseModel(
            ON_BEDROCK, provider=BedrockProvider(bedrock_client=bedrock_client(url))
        ),
    }[client]()
    capabilities = [ContextCapability(":memory:", **options)]
    agent = Agent(model, instructions=INSTRUCTIONS, tools=[read], capabilities=capabilities)
    settings = {"max_tokens": 400, **(settings or {})}
    limits = UsageLimits(request_limit=None)
    asyncio.run(agent.run(TASK, model_settings=settings, usage_limits=limits))


def openai_agents(url, client, **options):
    if client == "litellm":
        from agents.extensions.models.litellm_model import LitellmModel  # slow to import

        model = LitellmModel(ROUTED, base_url=url)
    elif client == "gateway":
        model = OpenAIChatCompletionsModel(ROUTED, openai_client(url))
    else:
        model = OpenAIResponsesModel(GPT, openai_client(url))
    tools = [function_tool(read)]
    agent = SdkAgent(name="reviewer", instructions=INSTRUCTIONS, model=model, tools=tools)
    asyncio.run(Runner.run(manage_context(agent, ":memory:", **options), TASK, max_turns=500))


def served(framework, client, steps, **options):
    vendor = {"vendor": "openrouter"} if client == "openrouter" else {}
    with ScriptedModel(Plan(*reading(steps), answer("Done.")), **vendor) as model:
        framework(model.base_url, client, **options)
    assert [request.outcome.message for request in model.requests if request.status != 200] == []
    return model.requests


each_client = pytest.mark.parametrize(
    ("framework", "client"),
    [
        *((langchain, c) for c in ("openai", "anthropic", "bedrock", "gateway")),
        *((pydantic_ai, c) for c in ("openai", "anthropic", "bedrock", "gateway", "openrouter")),
        *((openai_agents, c) for c in ("openai", "litellm", "gateway")),
    ],
)


def cached_share(requests):
    return sum(r.cached_tokens for r in requests) / sum(r.prompt_tokens for r in requests)


@each_client
def test_nine_tenths_of_a_long_run_come_from_the_cache(framework, client):
    assert cached_share(served(framework, client, 30)) >= 0.9


@each_client
def test_the_task_is_still_served_after_a_fold(framework, client):
    requests = served(framework, client, 14, model=Profile(window=11_000))

    assert page_text("p0-0") not in requests[-1].text
    # Through a gateway, some clients can mark only the end of a request.
    least = 0 if client == "gateway" and framework is not langchain else requests[0].prompt_tokens
    assert all(request.cached_tokens >= 0.9 * least for request in requests[1:])


@pytest.mark.parametrize(
    ("framework", "client", "options"),
    [
        (langchain, "anthropic", {"before": [AnthropicPromptCachingMiddleware()]}),
        (langchain, "anthropic", {"before": [AnthropicPromptCachingMiddleware(ttl="1h")]}),
        (langchain, "anthropic", {"after": [AnthropicPromptCachingMiddleware()]}),
        (langchain, "anthropic", {"deep": True}),
        (langchain, "anthropic", {"deep": True, "before": [AnthropicPromptCachingMiddleware()]}),
        (langchain, "bedrock", {"before": [BedrockPromptCachingMiddleware(ttl="1h")]}),
        (langchain, "bedrock", {"deep": True}),
        (pydantic_ai, "anthropic", {"settings": {"cache": "1h"}}),
        (pydantic_ai, "anthropic", {"settings": {"anthropic_cache_instructions": True}}),
        (pydantic_ai, "anthropic", {"settings": {"anthropic_cache_messages": "1h"}}),
    ],
)
def test_marks_are_valid_beside_the_frameworks_own(framework, client, options):
    """The window is capped by a profile that is made by hand, which has no rules for the cache."""
    requests = served(framework, client, 14, model=Profile(window=14_000), **options)

    assert page_text("p0-0") not in requests[-1].text
    assert requests[3].cached_tokens > 0.9 * requests[2].prompt_tokens
    if "1h" in str(options) or any(
        getattr(m, "ttl", "") == "1h" for m in options.get("before", ())
    ):
        assert all(request.written_long_tokens == request.written_tokens for request in requests)


def test_caching_middleware_runs_beside_ours_in_an_agent_with_no_tools():
    middleware = [AnthropicPromptCachingMiddleware(), ContextMiddleware(":memory:")]
    with ScriptedModel(Plan(answer("Done."))) as model:
        client = ChatAnthropic(model=CLAUDE, base_url=model.base_url, max_tokens=400)
        create_agent(client, middleware=middleware).invoke({"messages": [TASK]})

    assert sorted(model.requests[0].tool_names) == sorted(middleware[1].conversations.tool_names)


@pytest.mark.parametrize(
    ("framework", "client", "options"),
    [
        (langchain, "anthropic", {"config": {"cache": {"marks": False}}}),
        (pydantic_ai, "anthropic", {"config": {"cache": {"marks": False}}}),
        (pydantic_ai, "anthropic", {"settings": {"cache": False}}),
        (openai_agents, "gateway", {"config": {"cache": {"marks": False}}}),
    ],
)
def test_marks_can_be_left_to_the_application(framework, client, options):
    bodies = json.dumps([request.body for request in served(framework, client, 3, **options)])

    assert "cache_control" not in bodies and "prompt_cache_breakpoint" not in bodies


@pytest.mark.parametrize("framework", [langchain, pydantic_ai, openai_agents])
def test_a_gateway_that_refuses_marks_gets_none_from_then_on(framework):
    plan = Plan(*reading(3), answer("Done."))

    def script(request):
        if "cache_control" in json.dumps(request.body):
            return HttpError(400, "Unrecognized request argument supplied: cache_control")
        return plan(request)

    with ScriptedModel(script) as model:
        framework(model.base_url, "gateway")

    assert [request.status for request in model.requests] == [400, 200, 200, 200, 200]


def test_longer_marks_of_middleware_that_is_listed_after_ours_cost_one_refusal():
    with ScriptedModel(Plan(*reading(5), answer("Done."))) as model:
        langchain(model.base_url, "anthropic", after=[AnthropicPromptCachingMiddleware(ttl="1h")])

    assert sum(request.status != 200 for request in model.requests) <= 1
    assert model.requests[-1].cached_tokens > 0.9 * model.requests[-2].prompt_tokens
