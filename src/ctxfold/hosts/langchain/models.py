"""Reads a LangChain chat model's settings, and asks it for a summary."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from langchain.agents.middleware import ModelRequest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AnyMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.constants import TAG_NOSTREAM

from ctxfold.context import SummaryRequest
from ctxfold.engine.effects import Summary
from ctxfold.hosts.langchain.messages import usage_of

Sending = Callable[[list[AnyMessage]], ModelRequest[Any]]
_NAMES = ("model_name", "model", "model_id")
_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "num_predict")
_STOP_REASONS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")
_UNSEEN: RunnableConfig = {"tags": [TAG_NOSTREAM, "ctxfold"], "run_name": "ctxfold_summary"}


def name_and_window(model: Any) -> tuple[str, int | None]:
    names = (getattr(model, field, None) for field in _NAMES)
    name = next((name for name in names if isinstance(name, str)), type(model).__name__)
    return name, (getattr(model, "profile", None) or {}).get("max_input_tokens")


def output_limit(request: ModelRequest[Any]) -> int | None:
    """Return the limit that the application chose. A default may be most of the window."""
    chosen = getattr(request.model, "model_fields_set", ())
    settings = {name: getattr(request.model, name) for name in _LIMITS if name in chosen}
    settings.update(request.model_settings)
    largest = (getattr(request.model, "profile", None) or {}).get("max_output_tokens")
    limits = (settings.get(name) for name in _LIMITS)
    return next((n for n in limits if type(n) is int and n > 0 and n != largest), None)


def tool_name(tool: Any) -> str:
    """A tool may also be a provider's own schema, or a plain function in a hand-built graph."""
    if isinstance(tool, dict):
        return str(tool.get("function", tool).get("name", ""))
    return str(getattr(tool, "name", None) or getattr(tool, "__name__", ""))


class Schemas:
    """Keeps the schemas of the last tools, which take milliseconds to work out."""

    def __init__(self) -> None:
        self._last: tuple[list[Any], list[Any]] = ([], [])

    def of(self, tools: Sequence[Any]) -> list[Any]:
        known, schemas = self._last
        if list(map(id, known)) != list(map(id, tools)):
            schemas = [t if isinstance(t, dict) else convert_to_openai_tool(t) for t in tools]
            self._last = list(tools), schemas
        return schemas


class ChatSummariser:
    """Asks the agent's own model, with the agent's prefix, out of sight of the user's stream."""

    def __init__(self, sending: Sending) -> None:
        self._sending = sending

    def ask(self, asked: SummaryRequest) -> Summary:
        model, messages = self._call(asked)
        return _summary(model.invoke(messages, _UNSEEN))

    async def aask(self, asked: SummaryRequest) -> Summary:
        model, messages = self._call(asked)
        return _summary(await model.ainvoke(messages, _UNSEEN))

    def _call(self, asked: SummaryRequest) -> tuple[Runnable[Any, AIMessage], list[AnyMessage]]:
        request = self._sending(asked.messages)
        system = request.system_message if asked.system is not None else None
        return self._model(request, asked), [*filter(None, [system]), *request.messages]

    def _model(self, request: ModelRequest[Any], asked: SummaryRequest) -> Runnable[Any, AIMessage]:
        model, given = request.model, request.model_settings
        settings = {name: value for name, value in given.items() if name not in _LIMITS}
        if isinstance(model, BaseChatModel):
            # Anthropic refuses a limit that is below the budget for thinking.
            thinking = (getattr(model, "thinking", None) or {}).get("budget_tokens", 0)
            limits = [name for name in _LIMITS if name in type(model).model_fields]
            # The tag hides it from `stream`, but `astream_events` shows every chunk there is.
            changes = dict.fromkeys(limits, asked.max_output + thinking)
            model = model.model_copy(update={**changes, "disable_streaming": True})
        if asked.tools:
            return model.bind_tools(request.tools, **settings)
        return model.bind(**settings)


def _summary(reply: AIMessage) -> Summary:
    reasons = (reply.response_metadata.get(name) for name in _STOP_REASONS)
    reason = "tool_use" if reply.tool_calls else next(filter(None, reasons), None)
    return Summary(str(reply.text), usage_of(reply), reason and str(reason).lower())
