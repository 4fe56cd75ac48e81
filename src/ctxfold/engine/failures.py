"""What the caller is told when a provider fails in a way that ctxfold cannot mend."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from ctxfold.core.errors import ContextError
from ctxfold.core.profile import Profile
from ctxfold.engine.calibration import Calibration
from ctxfold.providers import Refusal, was_cut_off


def as_exception(error: object) -> BaseException:
    """Return what to raise for a failure that another request would not avoid."""
    if isinstance(error, BaseException):
        return error
    for name in ("stop_reason", "stopReason", "finish_reason", "reason"):
        reason = error.get(name) if isinstance(error, Mapping) else getattr(error, name, None)
        if was_cut_off(reason):
            return ContextError("output_limit", "The reply was cut off at its output limit.")
    return ContextError("provider_failed", f"The provider failed: {str(error)[:500]}")


def unrecoverable(refusal: Refusal, error: object, tokens: int) -> BaseException:
    """Return what to raise if no better request can be made after a refusal."""
    if not refusal.is_about_size:
        return as_exception(error)
    message = (
        f"The provider refused a prompt of about {tokens} tokens, and it cannot be made to fit"
    )
    if refusal.completion:
        message += f" beside a reply of {refusal.completion}. Ask for less output"
    return ContextError("context_exhausted", f"{message}.")


def usage_warnings(model: Calibration, profile: Profile, format: str) -> Iterator[tuple[str, str]]:
    """Yield the topic and the text of each problem that the recorded usage has shown."""
    if model.truncated:
        expected, counted = model.truncated
        yield (
            "truncated",
            f"The server counted {counted} tokens of a prompt of about {expected}, so it seems to "
            "cut prompts without saying so. Raise its context length, or pass the real one as "
            "Profile(window=...).",
        )
    cause = "the system prompt, the tools or an early message changes from one request to the next"
    if profile.cache.marks == "needed":
        cause += ", or that the cache marks do not reach the provider"
    elif not profile.provider and format in ("anthropic", "bedrock"):
        cause = "a hand-made Profile places no cache marks. Use dataclasses.replace on a known one"
    elif profile.provider in ("", "local"):  # it may well have no cache, or not report on it
        return
    if model.cache_fails:
        yield "cache", f"The provider serves next to nothing from its cache. Most likely {cause}."
