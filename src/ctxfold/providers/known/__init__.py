"""One module for each provider. A new module that defines `PROVIDER` needs no other change.

The rules were read in documentation, SDKs and bug reports. None was run against a provider.
"""

from __future__ import annotations

from functools import cache
from importlib import import_module

from ctxfold.providers.description import Provider


@cache
def all_providers() -> tuple[Provider, ...]:
    from pkgutil import iter_modules  # slow to import

    modules = (import_module(f"{__name__}.{module.name}") for module in iter_modules(__path__))
    return tuple(module.PROVIDER for module in modules)
