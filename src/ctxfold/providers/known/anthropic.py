"""Anthropic's Claude models, and the Messages API."""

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
    Refusal,
    UsageFields,
    version,
)

# platform.claude.com/docs/en/build-with-claude/prompt-caching
_CACHE = CacheRules(
    marks="needed",
    mark_field="cache_control",
    most_marks=4,
    top_level_mark=True,
    any_prefix=False,
    lookback=20,
    long_seconds=3600,
    long_write_factor=2.0,
)


def _least_cached(model: str) -> int:
    """The guide's table of minimums. A model that we have no figure for gets the largest."""
    number = version(model)
    if "haiku" in model:
        return 2_048 if number < (4, 0) else 4_096
    if number >= (5, 5):
        return 512
    return 1_024 if number <= ((4, 6) if "sonnet" in model else (4, 1)) else 4_096


def _claude(profile: Profile) -> Profile:
    model = profile.name
    return replace(
        profile,
        cache=replace(_CACHE, min_tokens=_least_cached(model)),
        cache_seconds=300,
        cache_write=profile.cache_write or 1.25 * profile.input,
        # Pydantic AI's profiles list every model from 5.1 on, but for Mythos 5.1.
        binds_reasoning=version(model) >= (5, 1) and "mythos-5-1" not in model,
        # .../build-with-claude/mid-conversation-system-messages
        system_messages="before_reply",
        # .../build-with-claude/vision
        max_request_bytes=32_000_000,
        max_images=100 if profile.window <= 200_000 else 600,
    )


PROVIDER = Provider(
    name="anthropic",
    prefixes=("anthropic",),
    price_list="anthropic",
    makes="claude",
    # Claude Code asks for the long window by a suffix.
    windows={r"claude.*\[1m]": 1_000_000, "claude": 200_000},
    model_rules=_claude,
    # `BetaUsage` in the SDK, which says that a compaction's tokens are not in the totals.
    usage=UsageFields(
        input=("input_tokens",),
        read_apart=("cache_read_input_tokens",),
        write_apart=("cache_creation_input_tokens",),
        write_long=("cache_creation.ephemeral_1h_input_tokens",),
        output=("output_tokens",),
        inner_calls=("server_tool_use.web_search_requests+server_tool_use.web_fetch_requests",),
        steps=("iterations[type=message]", "iterations[type=fallback_message]"),
        side_steps=("iterations[type=compaction]", "iterations[type=advisor_message]"),
    ),
    natural_ends=("end_turn", "stop_sequence"),
    cut_offs=("max_tokens",),
    refusals={
        TOKENS: (
            "prompt is too long(: {prompt} tokens > {window})?",
            r"exceed context limit(: {prompt} \+ {completion} > {window})?",
            "context_window_exceeded",  # a stop reason, and dsh's code for the failure
        ),
        BYTES: ("request_too_large", "request exceeds the maximum (size|allowed number of bytes)"),
        IMAGES: (r"too much media: .{0,60} > {limit}", "maximum of {limit} images"),
        # A request with more than 20 images must keep each within 2,000 pixels.
        Refusal("images", limit=20): ("max allowed size for many-image requests",),
        REASONING: (
            "invalid .?(signature|data).? in .?(redacted_)?thinking.? block",
            "thinking.? blocks in the latest assistant message cannot be modified",
            "expected .?thinking.? or .?redacted_thinking",
        ),
        MARKS: ("cache_control",),
    },
)
