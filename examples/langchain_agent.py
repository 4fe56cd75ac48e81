"""A LangChain agent reads more source than its window holds.

    pip install ".[langchain]" langchain-openai
    OPENAI_API_KEY=... python langchain_agent.py

It calls a paid model. The window is set small, so that ctxfold has work to do early.
"""

import inspect
from importlib import import_module

from langchain.agents import create_agent
from langchain.messages import HumanMessage

from ctxfold import Change, Profile
from ctxfold.hosts.langchain import ContextMiddleware

MODULES = ("bisect", "colorsys", "fnmatch", "getopt", "glob", "graphlib", "queue", "sched", "shlex")
TASK = f"Read these modules one at a time, then name the simplest: {', '.join(MODULES)}."


def read_module(name: str) -> str:
    """Return the source of a module."""
    return inspect.getsource(import_module(name)) if name in MODULES else "No such module."


def show(change: Change) -> None:
    print(change.describe())


context = ContextMiddleware("agent.db", model=Profile(window=16_000), on_event=show)
agent = create_agent("openai:gpt-6.2-sol", [read_module], middleware=[context])
print(agent.invoke({"messages": [HumanMessage(TASK)]})["messages"][-1].text)
