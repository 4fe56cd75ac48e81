"""Cline's tasks: Anthropic messages, in which text may stand for a call and for its result.

`ui_messages.json`, beside them, has each request's time and counts, and what Cline had cut from
the history. `task_metadata.json` has the models. Both are used where they are there.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from ctxfold.core.usage import Usage
from ctxfold.replay.readers import claude_blocks as claude
from ctxfold.replay.readers.recorder import Recorder
from ctxfold.replay.readers.records import read_document, read_records
from ctxfold.replay.readers.shapes import (
    Damage,
    Json,
    as_object,
    blocks,
    count,
    moment,
    objects,
    optional,
    required,
)

HISTORY = "api_conversation_history.json"
SIDE_FILES = ("ui_messages.json", "task_metadata.json", "context_history.json", "settings.json")
RESULT = re.compile(r"\[(\w+)(?: [^\0]{0,4000}?)?\] Result:")
NOT_RUN = re.compile(r"Tool \[\w+\] was not executed|Skipping tool |Tool was interrupted")
CALLS_WERE_TEXT = "Cline wrote calls and results as plain text; they are replayed as tool calls"
NO_COUNTS = (
    "there is no ui_messages.json beside it, so cache reads and writes are told apart by guess"
)


def owns(messages: Sequence[Json]) -> bool:
    opening = (block.get("text") for block in blocks(messages[0]))
    has_details = any(str(text).startswith("<environment_details>") for text in opening)
    return has_details or any("modelInfo" in message for message in messages)


class ClineTask:
    def __init__(self, path: Path, messages: Sequence[Json], recorder: Recorder) -> None:
        self._messages, self._recorder = messages, recorder
        replies = [n for n, message in enumerate(messages) if message.get("role") == "assistant"]
        self._requests = _requests(self._beside(path, "ui_messages.json"), replies)
        metadata = self._beside(path, "task_metadata.json")
        self._models = objects(metadata, "model_usage") if isinstance(metadata, dict) else []
        figures = [*self._requests.values(), *(optional(m, "metrics", dict) for m in messages)]
        # Some providers count cached tokens within the input, and others on top of it.
        self._cache_is_extra = any(
            fresh < sum(cached) for fresh, *cached, _ in map(_counts, figures)
        )
        self._serials: list[int] = []
        self._cut: object = None
        self._cached_before = 0

    def read(self, index: int) -> None:
        message, recorder = self._messages[index], self._recorder
        self._serials.append(recorder.serial)
        recorder.at(moment(message, "ts"))
        if required(message, "role", str) != "assistant":
            calls = self._calls(self._content(index - 1)) if index else []
            recorder.read(
                "anthropic", claude.message("user", _with_results(blocks(message), calls))
            )
            return
        request = self._requests.get(index, {})
        if request:
            recorder.sent_at(moment(request, "ts"))
            self._apply_cut(request.get("conversationHistoryDeletedRange"))
        recorder.model = self._model(message, request) or recorder.model
        recorder.end_reply()
        recorder.read("anthropic", claude.message("assistant", self._content(index)))
        recorder.counted(self._usage(request or optional(message, "metrics", dict)))

    def _beside(self, history: Path, name: str) -> object:
        path = history.with_name(name)
        if not (history.name.startswith(HISTORY) and path.is_file()):
            return None
        try:
            return read_document(path)
        except Damage as damage:
            self._recorder.notices.append(f"not used: {damage}")
            return None

    def _content(self, index: int) -> list[Json]:
        """Return a reply's blocks. A call that it wrote as XML becomes a block of its own."""
        content = blocks(self._messages[index])
        following = blocks(self._messages[index + 1]) if index + 1 < len(self._messages) else []
        result = RESULT.match(optional(following[0], "text", str)) if following else None
        if not result or not content or self._calls(content):
            return content
        prose, tag, rest = optional(content[-1], "text", str).partition(f"<{result[1]}>")
        if not tag:
            return content
        self._notice(CALLS_WERE_TEXT)
        arguments = dict(re.findall(r"(?s)<(\w+)>(.*?)(?:</\1>|\Z)", rest))
        call = claude.tool_use(f"call_{index}", result[1], arguments)
        return [*content[:-1], claude.text(prose), call]

    @staticmethod
    def _calls(content: list[Json]) -> list[object]:
        return [block.get("id") for block in content if block.get("type") == "tool_use"]

    def _apply_cut(self, cut: object) -> None:
        match cut:
            case [int(first), int(last)] if cut != self._cut:
                if 0 <= first <= last < len(self._serials) - 1:
                    self._recorder.compact([], range(self._serials[first], self._serials[last + 1]))
                self._cut = cut

    def _model(self, message: Json, request: Json) -> str:
        info = optional(message, "modelInfo", dict) or optional(request, "modelInfo", dict)
        sent = _time_of(request)
        chosen = [model for model in self._models if _time_of(model) <= sent] or self._models[:1]
        named = optional(info, "modelId", str) or optional(info, "id", str)
        return named or (optional(chosen[-1], "model_id", str) if chosen else "")

    def _usage(self, figures: Json) -> Usage:
        fresh, read, written, output = _counts(figures)
        if "tokens" in figures and read and self._cache_is_extra:
            # This one figure is reads and writes together.
            self._notice(NO_COUNTS)
            cached, read = read, min(read, self._cached_before)
            written, self._cached_before = cached - read, cached
        return Usage(fresh + (read + written) * self._cache_is_extra, read, written, output)

    def _notice(self, notice: str) -> None:
        if notice not in self._recorder.notices:
            self._recorder.notices.append(notice)


