"""ctxfold for LangChain: `create_agent(..., middleware=[ContextMiddleware("agent.db")])`."""

from ctxfold.hosts.shared import needs_extra

needs_extra("langchain", "langchain")

from ctxfold.hosts.langchain.middleware import ContextMiddleware  # noqa: E402

__all__ = ["ContextMiddleware"]
