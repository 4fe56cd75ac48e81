"""The one exception that callers handle, and the refusal that becomes text before they see it."""

from __future__ import annotations

from typing import Literal

ErrorCode = Literal[
    "context_exhausted",
    "summary_failed",
    "budget_exhausted",
    "cancelled",
    "storage_failed",
    "invalid_input",
    "provider_failed",
    "output_limit",
]


class ContextError(Exception):
    """A failure with a stable `code` and a message that names its cause."""

    def __init__(self, code: ErrorCode, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


class Refused(Exception):
    """A tool's or a command's arguments cannot be used. The message is written for its caller."""


def invalid(message: str) -> ContextError:
    """Return the error for bad input."""
    return ContextError("invalid_input", message)
