"""The price of a call, and profiles that are copied, stored or made by hand."""

from dataclasses import asdict, replace

import genai_prices
import msgpack
import pytest

from ctxfold import ContextError, Profile, Usage
from ctxfold.providers import resolve


@pytest.mark.parametrize("name", ["gpt-6.2-sol", "claude-haiku-5-5", "gemini-3.1-pro-preview"])
@pytest.mark.parametrize("beyond", [-50_000, 0, 1, 150_000])
def test_a_call_costs_what_genai_prices_says_on_both_sides_of_a_tier(name, beyond):
    profile = resolve(name)
    prompt = profile.tiers[0].above + beyond
    theirs = genai_prices.Usage(
        input_tokens=prompt, cache_read_tokens=30_000, cache_write_tokens=9_000, output_tokens=700
    )
    price = float(genai_prices.calc_price(theirs, name).total_price)
    assert profile.dollars(Usage(prompt, 30_000, 9_000, 700)) == pytest.approx(price)


def test_a_write_for_an_hour_costs_twice_the_input():
    usage = Usage(prompt=100_000, cache_write=100_000, cache_write_long=60_000)
    assert resolve("claude-sonnet-4-5").dollars(usage) == pytest.approx(0.06 * 6 + 0.04 * 3.75)


@pytest.mark.parametrize("inner", [240_000, 320_000])
def test_a_sum_over_the_providers_own_calls_is_not_a_long_prompt(inner):
    usage = Usage(prompt=320_000, inner_prompt=inner)
    assert resolve("claude-sonnet-4-5").dollars(usage) == pytest.approx(0.32 * 3)


def test_a_copy_keeps_the_rules_and_its_tiers_follow_its_prices():
    known = resolve("claude-haiku-5-5")
    copy = replace(known, window=500_000, input=1, cache_write=1.25, cache_seconds=60)
    assert (copy.cache, copy.name, copy.binds_reasoning) == (known.cache, known.name, True)
    assert (copy.prices().input, copy.prices().cache_write_long) == (1, 2)
    assert copy.prices(100_001).cache_write_long == pytest.approx(10)


def test_a_stored_profile_comes_back_whichever_version_wrote_it():
    profile = resolve("claude-haiku-5-5")
    stored = msgpack.unpackb(msgpack.packb(asdict(profile)))
    assert Profile.from_dict(stored) == Profile(**stored) == profile
    later = stored | {"new": 1, "cache": stored["cache"] | {"new": 1}}
    assert Profile.from_dict(later) == profile
    earlier = {"window": 9_000, "input": 2.0, "cache_read": None, "binds_reasoning": True}
    assert Profile.from_dict(earlier) == Profile(window=9_000, input=2, binds_reasoning=True)


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"window": None}, "window"),
        ({"input": float("nan")}, "input"),
        ({"max_images": 0}, "max_images"),
        ({"system_messages": "late"}, "before_reply"),
        ({"cache": {"marks": "needed"}}, "mark_field"),
        ({"cache": {"lifetime": 5}}, "lifetime"),
        ({"cache": True}, "CacheRules"),
        ({"tiers": [{"above": -1}]}, "above"),
        ({"tiers": 200_000}, "tiers"),
    ],
)
def test_a_wrong_field_is_named(fields, named):
    with pytest.raises(ContextError, match=named):
        Profile(**{"window": 9_000} | fields)
