"""All that is particular to a provider: its models, usage, refusals, cache and limits.

Each module in `known` describes one provider. The modules here apply those descriptions.
"""

from ctxfold.providers.catalog import cautious, look_up, resolve
from ctxfold.providers.description import Refusal
from ctxfold.providers.refusals import read_overflow, read_refusal
from ctxfold.providers.stops import ended_naturally, was_cut_off
from ctxfold.providers.usage import read_usage

__all__ = [
    "Refusal",
    "cautious",
    "ended_naturally",
    "look_up",
    "read_overflow",
    "read_refusal",
    "read_usage",
    "resolve",
    "was_cut_off",
]
