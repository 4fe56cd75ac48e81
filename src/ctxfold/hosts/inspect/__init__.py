"""ctxfold for Inspect: `inspect eval TASK --model ctxfold/PROVIDER/NAME`.

Inspect imports this package through an entry point, which registers the provider.
"""

from ctxfold.hosts.inspect.provider import ManagedAPI

__all__ = ["ManagedAPI"]
