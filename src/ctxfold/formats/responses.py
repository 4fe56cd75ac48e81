"""OpenAI's Responses API. One reply is several items, which stay or leave together."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ctxfold.core.items import ANY_ID, Call, Item, Json, Role
from ctxfold.formats.base import Body, Format, message_list
from ctxfold.formats.harness import attribute_by_label
from ctxfold.formats.parts import (
    Malformed,
    Parts,
    json_text,
    program_of,
    read_item,
    require_object,
    rewritten,
    text_field,
)

CLIENT_CALLS = {
    "function_call": ("arguments",),
    "custom_tool_call": ("input",),
    "computer_call": ("action", "actions"),
    "local_shell_call": ("action",),
    "shell_call": ("action",),
    "apply_patch_call": ("operation",),
    "tool_search_call": ("arguments",),
    "video_metadata_call": (),
    "video_read_call": (),
}
"""Where each one has its arguments. The provider runs those whose `execution` is "server"."""
OUTPUTS = {f"{call}_output".replace("search_call", "search") for call in CLIENT_CALLS}
HOSTED_CALLS = frozenset({"program", "clock_call", "multi_agent_call", "mcp_approval_request"})
"""The provider's own work, which a later item ends."""
HOSTED_OUTPUTS = frozenset({"program_output", "clock_call_output", "multi_agent_call_output"})
HOSTED_STEPS = frozenset(
    {
        "code_interpreter_call",
        "current_time_reminder",
        "file_search_call",
        "image_generation_call",
        "mcp_call",
        "web_search_call",
    }
)
"""The provider's own work, whole in one item."""
STATE_ITEMS: dict[str, Role] = {
    "additional_tools": "system",
    "compaction": "system",
    "compaction_trigger": "system",
    "configuration_update": "system",
    "mcp_list_tools": "system",
    "reasoning_deadline": "assistant",
}
_WITHIN_REPLIES = ("compaction", "mcp_list_tools")
"""State that the provider writes, which may be what a reasoning item leads to."""
_SPEAKERS: dict[str, Role] = {"user": "user", "system": "system", "developer": "system"}
_ENVELOPE = ("type", "id", "call_id", "status", "execution", "caller", "agent", "environment")


