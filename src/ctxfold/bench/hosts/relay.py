"""Answers dsh's model requests through the meter.

So dsh works with every provider that Inspect has, keeps to the same budget and leaves the same
traces as the plain loop.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence

from inspect_ai.model import (
    ChatMessage,
    ChatMessageAssistant,
    ChatMessageSystem,
    ChatMessageTool,
    ChatMessageUser,
)
from inspect_ai.tool import ToolInfo

from ctxfold.bench.meter import MeteredModel, SetupFailure, usage_of
from ctxfold.core.errors import ContextError
from ctxfold.scripted import HttpError, Reply, Request, ToolCall, context_overflow

TOOL_SERVER = "task"
_PREFIX = f"mcp__{TOOL_SERVER}__"
"""dsh puts this before the task's tools. The model sees them without it, as in the plain loop."""

_Key = tuple[str, tuple[str | None, ...]]


class ModelRelay:
    def __init__(self, meter: MeteredModel, task_tools: Sequence[str]) -> None:
        self.refusal: ContextError | None = None
        """Why the latest request failed, if it did."""
        self.made_side_request = False
        """Whether any request failed, or was answered with a reply that dsh did not log."""
        self._meter = meter
        self._task_tools = task_tools
        self._originals: dict[_Key, ChatMessageAssistant] = {}
        self._unclaimed: deque[tuple[_Key, ChatMessageAssistant]] = deque()

    async def answer(self, request: Request) -> Reply | HttpError:
        messages, tools = list(self._messages(request)), list(_tools(request))
        self.refusal = None
        try:
            output = await self._meter.generate(messages, tools)
        except (ContextError, SetupFailure) as error:
            self.refusal = error if isinstance(error, ContextError) else None
            self.made_side_request = True
            return HttpError(400, str(error))
        if output.stop_reason == "model_length":
            self.refusal = ContextError("context_exhausted", output.completion)
            self.made_side_request, window = True, self._meter.design.window
            return context_overflow(max(request.prompt_tokens, window + 1), window)
        # The plugin steers by these counts, so they must be the provider's.
        usage = usage_of(messages, tools, output)
        request.prompt_tokens, request.cached_tokens = usage.prompt, usage.cache_read
        return self._reply(output.message, is_cut_off=output.stop_reason == "max_tokens")

    def claim(self, call_ids: Sequence[str], text: str) -> ChatMessageAssistant | None:
        """Return the reply that dsh logged. Those before it were summaries, which it does not."""
        while self._unclaimed:
            key, message = self._unclaimed.popleft()
            if key == _key(text, call_ids):
                return message
            self.made_side_request = True
        return None

    def _reply(self, message: ChatMessageAssistant, *, is_cut_off: bool) -> Reply:
        calls = [
            ToolCall(
                _PREFIX * (call.function in self._task_tools) + call.function,
                call.arguments,
                call.id,
            )
            for call in message.tool_calls or []
        ]
        key = _key(message.text, [call.id for call in calls])
        self._originals[key] = message
        self._unclaimed.append((key, message))
        return Reply(message.text, calls=calls, stop_reason="max_tokens" if is_cut_off else None)

    def _messages(self, request: Request) -> Iterator[ChatMessage]:
        if request.system:
            yield ChatMessageSystem(content=request.system)
        results = iter(request.results)
        for turn in request.turns:
            for _, result in zip(turn.results, results, strict=False):
                name = result.name.removeprefix(_PREFIX)
                yield ChatMessageTool(content=result.text, tool_call_id=result.id, function=name)
            if turn.role == "assistant":
                # The original has the reasoning, which some providers want back.
                original = self._originals.get(_key(turn.text, [call.id for call in turn.calls]))
                yield original or ChatMessageAssistant(content=turn.text)
            elif turn.role == "user" and turn.text:
                yield ChatMessageUser(content=turn.text)


def _tools(request: Request) -> Iterator[ToolInfo]:
    for tool in request.body.get("tools") or []:
        name = tool["name"].removeprefix(_PREFIX)
        yield ToolInfo(name=name, description=tool["description"], parameters=tool["input_schema"])


def _key(text: str, call_ids: Sequence[str | None]) -> _Key:
    return "" if call_ids else text.strip(), tuple(call_ids)
