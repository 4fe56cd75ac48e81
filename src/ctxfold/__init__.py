"""Keeps a long-running agent's context valid, inside the window and cheap, and loses nothing."""

from ctxfold.context import Context, Request, SummaryRequest
from ctxfold.core import settings
from ctxfold.core.draft import Change
from ctxfold.core.errors import ContextError
from ctxfold.core.profile import Profile
from ctxfold.core.usage import Usage
from ctxfold.engine.effects import Summary, Transition
from ctxfold.engine.search import Hit

__all__ = [
    "Change",
    "Context",
    "ContextError",
    "Hit",
    "Profile",
    "Request",
    "Summary",
    "SummaryRequest",
    "Transition",
    "Usage",
    "settings",
]
