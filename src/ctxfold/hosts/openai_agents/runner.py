"""Sees each run start, so that a run of a managed agent reaches a managed model by every route.

A `RunConfig` can replace an agent's model, or resolve its name with another provider, and none of
the SDK's hooks is shown it. Guessing the default provider would send a conversation that is meant
for another server to OpenAI. So we stand in front of the SDK's default runner, and pass on the
runs of other agents as they are.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from agents import Agent, Model, ModelProvider, RunConfig, RunResult, RunResultStreaming
from agents.run import AgentRunner, get_default_agent_runner, set_default_agent_runner

from ctxfold.core.errors import invalid
from ctxfold.hosts.openai_agents.model import ManagedModel
from ctxfold.hosts.openai_agents.runs import CURRENT_RUN, AgentRun
from ctxfold.hosts.openai_agents.team import Equipment, ManagedName, equipment_of, team_of


def install_runner() -> None:
    if not isinstance(runner := get_default_agent_runner(), _RoutingRunner):
        set_default_agent_runner(_RoutingRunner(runner))


class _RoutingRunner(AgentRunner):
    def __init__(self, runner: AgentRunner) -> None:
        self._runner = runner

    async def run(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        with _started(starting_agent, options):
            return await self._runner.run(starting_agent, input, **options)

    def run_sync(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        with _started(starting_agent, options):
            return self._runner.run_sync(starting_agent, input, **options)

    def run_streamed(
        self, starting_agent: Agent[Any], input: Any, **options: Any
    ) -> RunResultStreaming:
        with _started(starting_agent, options):  # the run's task keeps a copy of the context
            return self._runner.run_streamed(starting_agent, input, **options)


@contextmanager
def _started(agent: Agent[Any], options: dict[str, Any]) -> Iterator[None]:
    """Equip the managed agents of a run, and put our copy of its config into `options`."""
    given = options.get("run_config") or {}
    config = given if isinstance(given, RunConfig) else RunConfig(**given)
    session_id = getattr(options.get("session"), "session_id", None) or ""
    run = AgentRun(session_id, config.group_id or "", replaces_models=config.model is not None)
    teams: dict[Equipment, list[Agent[Any]]] = {}
    for member in team_of(agent):
        if equipment := equipment_of(member):
            teams.setdefault(equipment, []).append(member)
    for equipment, members in teams.items():
        equipment.give_to(members)
    if isinstance(config.model_provider, _RoutingProvider):
        # An agent that is used as a tool inherits the config of its caller's run.
        config = options["run_config"] = config.model_provider.undo(config)
    if teams:
        options["run_config"], run.is_routed = _routed(config, list(teams)), True
        if isinstance(given, dict) and "model_provider" not in given:
            run.own_provider = config.model_provider
    token = CURRENT_RUN.set(run)
    try:
        yield
    finally:
        CURRENT_RUN.reset(token)


def _routed(config: RunConfig, equipments: list[Equipment]) -> RunConfig:
    if config.model is not None and len(equipments) > 1:
        raise invalid(
            "RunConfig(model=...) cannot serve agents of several manage_context calls. Call "
            "manage_context once, on the agent that starts the run."
        )
    model = None if config.model is None else equipments[0].managed(config.model)
    return replace(config, model=model, model_provider=_RoutingProvider(config))


class _RoutingProvider(ModelProvider):
    """Resolves names as the run's own provider would, and wraps the models of managed agents."""

    def __init__(self, config: RunConfig) -> None:
        self._provider, self._model = config.model_provider, config.model

    def get_model(self, model_name: str | None) -> Model:
        if not isinstance(model_name, ManagedName):
            return self._provider.get_model(model_name)
        equipment = model_name.equipment
        # The `model_provider` of `manage_context` is for the agents' names, not for the run's.
        own = equipment.provider if self._model is None else None
        model = (own or self._provider).get_model(model_name.given)
        return ManagedModel(model, equipment)

    def undo(self, config: RunConfig) -> RunConfig:
        """Return `config` with the provider and the model that its author gave it."""
        return replace(config, model=self._model, model_provider=self._provider)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._provider, name)  # the SDK's traces read the provider's registration
