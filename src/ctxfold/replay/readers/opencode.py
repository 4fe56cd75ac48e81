"""opencode's sessions, as `opencode export` prints them: messages, each with its parts."""

from __future__ import annotations

from collections.abc import Iterator

from ctxfold.core.items import Item
from ctxfold.core.usage import Usage
from ctxfold.replay.readers import claude_blocks as claude
from ctxfold.replay.readers.reader import LogReader
from ctxfold.replay.readers.shapes import Json, count, moment, objects, optional, required


class OpencodeReader(LogReader):
    """A record is a whole export, or one of its messages."""

    source = "opencode"

    def __init__(self, *, compactions: bool) -> None:
        super().__init__(compactions=compactions)
        self._serials: dict[str, int] = {}
        self._first_kept = ""
        """The message from which the next compaction leaves the history as it is."""

    @staticmethod
    def owns(record: Json) -> bool:
        return isinstance(record.get("info"), dict) and bool(record.keys() & {"messages", "parts"})

    def read(self, record: Json) -> None:
        for message in objects(record, "messages") if "messages" in record else [record]:
            info, parts = required(message, "info", dict), objects(message, "parts")
            self._serials[optional(info, "id", str)] = self.recorder.serial
            created = moment(optional(info, "time", dict), "created")
            if required(info, "role", str) == "assistant":
                self.recorder.sent_at(created)
                self._read_replies(info, parts)
            elif info["role"] == "user":
                self.recorder.at(created)
                self._read_prompt(parts)
            else:
                self.recorder.left_out["messages of an unknown role"] += 1

    def _read_prompt(self, parts: list[Json]) -> None:
        for part in parts:
            if part.get("type") == "compaction":
                self._first_kept = optional(part, "tail_start_id", str)
        self.recorder.read("anthropic", claude.message("user", list(_blocks(parts))))

    def _read_replies(self, info: Json, parts: list[Json]) -> None:
        recorder = self.recorder
        recorder.model = optional(info, "modelID", str) or recorder.model
        if info.get("summary") is True:
            self._read_compaction(info, parts)
            return
        for step, tokens in _steps(parts, optional(info, "tokens", dict)):
            content, usage = list(_blocks(step)), _usage(tokens)
            if content or usage.prompt:
                recorder.read("anthropic", claude.message("assistant", content))
                recorder.counted(usage)
                recorder.read("anthropic", claude.message("user", list(_results(step))))

    def _read_compaction(self, info: Json, parts: list[Json]) -> None:
        summary = "\n".join(optional(p, "text", str) for p in parts if p.get("type") == "text")
        if summary and not info.get("error"):
            usage = _usage(optional(info, "tokens", dict))
            kept_from = self._serials.get(self._first_kept) if self._first_kept else None
            dropped = None if kept_from is None else range(kept_from)
            self.recorder.summarised(Item("assistant", summary), usage)
            self.recorder.compact([Item("user", summary)], dropped)


def _steps(parts: list[Json], of_message: Json) -> Iterator[tuple[list[Json], Json]]:
    """Yield each request's parts and token counts. Early versions put many in one message."""
    steps: list[list[Json]] = [[]]
    for part in parts:
        if part.get("type") == "step-start" and _finish(steps[-1]):
            steps.append([])
        steps[-1].append(part)
    for step in steps:
        yield (
            step,
            optional(_finish(step), "tokens", dict) or (of_message if len(steps) == 1 else {}),
        )


def _finish(parts: list[Json]) -> Json:
    return next((part for part in parts if part.get("type") == "step-finish"), {})


def _blocks(parts: list[Json]) -> Iterator[Json]:
    for part in parts:
        match part.get("type"):
            case "text" if part.get("text") and not part.get("ignored"):
                yield claude.text(part["text"])
            case "reasoning":
                yield claude.thinking(optional(part, "text", str))
            case "file" if optional(part, "mime", str).startswith("image/"):
                yield claude.IMAGE
            case "tool":
                arguments = required(part, "state", dict).get("input")
                yield claude.tool_use(part.get("callID"), part.get("tool"), arguments)


def _results(parts: list[Json]) -> Iterator[Json]:
    for part in parts:
        if part.get("type") == "tool":
            state = required(part, "state", dict)
            if state.get("status") == "completed":
                content = [
                    claude.text(state.get("output")),
                    *_blocks(objects(state, "attachments")),
                ]
                yield claude.tool_result(part["callID"], content)
            elif state.get("status") == "error":
                yield claude.tool_result(part["callID"], state.get("error"), failed=True)


def _usage(tokens: Json) -> Usage:
    cache = optional(tokens, "cache", dict)
    read, written = count(cache, "read"), count(cache, "write")
    prompt = count(tokens, "input") + read + written
    output, reasoning = count(tokens, "output"), count(tokens, "reasoning")
    # Versions differ in whether `output` includes `reasoning`. The total tells, where there is one.
    if count(tokens, "total") == prompt + output + reasoning or reasoning > output:
        output += reasoning
    return Usage(prompt, read, written, output)
