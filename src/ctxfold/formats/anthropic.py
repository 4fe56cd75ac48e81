"""Anthropic's Messages API."""

from __future__ import annotations

from hashlib import sha256
from typing import Any

from ctxfold.core.items import Call, Item, Json
from ctxfold.formats.blocks import BlockFormat
from ctxfold.formats.parts import (
    Malformed,
    Parts,
    json_text,
    part_type,
    program_of,
    read_item,
    rewritten,
    text_field,
)

THINKING = ("thinking", "redacted_thinking")
SERVER_CALLS = frozenset({"server_tool_use", "mcp_tool_use"})
SERVER_RESULTS = frozenset(
    f"{tool}_tool_result"
    for tool in (
        "advisor",
        "bash_code_execution",
        "code_execution",
        "mcp",
        "text_editor_code_execution",
        "web_fetch",
        "web_search",
    )
)
STATE_BLOCKS = frozenset({"compaction", "mcp_tool_listing", "tool_search_tool_result"})
BOUNDARY = "fallback"
"""Marks where another model took over within a reply. It matters to that reply only."""


class AnthropicMessages(BlockFormat):
    name = "anthropic"
    media_in_results = True
    system_precedes_reply = True

    def read(self, message: Json) -> list[Item]:
        role, content = text_field(message, "role"), message.get("content")
        if role == "tool" or message.get("tool_calls"):
            raise Malformed('a tool role or tool_calls needs format="openai"')
        if role not in ("user", "assistant", "system"):
            raise Malformed(f"role must be user, assistant or system, not {role!r}")
        # A system message may do nothing but change a setting.
        if not isinstance(content, str | list) and (role != "system" or content is not None):
            raise Malformed("content must be text or a list of blocks")
        blocks = self._blocks(message)
        kinds = [part_type(block, f"content[{index}]") for index, block in enumerate(blocks)]
        misplaced = "tool_result" if role == "assistant" else "tool_use"
        if misplaced in kinds or (role == "system" and "tool_result" in kinds):
            raise Malformed(f"a message of the role {role} cannot hold this tool block")
        if role == "assistant":
            return [self._read_reply(blocks, kinds)]
        items = self._read_input(blocks, "user" if role == "user" else "system")
        if message.get("clear_at") == "next_user_message":  # the model sees it for one turn only
            return [Item("system", "", enclosed=items[0].text)]
        if role == "system" and len(message) == 2 and (item := items[0]).text and not item.stays:
            # Claude Code repeats its reminders word for word, and the newest copy says it all.
            digest = sha256(item.text.encode(errors="replace")).hexdigest()
            item.source, item.superseded_by_next = f"system {digest}", not item.opaque_tokens
        return items

    def result(self, call: Call, message: Json, text: str) -> Json:
        block = {"type": "tool_result", "tool_use_id": call.id, "content": text, "is_error": True}
        for use in self._blocks(message):
            if use.get("toolset_name") and use.get("id") == call.id:
                block["toolset_name"] = use["toolset_name"]
        return {"role": "user", "content": [block]}

    def tool(self, name: str, description: str, parameters: Json) -> Json:
        return {"name": name, "description": description, "input_schema": parameters}

    def unwrap(self, given: Any) -> Json | None:
        # The SDK would send a `Message` with its id and usage, which the API refuses.
        is_response = hasattr(given, "stop_reason") and hasattr(given, "content")
        return {"role": "assistant", "content": given.content} if is_response else None

    def without_reasoning(self, message: Json) -> Json | None:
        content = [block for block in self._blocks(message) if block["type"] not in THINKING]
        return {**message, "content": content} if content else None

    def _blocks(self, message: Json) -> list[Any]:
        content = message.get("content")
        return [{"type": "text", "text": content}] if isinstance(content, str) else content or []

    def _is_result(self, block: Json) -> bool:
        return bool(block["type"] == "tool_result")

    def _read_reply(self, blocks: list[Json], kinds: list[str]) -> Item:
        parts, calls = Parts("assistant"), []
        for index, (block, kind) in enumerate(zip(blocks, kinds, strict=True)):
            where = f"content[{index}]"
            if kind == "tool_use":
                call_id, name = text_field(block, "id", where), text_field(block, "name", where)
                parts.go_on(program := program_of(block))
                calls.append(Call(call_id, name, json_text(block.get("input", {})), bool(program)))
            elif kind == "thinking":
                parts.think(text_field(block, "thinking", where), block.get("signature"))
            elif kind == "redacted_thinking":
                parts.think("", block.get("data"))
            else:
                read_block(parts, block, where)
        return parts.item(calls=tuple(calls), signed=any(kind in THINKING for kind in kinds))

    def _read_block(self, parts: Parts, block: Json, where: str) -> None:
        read_block(parts, block, where)

    def _read_result(self, block: Json, index: int) -> Item:
        where, status = f"content[{index}]", block.get("status")
        return read_item(
            "result",
            block.get("content"),
            f"{where}.content",
            call_id=text_field(block, "tool_use_id", where),
            failed=bool(block.get("is_error")) or status == "failed",
            pending=status == "running",
            part=index,
        )

    def _rewrite_result(self, block: Json, item: Item) -> Json:
        return {**block, "content": rewritten(block.get("content"), item)}

    def _rewrite_rest(self, blocks: list[Json], item: Item) -> list[Json]:
        return list(rewritten(blocks, item))


def read_block(parts: Parts, block: Json, where: str) -> None:
    """Take a block that is not thinking, a client tool's call or its result."""
    kind = block["type"]
    if kind.endswith("_tool_use"):  # also that of a server tool that we do not know
        parts.go_on(program_of(block))
        parts.start(block.get("id"))
    if kind in SERVER_CALLS or kind in SERVER_RESULTS:
        parts.quote(block)
    elif kind in STATE_BLOCKS:
        parts.keep(block)
    elif kind != BOUNDARY:
        parts.add(block, where)
    parts.end(block.get("tool_use_id"))
