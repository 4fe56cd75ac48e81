"""Finds the provider that the current run would have resolved a model's name with.

The SDK does not hand a model the `RunConfig`. Guessing the default provider would send a
conversation that is meant for another server to OpenAI, so it is read from the SDK's own call.
"""

from __future__ import annotations

import inspect
from contextvars import ContextVar

from agents import ModelProvider, RunConfig

from ctxfold.core.errors import invalid

_PROVIDER: ContextVar[ModelProvider] = ContextVar("ctxfold_model_provider")


def provider_of_run() -> ModelProvider:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        is_sdk = frame.f_globals.get("__name__", "").startswith("agents.")
        if is_sdk and isinstance(config := frame.f_locals.get("run_config"), RunConfig):
            _PROVIDER.set(config.model_provider)  # the request itself may run in a new task
            break
    if (provider := _PROVIDER.get(None)) is None:
        raise invalid(
            "The run's model provider cannot be found, so nothing was sent. Pass "
            "manage_context(..., model_provider=...), or give the agent a Model object."
        )
    return provider
