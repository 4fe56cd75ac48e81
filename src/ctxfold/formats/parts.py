"""Reads the parts of a message, and writes them again around other text.

A part is text, media, something else that we know and can quote, or unknown. What is unknown
stays in the request, so a type that a provider adds later is safe before it is listed here.
"""

from __future__ import annotations

import json
import mimetypes
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ctxfold.core.items import Item, Json, Media, MediaKind, Role
from ctxfold.core.tokens import estimate
from ctxfold.formats.media import Payload, Rates, decode, measure

MARKS = ("cache_control", "prompt_cache_breakpoint")
TEXT_PARTS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}
"""The field that holds each one's text."""
MEDIA_PARTS: dict[str, MediaKind] = {
    **dict.fromkeys(("image", "image_url", "input_image", "computer_screenshot"), "image"),
    **dict.fromkeys(("document", "file", "input_file", "media"), "document"),
    **dict.fromkeys(("audio", "audio_url", "input_audio"), "audio"),
    **dict.fromkeys(("video", "video_url", "input_video"), "video"),
}
QUOTED_PARTS = frozenset({"search_result", "browser_state", "text-plain", "json"})
"""Parts that are text in all but their shape."""
STATE_PARTS = frozenset(
    {"tool_reference", "tool_addition", "tool_removal", "container_upload", "input_video_reference"}
)
"""Parts that give the model a tool or a file to work with from here on."""

_ARGUMENTS = frozenset({"input", "arguments", "args", "json"})
_UNREAD = frozenset({*MARKS, "type", "id", "call_id", "tool_use_id", "caller", "fingerprint"})
_PAYLOADS = ("data", "base64", "bytes", "file_data", "url", "image_url", "audio_url", "video_url")
_HOLDERS = ("source", "file", "image_url", "input_audio", "audio_url", "video_url")
_MEDIA_TYPES = ("media_type", "mime_type", "mimeType")
_KINDS: dict[str, MediaKind] = {"image": "image", "audio": "audio", "video": "video"}
_TEXT_TYPES = ("text/", "application/json", "application/xml")
_DATA_URL = re.compile(r"data:([^;,]*)[^,]{0,200};base64,")
_ENCODED = re.compile(r"[\w+/=-]{1000}", re.ASCII)
_ID_KEY = re.compile(r"(?:^|_)ids?$|Ids?$")
_SEALED_CHARS_PER_TOKEN = 4
_SIGNATURE_CHARS_PER_TOKEN = 6
_BARE_SIGNATURE_CHARS = 400
_USUAL_RATES = Rates()

json_text = json.JSONEncoder(ensure_ascii=False, default=repr).encode


class Malformed(ValueError):
    """A message is not of its format. The text says what is wrong, without naming the message."""


