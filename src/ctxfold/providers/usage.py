"""Reads any provider's report of what a call used."""

from __future__ import annotations

from functools import cache
from typing import Any

from ctxfold.core.errors import invalid
from ctxfold.core.usage import Usage
from ctxfold.providers.description import UsageFields
from ctxfold.providers.fields import field_of
from ctxfold.providers.known import all_providers


def read_usage(usage: object) -> Usage | None:
    """Read a usage, as a dict or an SDK's object. None means that it has no figures."""
    if usage is None or isinstance(usage, Usage):
        return usage
    paths = _paths()
    main = _counts(usage)
    if main is None:
        names = (*paths.prompt, *paths.input)
        if any(hasattr(usage, name) for name in names):
            return None  # an SDK's object that the provider left empty
        raise invalid(
            f"A usage needs one of {', '.join(names)}; this {type(usage).__name__} has none. "
            "Pass the response's `usage`, or None if there is none."
        )
    size = main.prompt
    if steps := _usages(usage, paths.steps):
        size = min(steps[-1].prompt, size)
    elif _count(usage, paths.inner_calls):
        size = 0
    inner = Usage(prompt=_count(usage, paths.inner_prompt) or 0)
    total = Usage(*map(sum, zip(main, inner, *_usages(usage, paths.side_steps), strict=True)))
    return total._replace(inner_prompt=total.prompt - size) if total.prompt else None


@cache
def _paths() -> UsageFields:
    """Gateways mix the providers' fields in one report, so every report is searched for all."""
    columns = zip(*(provider.usage for provider in all_providers()), strict=True)
    return UsageFields(*(tuple(dict.fromkeys(sum(column, ()))) for column in columns))


def _counts(usage: object) -> Usage | None:
    paths = _paths()
    read, write = _count(usage, paths.read_apart) or 0, _count(usage, paths.write_apart) or 0
    prompt = _count(usage, paths.prompt)
    if prompt is None:
        if (given := _count(usage, paths.input)) is None:
            return None
        prompt = given + read + write
    read, write = read or _count(usage, paths.read) or 0, write or _count(usage, paths.write) or 0
    if read + write > prompt:  # some gateways leave the cached tokens out of `prompt_tokens`
        prompt += read + write
    long = min(_count(usage, paths.write_long) or 0, write)
    return Usage(prompt, read, write, _count(usage, paths.output) or 0, long)


def _usages(usage: object, paths: tuple[str, ...]) -> list[Usage]:
    return [step for path in paths for entry in _values(usage, path) if (step := _counts(entry))]


def _count(usage: object, paths: tuple[str, ...]) -> int | None:
    """Return the first count that is not zero, or else zero, or None if there is none at all."""
    count = None
    for path in paths:
        values = [value for term in path.split("+") for value in _values(usage, term)]
        for value in values:
            if not isinstance(value, int) or not 0 <= value < 2**48:
                raise invalid(f"The usage's {path} must be a count of tokens, not {value!r}.")
        if values and (count := sum(values)):
            break
    return count


def _values(holder: object, path: str) -> list[Any]:
    step, _, rest = path.partition(".")
    name, _, condition = step.partition("[")
    if (value := field_of(holder, name)) is None:
        return []
    found = [value]
    if condition:
        key, _, wanted = condition.rstrip("]").partition("=")
        entries = value if isinstance(value, list | tuple) else ()
        found = [entry for entry in entries if field_of(entry, key) == wanted]
    return [inner for entry in found for inner in _values(entry, rest)] if rest else found