class OpenAIResponses(Format):
    name = "responses"
    history_field = "input"
    media_in_results = True

    def read(self, message: Json) -> list[Item]:
        item = self._read(message, kind := _kind(message))
        if isinstance(native_id := message.get("id"), str):
            item.native_id = native_id
        item.continues = item.role == "assistant" or kind in _WITHIN_REPLIES
        return [item]

    def patch(self, message: Json, items: Sequence[Item]) -> Json:
        item, kind = items[0], _kind(message)
        if not item.is_rewritten:
            return message
        if kind == "shell_call_output" and isinstance(chunks := message.get("output"), list):
            emptied = [{**chunk, "stdout": "", "stderr": ""} for chunk in chunks]
            return {**message, "output": [{**emptied[0], "stdout": item.text}, *emptied[1:]]}
        field = "output" if item.role == "result" else "content"
        return {**message, field: rewritten(message.get(field), item, "input_text")}

    def result(self, call: Call, message: Json, text: str) -> Json | None:
        kind = message["type"]
        output = {"type": f"{kind}_output", "call_id": call.id, "output": text}
        if caller := message.get("caller"):
            output["caller"] = caller
        if kind == "shell_call":
            outcome = {"type": "exit", "exit_code": 130}  # what a shell reports after Ctrl-C
            return output | {"output": [{"stdout": "", "stderr": text, "outcome": outcome}]}
        if kind == "tool_search_call":
            found = {"execution": "client", "status": "incomplete", "tools": []}
            return {"type": "tool_search_output", "call_id": call.id, **found}
        required: dict[str, Json] = {
            "apply_patch_call": {"status": "failed"},
            "local_shell_call": {"id": call.id},
            "video_read_call": {"execution": "client", "status": "completed"},
        }
        # The only output of a computer call is a screenshot, and any that we made up would lie.
        return None if kind == "computer_call" else output | required.get(kind, {})

    def tool(self, name: str, description: str, parameters: Json) -> Json:
        # This API takes schemas as strict unless told, and strict ones allow no optional argument.
        schema = {"name": name, "description": description, "parameters": parameters}
        return {"type": "function", **schema, "strict": False}

    def read_body(self, body: Mapping[str, Any]) -> Body:
        given = body.get("input")
        history = [self.note(given)] if isinstance(given, str) else []
        return Body(
            body.get("model") or None,
            history if history or not given else message_list(body, "input"),
            body.get("tools") or None,
            body.get("instructions") or None,
            body.get("max_output_tokens") or None,
            is_whole=not (body.get("previous_response_id") or body.get("conversation")),
        )

    def with_messages(self, body: Mapping[str, Any], messages: list[Any]) -> Json:
        is_text = not isinstance(body.get("input"), list | tuple)
        if is_text and messages == self.read_body(body).history:
            return dict(body)
        return super().with_messages(body, messages)

    def turn(self, message: Json) -> str:
        return super().turn(message) if _kind(message) == "message" else ""

    def merge(self, messages: Sequence[Json]) -> Json:
        merged = super().merge(messages)
        if isinstance(content := merged["content"], list):
            parts = [p | {"type": "input_text"} if p["type"] == "text" else p for p in content]
            return merged | {"content": parts}
        return merged

    def without_reasoning(self, message: Json) -> Json | None:
        return None

    def detached(self, message: Json) -> Json:
        """By an item's id, the provider would find that its reasoning is missing."""
        if _kind(message) not in ("message", "function_call", "custom_tool_call"):
            return message
        return {key: value for key, value in message.items() if key != "id"}

    def _read(self, message: Json, kind: str) -> Item:
        if kind == "message":
            return _message(message)
        is_hosted = message.get("execution") == "server" or (
            kind.startswith("tool_search") and not message.get("call_id")
        )
        if kind in CLIENT_CALLS and not is_hosted:
            return _call(message, kind)
        if kind in OUTPUTS and not is_hosted:
            return _output(message, kind)
        if kind == "reasoning":
            return _reasoning(message)
        if kind == "agent_message":
            return _agent_message(message)
        if kind == "mcp_approval_response":
            return _approval(message)
        if kind in STATE_ITEMS:
            parts = Parts(STATE_ITEMS[kind])
            parts.keep({**message, "tools": self.loaded_tools(message.get("tools"))})
            if kind == "compaction_trigger":  # it must stay the last item
                parts.start(kind)
            return parts.item()
        read_hosted(parts := Parts("assistant"), message, kind)
        return parts.item()


def _kind(message: Json) -> str:
    if message.get("type") is not None:
        return text_field(message, "type")
    is_reference = "id" in message and not ("role" in message or "content" in message)
    return "item_reference" if is_reference else "message"


def _message(message: Json) -> Item:
    role = text_field(message, "role")
    if role == "tool" or message.get("tool_calls"):
        raise Malformed('a tool role or tool_calls needs format="openai"')
    if role != "assistant" and role not in _SPEAKERS:
        raise Malformed(f"role must be system, developer, user or assistant, not {role!r}")
    if message.get("content") is None:
        raise Malformed("content is missing")
    item = read_item(_SPEAKERS.get(role, "assistant"), message["content"])
    attribute_by_label(item, message)
    return item


def _agent_message(message: Json) -> Item:
    """Another agent's task or report, whose sealed parts we could never give back."""
    parts = Parts("user").read(message.get("content"))
    parts.maskable = False
    parts.quote({key: message.get(key) for key in ("author", "recipient")})
    return parts.item(source="agent")


