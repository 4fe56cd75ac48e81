"""The form in which a provider is described."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ctxfold.core.profile import Profile


class Refusal(NamedTuple):
    """Why a provider refused a request that ctxfold can change, with the figures that it gave."""

    kind: Literal["tokens", "bytes", "images", "reasoning", "marks", "roles"]
    window: int | None = None
    prompt: int | None = None
    """The provider's count of the prompt's tokens."""
    completion: int | None = None
    """The tokens that the request wanted for the reply."""
    limit: int | None = None
    """The most bytes or images that a request may have."""

    @property
    def is_about_size(self) -> bool:
        return self.kind in ("tokens", "bytes", "images")


TOKENS, BYTES, IMAGES = Refusal("tokens"), Refusal("bytes"), Refusal("images")
REASONING, MARKS, ROLES = Refusal("reasoning"), Refusal("marks"), Refusal("roles")


class UsageFields(NamedTuple):
    """Where a usage report holds each count, as dotted paths.

    `name[key=value]` picks the entries of a list, and `a+b` adds two counts.
    """

    prompt: tuple[str, ...] = ()
    """The whole prompt."""
    input: tuple[str, ...] = ()
    """The prompt, less any `read_apart` and `write_apart`."""
    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    read_apart: tuple[str, ...] = ()
    write_apart: tuple[str, ...] = ()
    write_long: tuple[str, ...] = ()
    output: tuple[str, ...] = ()
    inner_prompt: tuple[str, ...] = ()
    """Prompt tokens of the provider's own tool loop that the other counts leave out."""
    inner_calls: tuple[str, ...] = ()
    """Counts of server tool calls. After any, the other counts are sums over several prompts."""
    steps: tuple[str, ...] = ()
    """The usages of the model calls that the other counts add up."""
    side_steps: tuple[str, ...] = ()
    """The usages of model calls that are billed on top of the other counts."""


def _unchanged(profile: Profile) -> Profile:
    return profile


@dataclass(frozen=True, slots=True, kw_only=True)
class Provider:
    """A maker of models, a host of other makers' models, or both.

    A model's profile takes its maker's `model_rules` first, and then its host's `host_rules`.
    Patterns are regular expressions over lower-case text.
    """

    name: str
    prefixes: tuple[str, ...] = ()
    """What frameworks and gateways put before a `:` or `/` to route a model here."""
    price_list: str | None = None
    """Its id in genai-prices."""

    makes: str | None = None
    """A pattern for the start of its own models' names."""
    windows: Mapping[str, int] = field(default_factory=dict)
    """Windows by such a pattern, for models that have none in the price list."""
    model_rules: Callable[[Profile], Profile] = _unchanged

    hosts: bool = False
    spelling: str | None = None
    """A pattern for names that only this host uses. Its group `model` is the maker's name."""
    host_rules: Callable[[Profile], Profile] = _unchanged

    usage: UsageFields = field(default_factory=UsageFields)
    natural_ends: tuple[str, ...] = ()
    """Stop reasons of a reply that is complete, in lower case."""
    cut_offs: tuple[str, ...] = ()
    """Stop reasons of a reply that reached its output limit."""
    refusals: Mapping[Refusal, tuple[str, ...]] = field(default_factory=dict)
    """Patterns for each refusal's text. `{window}` and the like stand for its figures."""


def version(model: str) -> tuple[int, int]:
    """Return (4, 5) for "claude-sonnet-4-5" and (5, 6) for "gpt-5.6-sol".

    A name without a version is taken for a model newer than all others.
    """
    found = re.search(r"-v?(\d{1,2})(?!\d)(?:[.-](\d)(?!\d))?", model)
    return (int(found[1]), int(found[2] or 0)) if found else (99, 0)
