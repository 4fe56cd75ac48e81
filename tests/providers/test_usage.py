"""Usage and stop reasons, from the real SDKs and in the shapes that gateways give them."""

import pytest
from google.genai.types import GenerateContentResponseUsageMetadata
from support.sdk_clients import (
    CLIENTS,
    ChatClient,
    ConverseClient,
    GeminiClient,
    MessagesClient,
    ResponsesClient,
)

from ctxfold import ContextError, Usage
from ctxfold.providers import ended_naturally, read_usage, was_cut_off
from ctxfold.scripted import Reply, ScriptedModel

LONG, HOUR = "word " * 4_000, {"type": "ephemeral", "ttl": "1h"}
FOR_AN_HOUR = {"extra_body": {"cache_control": HOUR}}
FOR_HALF_A_DAY = {"prompt_cache_options": {"ttl": "12h"}}
POINT = {"system": [{"text": LONG}, {"cachePoint": {"type": "default", "ttl": "1h"}}]}


@pytest.mark.parametrize(
    ("client", "name", "options"),
    [
        (MessagesClient, "claude-sonnet-5-5", FOR_AN_HOUR),
        (ChatClient, "anthropic/claude-sonnet-5-5", FOR_AN_HOUR),
        (ChatClient, "gpt-6.2-sol", FOR_HALF_A_DAY),
        (ResponsesClient, "gpt-6.2-sol", FOR_HALF_A_DAY),
        (ConverseClient, "us.anthropic.claude-sonnet-5-5", POINT),
        (ChatClient, "deepseek-flash", {}),
        (GeminiClient, "gemini-3.8-flash", {}),
    ],
)
def test_each_sdks_usage_is_read_whole(client, name, options):
    reply = Reply("ok", thinking="Let me think. " * 9)
    with ScriptedModel(lambda request: reply) as model:
        client, read = client(model, False, name), []
        for _ in range(2):
            client.ask([client.user(LONG)], **options)
            read.append(read_usage(client.usage))

    first, second = model.requests
    written = first.written_long_tokens
    assert second.cached_tokens > 0 and bool(written) == bool(options)
    assert read == [
        Usage(first.prompt_tokens, 0, written, reply.tokens, written),
        Usage(second.prompt_tokens, second.cached_tokens, 0, reply.tokens),
    ]


def step(kind, tokens):
    return {"type": kind, "input_tokens": 10, "cache_read_input_tokens": tokens, "output_tokens": 5}


def test_the_last_iteration_gives_the_size_and_all_are_billed():
    steps = [step("message", 990), step("message", 1_990), step("compaction", 490)]
    totals = {"input_tokens": 20, "cache_read_input_tokens": 2_980, "output_tokens": 10}
    usage = read_usage(totals | {"iterations": steps})
    assert (usage.request_size, usage.prompt, usage.output) == (2_000, 3_500, 15)


@pytest.mark.parametrize(("searches", "size"), [(3, None), (0, 4_000)])
def test_a_sum_without_its_parts_gives_no_size(searches, size):
    usage = read_usage(
        {"input_tokens": 4_000, "server_tool_use": {"web_search_requests": searches}}
    )
    assert (usage.prompt, usage.request_size) == (4_000, size)


def test_geminis_own_tool_loop_is_billed_beside_the_prompt():
    usage = read_usage({"promptTokenCount": 900, "toolUsePromptTokenCount": 5_000})
    assert (usage.prompt, usage.request_size) == (5_900, 900)


@pytest.mark.parametrize("prompt", [9_000, 500])
def test_a_gateway_may_or_may_not_count_the_cache_in_the_prompt(prompt):
    cached = {"cache_read_input_tokens": 8_000, "cache_creation_input_tokens": 500}
    assert read_usage({"prompt_tokens": prompt, **cached}) == Usage(9_000, 8_000, 500)


def test_an_empty_report_has_no_figures_and_a_wrong_one_is_named():
    assert read_usage(GenerateContentResponseUsageMetadata()) is None
    assert read_usage({"prompt_tokens": 0, "completion_tokens": 0}) is None
    with pytest.raises(ContextError, match="prompt_tokens"):
        read_usage({"usage": {"prompt_tokens": 5}})
    with pytest.raises(ContextError, match="inputTokens must be a count"):
        read_usage({"inputTokens": "5"})


@pytest.mark.parametrize("client", [client for client in CLIENTS if client is not ResponsesClient])
def test_each_sdks_stop_reasons_are_told_apart(client):
    with ScriptedModel(lambda request: Reply("ok", stop_reason=request.last_text)) as model:
        client = client(model, False)
        asked = ("end_turn", "max_tokens", "refusal")
        stops = [client.ask([client.user(reason)]).stop for reason in asked]

    assert list(map(ended_naturally, stops)) == [True, False, False]
    assert list(map(was_cut_off, stops)) == [False, True, False]
