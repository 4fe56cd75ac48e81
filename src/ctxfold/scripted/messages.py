"""Anthropic Messages."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence

from ctxfold.scripted.exchange import HttpError, Json, Reply, Request, ToolCall, ToolResult, Turn
from ctxfold.scripted.protocol import (
    Entry,
    Piece,
    Protocol,
    blocks,
    halves,
    named_events,
    signature,
    text_of,
)

_KINDS = {
    "tool_use": "call",
    "tool_result": "result",
    "thinking": "thinking",
    "redacted_thinking": "thinking",
}


class Messages(Protocol):
    name = "anthropic"
    route = "/messages"
    vendor = "anthropic"
    max_bytes = 32_000_000

    def read(self, message: Json) -> Turn:
        # `ToolResultBlockParam.status` in the SDK: "running" keeps the call open.
        results = [
            ToolResult(
                block["tool_use_id"],
                text_of(block.get("content")),
                more_may_follow=block.get("status") == "running",
            )
            for block in _of(message, "tool_result")
        ]
        return Turn(
            message["role"],
            text_of(_of(message, "text")),
            "\n".join(text for text, _ in self.signed_thinking(message)),
            [ToolCall(b["name"], b["input"], b["id"]) for b in _of(message, "tool_use")],
            results,
        )

    def pieces(self, message: Json) -> list[Piece]:
        role: str = message["role"]
        return [
            Piece([role, b], "empty" if b.get("text") == "" else _KINDS.get(b["type"], role))
            for b in blocks(message.get("content"))
        ]

    def signed_thinking(self, message: Json) -> list[tuple[str, str | None]]:
        return [(block["thinking"], block.get("signature")) for block in _of(message, "thinking")]

    def order_error(self, body: Json, entries: Sequence[Entry]) -> str | None:
        messages = [entry.message for entry in entries]
        rules = (_system_error, _result_error, _server_tool_error, _citation_error)
        return next(filter(None, (rule(messages) for rule in rules)), None)

    def whole(self, request: Request, reply: Reply) -> Json:
        content: list[Json] = []
        if reply.thinking:
            signed = signature(request.digest, reply.thinking)
            content.append({"type": "thinking", "thinking": reply.thinking, "signature": signed})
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


def _of(message: Json, kind: str) -> list[Json]:
    return [block for block in blocks(message.get("content")) if block["type"] == kind]


def _system_error(messages: list[Json]) -> str | None:
    """platform.claude.com/docs/en/build-with-claude/mid-conversation-system-messages

    One that only changes a setting has no content, and may stand anywhere.
    """
    said = [
        (n, m["role"]) for n, m in enumerate(messages) if m["role"] != "system" or m.get("content")
    ]
    for at, (position, role) in enumerate(said):
        if role == "system" and (at == 0 or said[at - 1][1] == "assistant"):
            return f"messages.{position}: role 'system' must follow a 'user' message"
        if role == "user" and at and said[at - 1][1] == "system":
            return (
                f"messages.{position - 1}: role 'system' must precede an 'assistant' message or "
                "end the array"
            )
    return None


def _result_error(messages: list[Json]) -> str | None:
    """The guide to tool use: in a user message, results come before anything else."""
    for position, message in enumerate(messages):
        is_result = [block["type"] == "tool_result" for block in blocks(message.get("content"))]
        if is_result != sorted(is_result, reverse=True):
            return f"messages.{position}: `tool_result` blocks must come first, after the tool call"
    return None


def _server_tool_error(messages: list[Json]) -> str | None:
    """The guides to server tools and to programmatic tool calling.

    A server call that shares its reply with a client's call gets its result in a later reply.
    Until then the client may send results only.
    """
    unanswered: set[str] = set()
    for position, message in enumerate(messages):
        overdue = set(unanswered) if message["role"] == "assistant" else set()
        for block in blocks(message.get("content")):
            kind, caller = block["type"], (block.get("caller") or {}).get("tool_id")
            if caller and kind.endswith("tool_use") and caller not in unanswered:
                return f"messages.{position}: the caller {caller} is no running server tool call"
            if caller:
                overdue.clear()  # a program runs on while it makes calls
            if kind.endswith("_tool_use"):
                unanswered.add(block["id"])
            elif kind.endswith("_tool_result"):
                if block["tool_use_id"] not in unanswered:
                    return f"messages.{position}: `{kind}` has no corresponding server tool call"
                unanswered.remove(block["tool_use_id"])
            elif unanswered and message["role"] != "assistant" and kind != "tool_result":
                return (
                    f"messages.{position}: only `tool_result` blocks may follow while the server "
                    f"tool call {min(unanswered)} has no result"
                )
        if overdue := overdue & unanswered:
            return f"messages.{position}: the server tool call {min(overdue)} has no result"
    return None


def _citation_error(messages: list[Json]) -> str | None:
    """From this error as clients quote it in their source, after they dropped old searches."""
    found: set[str] = set()
    for position, message in enumerate(messages):
        for search in _of(message, "web_search_tool_result"):
            if isinstance(hits := search.get("content"), list):
                found.update(hit["url"] for hit in hits)
        for citation in (c for text in _of(message, "text") for c in text.get("citations") or ()):
            if citation["type"] == "web_search_result_location" and citation["url"] not in found:
                return f"messages.{position}: Could not find search result for citation index."
    return None


def _usage(request: Request, reply: Reply) -> Json:
    plain, short, long = request.uncached_tokens
    return {
        "input_tokens": plain,
        "cache_creation_input_tokens": short + long,
        "cache_creation": {"ephemeral_5m_input_tokens": short, "ephemeral_1h_input_tokens": long},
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
