"""The one door to the model. Every arm, host and summary passes it, so all share one budget."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from inspect_ai.model import ChatMessage, ChatMessageUser, GenerateConfig, Model, ModelOutput
from inspect_ai.tool import ToolInfo

from ctxfold.bench.design import Design
from ctxfold.bench.schedule import Limits
from ctxfold.bench.usage import all_tokens, estimate, summed, usage_of
from ctxfold.core.errors import ContextError
from ctxfold.core.usage import Usage
from ctxfold.providers import read_overflow

_REFUSALS = (400, 413, 422)


class SetupFailure(Exception):
    """A fault that is no strategy's doing. It stops the run, and the trial is still to be run."""


class Overflow(ContextError):
    def __init__(self, window: int, tokens: int = 0) -> None:
        # Worded as providers word it, which is what arms and hosts listen for.
        super().__init__("context_exhausted", f"the maximum context length is {window} tokens")
        self.tokens = tokens


class Meter(Model):
    """A model that keeps to one trial's limits and to the experiment's window."""

    def __init__(self, model: Model, design: Design, limits: Limits) -> None:
        super().__init__(model.api, model.config)
        self.design = design
        self.limits = limits
        self.usage = Usage()
        self.last_output: ModelOutput | None = None
        self._requests = 0
        self._charged = 0
        self._stop: Exception | None = None

    def raise_if_stopped(self) -> None:
        """Strategies and hosts survive a failed call, so what must end the trial is kept here."""
        if self._stop:
            raise self._stop

    async def generate(  # type: ignore[override]
        self, input: list[ChatMessage], tools: Sequence[ToolInfo] = (), **options: Any
    ) -> ModelOutput:
        reserved = self._reserve(estimate(input, tools) + self.design.output)
        try:
            output = await super().generate(input, tools, **options)
        except Exception as error:
            raise self._explain(error) from error
        if output.stop_reason == "model_length":
            raise Overflow(self.design.window)
        usage = usage_of(input, tools, output)
        self.usage = summed([self.usage, usage])
        self._charged += all_tokens(usage) - reserved
        # The provider's real window is usually larger than the one under test.
        if usage.prompt > self.design.window:
            raise Overflow(self.design.window, usage.prompt)
        self.last_output = output
        return output

    async def count_tokens(
        self, input: str | list[ChatMessage], config: GenerateConfig | None = None
    ) -> int:
        """Give Inspect's strategies our ruler, so that all arms cut at the same size."""
        return estimate([ChatMessageUser(content=input)] if isinstance(input, str) else input)

    def _reserve(self, tokens: int) -> int:
        if not self._stop and self._requests >= self.limits.requests:
            self._exhaust(f"{self.limits.requests} requests")
        if not self._stop and self._charged + tokens > self.limits.tokens:
            self._exhaust(f"{self.limits.tokens:,} tokens")
        self.raise_if_stopped()
        self._requests += 1
        self._charged += tokens
        return tokens

    def _exhaust(self, limit: str) -> None:
        self._stop = ContextError("budget_exhausted", f"the trial needs more than its {limit}")

    def _explain(self, error: Exception) -> Exception:
        """Tell a request that the strategy got wrong from a provider that is not working."""
        error = _cause(error)
        message = str(getattr(error, "provider_message", None) or error)
        if read_overflow(error):
            return Overflow(self.design.window)
        if getattr(error, "status_code", None) in _REFUSALS and self.last_output:
            return ContextError("provider_failed", message)
        self._stop = SetupFailure(f"the model cannot be used: {message}")
        return self._stop


def _cause(error: Exception) -> Exception:
    """Look behind the error that only says that the retries ran out."""
    return error.__cause__ if hasattr(error, "last_attempt") and error.__cause__ else error  # type: ignore[return-value]
