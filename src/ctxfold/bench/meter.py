"""The one door to the model. Every arm, host and summary passes it, so all share one budget."""

from __future__ import annotations

import json
import secrets
from collections.abc import Iterable, Sequence

from inspect_ai.model import (
    ChatMessage,
    ChatMessageSystem,
    ChatMessageUser,
    ContentText,
    GenerateConfig,
    Model,
    ModelOutput,
    ModelRefusalError,
)
from inspect_ai.tool import ToolChoice, ToolInfo
from inspect_ai.util import LimitExceededError

from ctxfold.bench.design import Design
from ctxfold.bench.schedule import TrialLimits
from ctxfold.core import tokens
from ctxfold.core.errors import ContextError
from ctxfold.core.usage import Usage
from ctxfold.hosts.inspect.messages import reported_usage
from ctxfold.providers import read_overflow

ROLE = "trial"
"""Marks a trial's own requests in the log, apart from those of an eval's graders."""
_REFUSALS = (400, 413, 422)


class SetupFailure(Exception):
    """A fault that is no strategy's doing. It stops the run, and the trial is still to be run."""


class MeteredModel(Model):
    """A model that keeps to one trial's limits and to the experiment's window."""

    def __init__(self, model: Model, design: Design, limits: TrialLimits) -> None:
        super().__init__(model.api, model.config)
        self.design = design
        self.limits = limits
        self.dollars = 0.0
        self.last_output: ModelOutput | None = None
        self._profile = design.profile
        self._label = f"Session {secrets.randbelow(10**12):012}."
        self._requests = 0
        self._charged = 0
        self._stop: Exception | None = None

    @property
    def role(self) -> str:
        return ROLE

    def raise_if_stopped(self) -> None:
        """Strategies and hosts survive a failed call, so what must end the trial is kept here."""
        if self._stop:
            raise self._stop

    async def generate(  # type: ignore[override]
        self,
        input: list[ChatMessage],
        tools: Sequence[ToolInfo] = (),
        tool_choice: ToolChoice | None = None,
        config: GenerateConfig | None = None,
    ) -> ModelOutput:
        """As Inspect's providers do, answer an overflow with the stop reason `model_length`."""
        config = config or GenerateConfig()
        most = min(config.max_tokens or self.design.output, self.design.output)
        config = config.merge(GenerateConfig(max_tokens=most))
        input, tools = self._labelled(input, tools)
        reserved = self._reserve(estimate(input, tools) + most)
        try:
            output = await super().generate(input, tools, tool_choice, config)
        except (LimitExceededError, ModelRefusalError):
            raise
        except Exception as error:
            # Look behind an error that only says that the retries ran out.
            cause = (hasattr(error, "last_attempt") and error.__cause__) or error
            if read_overflow(cause):
                return self._overflow()
            raise self._explain(cause) from error
        if not output.empty and output.stop_reason == "model_length":
            return self._overflow()
        usage = usage_of(input, tools, output)
        self.dollars += self._profile.dollars(usage)
        self._charged += all_tokens(usage) - reserved
        # The provider's real window is usually larger than the one under test.
        if usage.prompt > self.design.window:
            return self._overflow(usage.prompt)
        self.last_output = output
        return output

    async def count_tokens(
        self, input: str | list[ChatMessage], config: GenerateConfig | None = None
    ) -> int:
        """Give Inspect's strategies our ruler, so that all arms cut at the same size."""
        return estimate([ChatMessageUser(content=input)] if isinstance(input, str) else input)

    def _labelled(
        self, input: list[ChatMessage], tools: Sequence[ToolInfo]
    ) -> tuple[list[ChatMessage], Sequence[ToolInfo]]:
        """Keep this attempt out of the cache of every other attempt, arm and run.

        Some providers put the tools first and some the system prompt, so both get the label.
        """
        if tools:
            description = f"{self._label} {tools[0].description}"
            tools = [tools[0].model_copy(update={"description": description}), *tools[1:]]
        if not input or input[0].role != "system":
            return [ChatMessageSystem(content=self._label), *input], tools
        content = [ContentText(text=self._label), *input[0].content_list]
        return [input[0].model_copy(update={"content": content}), *input[1:]], tools

    def _overflow(self, tokens: int = 0) -> ModelOutput:
        # Worded as providers word it, which is what arms and hosts listen for.
        text = f"This model's maximum context length is {self.design.window} tokens."
        text += f" However, your messages resulted in {tokens} tokens." if tokens else ""
        return ModelOutput.from_content(self.name, text, "model_length")

    def _reserve(self, tokens: int) -> int:
        limits = self.limits
        if self._requests >= limits.requests or self._charged + tokens > limits.tokens:
            text = f"the trial needs over {limits.requests} requests or {limits.tokens:,} tokens"
            self._stop = self._stop or ContextError("budget_exhausted", text)
        self.raise_if_stopped()
        self._requests += 1
        self._charged += tokens
        return tokens

    def _explain(self, error: BaseException) -> Exception:
        """Tell a request that the strategy got wrong from a provider that is not working."""
        message = str(getattr(error, "provider_message", None) or error)
        if getattr(error, "status_code", None) in _REFUSALS and self.last_output:
            return ContextError("provider_failed", message)
        self._stop = SetupFailure(f"the model cannot be used: {message}")
        return self._stop


def summed(usages: Iterable[Usage]) -> Usage:
    return Usage(*map(sum, zip(*usages, strict=True)))


def all_tokens(usage: Usage) -> int:
    return usage.prompt + usage.output


def usage_of(
    prompt: Sequence[ChatMessage], tools: Sequence[ToolInfo], output: ModelOutput
) -> Usage:
    """Return what the provider reported for one call, or else an estimate."""
    replies = [choice.message for choice in output.choices]
    return reported_usage(output) or Usage(estimate(prompt, tools), output=estimate(replies))


def estimate(messages: Sequence[ChatMessage], tools: Sequence[ToolInfo] = ()) -> int:
    texts = [*map(content_of, messages), *(t.model_dump_json(exclude_none=True) for t in tools)]
    return sum(tokens.estimate(text) + tokens.MESSAGE_TOKENS for text in texts)


def content_of(message: ChatMessage) -> str:
    """Return the message's text and tool calls as one string."""
    calls = (message.tool_calls or []) if message.role == "assistant" else []
    return message.text + "".join(call.function + json.dumps(call.arguments) for call in calls)
