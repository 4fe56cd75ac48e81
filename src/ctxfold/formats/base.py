"""What a format must provide, and the pieces that the providers' formats share."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from ctxfold.core.items import Call, Item, Json
from ctxfold.core.tokens import IMAGE_TOKENS, estimate

_TEXT_PARTS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}
_IMAGE_PARTS = frozenset({"image", "image_url", "input_image", "computer_screenshot"})
_PAYLOAD_KEYS = frozenset({"data", "file_data", "encrypted_content", "result"})
_PAYLOAD_CHARS_PER_TOKEN = 40
json_text = json.JSONEncoder(ensure_ascii=False, default=repr).encode


class Malformed(ValueError):
    """A message is not of its format. The text says what is wrong, without naming the message."""


class Format(ABC):
    """All methods take and return plain JSON values, and change none of them."""

    name: str
    mutable = True
    """Whether the caller might change a message in place, which every step then looks for."""
    unsent = frozenset[str]()
    """Fields that `dump` leaves out, and within which no change is looked for."""

    @abstractmethod
    def read(self, message: Json) -> list[Item]:
        """Return at least one item: a message's results first, then the rest of it."""

    @abstractmethod
    def patch(self, message: Json, items: Sequence[Item]) -> Json:
        """Return the message with only these of its items, each masked result with its new text."""

    @abstractmethod
    def result(self, call: Call, message: Json, text: str) -> Json:
        """Return a failed result for a call that `message` made."""

    @abstractmethod
    def tool(self, name: str, description: str, parameters: Json) -> Json:
        """Return a tool's schema."""

    def dump(self, message: Any) -> Any:
        """Return a caller's message as something that holds only JSON values and SDK objects."""
        return message

    def unwrap(self, given: Any) -> Json | None:
        """Return the message within an SDK's whole response, or None for anything else."""
        return None

    def note(self, text: str) -> Json:
        return {"role": "user", "content": text}

    def is_system(self, message: Json) -> bool:
        return message.get("role") in ("system", "developer")

    def without_reasoning(self, message: Json) -> Json | None:
        """Return an assistant message without its signed reasoning; None if nothing is left."""
        return message

    def join(self, before: Json, after: Json) -> Json | None:
        """Return one message for two, where the results of a step must share one."""
        return None

    def cache_mark(self, message: Json) -> Any:
        """Return the message's `cache_control`, wherever in it that stands, or None."""
        if mark := message.get("cache_control"):
            return mark
        if isinstance(content := message.get("content"), list):
            for part in content:
                if isinstance(part, dict) and (mark := self.cache_mark(part)):
                    return mark
        return None

    def marked_note(self, text: str, mark: Any) -> Json:
        return {"role": "user", "content": [{"type": "text", "text": text, "cache_control": mark}]}


def read_content(content: Any, where: str = "content") -> tuple[str, int]:
    """Return the text of a string or a list of parts, and the tokens of its other parts."""
    if content is None or isinstance(content, str):
        return content or "", 0
    if not isinstance(content, list):
        raise Malformed(f"{where} must be text or a list of parts, not {type(content).__name__}")
    texts, opaque = [], 0
    for index, part in enumerate(content):
        kind = part_type(part, f"{where}[{index}]")
        if kind in _TEXT_PARTS:
            texts.append(text_field(part, _TEXT_PARTS[kind], f"{where}[{index}]"))
        elif kind in ("tool_use", "tool_result"):
            raise Malformed(f'{where}[{index}] is a {kind} block, which needs format="anthropic"')
        else:
            opaque += opaque_tokens(part)
    return "\n".join(texts), opaque


def part_type(part: Any, where: str) -> str:
    if not isinstance(part, dict):
        raise Malformed(f"{where} must be an object, not {type(part).__name__}")
    return text_field(part, "type", where)


def text_field(holder: Json, key: str, where: str = "") -> str:
    if not isinstance(value := holder.get(key), str):
        state = "is missing" if value is None else f"must be text, not {type(value).__name__}"
        raise Malformed(f"{where}{'.' if where else ''}{key} {state}")
    return value


def is_openai_reasoning(block: Json) -> bool:
    """Unlike Claude's thinking, it asks nothing of the messages around it."""
    return str(block.get("id")).startswith("rs_")


def opaque_tokens(value: Any, key: str = "") -> int:
    """Estimate a part that we do not read. Encoded bytes cost far less than their length."""
    if isinstance(value, str):
        if key in _PAYLOAD_KEYS and " " not in value[:200]:
            return len(value) // (4 if key == "encrypted_content" else _PAYLOAD_CHARS_PER_TOKEN) + 1
        return estimate(value)
    if isinstance(value, dict):
        if isinstance(kind := value.get("type"), str) and kind in _IMAGE_PARTS:
            return IMAGE_TOKENS
        return sum(opaque_tokens(child, name) for name, child in value.items()) + 1
    return sum(opaque_tokens(child) for child in value) if isinstance(value, list) else 1


def with_text(content: Any, text: str, kind: str = "text") -> Any:
    """Return `text` in the shape of `content`, with any cache mark that it had."""
    if not isinstance(content, list):
        return text
    marks = [
        {"cache_control": part["cache_control"]} for part in content if "cache_control" in part
    ]
    return [{"type": kind, "text": text, **(marks[-1] if marks else {})}]
