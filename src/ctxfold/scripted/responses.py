"""OpenAI Responses, without stored state: each request carries its whole input."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from ctxfold.scripted.exchange import HttpError, Json, Reply, Request, ToolCall, ToolResult, Turn
from ctxfold.scripted.overflow import OPENAI_OVERFLOW
from ctxfold.scripted.protocol import (
    Entry,
    Protocol,
    Rules,
    cache_writes,
    halves,
    named_events,
    parse_arguments,
    role_of,
    text_of,
)

AFTER = "_after_"
"""In an item's id, precedes the id of the reasoning that it was issued with."""
_CLIENT_CALLS = (
    "function",
    "custom_tool",
    "shell",
    "local_shell",
    "apply_patch",
    "computer",
    "video_metadata",
    "video_read",
)
_CALLS = (*(f"{tool}_call" for tool in _CLIENT_CALLS), "tool_search_call")
_OUTPUTS = (*(f"{tool}_call_output" for tool in _CLIENT_CALLS), "tool_search_output")
_HOSTED_OUTPUTS = ("program_output", "clock_call_output", "multi_agent_call_output")


class Responses(Protocol):
    name = "responses"
    route = "/responses"
    messages_key = "input"
    system_key = "instructions"
    splits_replies = True

    def read(self, message: Json) -> Turn:
        """The items are those of `ResponseInputItemParam` in the SDK."""
        kind: str = message.get("type") or ("message" if "role" in message else "item_reference")
        call_id = message.get("call_id")
        if kind == "message":
            return Turn(role_of(message), text_of(message["content"]))
        if kind == "reasoning":
            return Turn("assistant", thinking=text_of(message.get("summary")))
        if kind == "item_reference":
            return Turn("reference")
        if message.get("execution") == "server":
            return Turn("assistant")
        if kind in _CALLS:
            given = message.get("arguments") or message.get("input") or message.get("action") or ""
            arguments = parse_arguments(given) if isinstance(given, str) else given
            call = ToolCall(
                message.get("name", kind), arguments, call_id, bool(message.get("async"))
            )
            return Turn("assistant", calls=[call])
        if kind == "local_shell_call_output":
            call_id = call_id or message["id"]
        if kind in _OUTPUTS:
            output = message.get("output")
            text = text_of(output) if isinstance(output, str | list) else ""
            # Codex sends several outputs for one custom call.
            more = kind == "custom_tool_call_output"
            results = [ToolResult(call_id, text, more_may_follow=more)] if call_id else []
            return Turn("tool", "" if call_id else text, results=results)
        return Turn("tool" if kind == "mcp_approval_response" else "assistant")

    def order_error(self, body: Json, entries: Sequence[Entry]) -> str | None:
        """An item that names an approval request or a hosted call needs it earlier in the input.

        From the descriptions of these fields in the SDK's `ResponseInputItemParam`.
        """
        if body.get("previous_response_id"):
            return "this server stores no responses; send the whole input"
        if any(entry.message.get("type") == "compaction_trigger" for entry in entries[:-1]):
            return "A compaction_trigger must be the final input item."
        known, unapproved = set(), set()
        for item in (entry.message for entry in entries):
            kind, approval = item.get("type"), item.get("approval_request_id")
            ended = item["call_id"] if kind in _HOSTED_OUTPUTS else None
            for wanted in (approval, ended, (item.get("caller") or {}).get("caller_id")):
                if wanted and wanted not in known:
                    return f"The {kind} refers to '{wanted}', which is not in the input."
            known |= {item.get("id"), item.get("call_id")}
            if kind == "mcp_approval_request":
                unapproved.add(item["id"])
            elif kind == "mcp_approval_response":
                unapproved.discard(approval)
        if unapproved:
            return f"The following MCP approval requests do not have an approval: {min(unapproved)}"
        return None

    def reasoning_error(self, body: Json, entries: Sequence[Entry], rules: Rules) -> str | None:
        for before, after in pairwise([None, *entries, None]):
            item = before.message if before else {}
            after_id = (after and after.message.get("id")) or ""
            wanted = after_id.partition(AFTER)[2]
            if wanted and wanted != item.get("id"):
                return f"Item '{after_id}' was provided without its required 'reasoning' item."
            if item.get("type") == "reasoning" and not (
                after and after.turn.role in ("assistant", "reference")
            ):
                return (
                    f"Item '{item.get('id')}' of type 'reasoning' was provided without its "
                    "required following item."
                )
        return None

    def whole(self, request: Request, reply: Reply) -> Json:
        cut_off = reply.stop_reason == "max_tokens"
        prompt, cached = request.prompt_tokens, request.cached_tokens
        return {
            "id": f"resp_{request.tag}",
            "object": "response",
            "created_at": 1,
            "model": request.body.get("model"),
            "status": "incomplete" if cut_off else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if cut_off else None,
            "output": _output(request, reply),
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": {
                "input_tokens": prompt,
                "input_tokens_details": {"cached_tokens": cached, **cache_writes(request)},
                "output_tokens": reply.tokens,
                "output_tokens_details": {"reasoning_tokens": len(reply.thinking) // 4},
                "total_tokens": prompt + reply.tokens,
            },
        }

    def stream(self, request: Request, reply: Reply) -> Iterator[str]:
        return _numbered(_events(self.whole(request, reply)))

    def error_stream(self, error: HttpError) -> Iterator[str] | None:
        if error.code != OPENAI_OVERFLOW:
            return None
        fields = {"code": error.code, "message": error.message, "param": "input"}
        return _numbered([{"type": "error", **fields, **self.error(error)}])


