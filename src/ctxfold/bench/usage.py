"""Inspect's messages and usage, in ctxfold's tokens."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence

from inspect_ai.model import ChatMessage, ModelOutput
from inspect_ai.tool import ToolInfo

from ctxfold.core import tokens
from ctxfold.core.usage import Usage


def summed(usages: Iterable[Usage]) -> Usage:
    return Usage(*map(sum, zip(*usages, strict=True)))


def all_tokens(usage: Usage) -> int:
    return usage.prompt + usage.output


def reported_usage(output: ModelOutput) -> Usage | None:
    usage = output.usage
    if usage is None or not usage.total_tokens:
        return None
    read, written = usage.input_tokens_cache_read or 0, usage.input_tokens_cache_write or 0
    return Usage(usage.input_tokens + read + written, read, written, usage.output_tokens)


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
