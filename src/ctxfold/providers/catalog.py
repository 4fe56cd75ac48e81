"""Profiles of known models, from the table that ships in genai-prices. Nothing is fetched."""

from __future__ import annotations

from datetime import UTC, datetime, time
from functools import lru_cache
from typing import Any

from ctxfold.core.errors import invalid
from ctxfold.core.profile import Profile

_CACHE_SECONDS = {"anthropic": 300, "openai": 1800}
_BOUND_REASONING = (
    "claude-fable-5-",
    "claude-mythos-5-2",
    "claude-opus-5-5",
    "claude-opus-5-6",
    "claude-sonnet-5-5",
    "claude-sonnet-5-6",
    "claude-haiku-5-5",
)
"""Models whose thinking blocks are bound to their prefix, as Pydantic AI's profiles list them."""
_OFF_PEAK = time(20, 0, tzinfo=UTC)


def resolve(model: str | Profile) -> Profile:
    if isinstance(model, Profile):
        return model
    if isinstance(model, str) and (profile := look_up(model)):
        return profile
    raise invalid(
        f"The window and prices of the model {model!r} are not known. Pass them, in tokens and "
        "dollars per million tokens: model=ctxfold.Profile(window=128_000, input=1.0, "
        "cache_read=0.1, cache_write=1.0, output=4.0)."
    )


@lru_cache(maxsize=256)
def look_up(name: str) -> Profile | None:
    """Return the profile of `name`, `provider:name` or `provider/name`, if it is known."""
    from genai_prices.data_snapshot import get_snapshot  # slow to import, and often not needed

    for candidate in dict.fromkeys((name, name.partition(":")[2], name.rpartition("/")[2])):
        try:
            provider, model = get_snapshot().find_provider_model(candidate, None, None, None)
        except LookupError:
            continue
        prices = model.get_prices(datetime.combine(datetime.now(UTC).date(), _OFF_PEAK))
        if not model.context_window or prices.input_mtok is None:
            continue
        fresh = _base(prices.input_mtok, 0)
        return Profile(
            window=model.context_window,
            input=fresh,
            cache_read=_base(prices.cache_read_mtok, fresh),
            cache_write=_base(prices.cache_write_mtok, fresh),
            output=_base(prices.output_mtok, fresh),
            cache_seconds=_CACHE_SECONDS.get(provider.id, Profile(window=1).cache_seconds),
            binds_reasoning=model.id.startswith(_BOUND_REASONING),
        )
    return None


def _base(price: Any, default: float) -> float:
    """Return a price, or its first tier where it rises with the prompt's size."""
    return default if price is None else float(getattr(price, "base", price))
