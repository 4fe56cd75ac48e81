"""Copies of callers' messages. Strings are shared, so a copy is small and quick to compare."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Container, Mapping
from hashlib import sha256
from os import PathLike
from pathlib import Path
from typing import Any

from ctxfold.core import limits
from ctxfold.core.items import Json
from ctxfold.formats.base import Malformed
from ctxfold.store.codec import pack

_SCALARS = frozenset({str, int, float, bool, bytes, type(None)})
_MARKS = frozenset({"cache_control", "prompt_cache_breakpoint"})
_LABELS = frozenset({"id", "internal_chat_message_metadata_passthrough", "pydantic_ai_files"})
"""What frameworks and Codex write on a message for their own use, and the bytes of files that a
Pydantic AI entry already names by their hash."""
_KEYS = _SCALARS - {bytes}


def plain(value: Any, depth: int = 0) -> Any:
    """Copy a value as dicts and lists. An SDK's object becomes what the SDK would send."""
    if depth > limits.NESTING:
        raise Malformed(f"it is nested more than {limits.NESTING} deep, or contains itself")
    kind = type(value)
    if kind is dict or isinstance(value, Mapping):
        if not _KEYS.issuperset(map(type, value)):
            raise Malformed("it has a key that is not text")
        return {k: v if type(v) in _SCALARS else plain(v, depth + 1) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [v if type(v) in _SCALARS else plain(v, depth + 1) for v in value]
    if kind in _SCALARS:
        return value
    if hasattr(value, "model_dump"):
        unsent = getattr(value, "__api_exclude__", None)
        fields = value.model_dump(exclude_unset=True, by_alias=True, exclude=unsent, warnings=False)
        return plain(fields, depth + 1)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    if isinstance(value, PathLike):  # Anthropic's SDK reads such a file and sends it in base64
        return b64encode(Path(value).read_bytes()).decode()
    raise Malformed(f"it holds a {kind.__name__}, which is not a JSON value")


def clone(value: Any) -> Any:
    """Copy a value that is plain already."""
    if type(value) is dict:
        copy = value.copy()
        for key, child in value.items():
            if type(child) not in _SCALARS:
                copy[key] = clone(child)
        return copy
    return [clone(child) for child in value] if type(value) is list else value


def comparable(value: Any, shared: Container[str] = ()) -> Any:
    """Return a copy that equals `value` until something in it changes, outside `shared` fields."""
    if type(value) in _SCALARS:
        return value
    if isinstance(value, dict):
        return {key: child if key in shared else comparable(child) for key, child in value.items()}
    if isinstance(value, list | tuple):
        children = [comparable(child) for child in value]
        return children if isinstance(value, list) else tuple(children)
    return _Attributes(value) if getattr(value, "__dict__", None) else value


class _Attributes:
    __slots__ = ("_extra", "_fields")

    def __init__(self, value: Any) -> None:
        self._fields = comparable(vars(value))
        self._extra = comparable(getattr(value, "__pydantic_extra__", None))

    def __eq__(self, other: object) -> bool:
        return bool(
            self._fields == getattr(other, "__dict__", None)
            and self._extra == getattr(other, "__pydantic_extra__", None)
        )


def meaning(message: Json) -> bytes:
    """Encode all that makes a message what it is. Cache marks and frameworks' ids are left out."""
    encoded = pack(_canonical({key: value for key, value in message.items() if key not in _LABELS}))
    if len(encoded) > limits.MESSAGE_BYTES:
        raise Malformed(f"it takes {len(encoded)} bytes; the limit is {limits.MESSAGE_BYTES}")
    return encoded


def node_hash(parent: bytes, meaning: bytes) -> bytes:
    return sha256(parent + meaning).digest()[:16]


def _canonical(value: Any) -> Any:
    if type(value) is list:
        parts = [_canonical(c) for c in value if type(c) is not dict or "cachePoint" not in c]
        # To place a cache mark, callers turn text into a list of one text block.
        if len(parts) == 1 and type(only := parts[0]) is dict and only.keys() == {"type", "text"}:
            return only["text"]
        return parts
    if type(value) is not dict:
        return value
    return {
        key: child if type(child) is str or key == "input" else _canonical(child)
        for key in sorted(value, key=str)
        if (child := value[key]) is not None and key not in _MARKS
    }
