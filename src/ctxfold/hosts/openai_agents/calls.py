"""The arguments of one call of an SDK model."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from agents import FunctionTool, Handoff, Model, ModelSettings, ModelTracing, Tool

from ctxfold.context import SummaryRequest
from ctxfold.engine.effects import Summary
from ctxfold.hosts.openai_agents.marks import SdkMarks


@dataclass
class SdkCall:
    system_instructions: str | None
    input: str | list[Any]
    model_settings: ModelSettings
    tools: list[Tool]
    output_schema: Any
    handoffs: list[Handoff[Any, Any]]
    tracing: ModelTracing
    previous_response_id: str | None = None
    conversation_id: str | None = None
    prompt: Any = None

    def items(self) -> list[Any]:
        is_text = isinstance(self.input, str)
        return [{"role": "user", "content": self.input}] if is_text else list(self.input)

    def schemas(self) -> list[Any]:
        """Return what the tools add to the prompt, as far as we can see it."""
        functions = [t for t in self.tools if isinstance(t, FunctionTool) and not t.defer_loading]
        return [
            *([tool.name, tool.description, tool.params_json_schema] for tool in functions),
            *([to.tool_name, to.tool_description, to.input_json_schema] for to in self.handoffs),
        ]

    def sending(self, items: list[Any], marks: SdkMarks) -> dict[str, Any]:
        settings = marks.settings_for(items, self.model_settings)
        return {**vars(self), "input": items, "model_settings": settings}

    async def summarize(self, model: Model, marks: SdkMarks, asked: SummaryRequest) -> Summary:
        """Ask the agent's own model, with the agent's prefix. Nothing of it is streamed."""
        settings = replace(self.model_settings, max_tokens=asked.max_output, tool_choice=None)
        call = replace(self, model_settings=settings, output_schema=None)
        if asked.tools is None:
            call = replace(call, system_instructions=None, tools=[], handoffs=[])
            call.model_settings = replace(settings, parallel_tool_calls=None)
        reply = await model.get_response(**call.sending(asked.messages, marks))
        parts = [part for item in reply.output if item.type == "message" for part in item.content]
        text = "".join(part.text for part in parts if part.type == "output_text")
        # The SDK does not pass on why a reply stopped.
        reason = "length" if reply.usage.output_tokens >= asked.max_output else None
        if any(getattr(item, "call_id", None) for item in reply.output):
            reason = "tool_use"
        return Summary(text, reply.usage, reason)
