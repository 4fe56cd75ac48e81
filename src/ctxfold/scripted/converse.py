"""Amazon Bedrock's Converse and ConverseStream."""

from __future__ import annotations

import json
import struct
from collections.abc import Iterator, Sequence
from itertools import pairwise
from zlib import crc32

from ctxfold.scripted.exchange import HttpError, Json, Reply, Request, ToolCall, ToolResult, Turn
from ctxfold.scripted.protocol import Entry, Piece, Protocol, halves, signature, text_of

_KINDS = {"toolUse": "call", "toolResult": "result", "reasoningContent": "thinking"}
_ERROR_TYPES = {429: "Throttling", 500: "InternalServer", 503: "ServiceUnavailable"}
_STRING_HEADER = 7


class Converse(Protocol):
    name = "bedrock"
    route = r"/model/(?P<model>.+)/converse(?P<stream>-stream)?"
    vendor = "bedrock"
    max_bytes = 20_000_000
    stream_type = "application/vnd.amazon.eventstream"

    def tool_names(self, body: Json) -> list[str]:
        return [tool["toolSpec"]["name"] for tool in _tools(body) if "toolSpec" in tool]

    def head(self, body: Json) -> list[Piece]:
        return _pieces("tool", _tools(body)) + _pieces("system", body.get("system") or [])

    def read(self, message: Json) -> Turn:
        def of(key: str) -> list[Json]:
            return [block[key] for block in message["content"] if key in block]

        # The reply that uses a server tool holds its result too.
        uses = [use for use in of("toolUse") if use.get("type") != "server_tool_use"]
        results = of("toolResult") if message["role"] == "user" else []
        return Turn(
            message["role"],
            text_of(message["content"]),
            "\n".join(text for text, _ in self.signed_thinking(message)),
            [ToolCall(use["name"], use["input"], use["toolUseId"]) for use in uses],
            [ToolResult(result["toolUseId"], _result_text(result)) for result in results],
        )

    def pieces(self, message: Json) -> list[Piece]:
        return _pieces(message["role"], message["content"])

    def medium(self, block: Json) -> str | None:
        kinds = ("image", "document", "video", "audio")
        found = (kind for kind in kinds if isinstance(block.get(kind), dict))
        return next((kind for kind in found if "source" in block[kind]), None)

    def signed_thinking(self, message: Json) -> list[tuple[str, str | None]]:
        found = (b.get("reasoningContent", {}).get("reasoningText") for b in message["content"])
        return [(thought["text"], thought.get("signature")) for thought in found if thought]

    def order_error(self, body: Json, entries: Sequence[Entry]) -> str | None:
        """From `Message` in botocore's model of the API, and from errors quoted in bug reports.

        Some models no longer insist on alternating roles. The strictest reading is taken.
        """
        roles = [entry.turn.role for entry in entries if entry.turn.role != "system"]
        if roles[:1] != ["user"]:
            return "A conversation must start with a user message."
        if any(one == following for one, following in pairwise(roles)):
            return "A conversation must alternate between user and assistant roles."
        if not _tools(body) and any(entry.turn.calls for entry in entries):
            return "The toolConfig field must be defined when using toolUse and toolResult blocks."
        sent = (block for entry in entries for block in entry.message["content"])
        names = [block["document"]["name"] for block in sent if "document" in block]
        if len(set(names)) < len(names):
            return "Messages can't contain duplicate document names."
        for position, entry in enumerate(entries):
            content = entry.message["content"]
            keys = [key for block in content for key in block]
            if not content or any(not block.get("text", "x").strip() for block in content):
                return f"The text field in the ContentBlock object at messages.{position} is blank."
            if "document" in keys and "text" not in keys:
                return "A text block must be included when using documents."
        return None

    def whole(self, request: Request, reply: Reply) -> Json:
        content: list[Json] = []
        if reply.thinking:
            signed = {
                "text": reply.thinking,
                "signature": signature(request.digest, reply.thinking),
            }
            content.append({"reasoningContent": {"reasoningText": signed}})
        if reply.text:
            content.append({"text": reply.text})
        content += (
            {"toolUse": {"toolUseId": call.id, "name": call.name, "input": dict(call.arguments)}}
            for call in reply.calls
        )
        stop = "content_filtered" if reply.stop_reason == "refusal" else reply.stop_reason
        return {
            "output": {"message": {"role": "assistant", "content": content}},
            "stopReason": stop or ("tool_use" if reply.calls else "end_turn"),
            "usage": _usage(request, reply),
            "metrics": {"latencyMs": 1},
        }

    def stream(self, request: Request, reply: Reply) -> Iterator[bytes]:
        whole = self.whole(request, reply)
        yield _frame("messageStart", {"role": "assistant"})
        for index, block in enumerate(whole["output"]["message"]["content"]):
            for kind, fields in (*_block_events(block), ("contentBlockStop", {})):
                yield _frame(kind, {"contentBlockIndex": index, **fields})
        yield _frame("messageStop", {"stopReason": whole["stopReason"]})
        yield _frame("metadata", {"usage": whole["usage"], "metrics": whole["metrics"]})

    def error(self, error: HttpError) -> Json:
        kind = _ERROR_TYPES.get(error.status, "Validation")
        return {"__type": f"{kind}Exception", "message": error.message}