@dataclass(slots=True)
class Parts:
    """Collects what the parts of one item hold."""

    role: Role
    rates: Rates = _USUAL_RATES
    texts: list[str] = field(default_factory=list)
    thoughts: list[str] = field(default_factory=list)
    enclosed: list[str] = field(default_factory=list)
    media: list[Media] = field(default_factory=list)
    opaque_tokens: int = 0
    stays: bool = False
    maskable: bool = True
    mentions: list[str] = field(default_factory=list)
    opens: dict[str, bool] = field(default_factory=dict)
    """For each piece of the provider's work, whether it starts in this item."""
    closes: list[str] = field(default_factory=list)
    sources: list[str] = field(default_factory=list)
    cites: list[str] = field(default_factory=list)

    def item(self, **fields: Any) -> Item:
        # A message of nothing but state is not something that the user said.
        is_state = self.role == "user" and self.stays and not (self.texts or self.media)
        return Item(
            "host" if is_state and not fields.get("source") else self.role,
            "\n".join(self.texts),
            "\n".join(self.thoughts),
            enclosed="\n".join(self.enclosed),
            media=tuple(self.media),
            opaque_tokens=self.opaque_tokens,
            maskable=self.maskable,
            stays=self.stays,
            mentions=tuple(self.mentions),
            opens=tuple(self.opens),
            closes=tuple(self.closes),
            sources=tuple(self.sources),
            cites=tuple(self.cites),
            **fields,
        )

    def read(self, content: Any, where: str = "content") -> Parts:
        """Take text, or a list of parts that each have a `type`."""
        if isinstance(content, str):
            self.texts.append(content)
        elif isinstance(content, list):
            for index, part in enumerate(content):
                self.add(part, f"{where}[{index}]")
        elif content is not None:
            given = type(content).__name__
            raise Malformed(f"{where} must be text or a list of parts, not {given}")
        return self

    def add(self, part: Any, where: str) -> None:
        kind = part_type(part, where)
        if kind in TEXT_PARTS:
            self.texts.append(text_field(part, TEXT_PARTS[kind], where))
            if isinstance(citations := part.get("citations"), list):
                self.cites += filter(None, map(_address, citations))
            if self.role == "assistant" and (cited := citations or part.get("annotations")):
                self.enclosed += Parts("result")._lines(cited, "")  # they cost no tokens
        elif kind in ("tool_use", "tool_result"):
            raise Malformed(f'{where} is a {kind} block, which needs format="anthropic"')
        elif kind in MEDIA_PARTS or kind in QUOTED_PARTS:
            self.quote(part)
        elif kind in STATE_PARTS:
            self.keep(part)
        else:
            self.keep_unknown(part)

    def quote(self, value: Any) -> None:
        """Take all the text and media within something that we know."""
        if text := "\n".join(self._lines(value, "")):
            self.enclose(text)

    def keep(self, value: Any) -> None:
        """Take something that carries state."""
        self.quote(value)
        self.stays, self.maskable = True, False

    def keep_unknown(self, value: Json) -> None:
        self.quote(value)
        self.stays = True
        self.mentions += _ids(value)

    def enclose(self, text: str) -> None:
        """Take text that is not the speaker's own. All of a result's text is its own."""
        if self.role == "result":
            self.texts.append(text)
            self.opaque_tokens += 1  # so that it never passes for a copy of plain text
        else:
            self.enclosed.append(text)
            self.opaque_tokens += estimate(text)

    def attach(self, kind: MediaKind, payload: Payload, media_type: str, part: Json) -> None:
        """Take a file. `part` would show it again, and is empty if nothing can."""
        if payload and media_type.startswith(_TEXT_TYPES):
            self.enclose(decode(payload).decode(errors="replace"))
            return
        kind = _KINDS.get(media_type.partition("/")[0], kind)
        part = {key: value for key, value in part.items() if key not in MARKS}
        self.media.append(media := measure(kind, payload, part, self.rates))
        self.opaque_tokens += media.tokens

    def think(self, thought: str, signature: Any = None) -> None:
        """Take reasoning. Where the text is only a summary, the signature holds the rest."""
        if thought:
            self.thoughts.append(thought)
        if isinstance(signature, str | bytes) and len(signature) > _BARE_SIGNATURE_CHARS:
            whole = (len(signature) - _BARE_SIGNATURE_CHARS) // _SIGNATURE_CHARS_PER_TOKEN
            self.opaque_tokens += max(whole - estimate(thought), 0)

    def start(self, work_id: Any) -> None:
        if isinstance(work_id, str):
            self.opens[work_id] = True

    def go_on(self, work_id: Any) -> None:
        if isinstance(work_id, str):
            self.opens.setdefault(work_id, False)

    def end(self, work_id: Any) -> None:
        if isinstance(work_id, str) and not self.opens.pop(work_id, False):
            self.closes.append(work_id)

    def _lines(self, value: Any, key: str) -> Iterator[str]:
        if key in _ARGUMENTS and not isinstance(value, str):
            yield f"{key}: {json_text(value)}"
        elif isinstance(value, list):
            for child in value:
                yield from self._lines(child, key)
        elif isinstance(value, dict):
            yield from self._fields(value)
        elif isinstance(value, str | bytes) and key.startswith(("encrypted", "signature")):
            self.opaque_tokens += len(value) // _SEALED_CHARS_PER_TOKEN
        elif isinstance(value, bytes) or (isinstance(value, str) and _is_file(key, value)):
            self.attach("document", *_unwrapped(value, ""), {})
        elif value not in (None, ""):
            yield str(value) if key in ("", "text", "data", "content") else f"{key}: {value}"

    def _fields(self, value: Json) -> Iterator[str]:
        kind, source = value.get("type"), value.get("source")
        if kind in ("web_search_result", "search_result"):
            self.sources.append(_address(value))
        is_text = isinstance(source, dict) and source.get("type") in ("text", "content")
        is_text = is_text or value.get("source_type") == "text"
        if isinstance(kind, str) and kind in MEDIA_PARTS and not is_text:
            self.attach(MEDIA_PARTS[kind], *_file_in(value), value)
            fields = value | (value["file"] if isinstance(value.get("file"), dict) else {})
            value = {key: fields.get(key) for key in ("title", "context", "filename")}
        for key, child in value.items():
            if key not in _UNREAD and key not in _MEDIA_TYPES:
                yield from self._lines(child, str(key))


