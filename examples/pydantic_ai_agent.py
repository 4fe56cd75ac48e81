"""A Pydantic AI agent reads more source than its window holds.

    pip install ".[pydantic-ai]" "pydantic-ai-slim[openai]"
    OPENAI_API_KEY=... python pydantic_ai_agent.py

It calls a paid model. The window is set small, so that ctxfold has work to do early.
"""

import inspect
from importlib import import_module

from pydantic_ai import Agent

from ctxfold import Change, Profile
from ctxfold.hosts.pydantic_ai import ContextCapability

MODULES = ("bisect", "colorsys", "fnmatch", "getopt", "glob", "graphlib", "queue", "sched", "shlex")
TASK = f"Read these modules one at a time, then name the simplest: {', '.join(MODULES)}."


def read_module(name: str) -> str:
    """Return the source of a module."""
    return inspect.getsource(import_module(name)) if name in MODULES else "No such module."


def show(change: Change) -> None:
    print(change.describe())


context = ContextCapability("agent.db", model=Profile(window=16_000), on_event=show)
agent = Agent("openai:gpt-6.2-sol", tools=[read_module], capabilities=[context])
print(agent.run_sync(TASK).output)
