"""ctxfold for the OpenAI Agents SDK: `manage_context(agent, "agent.db")`."""

from ctxfold.hosts.shared import needs_extra

needs_extra("openai-agents", "agents")

from ctxfold.hosts.openai_agents.manage import conversations_of, manage_context  # noqa: E402
from ctxfold.hosts.openai_agents.model import ManagedModel  # noqa: E402
from ctxfold.hosts.openai_agents.runs import session_name  # noqa: E402

__all__ = ["ManagedModel", "conversations_of", "manage_context", "session_name"]
