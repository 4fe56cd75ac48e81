"""OpenAI's models, and the Chat Completions and Responses APIs that many others copy."""

from __future__ import annotations

from dataclasses import replace

from ctxfold.core.profile import CacheRules, Profile
from ctxfold.providers.description import (
    BYTES,
    IMAGES,
    MARKS,
    REASONING,
    TOKENS,
    Provider,
    UsageFields,
    version,
)

# developers.openai.com/api/docs/guides/prompt-caching, and `PromptCacheOptions` in the SDK.
# A position is a user message or the last of a run of results.
_BREAKPOINTS = CacheRules(
    marks="optional",
    mark_field="prompt_cache_breakpoint",
    most_marks=4,
    any_prefix=False,
    lookback=20,
    min_tokens=1_024,
    long_seconds=12 * 3600,
    long_write_factor=2.5,  # Pydantic AI says 2.5 and genai-prices 2; we take the dearer
)


def _gpt(profile: Profile) -> Profile:
    if profile.name.startswith("gpt-oss"):  # only other hosts serve it
        return profile
    # platform.openai.com/docs/guides/images-vision, known at second hand.
    profile = replace(profile, max_request_bytes=50_000_000, max_images=1_500)
    if profile.name.startswith("gpt-") and (5, 6) <= version(profile.name) < (35, 0):
        return replace(profile, cache=_BREAKPOINTS, cache_seconds=1_800)
    # In public Codex logs the cache outlasted 18 of 25 pauses of 5 to 15 minutes, and only
    # 2 of 8 pauses of 15 to 60.
    return replace(profile, cache=CacheRules(min_tokens=1_024), cache_seconds=900)


def _in_details(*names: str) -> tuple[str, ...]:
    return tuple(f"{api}_tokens_details.{name}" for api in ("prompt", "input") for name in names)


PROVIDER = Provider(
    name="openai",
    prefixes=("openai", "openai-chat", "openai-responses", "openai-codex", "responses", "chatgpt"),
    price_list="openai",
    makes=r"gpt-|chatgpt-|codex-|o\d",
    model_rules=_gpt,
    spelling=r"ft:(?P<model>[^:]+).*",  # a fine-tune, which has a price of its own
    # `CompletionUsage` and `ResponseUsage` in the SDK.
    usage=UsageFields(
        prompt=("prompt_tokens",),
        input=("input_tokens",),
        read=_in_details("cached_tokens"),
        write=_in_details("cache_write_tokens"),
        write_long=_in_details("cache_write_tokens_details.ttl_12h_tokens"),
        output=("completion_tokens", "output_tokens"),
    ),
    natural_ends=("stop", "completed"),
    cut_offs=("length", "max_output_tokens"),
    refusals={
        TOKENS: (
            "context_length_exceeded",
            "maximum context length( is {window})?",
            r"\({prompt} in (the messages|your prompt)",
            "{completion} (in|for) the completion",
            "your messages resulted in {prompt} tokens",
            "input tokens exceed the configured limit of {window}",
            "exceeds the (model's )?context window",
        ),
        BYTES: ("total image size .{0,40}exceeds",),
        IMAGES: (r"exceeded maximum number of images \({limit}\)",),
        REASONING: (
            "invalid_encrypted_content",
            "encrypted content .{0,200}could not be (verified|decrypted)",
            "of type .{1,2}reasoning.{1,2} was provided without its required",
            "without its required .{1,2}reasoning.{1,2} item",
        ),
        MARKS: ("prompt_cache_(breakpoint|options)",),
    },
)
