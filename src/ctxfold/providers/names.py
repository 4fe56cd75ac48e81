"""Takes a model's name apart, however a host, a gateway or a framework spells it."""

from __future__ import annotations

import re
from typing import NamedTuple

from ctxfold.providers import price_table
from ctxfold.providers.description import Provider
from ctxfold.providers.known import all_providers, local

_LONGEST_NAME = 2_048  # Bedrock's limit on an ARN


class ModelName(NamedTuple):
    model: str
    """The name without any route, region or variant."""
    maker: Provider | None
    host: Provider | None
    """Who serves it, if the name says that this is not its maker."""
    listed: str
    """What the host calls it."""


def parse(name: str) -> ModelName:
    rest = name[:_LONGEST_NAME].strip().lower()
    host, routes = None, []
    while not host and (split := re.fullmatch(r"([\w.-]+)[:/](.+)", rest)):
        if not (provider := _routed_by(split[1])):
            break
        rest = split[2]
        routes.append(split[1])
        host = provider if provider.hosts else None
    model = rest.rpartition("/")[2]
    for provider in [host] if host else _in_order_of_spelling():
        if provider.spelling and (spelled := re.fullmatch(provider.spelling, rest)):
            host, model = provider, spelled["model"] or model
            break
    if not host and (listing := price_table.find(rest)):  # such as "accounts/fireworks/models/..."
        host = _undescribed_host(listing.price_list)
    model = model.partition(":")[0]
    maker = _maker_of(model)
    # "openai/" also means any server with OpenAI's API, so it does not name a host.
    from_maker = maker and maker.name in routes and maker.name != "openai"
    if not host and not from_maker and re.search(local.OPEN_WEIGHTS, model):
        host = local.PROVIDER
    return ModelName(model, maker, host, rest)


def _routed_by(prefix: str) -> Provider | None:
    for provider in all_providers():
        if prefix in provider.prefixes:
            return provider
    return _undescribed_host(price_table.list_named(prefix))


def _undescribed_host(price_list: str | None) -> Provider | None:
    """Stand in for a host that has a price list but no module."""
    if not price_list or any(price_list == provider.price_list for provider in all_providers()):
        return None
    return Provider(name=price_list, price_list=price_list, hosts=True)


def _maker_of(model: str) -> Provider | None:
    return next((p for p in all_providers() if p.makes and re.match(p.makes, model)), None)


def _in_order_of_spelling() -> list[Provider]:
    """Bedrock's version suffix, such as ":0", looks like a local tag, so that is tried last."""
    return sorted(all_providers(), key=lambda provider: provider is local.PROVIDER)