def read_item(role: Role, content: Any, where: str = "content", **fields: Any) -> Item:
    if type(content) is str:
        return Item(role, content, **fields)
    return Parts(role).read(content, where).item(**fields)


def rewritten(content: Any, item: Item, kind: str = "text") -> Any:
    """Return `content` with the item's text and media. Marks and unknown parts are kept."""
    parts = content if isinstance(content, list) else []
    if not (parts or item.media):
        return item.text
    known = [part for part in parts if _is_replaceable(part)]
    marks = {name: part[name] for part in known for name in MARKS if name in part}
    *first, last = [{"type": kind, "text": item.text}, *(media.part for media in item.media)]
    return [*first, last | marks, *(part for part in parts if not _is_replaceable(part))]


def program_of(call: Json) -> str | None:
    """Return the id of the program that made a call, if the model did not make it itself."""
    caller = call.get("caller")
    program = caller.get("tool_id") or caller.get("caller_id") if isinstance(caller, dict) else None
    return program if isinstance(program, str) else None


def part_type(part: Any, where: str) -> str:
    return text_field(require_object(part, where), "type", where)


def require_object(value: Any, where: str) -> Json:
    if not isinstance(value, dict):
        raise Malformed(f"{where} must be an object, not {type(value).__name__}")
    return value


def text_field(holder: Json, key: str, where: str = "") -> str:
    if not isinstance(value := holder.get(key), str):
        state = "is missing" if value is None else f"must be text, not {type(value).__name__}"
        raise Malformed(f"{where}{'.' if where else ''}{key} {state}")
    return value


def _is_replaceable(part: Json) -> bool:
    kind = str(part.get("type") or "text")
    return kind in TEXT_PARTS or kind in MEDIA_PARTS or kind in QUOTED_PARTS


def _address(value: Any) -> str:
    return str(value.get("url") or value.get("source") or "") if isinstance(value, dict) else ""


def _is_file(key: str, text: str) -> bool:
    return bool(_DATA_URL.match(text) or (key in _PAYLOADS and _ENCODED.match(text)))


def _file_in(part: Json) -> tuple[Payload, str]:
    """Return a media part's file and its type, wherever the provider puts them."""
    inner = (part[key] for key in _HOLDERS if isinstance(part.get(key), dict))
    fields = part | next(inner, {})
    named = mimetypes.guess_type(name)[0] if isinstance(name := fields.get("filename"), str) else ""
    media_type = str(next((fields[key] for key in _MEDIA_TYPES if fields.get(key)), named or ""))
    for key in _PAYLOADS:
        value = fields.get(key)
        if isinstance(value, bytes) or (
            isinstance(value, str) and (not key.endswith("url") or value.startswith("data:"))
        ):
            return _unwrapped(value, media_type)
    return "", media_type


def _unwrapped(value: Payload, media_type: str) -> tuple[Payload, str]:
    if isinstance(value, str) and (url := _DATA_URL.match(value)):
        return value[url.end() :], url[1]
    return value, media_type


def _ids(value: Any, key: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for name, child in value.items():
            yield from _ids(child, str(name))
    elif isinstance(value, list):
        for child in value:
            yield from _ids(child, key)
    elif isinstance(value, str) and value and _ID_KEY.search(key):
        yield value
