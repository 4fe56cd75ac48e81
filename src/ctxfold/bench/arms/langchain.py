"""LangChain's own middleware, whose hooks are called as `create_agent` calls them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

from inspect_ai.model import ChatMessage, ChatMessageUser
from inspect_ai.tool import ToolInfo
from langchain.agents.middleware import (
    ClearToolUsesEdit,
    ContextEditingMiddleware,
    ModelRequest,
    SummarizationMiddleware,
)
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, convert_to_messages
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.graph.message import add_messages

from ctxfold.bench.arms.rival import History, Rival
from ctxfold.bench.design import arm_settings
from ctxfold.bench.meter import MeteredModel
from ctxfold.hosts.inspect.messages import view


class MeteredChatModel(BaseChatModel):
    meter: Any

    @property
    def _llm_type(self) -> str:
        return "ctxfold-bench"

    def _generate(self, *_: Any, **__: Any) -> ChatResult:
        raise NotImplementedError("trials are asynchronous")

    async def _agenerate(self, messages: list[BaseMessage], *_: Any, **__: Any) -> ChatResult:
        output = await self.meter.generate([ChatMessageUser(content=m.text) for m in messages])
        return ChatResult(generations=[ChatGeneration(message=AIMessage(output.completion))])


class LangChainRival(Rival):
    def __init__(self, arm: str, meter: MeteredModel) -> None:
        super().__init__(meter)
        self.model = MeteredChatModel(meter=meter)
        self.settings = arm_settings(arm, {"trigger": meter.design.trigger})
        self.state: list[Any] = []
        """The agent's messages, without the system prompt, as LangGraph would hold them."""
        self._originals: dict[str | None, ChatMessage] = {}

    async def shorten(self, force: bool) -> list[Any]:
        raise NotImplementedError

    async def view(self, history: History, tools: Sequence[ToolInfo], force: bool) -> History:
        if not self._originals.keys() <= {m.id for m in history}:  # The agent has started over.
            self.state, self._originals = [], {}
        new = [m for m in history if m.role != "system" and m.id not in self._originals]
        self._originals |= {message.id: message for message in new}
        self.state += convert_to_messages(view(m) | {"id": m.id} for m in new)
        system = [message for message in history if message.role == "system"]
        return [*system, *map(self._native, await self.shorten(force))]

    def _native(self, message: BaseMessage) -> ChatMessage:
        original = self._originals.get(message.id) or ChatMessageUser(content=message.text)
        if "context_editing" in message.response_metadata and original.role == "tool":
            return original.model_copy(update={"content": message.text, "error": None})
        return original


class LangChainSummary(LangChainRival):
    cause = "summary"

    def __init__(self, arm: str, meter: MeteredModel) -> None:
        super().__init__(arm, meter)
        units = {"trigger": "tokens", "keep": "messages"}
        usual: Any = {k: (units[k], n) if k in units else n for k, n in self.settings.items()}
        forced = usual | {"trigger": ("messages", 1), "keep": ("messages", 1)}
        self._usual = SummarizationMiddleware(self.model, **usual)
        self._forced = SummarizationMiddleware(self.model, **forced)

    async def shorten(self, force: bool) -> list[Any]:
        middleware = self._forced if force else self._usual
        if update := await middleware.abefore_model({"messages": self.state}, cast(Any, None)):
            self.state = cast(list[Any], add_messages(self.state, update["messages"]))
        return self.state


class LangChainEdit(LangChainRival):
    cause = "clear"

    def __init__(self, arm: str, meter: MeteredModel) -> None:
        super().__init__(arm, meter)
        if "clear_tool_inputs" in self.settings:
            raise ValueError("replies are sent as they came, so their inputs cannot be cleared")
        self._usual = ContextEditingMiddleware(edits=[ClearToolUsesEdit(**self.settings)])
        self._forced = ContextEditingMiddleware(edits=[ClearToolUsesEdit(trigger=0, keep=0)])

    async def shorten(self, force: bool) -> list[Any]:
        async def take(request: ModelRequest) -> Any:
            return request.messages

        middleware = self._forced if force else self._usual
        request: ModelRequest = ModelRequest(model=self.model, messages=self.state)
        edited = cast(list[Any], await middleware.awrap_model_call(request, take))
        if force:  # The middleware edits only the request, but a cut must last.
            self.state = edited
        return edited


RIVALS = {"langchain-summary": LangChainSummary, "langchain-edit": LangChainEdit}
