"""What the adapters for the Python frameworks have in common."""

from ctxfold.hosts.shared.conversations import Conversations, Options
from ctxfold.hosts.shared.extras import needs_extra
from ctxfold.hosts.shared.recent import Recent
from ctxfold.hosts.shared.step import Step, may_copy_placeholder

__all__ = [
    "Conversations",
    "Options",
    "Recent",
    "Step",
    "may_copy_placeholder",
    "needs_extra",
]
