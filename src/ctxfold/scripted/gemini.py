"""Gemini's generateContent, as Google AI and Vertex serve it."""

from __future__ import annotations

import base64
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from ctxfold.scripted.exchange import HttpError, Json, Reply, Request, ToolCall, ToolResult, Turn
from ctxfold.scripted.protocol import (
    Entry,
    Piece,
    Protocol,
    Rules,
    halves,
    model_version,
    signature,
)

_FINISH_REASONS = {"max_tokens": "MAX_TOKENS", "refusal": "SAFETY"}
_STATUSES = {404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED", 500: "INTERNAL", 503: "UNAVAILABLE"}
_SKIP = "skip_thought_signature_validator"
_UNCHECKED = (_SKIP, base64.b64encode(_SKIP.encode()).decode())


class Gemini(Protocol):
    name = "gemini"
    route = r"/models/(?P<model>[^/:]+):(?:generate|(?P<stream>stream)Generate)Content"
    vendor = "gemini"
    messages_key = "contents"
    splits_replies = True  # the SDK's chat keeps each chunk of a stream as a content

    def tool_names(self, body: Json) -> list[str]:
        tools = body.get("tools") or []
        return [f["name"] for tool in tools for f in _get(tool, "function_declarations") or []]

    def instructions(self, body: Json) -> str:
        return _text((_get(body, "system_instruction") or {}).get("parts") or [])

    def head(self, body: Json) -> list[Piece]:
        return [Piece(body.get("tools"), "tool"), Piece(self.instructions(body), "system")]

    def read(self, message: Json) -> Turn:
        parts = message["parts"]
        calls = [
            ToolCall(call["name"], call.get("args") or {}, id)
            for id, call in _with_ids(parts, "function_call")
        ]
        results = [
            ToolResult(id, _result_text(result.get("response")))
            for id, result in _with_ids(parts, "function_response")
        ]
        role = "assistant" if message.get("role") == "model" else "user"
        return Turn(role, _text(parts), _text(parts, thought=True), calls, results)

    def pieces(self, message: Json) -> list[Piece]:
        return [Piece([message.get("role"), part], "user") for part in message["parts"]]

    def medium(self, block: Json) -> str | None:
        data = _get(block, "inline_data")
        return str(_get(data, "mime_type")).partition("/")[0] if isinstance(data, dict) else None

    def order_error(self, body: Json, entries: Sequence[Entry]) -> str | None:
        """Both are quoted in many bug reports."""
        if any(not entry.message["parts"] for entry in entries):
            return "contents.parts must not be empty."
        for entry in entries:
            if entry.turn.role == "user":
                break
            if entry.turn.calls:
                return (
                    "Please ensure that function call turn comes immediately after a user turn or "
                    "after a function response turn."
                )
        return None

    def reasoning_error(self, body: Json, entries: Sequence[Entry], rules: Rules) -> str | None:
        """ai.google.dev/gemini-api/docs/thought-signatures: from Gemini 3 on, the first call of
        each step since the user last spoke must bring its signature back."""
        if (model_version(rules.model, "gemini") or (3, 0)) < (3, 0):
            return None
        error, is_first = None, True
        for position, entry in enumerate(entries):
            if entry.turn.role == "user":
                error, is_first = error if entry.turn.results else None, True
            elif is_first and entry.turn.calls:
                is_first, call = False, entry.turn.calls[0]
                part = next(part for part in entry.message["parts"] if _get(part, "function_call"))
                if not (signed := _get(part, "thought_signature")):
                    error = (
                        "Function call is missing a thought_signature in functionCall parts. "
                        f"Additional data, function call `{call.name}`, position {position + 1}."
                    )
                elif rules.bind_thinking and signed not in (_call_signature(call), *_UNCHECKED):
                    error = "Corrupted thought signature."
        return error

    def whole(self, request: Request, reply: Reply) -> Json:
        return _response(request, _parts(reply), reply)

    def stream(self, request: Request, reply: Reply) -> Iterator[str]:
        parts = _parts(reply)
        chunks = [
            [part | {"text": half}] for part in parts for half in halves(part.get("text", ""))
        ]
        if reply.calls or not chunks:
            chunks.append([part for part in parts if not part.get("text")])
        for number, chunk in enumerate(chunks, 1):
            response = _response(request, chunk, reply if number == len(chunks) else None)
            yield f"data: {json.dumps(response)}\r\n\r\n"

    def error(self, error: HttpError) -> Json:
        status = _STATUSES.get(error.status, "INVALID_ARGUMENT")
        return {"error": {"code": error.status, "message": error.message, "status": status}}


def _get(holder: Json, name: str) -> Any:
    """The API takes each field in snake case or in camel case."""
    first, *others = name.split("_")
    return holder.get(name) or holder.get(first + "".join(map(str.title, others)))


def _text(parts: list[Json], *, thought: bool = False) -> str:
    return "\n".join(
        p["text"] for p in parts if p.get("text") and bool(p.get("thought")) == thought
    )


def _with_ids(parts: list[Json], key: str) -> Iterator[tuple[str, Json]]:
    """Calls and responses that have no id are matched by name, in order."""
    seen: Counter[str] = Counter()
    for found in filter(None, (_get(part, key) for part in parts)):
        seen[found["name"]] += 1
        yield found.get("id") or f"{found['name']}#{seen[found['name']]}", found


def _result_text(response: Json | None) -> str:
    match list((response or {}).values()):
        case [str() as text]:
            return text
    return json.dumps(response, ensure_ascii=False)


def _call_signature(call: ToolCall) -> str:
    return signature(call.name, json.dumps(dict(call.arguments), sort_keys=True))


def _parts(reply: Reply) -> list[Json]:
    parts: list[Json] = [{"text": reply.thinking, "thought": True}] if reply.thinking else []
    if reply.text or not reply.calls:
        parts.append({"text": reply.text})
    for index, call in enumerate(reply.calls):
        function = {"id": call.id, "name": call.name, "args": dict(call.arguments)}
        signed = {} if index else {"thoughtSignature": _call_signature(call)}
        parts.append({"functionCall": function, **signed})
    return parts


def _response(request: Request, parts: list[Json], finished: Reply | None) -> Json:
    candidate: Json = {"index": 0, "content": {"role": "model", "parts": parts}}
    usage = {"promptTokenCount": request.prompt_tokens, "totalTokenCount": request.prompt_tokens}
    if finished:
        candidate["finishReason"] = _FINISH_REASONS.get(finished.stop_reason or "", "STOP")
        thoughts = len(finished.thinking) // 4
        counts = {
            "cachedContentTokenCount": request.cached_tokens,
            "thoughtsTokenCount": thoughts,
            "candidatesTokenCount": finished.tokens - thoughts,
            "totalTokenCount": request.prompt_tokens + finished.tokens,
        }
        usage |= {name: count for name, count in counts.items() if count}
    names = {"modelVersion": request.model, "responseId": request.tag}
    return {"candidates": [candidate], "usageMetadata": usage, **names}
