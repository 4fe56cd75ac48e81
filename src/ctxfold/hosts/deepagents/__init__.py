"""ctxfold for deepagents: `create_deep_agent(ContextMiddleware("agent.db"), model, tools)`."""

from ctxfold.hosts.shared import needs_extra

needs_extra("deepagents", "deepagents")

from ctxfold.hosts.deepagents.stack import create_deep_agent  # noqa: E402
from ctxfold.hosts.langchain import ContextMiddleware  # noqa: E402

__all__ = ["ContextMiddleware", "create_deep_agent"]
