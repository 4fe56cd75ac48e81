"""Anthropic Messages."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Sequence
from typing import Any

from ctxfold.scripted.exchange import HttpError, Json, Reply, Request, ToolCall, ToolResult, Turn
from ctxfold.scripted.protocol import Entry, Protocol, Rules, blocks, halves, named_events, text_of


class Messages(Protocol):
    name = "anthropic"
    route = "/messages"
    vendor = "anthropic"

    def read(self, message: Json) -> Turn:
        def of(kind: str) -> list[Json]:
            return [block for block in blocks(message["content"]) if block["type"] == kind]

        return Turn(
            message["role"],
            text_of(of("text")),
            "\n".join(block["thinking"] for block in of("thinking")),
            [ToolCall(block["name"], block["input"], block["id"]) for block in of("tool_use")],
            [ToolResult(b["tool_use_id"], text_of(b.get("content"))) for b in of("tool_result")],
        )

    def parts(self, message: Json) -> list[Any]:
        return [[message["role"], block] for block in blocks(message["content"])]

    def reasoning_error(self, body: Json, entries: Sequence[Entry], rules: Rules) -> str | None:
        binding = (body.get("thinking") or {}).get("block_binding") or {}
        if not rules.bind_thinking or binding.get("prefix_mismatch_behavior") == "drop_block":
            return None
        for position, entry in enumerate(entries):
            for index, block in enumerate(blocks(entry.message["content"])):
                if block["type"] == "thinking" and _is_stale(block, entry):
                    return (
                        f"messages.{position}.content.{index}: Invalid `signature` in `thinking` "
                        "block. The block is bound to a different conversation."
                    )
        return None

    def whole(self, request: Request, reply: Reply) -> Json:
        content: list[Json] = []
        if reply.thinking:
            signature = _signature(request.digest, reply.thinking)
            content.append({"type": "thinking", "thinking": reply.thinking, "signature": signature})
        if reply.text:
            content.append({"type": "text", "text": reply.text})
        content += (
            {"type": "tool_use", "id": call.id, "name": call.name, "input": dict(call.arguments)}
            for call in reply.calls
        )
        return {
            "id": f"msg_{request.tag}",
            "type": "message",
            "role": "assistant",
            "model": request.body.get("model"),
            "content": content,
            "stop_reason": reply.stop_reason or ("tool_use" if reply.calls else "end_turn"),
            "stop_sequence": None,
            "usage": _usage(request, reply),
        }

    def stream(self, request: Request, reply: Reply) -> Iterator[str]:
        return named_events(_events(self.whole(request, reply)))

    def error(self, error: HttpError) -> Json:
        return {"type": "error", "error": {"type": error.type, "message": error.message}}


def _signature(prefix_digest: str, thinking: str) -> str:
    return hashlib.sha256(json.dumps([prefix_digest, thinking]).encode()).hexdigest()[:24]


def _is_stale(block: Json, entry: Entry) -> bool:
    return block.get("signature") != _signature(entry.follows, block["thinking"])


def _usage(request: Request, reply: Reply) -> Json:
    """The new tokens count as a cache write where the request's end carries a cache mark."""
    fresh = request.prompt_tokens - request.cached_tokens
    ends = [request.body, *(b for last in request.messages[-1:] for b in blocks(last["content"]))]
    written = fresh if any(end.get("cache_control") for end in ends) else 0
    return {
        "input_tokens": fresh - written,
        "cache_creation_input_tokens": written,
        "cache_read_input_tokens": request.cached_tokens,
        "output_tokens": reply.tokens,
    }


def _events(message: Json) -> Iterator[Json]:
    usage = message["usage"]
    empty: Json = {"content": [], "stop_reason": None, "usage": {**usage, "output_tokens": 0}}
    yield {"type": "message_start", "message": message | empty}
    for index, block in enumerate(message["content"]):
        start, deltas = _pieces(block)
        yield {"type": "content_block_start", "index": index, "content_block": block | start}
        yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
        yield {"type": "content_block_stop", "index": index}
    stop = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": stop, "usage": usage}
    yield {"type": "message_stop"}


def _pieces(block: Json) -> tuple[Json, list[Json]]:
    """The fields that a block starts without, and the deltas that fill them."""
    kind = block["type"]
    if kind == "tool_use":
        pieces = halves(json.dumps(block["input"]))
        return {"input": {}}, [{"type": "input_json_delta", "partial_json": p} for p in pieces]
    deltas = [{"type": f"{kind}_delta", kind: piece} for piece in halves(block[kind])]
    if kind == "text":
        return {"text": ""}, deltas
    signed = {"type": "signature_delta", "signature": block["signature"]}
    return {"thinking": "", "signature": ""}, [*deltas, signed]
