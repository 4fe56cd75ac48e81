"""Model names, as hosts, gateways and frameworks spell them, and the rules that they lead to."""

import pytest

from ctxfold import ContextError
from ctxfold.providers import cautious, look_up, resolve

SONNET, OLDER = "claude-sonnet-5-5", "claude-sonnet-4-5"
ARN = "arn:aws:bedrock:us-east-1:123456789012:inference-profile/"


@pytest.fixture(autouse=True)
def no_name_was_warned_of():
    cautious.cache_clear()


@pytest.mark.parametrize(
    ("spelling", "name", "provider"),
    [
        (" Claude-Sonnet-5-5 ", SONNET, "anthropic"),
        ("anthropic:claude-sonnet-4-5-20250929", OLDER, "anthropic"),
        ("anthropic/claude-sonnet-5.5:thinking", SONNET, "anthropic"),
        ("litellm/anthropic/claude-sonnet-5-5", SONNET, "anthropic"),
        ("our-gateway/claude-sonnet-5-5", SONNET, "anthropic"),
        ("us.anthropic.claude-sonnet-5-5", SONNET, "bedrock"),
        ("bedrock/converse/eu.anthropic.claude-sonnet-4-5-20250929-v1:0", OLDER, "bedrock"),
        (ARN + "global.anthropic.claude-sonnet-4-5-20250929-v1:0", OLDER, "bedrock"),
        ("us.amazon.nova-pro-v1:0", "nova-pro", "bedrock"),
        ("claude-sonnet-4-5@20250929", OLDER, "vertex"),
        ("vertex_ai/claude-sonnet-5-5", SONNET, "vertex"),
        (
            "projects/p/locations/l/publishers/google/models/gemini-2.5-pro",
            "gemini-2.5-pro",
            "vertex",
        ),
        ("models/gemini-3.1-pro-preview", "gemini-3.1-pro-preview", "gemini"),
        ("azure/eu/gpt-6.2-sol", "gpt-6.2-sol", "azure"),
        ("azure_ai/claude-sonnet-5-5", SONNET, "azure"),
        ("openrouter/anthropic/claude-sonnet-5.5", SONNET, "openrouter"),
        ("openai-responses:gpt-6.2-sol", "gpt-6.2-sol", "openai"),
        ("ft:gpt-4o-2024-08-06:acme::abc123", "gpt-4o", "openai"),
        ("deepseek/deepseek-flash", "deepseek-flash", "deepseek"),
        ("groq/openai/gpt-oss-120b", "gpt-oss-120b", "groq"),
    ],
)
def test_a_spelling_leads_to_the_model_and_its_host(spelling, name, provider):
    profile = look_up(spelling)
    assert (profile.name, profile.provider) == (name, provider)
    if plain := look_up(name):
        assert profile.window == plain.window
        assert profile.binds_reasoning == plain.binds_reasoning
        assert profile.cache.mark_field == plain.cache.mark_field


@pytest.mark.parametrize(
    "name",
    [
        "ollama/deepseek-v4-flash",
        "hosted_vllm/glm-5.2",
        "deepseek-v4-flash:latest",
        "deepseek-r1",
        "deepseek-r1:8b",
        "openai/gpt-oss-120b",
        "openai:deepseek-r1-distill-qwen-7b",
        "deepseek-ai/DeepSeek-V4-Flash",
        "/models/deepseek-v4-flash",
        "DeepSeek-V4-Flash-Q4_K_M.gguf",
    ],
)
def test_a_local_model_does_not_get_its_hosted_namesakes_window(name, caplog):
    profile = resolve(name)
    assert (look_up(name), profile.provider, profile.window) == (None, "local", 32_768)
    assert profile.alternates_roles
    assert "32,768 tokens" in caplog.text


def test_an_unknown_name_is_an_error_or_one_warning(caplog):
    with pytest.raises(ContextError, match=r"Profile\(window="):
        resolve("team-default")
    assert [cautious("team-default").window for _ in range(3)] == [128_000] * 3
    assert cautious("stated-by-the-host", 9_000).window == 9_000
    assert ["team-default" in message for message in caplog.messages] == [True]


def test_next_months_model_has_its_familys_rules():
    claude, gpt = resolve("us.anthropic.claude-opus-9-1"), resolve("gpt-9.1-sol")
    assert (claude.window, claude.binds_reasoning, claude.cache.marks) == (200_000, True, "needed")
    assert claude.write_price == 1.25 * claude.input
    assert gpt.cache.marks == "optional"


def test_a_host_changes_the_makers_rules():
    own, bedrock = resolve(SONNET), resolve("us.anthropic." + SONNET)
    assert (own.cache.top_level_mark, own.max_request_bytes) == (True, 32_000_000)
    assert (bedrock.cache.top_level_mark, bedrock.max_request_bytes) == (False, 20_000_000)
    assert bedrock.input == pytest.approx(1.1 * own.input)


@pytest.mark.parametrize(
    ("name", "marks", "min_tokens", "long_seconds", "binds_reasoning"),
    [
        (SONNET, "needed", 512, 3_600, True),
        ("claude-opus-5", "needed", 4_096, 3_600, False),
        ("claude-haiku-4-5", "needed", 4_096, 3_600, False),
        ("us.anthropic.claude-3-7-sonnet-20250219-v1:0", "needed", 1_024, None, False),
        ("anthropic.claude-3-haiku-20240307-v1:0", "absent", 0, None, False),
        ("us.meta.llama3-3-70b-instruct-v1:0", "absent", 0, None, False),
        ("gpt-5.6-sol", "optional", 1_024, 43_200, False),
        ("gpt-5.5", "absent", 1_024, None, False),
        ("gpt-4o", "absent", 1_024, None, False),
        ("azure/gpt-35-turbo", "absent", 1_024, None, False),
    ],
)
def test_rules_follow_the_models_version(name, marks, min_tokens, long_seconds, binds_reasoning):
    profile = resolve(name)
    cache = profile.cache
    assert (cache.marks, cache.min_tokens, cache.long_seconds) == (marks, min_tokens, long_seconds)
    assert profile.binds_reasoning == binds_reasoning


def test_claude_codes_suffix_asks_for_the_long_window():
    assert [resolve(OLDER + suffix).window for suffix in ("", "[1m]")] == [200_000, 1_000_000]


@pytest.mark.parametrize(
    "name", ["", "/", ":", "a/" * 50_000, "us.anthropic." * 9_000, "模型\ud800"], ids=range(6)
)
def test_any_text_gets_a_profile(name):
    assert cautious(name).window >= 32_768
