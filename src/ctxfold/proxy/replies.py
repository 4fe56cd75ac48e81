"""Reads a reply's usage, tool calls and failure while its bytes pass on to the agent."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from ctxfold.core.items import Json
from ctxfold.proxy.apis import Api, CallPiece
from ctxfold.proxy.codings import Decoder

_UNEXPECTED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
"""What reading JSON of an unknown shape can raise. Such an event is relayed and not understood."""


class RepliedCall(NamedTuple):
    id: str
    name: str
    arguments: Json


class ReplyReader:
    """Follows one reply, streamed or not. Nothing that a provider sends makes it raise."""

    def __init__(
        self, api: Api, headers: Mapping[str, str], tools: Mapping[str, str], added_tokens: int = 0
    ) -> None:
        """Watch for calls of `tools`, which maps their offered names to their own.

        `added_tokens` are added to the prompt's size in the usage that the agent gets.
        """
        self._api, self._tools = api, tools
        self._decoder = Decoder(headers.get("content-encoding", ""))
        # ChatGPT's backend streams without naming a content type.
        self.is_stream = "event-stream" in headers.get("content-type", "event-stream")
        self.can_be_joined = self.is_stream and self._decoder.is_identity
        """Whether its events can stand in one stream with those of another reply."""
        self.added_tokens = added_tokens if self._decoder.is_identity else 0
        self.usage: Json = {}
        """As the provider reported it."""
        self.refusal: Json | None = None
        """The failure that came in place of any content."""
        self.has_content = False
        self.has_ended = False
        self.preamble_bytes = 0
        """The size of the whole events before the first content or failure."""
        self._bytes_read = 0
        self._unread = bytearray()
        self._is_readable = True
        self._pieces: dict[object, CallPiece] = {}
        self._calls: list[RepliedCall] = []

    def feed(self, chunk: bytes, *, is_last: bool) -> bytes:
        """Read the next bytes, and return those to relay: the same, unless tokens are added."""
        if not self._is_readable:
            return chunk
        try:
            data = self._decoder.decode(chunk)
        except ValueError:
            self._is_readable, self.has_content = False, True
            return self.kept_back() + chunk
        self._unread += data
        if not (is_last or (self.is_stream and b"\n" in data)):
            return b"" if self.added_tokens else chunk
        end = len(self._unread) if is_last else self._unread.rfind(b"\n") + 1
        text = bytes(self._unread[:end])
        del self._unread[:end]
        if self.is_stream:
            text = b"".join(map(self._read_line, text.splitlines(keepends=True)))
        else:
            text = self._read_event(text)
        self.has_ended |= is_last
        return text if self.added_tokens else chunk

    def kept_back(self) -> bytes:
        """Return the start of a line that `feed` has kept back in order to edit it."""
        return bytes(self._unread) if self.added_tokens else b""

    def take_calls(self) -> list[RepliedCall]:
        """Return the watched calls that have become complete since the last time."""
        calls, self._calls = self._calls, []
        return calls

    def _read_line(self, line: bytes) -> bytes:
        self._bytes_read += len(line)
        if line.startswith(b"data:"):
            data = line[5:].strip()
            self.has_ended |= data == b"[DONE]"
            if (edited := self._read_event(data)) is not data:
                return line.replace(data, edited)
        elif line.isspace() and not (self.has_content or self.refusal):
            self.preamble_bytes = self._bytes_read
        return line

    def _read_event(self, data: bytes) -> bytes:
        api = self._api
        try:
            event = json.loads(data)
            if api.failed(event) and not self.has_content:
                self.refusal = self.refusal or event
            elif not api.is_preamble(event):
                self.has_content = True
            self.has_ended |= api.is_last(event)
            for piece in api.calls(event):
                self._add(piece)
            if usage := api.usage(event):
                self.usage |= {name: value for name, value in usage.items() if value is not None}
                if self.added_tokens:
                    return self._with_added_tokens(data)
        except _UNEXPECTED:
            self.has_content = True
        return data

    def _add(self, piece: CallPiece) -> None:
        if piece.name in self._tools:
            self._pieces[piece.position] = piece
        elif not piece.name and (start := self._pieces.get(piece.position)):
            joined = f"{start.arguments}{piece.arguments}"
            piece = self._pieces[piece.position] = start._replace(arguments=joined)
        else:
            return
        # Agents run a call as soon as its arguments parse, without waiting for its last event.
        with suppress(ValueError):
            given = piece.arguments
            arguments = json.loads(given) if isinstance(given, str) else given
            self._calls.append(RepliedCall(piece.id, self._tools[piece.name], arguments))
            del self._pieces[piece.position]

    def _with_added_tokens(self, data: bytes) -> bytes:
        event = json.loads(data)
        usage: Any = self._api.usage(event)
        for counts in (usage, *(usage.get("iterations") or ())[-1:]):
            for path in self._api.prompt_fields:
                section, _, name = path.rpartition(".")
                holder = counts.get(section) or {} if section else counts
                # A later event with the output alone must not replace the first one's counts.
                is_implied = path == self._api.prompt_fields[0] and counts.get("input_tokens")
                if holder.get(name) is not None or is_implied:
                    holder[name] = (holder.get(name) or 0) + self.added_tokens
        return json.dumps(event, separators=(",", ":")).encode()