def _tools(body: Json) -> list[Json]:
    return (body.get("toolConfig") or {}).get("tools") or []


def _result_text(result: Json) -> str:
    texts = (json.dumps(b["json"]) if "json" in b else b.get("text") for b in result["content"])
    return "\n".join(filter(None, texts))


def _pieces(role: str, content: list[Json]) -> list[Piece]:
    """A `cachePoint` is no part of the prompt. It marks the block before it."""
    pieces: list[Piece] = []
    for block in content:
        if "cachePoint" not in block:
            pieces.append(Piece([role, block], _KINDS.get(next(iter(block)), role)))
        elif pieces:
            points = (*pieces[-1].cache_points, block["cachePoint"])
            pieces[-1] = pieces[-1]._replace(cache_points=points)
        else:
            raise ValueError("There is nothing available to cache before this cache point.")
    return pieces


def _usage(request: Request, reply: Reply) -> Json:
    plain, short, long = request.uncached_tokens
    details = [{"ttl": ttl, "inputTokens": n} for ttl, n in (("1h", long), ("5m", short)) if n]
    return {
        "inputTokens": plain,
        "cacheReadInputTokens": request.cached_tokens,
        "cacheWriteInputTokens": short + long,
        "cacheDetails": details,
        "outputTokens": reply.tokens,
        "totalTokens": request.prompt_tokens + reply.tokens,
    }


def _block_events(block: Json) -> Iterator[tuple[str, Json]]:
    deltas: list[Json]
    if use := block.get("toolUse"):
        start = {"toolUseId": use["toolUseId"], "name": use["name"]}
        yield "contentBlockStart", {"start": {"toolUse": start}}
        deltas = [{"toolUse": {"input": half}} for half in halves(json.dumps(use["input"]))]
    elif reasoning := block.get("reasoningContent"):
        thought = reasoning["reasoningText"]
        fields = [
            *({"text": h} for h in halves(thought["text"])),
            {"signature": thought["signature"]},
        ]
        deltas = [{"reasoningContent": field} for field in fields]
    else:
        deltas = [{"text": half} for half in halves(block["text"])]
    yield from (("contentBlockDelta", {"delta": delta}) for delta in deltas)


def _frame(kind: str, event: Json) -> bytes:
    """Encode one message of AWS's event stream. botocore has only the decoder."""
    fields = {":event-type": kind, ":content-type": "application/json", ":message-type": "event"}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", _STRING_HEADER, len(v)) + v.encode()
        for name, v in fields.items()
    )
    payload = json.dumps(event).encode()
    lengths = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    message = lengths + struct.pack(">I", crc32(lengths)) + headers + payload
    return message + struct.pack(">I", crc32(message))
