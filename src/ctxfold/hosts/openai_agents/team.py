"""What a managed agent is given: a managed model, our tools, and checks on its own tools."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any

from agents import (
    Agent,
    AgentBase,
    FunctionTool,
    FunctionToolResult,
    Model,
    ModelProvider,
    RunContextWrapper,
    Tool,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrail,
    ToolInputGuardrailData,
    ToolsToFinalOutputResult,
    get_current_span,
)
from agents.models import get_default_model
from agents.tool_context import ToolContext

from ctxfold.core.errors import invalid
from ctxfold.core.items import Json
from ctxfold.hosts.openai_agents.model import ManagedModel
from ctxfold.hosts.openai_agents.runs import CURRENT_RUN
from ctxfold.hosts.shared import Conversations, may_copy_placeholder

_UNMANAGED = "Refused: this run's context is not managed, so nothing in it is hidden."


class ManagedName(str):
    """A managed agent's model name. Each run resolves it with its own provider.

    It stays a name because the SDK chooses a model's default settings by the name.
    """

    given: str | None
    equipment: Equipment
    conversations: Conversations


class Equipment:
    """What one call of `manage_context` gives to each agent."""

    def __init__(self, conversations: Conversations, provider: ModelProvider | None) -> None:
        self.conversations, self.provider = conversations, provider
        self._tools = [*map(_own_tool, conversations.tools), _tag(self)]
        self._lock = threading.Lock()

    def give_to(self, agents: Sequence[Agent[Any]]) -> None:
        """Add what each agent lacks. A clone, or one that was changed since, may lack any part."""
        with self._lock:
            self.conversations.require_own_names(
                {tool.name for agent in agents for tool in self._others(agent)}
            )
            for agent in agents:
                agent.model = self.managed(agent.model)
                tools = [*map(self._guarded, self._others(agent)), *self._tools]
                # The SDK refuses a new list while another run is using the agent.
                if list(map(id, tools)) != list(map(id, agent.tools)):
                    agent.tools = tools
                behavior = agent.tool_use_behavior
                may_stop = behavior != "run_llm_again" and not isinstance(behavior, _StopOnTheirs)
                if may_stop and not self.conversations.only_watches:
                    agent.tool_use_behavior = _StopOnTheirs(behavior, self.conversations.tool_names)

    def managed(self, model: str | Model | None) -> ManagedName | ManagedModel:
        if isinstance(model, ManagedName | ManagedModel):
            return model
        if isinstance(model, Model):
            return ManagedModel(model, self)
        # With a prefix in the name, the SDK asks the resolved model for its default settings, as
        # it does for an agent that names no model.
        name = ManagedName(f"openai/{get_default_model()}" if model is None else model)
        name.given, name.equipment, name.conversations = model, self, self.conversations
        return name

    def _others(self, agent: Agent[Any]) -> list[Tool]:
        return [tool for tool in agent.tools if not isinstance(tool, _OwnTool)]

    def _guarded(self, tool: Tool) -> Tool:
        """Return a copy of a function tool that is not run on a copied placeholder."""
        if not isinstance(tool, FunctionTool) or self.conversations.only_watches:
            return tool
        if _PLACEHOLDER_GUARDRAIL in (guardrails := tool.tool_input_guardrails or []):
            return tool
        guarded = copy(tool)
        guarded.tool_input_guardrails = [_PLACEHOLDER_GUARDRAIL, *guardrails]
        return guarded


def equipment_of(agent: Agent[Any]) -> Equipment | None:
    """A clone may have another model or other tools, so either one tells that it is managed."""
    if isinstance(agent.model, ManagedName | ManagedModel):
        return agent.model.equipment
    return next((tool.equipment for tool in agent.tools if isinstance(tool, _Tag)), None)


def team_of(agent: Agent[Any]) -> list[Agent[Any]]:
    """Return `agent` and every agent that a chain of handoffs leads to."""
    team, waiting = {id(agent): agent}, [agent]
    while waiting:
        for handoff in waiting.pop().handoffs:
            reference = getattr(handoff, "_agent_ref", None)  # how `handoff()` keeps its agent
            target = reference() if reference else handoff
            if isinstance(target, Agent) and id(target) not in team:
                team[id(target)] = target
                waiting.append(target)
    return list(team.values())


class _OwnTool(FunctionTool):
    """One of the tools that ctxfold adds."""


class _Tag(_OwnTool):
    """A tool that is never offered. It marks an agent as managed, and checks each of its turns."""

    equipment: Equipment


def _own_tool(schema: Json) -> FunctionTool:
    async def run_tool(context: ToolContext[Any], arguments: str) -> str:
        if not ((run := CURRENT_RUN.get()) and run.step):
            return _UNMANAGED
        return await asyncio.to_thread(run.step.run_tool, schema["name"], arguments)

    name, description = schema["name"], schema["description"]
    return _OwnTool(name, description, schema["parameters"], run_tool, strict_json_schema=False)


def _tag(equipment: Equipment) -> _Tag:
    async def never_run(context: ToolContext[Any], arguments: str) -> str:
        return _UNMANAGED

    async def check_turn(context: RunContextWrapper[Any], agent: AgentBase[Any]) -> bool:
        if not equipment.conversations.only_watches:
            _require_managed_model(agent)
            await _require_free_names(equipment.conversations, context, agent)
        return False

    tag = _Tag("ctxfold", "", {}, never_run, strict_json_schema=False, is_enabled=check_turn)
    tag.equipment = equipment
    return tag


def _require_managed_model(agent: AgentBase[Any]) -> None:
    if (run := CURRENT_RUN.get()) is None:
        # The SDK also lists an agent's tools outside a run, when it loads a saved state.
        if (span := get_current_span()) and span.span_data.type in ("agent", "turn"):
            raise invalid(
                f"The agent {agent.name!r} is run by a runner that ctxfold cannot see. Use "
                "agents.Runner, and call manage_context after set_default_agent_runner."
            )
    elif not run.is_routed and (
        run.replaces_models or not isinstance(getattr(agent, "model", None), ManagedModel)
    ):
        raise invalid(
            f"The agent {agent.name!r} was reached by a handoff that ctxfold cannot see. Call "
            "manage_context on the agent that starts the run, too."
        )


async def _require_free_names(
    conversations: Conversations, context: RunContextWrapper[Any], agent: AgentBase[Any]
) -> None:
    """Of two tools with one name the SDK offers the later, which would hide an MCP server's."""
    if (run := CURRENT_RUN.get()) and agent.mcp_servers and id(agent) not in run.checked_agents:
        conversations.require_own_names({tool.name for tool in await agent.get_mcp_tools(context)})
        run.checked_agents.add(id(agent))


