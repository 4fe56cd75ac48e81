"""Amazon Bedrock's Converse API, as boto3 takes it. A block is an object with one key."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ctxfold.core.items import Call, Item, Json, MediaKind
from ctxfold.formats.base import Body, message_list
from ctxfold.formats.blocks import BlockFormat
from ctxfold.formats.parts import Malformed, Parts, json_text, require_object, text_field

MEDIA_BLOCKS: dict[str, MediaKind] = {
    "image": "image",
    "document": "document",
    "video": "video",
    "audio": "audio",
}
TEXT_BLOCKS = frozenset({"text", "json", "searchResult", "citationsContent"})
STATE_BLOCKS = frozenset({"toolAddition", "toolRemoval"})
_TEXT_FORMATS = ("txt", "md", "csv", "html")
_LONGEST_NAME = 180


class BedrockConverse(BlockFormat):
    name = "bedrock"
    alternates_roles = True
    system_precedes_reply = True

    def read(self, message: Json) -> list[Item]:
        role, blocks = text_field(message, "role"), message.get("content")
        if role not in ("user", "assistant", "system"):
            raise Malformed(f"role must be user, assistant or system, not {role!r}")
        if not isinstance(blocks, list):
            raise Malformed('content must be a list of blocks, such as [{"text": "..."}]')
        for index, block in enumerate(blocks):
            if "type" in require_object(block, f"content[{index}]"):
                raise Malformed(f'content[{index}] has a type, which needs format="anthropic"')
        if role == "assistant":
            return [self._read_reply(blocks)]
        return self._read_input(blocks, "user" if role == "user" else "system")

    def result(self, call: Call, message: Json, text: str) -> Json:
        # Only some models take a `status`, and the text says enough.
        block = {"toolResult": {"toolUseId": call.id, "content": [{"text": text}]}}
        return {"role": "user", "content": [block]}

    def tool(self, name: str, description: str, parameters: Json) -> Json:
        schema = {"name": name, "description": description, "inputSchema": {"json": parameters}}
        return {"toolSpec": schema}

    def read_body(self, body: Mapping[str, Any]) -> Body:
        tools, limits = (body.get(key) or {} for key in ("toolConfig", "inferenceConfig"))
        return Body(
            body.get("modelId"),
            message_list(body, "messages"),
            require_object(tools, "toolConfig").get("tools"),
            body.get("system") or None,
            require_object(limits, "inferenceConfig").get("maxTokens"),
        )

    def unwrap(self, given: Any) -> Json | None:
        is_response = isinstance(given, dict) and "stopReason" in given and "output" in given
        return given["output"].get("message") if is_response else None

    def note(self, text: str) -> Json:
        return {"role": "user", "content": [{"text": text}]}

    def media_note(self, text: str, item: Item) -> Json:
        blocks = [{"text": text}, *(media.part for media in item.media)]
        for index, block in enumerate(blocks):
            if isinstance(document := block.get("document"), dict):  # names must not repeat
                name = f"{str(document.get('name'))[:_LONGEST_NAME]} ({item.ref})"
                blocks[index] = {"document": {**document, "name": name}}
        return {"role": "user", "content": blocks}

    def filler(self, text: str) -> Json:
        return {"role": "assistant", "content": [{"text": text}]}

    def without_reasoning(self, message: Json) -> Json | None:
        content = [block for block in message["content"] if "reasoningContent" not in block]
        return None if all(map(self._is_mark, content)) else {**message, "content": content}

    def _is_result(self, block: Json) -> bool:
        return "toolResult" in block

    def _is_mark(self, block: Json) -> bool:
        return "cachePoint" in block

    def _read_reply(self, blocks: list[Json]) -> Item:
        parts, calls, signed = Parts("assistant"), [], False
        answered = {_id(block["toolResult"]) for block in blocks if "toolResult" in block}
        for index, block in enumerate(blocks):
            where = f"content[{index}]"
            if "toolUse" in block:
                use = require_object(block["toolUse"], where := f"{where}.toolUse")
                call_id, name = text_field(use, "toolUseId", where), text_field(use, "name", where)
                if use.get("type") == "server_tool_use" or call_id in answered:
                    parts.start(call_id)
                    parts.quote(use)
                else:
                    calls.append(Call(call_id, name, json_text(use.get("input", {}))))
            elif "toolResult" in block:
                parts.end(_id(block["toolResult"]))
                parts.quote(block["toolResult"])
            elif "reasoningContent" in block:
                content = require_object(block["reasoningContent"], where)
                thought = require_object(content.get("reasoningText", {}), where)
                signature = thought.get("signature") or content.get("redactedContent")
                parts.think(str(thought.get("text") or ""), signature)
                signed = signed or bool(signature)
            else:
                self._read_block(parts, block, where)
        return parts.item(calls=tuple(calls), signed=signed)

    def _read_block(self, parts: Parts, block: Json, where: str) -> None:
        for kind, value in block.items():
            if kind == "text":
                parts.texts.append(text_field(block, "text", where))
            elif kind == "json":
                parts.texts.append(json_text(value))
            elif kind in MEDIA_BLOCKS:
                _read_file(parts, kind, require_object(value, f"{where}.{kind}"))
            elif kind == "citationsContent":
                for said in require_object(value, where).get("content") or ():
                    self._read_block(parts, require_object(said, where), where)
                parts.quote(value.get("citations"))
            elif kind == "guardContent":  # the speaker's own words, for a guardrail to check
                guarded = require_object(value, where)
                self._read_block(parts, _guarded(guarded), where)
                parts.maskable = False
            elif kind == "searchResult":
                parts.quote(value)
            elif kind in STATE_BLOCKS:
                parts.keep(value)
            elif kind != "cachePoint":
                parts.keep_unknown({kind: value})

    def _read_result(self, block: Json, index: int) -> Item:
        where, parts = f"content[{index}].toolResult", Parts("result")
        result = require_object(block["toolResult"], where)
        if not isinstance(content := result.get("content"), list):
            raise Malformed(f"{where}.content must be a list of blocks")
        for inner in content:
            self._read_block(parts, require_object(inner, f"{where}.content"), where)
        call_id = text_field(result, "toolUseId", where)
        return parts.item(call_id=call_id, failed=result.get("status") == "error", part=index)

    def _rewrite_result(self, block: Json, item: Item) -> Json:
        result = block["toolResult"]
        return {"toolResult": {**result, "content": self._rewrite_rest(result["content"], item)}}

    def _rewrite_rest(self, blocks: list[Json], item: Item) -> list[Json]:
        others = [block for block in blocks if block.keys() - TEXT_BLOCKS - MEDIA_BLOCKS.keys()]
        return [{"text": item.text}, *others]


def _id(result: Any) -> Any:
    return text_field(require_object(result, "toolResult"), "toolUseId", "toolResult")


def _guarded(content: Json) -> Json:
    text = content.get("text")
    return {"text": text.get("text")} if isinstance(text, dict) else content


def _read_file(parts: Parts, kind: str, file: Json) -> None:
    source = require_object(file.get("source"), f"{kind}.source")
    parts.quote([file.get("context"), source.get("text"), source.get("content"), file.get("error")])
    if "text" not in source and "content" not in source:
        data = source["bytes"] if isinstance(source.get("bytes"), str | bytes) else ""
        media_type = "text/plain" if file.get("format") in _TEXT_FORMATS else ""
        parts.attach(MEDIA_BLOCKS[kind], data, media_type, {kind: file})
