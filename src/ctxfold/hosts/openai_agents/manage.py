"""The adapter's entry points."""

from __future__ import annotations

from typing import Any, TypeVar, Unpack

from agents import Agent, ModelProvider

from ctxfold.core.errors import invalid
from ctxfold.formats import FORMATS
from ctxfold.hosts.openai_agents.runner import install_runner
from ctxfold.hosts.openai_agents.team import Equipment, equipment_of, team_of
from ctxfold.hosts.shared import AdapterOptions, Conversations
from ctxfold.store import Database, Location

AgentT = TypeVar("AgentT", bound=Agent[Any])


def manage_context(
    agent: AgentT,
    store: Location | Database,
    *,
    model_provider: ModelProvider | None = None,
    **options: Unpack[AdapterOptions],
) -> AgentT:
    """Manage the context of every conversation of `agent`, which is changed and returned.

    The agents that it hands off to are managed too, and so are the clones of them all.

    Args:
        store: A SQLite path, ":memory:" or a postgresql:// URL.
        model_provider: Resolves the agents' model names, in place of each run's own.
        **options: Those of `Context`, and `keep_open`. The model, the summariser and the
            session are the agent's own model and the run's session or group unless given.
    """
    if not isinstance(agent, Agent):
        raise invalid(f"manage_context takes an Agent first, not {type(agent).__name__}.")
    if equipment_of(agent):
        raise invalid(f"The context of the agent {agent.name!r} is managed already.")
    equipment = Equipment(Conversations(store, FORMATS["responses"], options), model_provider)
    equipment.give_to([member for member in team_of(agent) if not equipment_of(member)])
    install_runner()
    return agent


def conversations_of(agent: Agent[Any]) -> Conversations:
    """Return the stored conversations of a managed agent."""
    if not (equipment := equipment_of(agent)):
        raise invalid(f"The agent {agent.name!r} is not managed. Call manage_context first.")
    return equipment.conversations
