"""All that is particular to a provider: its models, usage, refusals, cache and limits."""

from ctxfold.providers.catalog import look_up, resolve
from ctxfold.providers.refusals import read_overflow
from ctxfold.providers.usage import read_usage

__all__ = ["look_up", "read_overflow", "read_usage", "resolve"]
