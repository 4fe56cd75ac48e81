"""Puts ctxfold into the stacks of middleware that deepagents builds, and takes its summariser out.

deepagents builds one stack for the agent and one for each subagent. A given entry replaces the
default entry of the same name, and only such an entry reaches the general-purpose subagent. So
ctxfold takes the name of the prompt caching, whose work it does, and which comes after skills and
the application's own middleware. An idle entry takes the name of the summariser.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Concatenate, ParamSpec, TypeVar

import deepagents
from langchain.agents.middleware import AgentMiddleware
from langchain_core.tools import BaseTool

from ctxfold.core.errors import invalid
from ctxfold.hosts.langchain import ContextMiddleware

P = ParamSpec("P")
T = TypeVar("T")
Middleware = AgentMiddleware[Any, Any, Any]
_CACHING, _SUMMARISER = "AnthropicPromptCachingMiddleware", "SummarizationMiddleware"


class _InStack(ContextMiddleware):
    """The application's `ContextMiddleware`, under the name of the entry that it replaces."""

    def __init__(self, context: ContextMiddleware, name: str) -> None:
        vars(self).update(vars(context))
        self._tools = [self._tool(schema) for schema in self.conversations.tools]
        self._name_in_stack, self.is_installed = name, False
        # Where the prompt caching stays in the stack, it and the memory use up all four marks.
        self._adds_marks = self._adds_marks and name == _CACHING

    @property
    def tools(self) -> Sequence[BaseTool]:  # type: ignore[override]
        self.is_installed = True  # an agent asks each entry of its final stack for its tools
        return self._tools

    @property
    def name(self) -> str:
        return self._name_in_stack

    def _name_of_parent(self, task: str) -> str:
        """Each task that is handed to a subagent is a conversation of its own."""
        return task if task.startswith("tools:") else super()._name_of_parent(task)


class _NoSummariser(Middleware):
    @property
    def name(self) -> str:
        return _SUMMARISER


def _with_ours(context: ContextMiddleware, given: Sequence[Middleware]) -> list[Middleware]:
    theirs = [entry for entry in given if not isinstance(entry, ContextMiddleware)]
    conversations = context.conversations
    if conversations.only_watches:
        return [*theirs, _InStack(context, "ContextMiddleware")]
    names = {entry.name for entry in theirs}
    if conversations.strategy == "dcp":  # it does not keep to the window, so the summariser stays
        return [*theirs, _InStack(context, "ContextMiddleware" if _CACHING in names else _CACHING)]
    if _SUMMARISER in names:
        raise invalid("ctxfold replaces deepagents' summariser. Take yours out of the middleware.")
    if _CACHING in names or not conversations.adds_marks:
        return [*theirs, _InStack(context, _SUMMARISER)]
    return [*theirs, _NoSummariser(), _InStack(context, _CACHING)]


def _managing(create: Callable[P, T]) -> Callable[Concatenate[ContextMiddleware, P], T]:
    def create_deep_agent(context: ContextMiddleware, /, *args: P.args, **kwargs: P.kwargs) -> T:
        """`deepagents.create_deep_agent`, with `context` managing the agent and its subagents."""
        if not isinstance(context, ContextMiddleware):
            raise invalid(
                f"create_deep_agent takes a ContextMiddleware first, not {type(context).__name__}."
            )
        options: dict[str, Any] = kwargs
        *_, ours = options["middleware"] = _with_ours(context, options.get("middleware") or ())
        options["subagents"] = [
            spec  # it is compiled already, or runs on a server
            if "runnable" in spec or "graph_id" in spec
            else {**spec, "middleware": _with_ours(context, spec.get("middleware", ()))}
            for spec in options.get("subagents") or ()
        ]
        agent = create(*args, **kwargs)
        if isinstance(ours, _InStack) and not ours.is_installed:
            raise invalid(
                f"The model's harness profile excludes {ours.name}, whose place ctxfold takes. "
                "Remove it from excluded_middleware."
            )
        return agent

    return create_deep_agent


create_deep_agent = _managing(deepagents.create_deep_agent)
