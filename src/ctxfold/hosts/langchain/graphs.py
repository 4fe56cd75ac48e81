"""What `create_agent` does for middleware, for a LangGraph graph that is built by hand."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, cast

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage, AnyMessage, SystemMessage, convert_to_messages
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
from langgraph.runtime import Runtime, get_runtime

from ctxfold.core.errors import invalid


def managed_model(
    middleware: AgentMiddleware[Any, Any, Any],
    model: BaseChatModel,
    tools: Sequence[Any],
    settings: dict[str, Any],
) -> Runnable[LanguageModelInput, AIMessage]:
    """Return `model` with its tools bound, and each of its calls passing through `middleware`."""
    if not isinstance(model, BaseChatModel):
        raise invalid(
            f"bind_tools takes the chat model itself, not a {type(model).__name__}. "
            "Pass its tools and settings after it."
        )
    offered = [*middleware.tools, *tools]

    def request(given: LanguageModelInput) -> ModelRequest[Any]:
        messages: list[Any] = convert_to_messages([given] if isinstance(given, str) else given)
        has_system = bool(messages) and isinstance(messages[0], SystemMessage)
        return ModelRequest(
            model=model,
            system_message=messages.pop(0) if has_system else None,
            messages=messages,
            tools=offered,
            tool_choice=settings.get("tool_choice"),
            model_settings={k: v for k, v in settings.items() if k != "tool_choice"},
            runtime=_runtime(),
        )

    def invoke(given: LanguageModelInput, config: RunnableConfig) -> AIMessage:
        def call(managed: ModelRequest[Any]) -> ModelResponse[Any]:
            return ModelResponse([_bound(managed).invoke(_prompt(managed), config)])

        return _reply(middleware.wrap_model_call(request(given), call))

    async def ainvoke(given: LanguageModelInput, config: RunnableConfig) -> AIMessage:
        async def call(managed: ModelRequest[Any]) -> ModelResponse[Any]:
            return ModelResponse([await _bound(managed).ainvoke(_prompt(managed), config)])

        return _reply(await middleware.awrap_model_call(request(given), call))

    return RunnableLambda(invoke, ainvoke, name="ctxfold")


def messages_in(state: Any, call_id: str | None) -> list[AnyMessage]:
    """Return the list of messages that holds a tool call, whatever the state's type and keys."""
    if isinstance(state, list):
        return state
    fields = state if isinstance(state, Mapping) else vars(state)
    lists = [value for value in fields.values() if isinstance(value, list)]
    for messages in lists:
        reply = next((m for m in reversed(messages) if isinstance(m, AIMessage)), None)
        if reply and any(call["id"] == call_id for call in reply.tool_calls):
            return messages
    return list(fields.get("messages", ()))


def _runtime() -> Runtime[Any]:
    try:
        return get_runtime() or Runtime()
    except (RuntimeError, KeyError):  # the model is called outside any graph
        return Runtime()


def _bound(request: ModelRequest[Any]) -> Runnable[LanguageModelInput, AIMessage]:
    model, settings = request.model, request.model_settings
    if not request.tools:
        return model.bind(**settings)
    return model.bind_tools(request.tools, tool_choice=request.tool_choice, **settings)


def _prompt(request: ModelRequest[Any]) -> list[AnyMessage]:
    return [*filter(None, [request.system_message]), *request.messages]


def _reply(response: Any) -> AIMessage:
    return cast(AIMessage, response.result[0])