def _output(request: Request, reply: Reply) -> list[Json]:
    if request.messages and request.messages[-1].get("type") == "compaction_trigger":
        return [{"id": f"cmp_{request.tag}", "type": "compaction", "encrypted_content": reply.text}]
    items: list[Json] = []
    if reply.text or not reply.calls:
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        message = {"type": "message", "role": "assistant", "content": content}
        items.append({"id": f"msg_{request.tag}", "status": "completed", **message})
    for index, call in enumerate(reply.calls):
        item = {"id": f"fc_{request.tag}_{index}", "status": "completed", "call_id": call.id}
        item |= {"name": call.name} | ({"namespace": call.namespace} if call.namespace else {})
        if call.custom_input is None:
            items.append(item | {"type": "function_call", "arguments": call.arguments_json})
        else:
            items.append(item | {"type": "custom_tool_call", "input": call.custom_input})
    if not reply.thinking:
        return items
    reasoning_id = f"rs_{request.tag}"
    items[0]["id"] += AFTER + reasoning_id
    summary = [{"type": "summary_text", "text": reply.thinking}]
    reasoning = {"type": "reasoning", "summary": summary, "encrypted_content": request.digest}
    return [{"id": reasoning_id, **reasoning}, *items]


def _numbered(events: Iterable[Json]) -> Iterator[str]:
    return named_events(event | {"sequence_number": n} for n, event in enumerate(events))


def _events(response: Json) -> Iterator[Json]:
    started: Json = response | {"status": "in_progress", "output": [], "usage": None}
    yield {"type": "response.created", "response": started}
    yield {"type": "response.in_progress", "response": started}
    for index, item in enumerate(response["output"]):
        blank, filling = _filling(item)
        place = {"output_index": index}
        yield {"type": "response.output_item.added", **place, "item": item | blank}
        for kind, fields in filling:
            yield {"type": f"response.{kind}", **place, "item_id": item["id"], **fields}
        yield {"type": "response.output_item.done", **place, "item": item}
    yield {"type": f"response.{response['status']}", "response": response}


def _filling(item: Json) -> tuple[Json, list[tuple[str, Json]]]:
    """The fields that an item starts without, and the events that fill them."""
    if item["type"] in ("custom_tool_call", "compaction"):
        return {}, []
    if item["type"] == "function_call":
        kind, arguments = "function_call_arguments", item["arguments"]
        done = (f"{kind}.done", {"name": item["name"], "arguments": arguments})
        deltas = [(f"{kind}.delta", {"delta": piece}) for piece in halves(arguments)]
        return {"arguments": ""}, [*deltas, done]
    if item["type"] == "reasoning":
        key, part_kind, kind = "summary", "reasoning_summary_part", "reasoning_summary_text"
    else:
        key, part_kind, kind = "content", "content_part", "output_text"
    part = item[key][0]
    place: Json = {f"{key}_index": 0, "logprobs": []}
    return {key: []}, [
        (f"{part_kind}.added", place | {"part": part | {"text": ""}}),
        *((f"{kind}.delta", place | {"delta": piece}) for piece in halves(part["text"])),
        (f"{kind}.done", place | {"text": part["text"]}),
        (f"{part_kind}.done", place | {"part": part}),
    ]
