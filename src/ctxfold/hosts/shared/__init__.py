"""What the adapters for the Python frameworks have in common."""

from ctxfold.hosts.shared.extras import needs_extra
from ctxfold.hosts.shared.pool import AdapterOptions, Conversations
from ctxfold.hosts.shared.recent import Recent
from ctxfold.hosts.shared.step import AgentStep, may_copy_placeholder

__all__ = [
    "AdapterOptions",
    "AgentStep",
    "Conversations",
    "Recent",
    "may_copy_placeholder",
    "needs_extra",
]
