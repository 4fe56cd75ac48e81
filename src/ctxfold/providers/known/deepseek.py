"""DeepSeek. Its errors are worded as OpenAI's."""

from __future__ import annotations

from dataclasses import replace

from ctxfold.core.profile import CacheRules, Profile
from ctxfold.providers.description import Provider, UsageFields


def _deepseek(profile: Profile) -> Profile:
    # api-docs.deepseek.com/guides/kv_cache: entries lie where a request ended and where two
    # requests parted, and last "some hours to some days".
    return replace(profile, cache=CacheRules(any_prefix=False), cache_seconds=12 * 3600)


PROVIDER = Provider(
    name="deepseek",
    prefixes=("deepseek",),
    price_list="deepseek",
    makes="deepseek",
    model_rules=_deepseek,
    usage=UsageFields(read=("prompt_cache_hit_tokens",)),
)
