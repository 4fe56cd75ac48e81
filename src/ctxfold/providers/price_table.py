"""Windows and prices from the table that ships in genai-prices. Nothing is fetched."""

from __future__ import annotations

from contextlib import suppress
from datetime import UTC, datetime, time
from typing import TYPE_CHECKING, Any, NamedTuple

from ctxfold.core.profile import PriceTier

if TYPE_CHECKING:
    from genai_prices.data_snapshot import DataSnapshot

_OFF_PEAK = time(20, 0, tzinfo=UTC)
"""Where prices go by the hour, one fixed hour keeps a session's decisions steady."""


class Listing(NamedTuple):
    price_list: str
    model: str
    window: int | None
    prices: dict[str, Any]
    """The fields of `Profile` that hold prices."""


def list_named(prefix: str) -> str | None:
    """Return the price list of a host such as "groq", or "together_ai" as LiteLLM has it."""
    spellings = {_letters(prefix), _letters(prefix).removesuffix("ai"), _letters(prefix) + "ai"}
    return next((p.id for p in _snapshot().providers if _letters(p.id) in spellings), None)


def find(model: str, price_list: str | None = None) -> Listing | None:
    """Look `model` up in one price list, or in the one that its name suggests."""
    with suppress(LookupError):
        provider, info = _snapshot().find_provider_model(model, None, price_list, None)
        prices = info.get_prices(datetime.combine(datetime.now(UTC).date(), _OFF_PEAK))
        if prices.input_mtok is not None:
            return Listing(provider.id, info.id, info.context_window, _profile_fields(prices))
    return None


def _snapshot() -> DataSnapshot:
    from genai_prices.data_snapshot import get_snapshot  # slow to import, and often not needed

    return get_snapshot()


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name))


def _profile_fields(prices: Any) -> dict[str, Any]:
    rates = {}
    for name in ("input", "cache_read", "cache_write", "output"):
        rate = getattr(prices, f"{name}_mtok")
        rates[name] = prices.input_mtok if rate is None else rate
    base = {name: _rate_above(rate, -1) for name, rate in rates.items()}
    starts = {tier.start for rate in rates.values() for tier in getattr(rate, "tiers", ())}
    tiers = [
        PriceTier(
            above=start, **{n: _rate_above(rates[n], start) / p for n, p in base.items() if p}
        )
        for start in starts
    ]
    return {**base, "tiers": tiers}


def _rate_above(rate: Any, tokens: int) -> float:
    """Return the rate for a prompt just longer than `tokens`. It is a number, or has tiers."""
    reached = [tier.price for tier in getattr(rate, "tiers", ()) if tier.start <= tokens]
    return float(reached[-1] if reached else getattr(rate, "base", rate))
