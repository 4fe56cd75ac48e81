"""What stands between the full history and the model: a ctxfold strategy, or a baseline."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any, Protocol, cast

from inspect_ai.log import transcript
from inspect_ai.model import (
    ChatMessage,
    ChatMessageSystem,
    CompactionEdit,
    CompactionStrategy,
    CompactionSummary,
    CompactionTrim,
    GenerateConfig,
    Model,
    ModelOutput,
    compaction,
    messages_from_openai,
    messages_to_openai,
)
from inspect_ai.tool import ToolInfo

from ctxfold import Context, Summary, SummaryRequest
from ctxfold.bench.meter import Meter, Overflow
from ctxfold.bench.usage import reported_usage
from ctxfold.core.errors import ContextError
from ctxfold.core.items import Json
from ctxfold.core.settings import Strategy

History = list[ChatMessage]


class Arm(Protocol):
    system: ChatMessage
    """The task's system prompt, with the arm's guidance."""
    tools: list[ToolInfo]
    """The task's tools and the arm's own."""

    async def view(self, history: History) -> History:
        """Return what the model is to see."""

    async def shrink(self, history: History, error: Overflow) -> History:
        """Return a smaller view after an overflow, or raise."""

    async def record(self, view: History, output: ModelOutput) -> None: ...

    async def cut(self, history: History) -> None: ...

    def run_tool(self, name: str, arguments: Json) -> str | None:
        """Return None for a tool that is not the arm's."""


@contextmanager
def open_arm(name: str, meter: Meter, system: str, schemas: Sequence[Json]) -> Iterator[Arm]:
    if name in _BASELINES:
        strategy = _BASELINES[name](threshold=meter.design.trigger, memory=False)
        yield InspectArm(strategy, meter, system, schemas)
    else:
        arm = ContextArm(name, meter, system, schemas)
        with arm.context:
            yield arm


class ContextArm:
    def __init__(self, strategy: str, meter: Meter, system: str, schemas: Sequence[Json]) -> None:
        design = meter.design
        self.context = Context(
            ":memory:",
            model=design.profile,
            strategy=cast(Strategy, strategy),
            summarize=self._summarize,
            config=design.context_config(strategy),
            on_event=lambda change: transcript().info(asdict(change), source="ctxfold"),
        )
        self._meter = meter
        self._schemas = [*schemas, *self.context.tools]
        self.system: ChatMessage = ChatMessageSystem(
            content=f"{system}\n\n{self.context.guidance.strip()}".strip()
        )
        self.tools = _tool_infos(self._schemas)

    async def view(self, history: History) -> History:
        self._request = await self.context.aprepare(
            cast(Any, await messages_to_openai(history)),
            tools=self._schemas,
            max_output=self._meter.design.output,
        )
        return await messages_from_openai(cast(Any, self._request.messages))

    async def shrink(self, history: History, error: Overflow) -> History:
        self._request = await self.context.arecover(error)
        return await messages_from_openai(cast(Any, self._request.messages))

    async def record(self, view: History, output: ModelOutput) -> None:
        self._request.record(reported_usage(output))

    async def cut(self, history: History) -> None:
        self.context.new_window()
        await self.view(history)

    def run_tool(self, name: str, arguments: Json) -> str | None:
        return self.context.run_tool(name, arguments) if name in self.context.tool_names else None

    async def _summarize(self, request: SummaryRequest) -> Summary:
        messages = await messages_from_openai(request.messages)
        config = GenerateConfig(max_tokens=min(request.max_output, self._meter.design.output))
        output = await self._meter.generate(
            messages, _tool_infos(request.tools or ()), config=config
        )
        return Summary(output.completion, reported_usage(output), output.stop_reason)


class InspectArm:
    def __init__(
        self, strategy: CompactionStrategy, meter: Meter, system: str, schemas: Sequence[Json]
    ) -> None:
        self.system: ChatMessage = ChatMessageSystem(content=system)
        self.tools = _tool_infos(schemas)
        self._compact = compaction(strategy, [self.system], self.tools, meter)

    async def view(self, history: History, *, force: bool = False) -> History:
        try:
            return (await self._compact.compact_input(history, force))[0]
        except RuntimeError as error:  # Inspect's word for a history that stays too large.
            raise ContextError("context_exhausted", str(error)) from error

    async def shrink(self, history: History, error: Overflow) -> History:
        return await self.view(history, force=True)

    async def record(self, view: History, output: ModelOutput) -> None:
        await self._compact.record_output(view, output)

    async def cut(self, history: History) -> None:
        await self.view(history, force=True)

    def run_tool(self, name: str, arguments: Json) -> None:
        return None


class DropEverything(CompactionStrategy):
    """The floor: a task that can be solved under this arm does not test memory."""

    def __init__(self, *, threshold: int, memory: bool) -> None:
        super().__init__(type="trim", threshold=threshold, memory=memory)

    async def compact(
        self, model: Model, messages: History, tools: list[ToolInfo]
    ) -> tuple[History, None]:
        return [message for message in messages if message.role == "system"], None


_BASELINES: dict[str, Any] = {
    "inspect-summary": CompactionSummary,
    "inspect-trim": CompactionTrim,
    "inspect-edit": CompactionEdit,
    "drop": DropEverything,
}


def _tool_infos(schemas: Sequence[Json]) -> list[ToolInfo]:
    return [ToolInfo.model_validate(schema["function"]) for schema in schemas]