async def _refuse_placeholder(data: ToolInputGuardrailData) -> ToolGuardrailFunctionOutput:
    call, run = data.context, CURRENT_RUN.get()
    if run and run.step and may_copy_placeholder(call.tool_arguments):
        check = run.step.check_call
        if refusal := await asyncio.to_thread(check, call.tool_name, call.tool_arguments):
            run.refused_calls.add(call.tool_call_id)
            return ToolGuardrailFunctionOutput.reject_content(refusal)
    return ToolGuardrailFunctionOutput.allow()


_PLACEHOLDER_GUARDRAIL: ToolInputGuardrail[Any] = ToolInputGuardrail(
    _refuse_placeholder, "ctxfold_placeholders"
)


@dataclass(frozen=True)
class _StopOnTheirs:
    """The agent's `tool_use_behavior`, applied only to results that its own tools gave."""

    behavior: Any
    own_names: frozenset[str]

    def __call__(self, context: RunContextWrapper[Any], results: list[FunctionToolResult]) -> Any:
        theirs = list(filter(self._is_theirs, results))
        if theirs and callable(self.behavior):
            return self.behavior(context, theirs)
        if isinstance(self.behavior, dict):
            names = set(self.behavior.get("stop_at_tool_names", ()))
            theirs = [r for r in theirs if names & {r.tool.name, r.tool.qualified_name}]
        return ToolsToFinalOutputResult(bool(theirs), theirs[0].output if theirs else None)

    def _is_theirs(self, result: FunctionToolResult) -> bool:
        run, output = CURRENT_RUN.get(), getattr(result.run_item, "raw_item", None)
        was_refused = run and isinstance(output, dict) and output["call_id"] in run.refused_calls
        return not was_refused and result.tool.name not in self.own_names
