"""What every rival does around its own way of shortening a history."""

from __future__ import annotations

from collections.abc import Sequence

from inspect_ai.log import transcript
from inspect_ai.model import ChatMessage, GenerateConfig, ModelOutput
from inspect_ai.tool import ToolChoice, ToolInfo

from ctxfold.bench.meter import MeteredModel, content_of
from ctxfold.hosts.inspect.chat import SOURCE

History = list[ChatMessage]


def log_edit(cause: str) -> None:
    transcript().info({"cause": cause}, source=SOURCE)


class Rival:
    """By itself it sends the whole history, which is the arm `off`."""

    cause = ""
    """What the report calls its edits."""
    recovers = False
    """Whether it cuts and asks again after an overflow."""

    def __init__(self, meter: MeteredModel) -> None:
        self.meter = meter
        self.sent: History = []

    async def view(self, history: History, tools: Sequence[ToolInfo], force: bool) -> History:
        """Return what the model is to see."""
        return history

    async def record(self, output: ModelOutput) -> None:
        """Learn from the reply to `sent`."""

    async def generate(
        self,
        input: History,
        tools: Sequence[ToolInfo],
        tool_choice: ToolChoice | None = None,
        config: GenerateConfig | None = None,
    ) -> ModelOutput:
        await self._update(input, tools, force=False)
        output = await self.meter.generate(self.sent, tools, tool_choice, config)
        if output.stop_reason == "model_length" and self.recovers:
            await self.new_window(input, tools)
            output = await self.meter.generate(self.sent, tools, tool_choice, config)
        await self.record(output)
        return output

    async def new_window(self, input: History, tools: Sequence[ToolInfo]) -> None:
        await self._update(input, tools, force=True)

    async def _update(self, history: History, tools: Sequence[ToolInfo], force: bool) -> None:
        """The libraries report no edits, so one is counted where the view did not merely grow."""
        before, self.sent = self.sent, await self.view(list(history), tools, force)
        if self.cause and [*map(content_of, before)] != [
            *map(content_of, self.sent[: len(before)])
        ]:
            log_edit(self.cause)
