"""Google's Gemini models, and the API that the google-genai SDK speaks."""

from __future__ import annotations

from dataclasses import replace

from ctxfold.core.profile import CacheRules, Profile
from ctxfold.providers.description import BYTES, IMAGES, REASONING, TOKENS, Provider, UsageFields


def _gemini(profile: Profile) -> Profile:
    # ai.google.dev/gemini-api/docs/caching. The minimum is 2,048 to 6,144 tokens by model. No
    # lifetime is stated, so this one is a guess, which recorded cache reads lengthen.
    return replace(
        profile,
        cache=CacheRules(min_tokens=4_096),
        cache_seconds=900,
        max_request_bytes=100_000_000,  # the limit on inline data since January 2026
        system_messages="first_only",
    )


PROVIDER = Provider(
    name="gemini",
    prefixes=("gemini", "google", "google-gla", "google_genai", "google-genai", "models"),
    price_list="google",
    makes="gemini",
    # As OpenRouter's list has it; Google's has no window for the Pro models.
    windows={r"gemini-(2\.5|[3-9][.\d]*)-(pro|flash)(?!.*(tts|live|image))": 1_048_576},
    model_rules=_gemini,
    # `GenerateContentResponseUsageMetadata` in the SDK, and its spelling on the wire.
    usage=UsageFields(
        prompt=("prompt_token_count", "promptTokenCount"),
        read=("cached_content_token_count", "cachedContentTokenCount"),
        output=(
            "candidates_token_count+thoughts_token_count",
            "candidatesTokenCount+thoughtsTokenCount",
        ),
        inner_prompt=("tool_use_prompt_token_count", "toolUsePromptTokenCount"),
    ),
    natural_ends=("stop",),
    cut_offs=("max_tokens",),
    refusals={
        TOKENS: (
            r"input token count \({prompt}\) exceeds",
            r"exceeds the maximum number of tokens( allowed \(?{window})?",
            "input token count is {prompt} but model only supports up to {window}",
        ),
        BYTES: ("request payload size exceeds the limit(: {limit} bytes)?",),
        IMAGES: ("images but the model only supports up to {limit}",),
        REASONING: ("thought[ _]?signature",),
    },
)
