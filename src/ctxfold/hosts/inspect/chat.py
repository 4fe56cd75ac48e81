"""One conversation of an agent that does not know that its context is managed.

The agent passes its whole history and its own tools. ctxfold's tools are added here and answered
here, so the agent never sees those exchanges, and they are put back into each later request.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any
from uuid import uuid4

from inspect_ai.log import transcript
from inspect_ai.model import (
    ChatMessage,
    ChatMessageSystem,
    ChatMessageTool,
    ContentText,
    GenerateConfig,
    Model,
    ModelOutput,
)
from inspect_ai.tool import ToolCall, ToolChoice, ToolInfo

from ctxfold.context import Context, Request, SummaryRequest
from ctxfold.core.draft import Change
from ctxfold.core.errors import ContextError, invalid
from ctxfold.core.profile import Profile
from ctxfold.engine.effects import Summary
from ctxfold.hosts.inspect.messages import FORMAT, natives, reported_usage, view
from ctxfold.store import Location

SOURCE = "ctxfold"
"""Of the event that each edit adds to the sample's transcript."""
MOST_OWN_STEPS = 25
"""In a row. After that the agent gets the reply as it is, so that its own limits apply."""

_ReplyKey = tuple[int, str]


class ManagedChat:
    def __init__(
        self,
        model: Model,
        profile: Profile,
        strategy: Any = "auto",
        settings: Mapping[str, Any] | None = None,
        store: Location = ":memory:",
    ) -> None:
        self._model = model
        # Inspect's providers mark the system prompt and the end of each request for the cache.
        # They stop doing so if they are given any mark, and cannot put ours on a tool result.
        self._marks = [profile.cache_seconds] if profile.cache.marks == "needed" else []
        self.context = Context(
            store,
            session=f"inspect-{uuid4().hex}",
            model=profile,
            format=FORMAT,
            strategy=strategy,
            summarize=self._summarize,
            config={**(settings or {}), "cache": {"marks": False}},
            on_event=_log,
        )
        self._own_tools = [ToolInfo.model_validate(tool) for tool in self.context.tools]
        self._unseen: dict[_ReplyKey, list[ChatMessage]] = {}
        """What stands in the model's history for a reply that the agent saw only a part of."""
        self._history: list[ChatMessage] = []
        self._tools: list[ToolInfo] = []
        self._config = GenerateConfig()

    async def generate(
        self,
        input: list[ChatMessage],
        tools: Sequence[ToolInfo],
        tool_choice: ToolChoice | None = None,
        config: GenerateConfig | None = None,
    ) -> ModelOutput:
        """Return the model's next reply to the agent. Do not call it again before it returns."""
        history = self._begin(input, tools, config)
        start = len(history)
        for _ in range(MOST_OWN_STEPS):
            output = await self._ask(tool_choice if tools else "none")
            calls = [] if output.empty else output.message.tool_calls or []
            answers = {call.id: result for call in calls if (result := self._answer(call))}
            if not output.empty:
                history += [output.message, *answers.values()]
            if not calls or len(answers) < len(calls):
                if answers:
                    output = _with_calls(output, [c for c in calls if c.id not in answers])
                break
        else:
            del history[-len(answers) :]
        if len(history) > start + 1 and not output.empty:
            self._unseen[_reply_key(len(input), output.message)] = history[start:]
        return output

    async def new_window(self, input: list[ChatMessage], tools: Sequence[ToolInfo]) -> None:
        """Summarise, reset or fold now, as the strategy would when the window is full."""
        self._begin(input, tools, None)
        self.context.new_window()
        (await self._prepare()).discard()

    def _begin(
        self, input: list[ChatMessage], tools: Sequence[ToolInfo], config: GenerateConfig | None
    ) -> list[ChatMessage]:
        if taken := [tool.name for tool in tools if tool.name in self.context.tool_names]:
            raise invalid(
                f"The task has a tool named {taken[0]!r}, and so has ctxfold. "
                "Rename ctxfold's with the setting tools.prefix."
            )
        history: list[ChatMessage] = []
        for position, message in enumerate(input):
            is_reply = message.role == "assistant"
            unseen = self._unseen.get(_reply_key(position, message)) if is_reply else None
            history += unseen or [message]
        self._history = _with_guidance(history, self.context.guidance.strip())
        self._tools, self._config = [*tools, *self._own_tools], config or GenerateConfig()
        return self._history

    async def _prepare(self) -> Request:
        config = self._model.config.merge(self._config)
        return await self.context.aprepare(
            [view(message) for message in self._history],
            tools=[tool.model_dump(exclude_none=True) for tool in self._tools],
            max_output=config.max_tokens,
            other_marks=self._marks,
        )

    async def _ask(self, tool_choice: ToolChoice | None) -> ModelOutput:
        """Inspect reports a prompt that is too long as a stop reason, and agents expect that."""
        try:
            request = await self._prepare()
            while True:
                messages = natives(self._history, request.messages, request.positions)
                output = await self._model.generate(
                    messages, self._tools, tool_choice=tool_choice, config=self._config
                )
                if output.empty or output.stop_reason != "model_length":
                    request.record(reported_usage(output))
                    return output
                settings = self.context.settings
                if self.context.strategy == "off" or settings.shadow or not settings.enabled:
                    return output
                refusal = {"code": "context_length_exceeded", "message": output.completion}
                request = await request.arecover(refusal)
        except ContextError as error:
            if error.code != "context_exhausted":
                raise
            return ModelOutput.from_content(self._model.name, str(error), "model_length")

    def _answer(self, call: ToolCall) -> ChatMessageTool | None:
        """Return the result of a call that is not for the agent to run."""
        if call.function in self.context.tool_names:
            text: str | None = self.context.run_tool(call.function, call.arguments)
        else:
            text = self.context.check_call(call.function, call.arguments)
        if text is None:
            return None
        return ChatMessageTool(content=text, tool_call_id=call.id, function=call.function)

    async def _summarize(self, request: SummaryRequest) -> Summary:
        limit = self._model.config.merge(self._config).max_tokens or request.max_output
        output = await self._model.generate(
            natives(self._history, request.messages, request.positions),
            self._tools if request.tools else [],
            config=self._config.merge(GenerateConfig(max_tokens=min(limit, request.max_output))),
        )
        return Summary(output.completion, reported_usage(output), output.stop_reason)


def _log(change: Change) -> None:
    transcript().info(asdict(change), source=SOURCE)


def _reply_key(position: int, reply: ChatMessage) -> _ReplyKey:
    """Message ids do not survive Inspect's agent bridge, but call ids and text do."""
    calls = reply.tool_calls if reply.role == "assistant" else None
    return position, calls[0].id if calls else reply.text.strip()


def _with_calls(output: ModelOutput, calls: list[ToolCall]) -> ModelOutput:
    message = output.message.model_copy(update={"tool_calls": calls})
    choice = output.choices[0].model_copy(update={"message": message})
    return output.model_copy(update={"choices": [choice]})


def _with_guidance(history: list[ChatMessage], guidance: str) -> list[ChatMessage]:
    if not guidance:
        return history
    if not history or history[0].role != "system":
        return [ChatMessageSystem(content=guidance), *history]
    content = [*history[0].content_list, ContentText(text=guidance)]
    return [history[0].model_copy(update={"content": content}), *history[1:]]
