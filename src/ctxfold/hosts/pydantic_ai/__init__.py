"""ctxfold for Pydantic AI: `Agent(..., capabilities=[ContextCapability("agent.db")])`."""

from ctxfold.hosts.shared import needs_extra

needs_extra("pydantic-ai", "pydantic_ai")

from ctxfold.hosts.pydantic_ai.capability import ContextCapability  # noqa: E402

__all__ = ["ContextCapability"]
