"""OpenAI chat completions, as OpenAI, DeepSeek, gateways and local servers serve them."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence

from ctxfold.scripted.exchange import Json, Reply, Request, ToolCall, ToolResult, Turn
from ctxfold.scripted.protocol import (
    Entry,
    Protocol,
    Rules,
    cache_writes,
    halves,
    parse_arguments,
    role_of,
    signature,
    text_of,
)

FINISH_REASONS = {"max_tokens": "length", "refusal": "content_filter"}


class Chat(Protocol):
    name = "openai"
    route = "/chat/completions"

    def read(self, message: Json) -> Turn:
        text = text_of(message.get("content"))
        if message["role"] in ("tool", "function"):
            call_id = message["tool_call_id" if message["role"] == "tool" else "name"]
            return Turn("tool", results=[ToolResult(call_id, text)])
        calls = list(map(_read_call, message.get("tool_calls") or []))
        if function := message.get("function_call"):  # the API's first form of a call
            calls.append(_read_call({"id": function["name"], "function": function}))
        return Turn(role_of(message), text, message.get("reasoning_content") or "", calls)

    def signed_thinking(self, message: Json) -> list[tuple[str, str | None]]:
        carried = [
            *(message.get("thinking_blocks") or []),
            *(message.get("reasoning_details") or []),
        ]
        return [
            (block.get("thinking") or block.get("text") or "", block["signature"])
            for block in carried
            if block.get("signature")
        ]

    def reasoning_error(self, body: Json, entries: Sequence[Entry], rules: Rules) -> str | None:
        if not (rules.require_reasoning and body.get("tools")):
            return super().reasoning_error(body, entries, rules)
        for position, entry in enumerate(entries):
            if entry.turn.role == "assistant" and entry.message.get("reasoning_content") is None:
                return (
                    f"messages.{position}: The `reasoning_content` in the thinking mode must be "
                    "passed back to the API."
                )
        return None

    def whole(self, request: Request, reply: Reply) -> Json:
        message: Json = {"role": "assistant", "content": reply.text or None}
        message |= _claude_thinking(request, reply)
        if reply.thinking or request.vendor == "deepseek":
            message["reasoning_content"] = reply.thinking
        if reply.calls:
            message["tool_calls"] = [_call(call, call.arguments_json) for call in reply.calls]
        choice = {"index": 0, "message": message, "finish_reason": _finish_reason(reply)}
        usage = _usage(request, reply)
        return {**_head(request, "chat.completion"), "choices": [choice], "usage": usage}

    def stream(self, request: Request, reply: Reply) -> Iterator[str]:
        head = _head(request, "chat.completion.chunk")

        def chunk(delta: Json, finish_reason: str | None = None) -> Json:
            return head | {
                "choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]
            }

        chunks = [*map(chunk, _deltas(request, reply)), chunk({}, _finish_reason(reply))]
        if (request.body.get("stream_options") or {}).get("include_usage"):
            chunks.append(head | {"choices": [], "usage": _usage(request, reply)})
        yield from (f"data: {json.dumps(data)}\n\n" for data in chunks)
        yield "data: [DONE]\n\n"


def _head(request: Request, kind: str) -> Json:
    model = request.body.get("model")
    head = {"id": f"chatcmpl-{request.tag}", "object": kind, "created": 1, "model": model}
    return head | ({"provider": "Scripted"} if request.vendor == "openrouter" else {})


def _call(call: ToolCall, arguments: str) -> Json:
    function = {"name": call.name, "arguments": arguments}
    return {"id": call.id, "type": "function", "function": function}


def _claude_thinking(request: Request, reply: Reply) -> Json:
    """The fields in which OpenRouter and LiteLLM carry Claude's signed thinking."""
    if not (reply.thinking and "claude" in request.model):
        return {}
    signed = {"signature": signature(request.digest, reply.thinking), "index": 0}
    if request.vendor == "openrouter":
        kind = {"type": "reasoning.text", "format": "anthropic-claude-v1"}
        return {"reasoning_details": [{**kind, "text": reply.thinking, **signed}]}
    return {"thinking_blocks": [{"type": "thinking", "thinking": reply.thinking, **signed}]}


def _finish_reason(reply: Reply) -> str:
    return FINISH_REASONS.get(reply.stop_reason or "", "tool_calls" if reply.calls else "stop")


def _deltas(request: Request, reply: Reply) -> Iterator[Json]:
    yield {"role": "assistant"} | (
        {"reasoning_content": ""} if request.vendor == "deepseek" else {}
    )
    yield from ({"reasoning_content": piece} for piece in halves(reply.thinking))
    yield from filter(None, [_claude_thinking(request, reply)])
    yield from ({"content": piece} for piece in halves(reply.text))
    for index, call in enumerate(reply.calls):
        yield {"tool_calls": [{"index": index, **_call(call, "")}]}
        for piece in halves(call.arguments_json):
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}


def _usage(request: Request, reply: Reply) -> Json:
    prompt, cached = request.prompt_tokens, request.cached_tokens
    usage: Json = {
        "prompt_tokens": prompt,
        "completion_tokens": reply.tokens,
        "total_tokens": prompt + reply.tokens,
        "prompt_tokens_details": {"cached_tokens": cached},
    }
    if request.vendor == "deepseek":
        usage |= {"prompt_cache_hit_tokens": cached, "prompt_cache_miss_tokens": prompt - cached}
    elif request.vendor in ("openai", "openrouter"):
        usage["prompt_tokens_details"] |= cache_writes(request)
    return usage


def _read_call(call: Json) -> ToolCall:
    made = call.get("function") or call["custom"]
    given = made["arguments"] if call.get("function") else made["input"]
    return ToolCall(made["name"], parse_arguments(given), call["id"])
