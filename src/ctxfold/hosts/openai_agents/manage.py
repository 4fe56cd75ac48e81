"""Gives an agent, and those that it hands off to, a managed model and our tools."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from copy import copy
from typing import Any, TypeVar, Unpack

from agents import (
    Agent,
    FunctionTool,
    ModelProvider,
    Tool,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrail,
    ToolInputGuardrailData,
)
from agents.tool_context import ToolContext

from ctxfold.core.errors import invalid
from ctxfold.core.items import Json
from ctxfold.formats import FORMATS
from ctxfold.hosts.openai_agents.model import ManagedModel
from ctxfold.hosts.openai_agents.runs import Runs
from ctxfold.hosts.shared import Conversations, Options, may_copy_placeholder
from ctxfold.store import Database, Location

AgentT = TypeVar("AgentT", bound=Agent[Any])
_UNMANAGED = "Refused: this run's context is not managed, so nothing in it is hidden."


def manage_context(
    agent: AgentT,
    store: Location | Database,
    *,
    model_provider: ModelProvider | None = None,
    **options: Unpack[Options],
) -> AgentT:
    """Manage the context of every conversation of `agent`, which is changed and returned.

    Call it once the agent has its tools and handoffs.

    Args:
        store: A SQLite path, ":memory:" or a postgresql:// URL.
        model_provider: Resolves the agents' model names, in place of each run's own.
        **options: Those of `Context`, and `keep_open`. The model, the summariser and the
            session are the agent's own model and the run's session or group unless given.
    """
    if not isinstance(agent, Agent):
        raise invalid(f"manage_context takes an Agent first, not {type(agent).__name__}.")
    if isinstance(agent.model, ManagedModel):
        raise invalid(f"The context of the agent {agent.name!r} is managed already.")
    runs = Runs(Conversations(store, FORMATS["responses"], options))
    team = [a for a in _team(agent, set()) if not isinstance(a.model, ManagedModel)]
    runs.conversations.require_own_names({tool.name for a in team for tool in a.tools})
    ours = [_tool(runs, schema) for schema in runs.conversations.tools]
    for member in team:
        if member.model is None or isinstance(member.model, str):
            # The SDK drops a named model's default settings for a `Model`, unless one was set.
            member.model_settings.metadata = member.model_settings.metadata
        member.model = ManagedModel(member.model, model_provider, runs)
        member.tools = [*(_guarded(runs, tool) for tool in member.tools), *ours]
    return agent


def _team(agent: Agent[Any], seen: set[int]) -> Iterator[Agent[Any]]:
    seen.add(id(agent))
    yield agent
    for handoff in agent.handoffs:
        reference = getattr(handoff, "_agent_ref", None)
        target = reference() if reference else handoff
        if isinstance(target, Agent) and id(target) not in seen:
            yield from _team(target, seen)


def _tool(runs: Runs, schema: Json) -> FunctionTool:
    async def run(context: ToolContext[Any], arguments: str) -> str:
        if (step := runs.step_of(context)) is None:
            return _UNMANAGED
        return await asyncio.to_thread(step.run_tool, schema["name"], arguments)

    name, description = schema["name"], schema["description"]
    return FunctionTool(name, description, schema["parameters"], run, strict_json_schema=False)


def _guarded(runs: Runs, tool: Tool) -> Tool:
    """Return a copy of a function tool that is not run on a copied placeholder."""

    async def check(data: ToolInputGuardrailData) -> ToolGuardrailFunctionOutput:
        name, arguments = data.context.tool_name, data.context.tool_arguments
        step = runs.step_of(data.context) if may_copy_placeholder(arguments) else None
        if step and (refusal := await asyncio.to_thread(step.check_call, name, arguments)):
            return ToolGuardrailFunctionOutput.reject_content(refusal)
        return ToolGuardrailFunctionOutput.allow()

    if not isinstance(tool, FunctionTool):
        return tool
    guarded = copy(tool)
    guardrail: ToolInputGuardrail[Any] = ToolInputGuardrail(check, "ctxfold_placeholders")
    guarded.tool_input_guardrails = [guardrail, *(tool.tool_input_guardrails or ())]
    return guarded
