"""An agent of the OpenAI Agents SDK reads more source than its window holds.

    pip install ".[openai-agents]"
    OPENAI_API_KEY=... python openai_agents_agent.py

It calls a paid model. The window is set small, so that ctxfold has work to do early.
"""

import inspect
from importlib import import_module

from agents import Agent, Runner, function_tool

from ctxfold import Change, Profile
from ctxfold.hosts.openai_agents import manage_context

MODULES = ("bisect", "colorsys", "fnmatch", "getopt", "glob", "graphlib", "queue", "sched", "shlex")
TASK = f"Read these modules one at a time, then name the simplest: {', '.join(MODULES)}."


@function_tool
def read_module(name: str) -> str:
    """Return the source of a module."""
    return inspect.getsource(import_module(name)) if name in MODULES else "No such module."


def show(change: Change) -> None:
    print(change.describe())


agent = Agent(name="Reader", model="gpt-6.2-sol", tools=[read_module])
manage_context(agent, "agent.db", model=Profile(window=16_000), on_event=show)
print(Runner.run_sync(agent, TASK, max_turns=30).final_output)
