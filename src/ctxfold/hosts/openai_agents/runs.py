"""What our model and our tools know of the run that calls them, and the name of its conversation.

Names have the form of the prompt cache keys that the SDK derives from a run's session, or else
from its group, or else from the run itself.
"""

from __future__ import annotations

from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from hashlib import sha256
from uuid import uuid4

from agents import ModelProvider, ModelSettings

from ctxfold.hosts.shared import AgentStep

_CACHE_KEY = "prompt_cache_key"
_DERIVED = "agents-sdk:"


@dataclass(eq=False)
class AgentRun:
    """One call of `Runner.run`, `run_sync` or `run_streamed`."""

    session_id: str = ""
    group_id: str = ""
    replaces_models: bool = False
    """Its `RunConfig` names a model, which takes the place of each agent's own."""
    is_routed: bool = False
    """Its `RunConfig` is our copy, which leads to managed models."""
    own_provider: ModelProvider | None = None
    """The provider that was made for this run alone, and is to be closed with it."""
    step: AgentStep | None = None
    """The latest model call, on whose history the tools act."""
    refused_calls: set[str] = field(default_factory=set)
    """The ids of that step's tool calls that were not run, since they copied a placeholder."""
    checked_agents: set[int] = field(default_factory=set)
    _random_name: str = field(default_factory=lambda: uuid4().hex)

    def conversation(self, settings: ModelSettings) -> str:
        if self.session_id.strip():
            return session_name(self.session_id)
        if self.group_id.strip():
            return _hashed("group", self.group_id)
        # The SDK saves its key with a paused run, so the name lasts when another worker resumes.
        return _derived_key(settings) or self._random_name


CURRENT_RUN: ContextVar[AgentRun | None] = ContextVar("ctxfold_agent_run", default=None)


def session_name(session_id: str) -> str:
    """Return the name under which the conversation of the SDK's session is stored."""
    return _hashed("session", session_id)


def without_derived_key(settings: ModelSettings) -> ModelSettings:
    if not _derived_key(settings):
        return settings
    others = {k: v for k, v in (settings.extra_args or {}).items() if k != _CACHE_KEY}
    return replace(settings, extra_args=others or None)


def _hashed(kind: str, identifier: str) -> str:
    return f"{_DERIVED}{kind}:{sha256(identifier.strip().encode()).hexdigest()[:32]}"


def _derived_key(settings: ModelSettings) -> str | None:
    """Return the SDK's key. An application's own one may be shared between conversations."""
    key = (settings.extra_args or {}).get(_CACHE_KEY)
    return key if isinstance(key, str) and key.startswith(_DERIVED) else None
