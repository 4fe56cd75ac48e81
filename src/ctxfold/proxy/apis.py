"""What the proxy must find in the requests and replies of each model API."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

from ctxfold.core.items import Json


class CallPiece(NamedTuple):
    """A tool call in a reply, or as much of it as one event of a stream holds."""

    position: object
    """The same for all pieces of one call."""
    id: str = ""
    name: str = ""
    arguments: str | Json = ""
    """The next part of their JSON text, or all of them decoded."""


class Api(ABC):
    """An `event` is one event of a stream, or a whole reply that was not streamed."""

    format: str
    endpoint: str
    prompt_fields: tuple[str, ...]
    """The paths in a usage whose counts include the tokens read from the cache."""

    def tools(self, body: Json) -> Iterator[tuple[str, Json]]:
        """Yield each tool that the request offers, after the name of its namespace."""
        for tool in body.get("tools") or ():
            yield "", tool.get("function", tool)

    def usage(self, event: Json) -> Json | None:
        return event.get("usage")

    def failed(self, event: Json) -> bool:
        return event.get("type") == "error" or bool(event.get("error"))

    def is_preamble(self, event: Json) -> bool:
        """Tell whether the event says nothing yet, so that the request may still be refused."""
        return False

    def is_last(self, event: Json) -> bool:
        return False

    @abstractmethod
    def calls(self, event: Json) -> Iterator[CallPiece]: ...


class MessagesApi(Api):
    format, endpoint = "anthropic", "/messages"
    prompt_fields = ("cache_read_input_tokens",)

    def usage(self, event: Json) -> Json | None:
        holder: Json = event.get("message") or event
        return holder.get("usage")

    def is_last(self, event: Json) -> bool:
        return event.get("type") == "message_stop"

    def calls(self, event: Json) -> Iterator[CallPiece]:
        match event:
            case {"content_block": {"type": "tool_use"} as block}:
                yield CallPiece(event["index"], block["id"], block["name"], block["input"] or "")
            case {"delta": {"partial_json": text}}:
                yield CallPiece(event["index"], arguments=text)
            case {"content": [*blocks]}:
                for block in blocks:
                    if block["type"] == "tool_use":
                        yield CallPiece(block["id"], block["id"], block["name"], block["input"])


class ResponsesApi(Api):
    format, endpoint = "responses", "/responses"
    prompt_fields = ("input_tokens", "total_tokens", "input_tokens_details.cached_tokens")

    def tools(self, body: Json) -> Iterator[tuple[str, Json]]:
        items = body["input"] if isinstance(body.get("input"), list) else ()
        listed = [item for item in items if item.get("type") == "additional_tools"]
        for holder in (body, *listed):
            for tool in holder.get("tools") or ():
                if tool.get("type") == "namespace":
                    yield from ((tool["name"], member) for member in tool["tools"])
                else:
                    yield "", tool

    def usage(self, event: Json) -> Json | None:
        holder: Json = event.get("response") or event
        return holder.get("usage")

    def failed(self, event: Json) -> bool:
        return event.get("type") == "response.failed" or super().failed(event)

    def is_preamble(self, event: Json) -> bool:
        kind = str(event.get("type"))
        return kind.endswith((".created", ".queued", ".in_progress", ".metadata", "keepalive"))

    def is_last(self, event: Json) -> bool:
        return event.get("type") in ("response.completed", "response.incomplete")

    def calls(self, event: Json) -> Iterator[CallPiece]:
        is_item = event.get("type") == "response.output_item.done"
        for item in [event["item"]] if is_item else event.get("output") or ():
            if item["type"] == "function_call":
                yield CallPiece(item["call_id"], item["call_id"], item["name"], item["arguments"])


class ChatApi(Api):
    format, endpoint = "openai", "/chat/completions"
    prompt_fields = (
        "prompt_tokens",
        "total_tokens",
        "prompt_tokens_details.cached_tokens",
        "prompt_cache_hit_tokens",
    )

    def calls(self, event: Json) -> Iterator[CallPiece]:
        for choice in event.get("choices") or ():
            for call in (choice.get("delta") or choice.get("message") or {}).get(
                "tool_calls"
            ) or ():
                function: Any = call.get("function") or {}
                yield CallPiece(
                    call.get("index", call.get("id")),
                    call.get("id") or "",
                    function.get("name") or "",
                    function.get("arguments") or "",
                )


APIS = (MessagesApi(), ResponsesApi(), ChatApi())
COMPACT = "/compact"
"""After an API's endpoint, it asks the provider to compact the history."""


def api_at(path: str) -> Api | None:
    return next((api for api in APIS if path.removesuffix(COMPACT).endswith(api.endpoint)), None)
