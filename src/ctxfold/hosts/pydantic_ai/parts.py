"""Shows the parts of Pydantic AI's messages to a `Context`, and gets the same objects back."""

from __future__ import annotations

import json
from base64 import b64decode
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import replace
from hashlib import sha256
from itertools import groupby
from operator import is_
from typing import Any, cast

from pydantic import TypeAdapter
from pydantic_ai import messages as native
from pydantic_core import to_jsonable_python

from ctxfold.core.items import Json
from ctxfold.formats.base import is_openai_reasoning
from ctxfold.formats.pydantic_ai import FILE_DETAILS, PydanticAIParts, files_of
from ctxfold.sessions.rendering import Positions

_KEPT = ("tool_name", "tool_call_id", "tool_kind", "outcome", "speaker", "scope", "opens_reply")
_STORED = frozenset({*_KEPT, "part_kind", "content", "args", "signed", "other", FILE_DETAILS})
_OUR_REQUEST, _OUR_REPLY = -1, -2
"""Stand for the index of its message, for a part that ctxfold wrote."""
_FILES: TypeAdapter[native.MultiModalContent] = TypeAdapter(native.MultiModalContent)


class LiveParts(PydanticAIParts):
    unsent = frozenset({"provider_details", "otel_metadata"})

    def dump(self, message: Json) -> Json:
        """Keep what the model is sent. Times, ids and metadata differ once a run is reloaded."""
        if message.keys() <= _STORED:
            return message
        kind, content = message["part_kind"], message.get("content")
        entry = {"part_kind": kind} | {key: message[key] for key in _KEPT if message.get(key)}
        if kind.endswith("tool-call"):
            arguments = _arguments(message["args"])
            return entry | {"args" if kind == "tool-call" else "content": arguments}
        if kind == "thinking":
            return entry | {"content": content, "signed": bool(message.get("signature"))}
        if kind == "user-prompt" and not isinstance(content, str):
            texts, files = _split_prompt(message["content"])
            text = "\n".join(texts)
        elif content is None:
            text, files = message.get("transcript") or "", []
        elif isinstance(content, str):
            text, files = content, []
        else:
            result = native.ToolReturnPart("", content, "")
            text, files = result.model_response_str(), list(result.files)
        if files:
            entry |= {
                "other": [*map(_identity, files)],
                FILE_DETAILS: [*map(_details, files)],
            }
        return entry | {"content": text}


class PartViews:
    def __init__(self, messages: Sequence[native.ModelMessage]) -> None:
        self._messages = messages
        views: list[Json] = []
        self.views = views
        """Each part's own fields, uncopied. Metadata may be any object, and is left out."""
        self._starts = starts = [0]
        for message in messages:  # in one pass, since the time goes into fetching each object
            for part in message.parts:
                view = vars(part)
                if view.get("metadata") is not None:
                    view = {**view, "metadata": None}
                if "signature" in view and len(views) == starts[-1] and _is_claudes(view):
                    view = {**view, "opens_reply": True}
                views.append(view)
            starts.append(len(views))

    def natives(
        self,
        sent: list[Json],
        positions: Positions,
        points: Mapping[int, native.CachePoint] | None = None,
    ) -> list[native.ModelMessage]:
        """Return the messages for these views. One that has all its parts is the same object.

        `points` are put after the parts with these indices in `sent`.
        """
        placed = [
            _written(entry) if position is None else self._part(position)
            for entry, position in zip(sent, positions, strict=True)
        ]
        for index, point in sorted((points or {}).items(), reverse=True):
            origin, part = placed[index]
            placed[index : index + 1] = [(origin, each) for each in _with_point(part, point)]
        return [self._message(list(group)) for _, group in groupby(placed, self._reply_of)]

    def _part(self, position: int) -> tuple[int, Any]:
        index = bisect_right(self._starts, position) - 1
        return index, self._messages[index].parts[position - self._starts[index]]

    def _reply_of(self, placed: tuple[int, Any]) -> int:
        """All parts between two replies form one request."""
        index = placed[0]
        if index < 0:
            return index
        is_reply = self._messages[index].kind == "response"
        return index if is_reply else _OUR_REQUEST

    def _message(self, placed: list[tuple[int, Any]]) -> native.ModelMessage:
        indices, parts = zip(*placed, strict=True)
        if (index := max(indices)) < 0:
            kind: Any = native.ModelResponse if index == _OUR_REPLY else native.ModelRequest
            return cast(native.ModelMessage, kind(list(parts)))
        message: native.ModelMessage = self._messages[index]
        if len(parts) == len(message.parts) and all(map(is_, parts, message.parts)):
            return message
        kept: Any = list(parts)  # of whichever kind the message is
        return replace(message, parts=kept)


def _is_claudes(thinking: Json) -> bool:
    """Claude has rules for the thinking that opens a reply."""
    return bool(thinking["signature"]) and not is_openai_reasoning(thinking)


def _written(entry: Json) -> tuple[int, Any]:
    text, files = entry["content"], [*map(_shown, files_of(entry))]
    if entry["part_kind"] == "text":
        return _OUR_REPLY, native.TextPart(text)
    content = [text, *files] if files else text
    if "tool_name" not in entry:
        return _OUR_REQUEST, native.UserPromptPart(content)
    name, call_id = entry["tool_name"], entry["tool_call_id"]
    # A call that is to be retried needs details that no longer match its text.
    outcome: Any = "failed" if entry.get("outcome") in (None, "retried") else entry["outcome"]
    return _OUR_REQUEST, native.ToolReturnPart(name, content, call_id, outcome=outcome)


def _with_point(part: Any, point: native.CachePoint) -> list[Any]:
    if not isinstance(part, native.UserPromptPart):
        return [part, native.UserPromptPart([point])]
    content = [part.content] if isinstance(part.content, str) else list(part.content)
    if isinstance(content[-1], native.CachePoint):
        return [part]
    return [replace(part, content=[*content, point])]


def _arguments(arguments: Any) -> str:
    """Give text and dicts one form, since a front end's protocol turns one into the other."""
    try:
        decoded = json.loads(arguments or "{}") if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError):
        return str(arguments)
    return json.dumps(decoded or {}, ensure_ascii=False, default=to_jsonable_python)


def _split_prompt(content: Sequence[Any]) -> tuple[list[str], list[Any]]:
    pieces = [p.content if isinstance(p, native.TextContent) else p for p in content]
    files = [p for p in pieces if not isinstance(p, str | native.CachePoint)]
    return [piece for piece in pieces if isinstance(piece, str)], files


def _identity(file: Any) -> Json:
    if not isinstance(file, native.BinaryContent):
        where = getattr(file, "url", None) or getattr(file, "file_id", "")
        return {"type": "image", "source": sha256(where.encode()).hexdigest()}
    if file.is_image:
        return {"type": "image", "source": sha256(file.data).hexdigest()}
    return {"type": file.media_type, "data": file.base64}


def _details(file: Any) -> Json:
    """Return the file's fields, but for data that its identity holds already."""
    fields: Json = to_jsonable_python(file, exclude={"data"}, by_alias=True, fallback=repr)
    if not isinstance(file, native.BinaryContent):
        return fields | {"type": file.kind.removesuffix("-url")}
    return fields | ({"data": file.base64} if file.is_image else {})


def _shown(file: Json) -> Any:
    """Turn a stored file back into the framework's object."""
    fields = {"kind": "binary", "media_type": file["type"]} | file
    if fields["kind"] == "binary":
        fields["data"] = b64decode(file["data"])
    return _FILES.validate_python(fields)
