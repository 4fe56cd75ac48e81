"""Spells an agent's own messages as Anthropic's, which hold the same things under other names."""

from __future__ import annotations

import json
from collections.abc import Sequence

from ctxfold.replay.readers.shapes import Json

IMAGE: Json = {"type": "image", "source": {"type": "url", "url": "about:blank"}}


def text(words: object) -> Json:
    return {"type": "text", "text": words}


def thinking(words: object) -> Json:
    return {"type": "thinking", "thinking": words, "signature": "recorded"}


def tool_use(call_id: object, name: object, arguments: object) -> Json:
    if isinstance(arguments, str):
        try:
            arguments = json.loads(arguments or "{}")
        except (ValueError, RecursionError):
            arguments = {"input": arguments}
    return {"type": "tool_use", "id": call_id, "name": name, "input": arguments or {}}


def tool_result(call_id: object, content: object, failed: object = False) -> Json:
    block = {"type": "tool_result", "tool_use_id": call_id, "content": content}
    return block | {"is_error": True} if failed else block


def message(role: str, content: Sequence[Json]) -> Json:
    return {"role": role, "content": list(content)}
