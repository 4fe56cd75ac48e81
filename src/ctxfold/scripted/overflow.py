"""How each provider refuses a request that is too large."""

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
        case "gemini":
            allowed = f"the maximum number of tokens allowed ({window})"
            return HttpError(400, f"The input token count ({tokens}) exceeds {allowed}.")
        case "bedrock":
            return HttpError(400, "Input is too long for requested model.")
        case "openrouter":
            sizes = f"{tokens + output} tokens ({tokens} of text input, {output} in the output)"
            message = f"{limit.replace('model', 'endpoint')} you requested about {sizes}."
            return HttpError(400, message)
        case "deepseek":
            sizes = f"({tokens} in the messages, {output} in the completion)"
            message = f"{limit} you requested {tokens + output} tokens {sizes}."
            return HttpError(400, message, code="invalid_request_error")
        case "llama.cpp" | "ollama":
            size = f"the available context size ({window} tokens)"
            message = f"request ({tokens + output} tokens) exceeds {size}, try increasing it"
            return HttpError(400, message, type="exceed_context_size_error")


def too_many_bytes(limit: int, vendor: Vendor) -> HttpError:
    match vendor:
        case "anthropic":
            return HttpError(413, "Request exceeds the maximum size", "request_too_large")
        case "gemini":
            return HttpError(400, f"Request payload size exceeds the limit: {limit} bytes.")
        case _:
            return HttpError(413, "Request Entity Too Large")


def too_many_images(images: int, limit: int, vendor: Vendor) -> HttpError:
    match vendor:
        case "anthropic":
            return HttpError(400, f"too much media: 0 document pages + {images} images > {limit}")
        case "bedrock":
            return HttpError(400, f"too many images and documents: {images} + 0 > {limit}")
        case _:
            return HttpError(400, f"Exceeded maximum number of images ({limit}) allowed.")