def _reasoning(message: Json) -> Item:
    parts = Parts("assistant")
    for field in ("summary", "content"):
        given = message.get(field)
        for part in given if isinstance(given, list) else ():
            parts.think(str(part.get("text", "")) if isinstance(part, dict) else "")
    parts.quote({"encrypted_content": message.get("encrypted_content")})
    return parts.item(signed=True)


def _call(message: Json, kind: str) -> Item:
    key = "id" if kind == "local_shell_call" and not message.get("call_id") else "call_id"
    call_id, fields, program = text_field(message, key), CLIENT_CALLS[kind], program_of(message)
    if kind in ("function_call", "custom_tool_call"):
        name, arguments = text_field(message, "name"), text_field(message, fields[0])
    else:
        given = {key: value for key, value in message.items() if value and key not in _ENVELOPE}
        is_bare = len(given) == 1 and given.keys() <= set(fields)
        name, arguments = kind, json_text(given.popitem()[1] if is_bare else given)
    return Item(
        "assistant",
        "",
        calls=(Call(call_id, name, arguments, bool(program)),),
        opens=(program,) if program else (),
        pending=bool(message.get("async") or message.get("async_")),
    )


def _output(message: Json, kind: str) -> Item:
    parts, output = Parts("result"), message.get("output")
    if kind == "tool_search_output":
        parts.keep(message.get("tools"))
    elif kind == "computer_call_output":
        parts.maskable = False
        image = {key: value for key, value in require_object(output, "output").items() if value}
        parts.quote(image | {"type": "input_image", "detail": "auto"})
    elif kind == "shell_call_output" and isinstance(output, list):
        parts.texts += map(_shell_text, output)
        parts.maskable = bool(output)
    elif isinstance(output, dict):
        parts.quote(output)
    else:
        parts.read(output, "output")
    key = "id" if kind == "local_shell_call_output" and "call_id" not in message else "call_id"
    is_unasked = kind == "function_call_output" and message.get(key) is None
    return parts.item(
        call_id="" if is_unasked else text_field(message, key),
        tool=str(message.get("name") or "") if is_unasked else "",
        failed=message.get("status") == "failed",
        # Codex reports the progress of a custom tool in further outputs.
        may_follow=is_unasked or kind == "custom_tool_call_output",
    )


def _shell_text(chunk: Any) -> str:
    if not isinstance(chunk, dict):
        raise Malformed(f"output must hold objects, not {type(chunk).__name__}")
    outcome = chunk["outcome"] if isinstance(chunk.get("outcome"), dict) else {}
    code = outcome.get("exit_code")
    end = "(timed out)" if outcome.get("type") == "timeout" else code and f"(exit code {code})"
    return "\n".join(str(text) for text in (chunk.get("stdout"), chunk.get("stderr"), end) if text)


def _approval(message: Json) -> Item:
    """The answer is part of the step that asked. After a yes, the provider's call ends the work."""
    parts = Parts("assistant")
    parts.quote(message)
    (parts.go_on if message.get("approve") else parts.end)(message.get("approval_request_id"))
    return parts.item()


def read_hosted(parts: Parts, message: Json, kind: str) -> None:
    """Read the provider's own work. Whatever we do not know is taken for that, and stays."""
    work = message.get("call_id") or message.get("id")
    if kind in ("tool_search_call", "tool_search_output"):
        parts.stays = True
    elif kind in HOSTED_CALLS or kind in CLIENT_CALLS:
        parts.start(work)
    elif kind in HOSTED_OUTPUTS or kind in OUTPUTS:
        parts.end(work)
    elif kind in HOSTED_STEPS:
        parts.end(message.get("approval_request_id"))
    else:
        parts.keep_unknown(message)
        parts.mentions += [ANY_ID] * (kind == "item_reference")
        return
    if kind == "image_generation_call" and isinstance(image := message.get("result"), str):
        url = f"data:image/{message.get('output_format') or 'png'};base64,{image}"
        message = message | {"result": {"type": "input_image", "image_url": url, "detail": "auto"}}
    parts.quote({"item": kind, **message})