def _time_of(holder: Json) -> float:
    return moment(holder, "ts") or 0.0


def _requests(events: object, replies: Sequence[int]) -> dict[int, Json]:
    """Return what the user interface recorded of each request, by the index of its reply."""
    requests: list[Json] = []
    for value in events if isinstance(events, list) else []:
        event = as_object(value, "each item of ui_messages.json")
        if event.get("say") == "api_req_started":
            details = [record.value for record in read_records(optional(event, "text", str), [])]
            if details and isinstance(details[0], dict) and "tokensIn" in details[0]:
                requests.append({**details[0], **event})
    indexes = [request.get("conversationHistoryIndex") for request in requests]
    if all(isinstance(index, int) for index in indexes):
        # The index is that of the reply before, since the prompt is added afterwards.
        return {request["conversationHistoryIndex"] + 2: request for request in requests}
    return dict(zip(replies, requests, strict=True)) if len(replies) == len(requests) else {}


def _counts(figures: Json) -> tuple[int, int, int, int]:
    """Return input, cache reads, cache writes and output, under any of Cline's names for them."""
    figures = optional(figures, "tokens", dict) or figures
    return (
        count(figures, "tokensIn", "inputTokens", "prompt"),
        count(figures, "cacheReads", "cacheReadTokens", "cached"),
        count(figures, "cacheWrites", "cacheWriteTokens"),
        count(figures, "tokensOut", "outputTokens", "completion"),
    )


def _with_results(content: list[Json], calls: list[object]) -> list[Json]:
    """Turn the text blocks that answer `calls`, one for each in order, into results."""
    answered = [block.get("tool_use_id") for block in content]
    waiting = [call for call in calls if call not in answered]
    converted: list[Json] = []
    heading_only: list[Json] | None = None
    for block in content:
        text = optional(block, "text", str)
        if heading_only is not None and not text.startswith("<environment_details>"):
            # Early versions put a result's heading and its text in two blocks.
            heading_only.append(block)
            heading_only = None
        elif waiting and (found := RESULT.match(text) or NOT_RUN.match(text)):
            converted.append(
                claude.tool_result(waiting.pop(0), parts := [block], found.re is NOT_RUN)
            )
            heading_only = parts if found.end() == len(text) else None
        elif block.get("type") == "tool_result":
            converted.append({**block, "content": [_readable(part) for part in blocks(block)]})
        else:
            converted.append(block)
    return converted


def _readable(part: Json) -> Json:
    """Cline's command-line agent keeps a result as objects of its tool's own shape."""
    return part if "type" in part else claude.text("\n".join(map(str, part.values())))
