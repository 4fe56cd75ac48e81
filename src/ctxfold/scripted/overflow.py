"""How each provider refuses a prompt that is too large."""

from __future__ import annotations

from ctxfold.scripted.exchange import HttpError, Vendor

OPENAI_OVERFLOW = "context_length_exceeded"


def context_overflow(
    tokens: int, window: int, vendor: Vendor = "deepseek", output: int = 0
) -> HttpError:
    """The error for `tokens` of prompt, plus `output` requested tokens, in a smaller `window`."""
    limit = f"This model's maximum context length is {window} tokens. However,"
    match vendor:
        case "anthropic" if tokens > window:
            return HttpError(400, f"prompt is too long: {tokens} tokens > {window} maximum")
        case "anthropic":
            sizes = f"{tokens} + {output} > {window}"
            return HttpError(400, f"input length and `max_tokens` exceed context limit: {sizes}")
        case "openai":
            message = f"{limit} your messages resulted in {tokens + output} tokens."
            return HttpError(400, message, code=OPENAI_OVERFLOW)
        case "deepseek":
            sizes = f"({tokens} in the messages, {output} in the completion)"
            message = f"{limit} you requested {tokens + output} tokens {sizes}."
            return HttpError(400, message, code="invalid_request_error")
        case "llama.cpp":
            size = f"the available context size ({window} tokens)"
            message = f"request ({tokens + output} tokens) exceeds {size}, try increasing it"
            return HttpError(400, message, type="exceed_context_size_error")
