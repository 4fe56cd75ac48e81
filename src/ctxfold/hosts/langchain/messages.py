"""Shows LangChain's messages to a `Context`, and gets the same objects back."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

from ctxfold.core.items import Json
from ctxfold.core.usage import Usage
from ctxfold.formats.langchain import LangChainMessages, is_reasoning
from ctxfold.sessions.rendering import Positions
from ctxfold.sessions.values import meaning, plain

_ANSWER = ("tool_call_id", "name", "status")
_ROLES = {"human": "user", "HumanMessageChunk": "user", "function": "user"}


class LiveMessages(LangChainMessages):
    unsent = frozenset({"response_metadata", "usage_metadata"})

    def dump(self, message: Json) -> Json:
        """Keep what the model is sent. Ids and metadata differ from one run to the next."""
        if "type" not in message:  # it is in the stored form already
            return message
        content = message["content"]
        if "tool_call_id" in message:
            result = {"role": "tool", "content": content} | {key: message[key] for key in _ANSWER}
            if message["additional_kwargs"].get("type") == "computer_call_output":
                image = [{"type": "input_image", "image_url": content}]
                result |= {"content": image if type(content) is str else content}
                result["is_screenshot"] = True
            return result
        if "tool_calls" in message:
            reasoning = message["additional_kwargs"].get("reasoning_content")
            reply = {"content": content, "tool_calls": _calls(message), "reasoning": reasoning}
            return {"role": "assistant", **reply}
        role = message.get("role") or _ROLES.get(message["type"], "system")
        return {"role": role, "content": content}


class MessageViews:
    def __init__(self, messages: Sequence[BaseMessage]) -> None:
        self._messages = messages
        self.views = [
            fields if fields.get("artifact") is None else {**fields, "artifact": None}
            for fields in map(vars, messages)
        ]
        """Each message's own fields, uncopied. An artifact may be any object, and is left out."""

    def natives(self, sent: list[Json], positions: Positions) -> list[Any]:
        """Return the message behind each view, and a new one for whatever ctxfold wrote."""
        replies = (message for message in self._messages if isinstance(message, AIMessage))
        natives, following = [], 0
        for entry, position in zip(sent, positions, strict=True):
            if position is not None:
                natives.append(self._messages[position])
                following = position + 1
            elif self._is_version_of(entry, following):
                update = {"content": entry["content"]}
                natives.append(self._messages[following].model_copy(update=update))
                following += 1
            else:
                natives.append(_written(entry, replies))
        return natives

    def _is_version_of(self, entry: Json, position: int) -> bool:
        """Tell whether an entry is that message, but for a cache mark or a result's text."""
        if position >= len(self.views):
            return False
        view = self.views[position]
        if "tool_call_id" in entry or "tool_call_id" in view:
            return all(entry.get(key) == view.get(key) for key in _ANSWER)
        # Only a list of blocks can hold a mark, which spares us comparing each of our notes.
        is_list = isinstance(entry["content"], list)
        return is_list and meaning(entry) == meaning(plain(LiveMessages().dump(view)))


def usage_of(reply: BaseMessage | None) -> Usage | None:
    if not (counts := getattr(reply, "usage_metadata", None)):
        return None
    details = counts.get("input_token_details") or {}
    # Providers prefix these with a service tier, or split the writes by their lifetime.
    read = sum(count or 0 for name, count in details.items() if name.endswith("cache_read"))
    written = sum(count or 0 for name, count in details.items() if name.endswith("cache_creation"))
    timed = sum(count or 0 for name, count in details.items() if name.startswith("ephemeral_"))
    written_long = details.get("ephemeral_1h_input_tokens") or 0
    prompt, output = counts["input_tokens"], counts["output_tokens"]
    return Usage(prompt, read, written or timed, output, cache_write_long=written_long)


def _written(entry: Json, replies: Iterator[AIMessage]) -> BaseMessage:
    if entry["role"] == "tool":
        return ToolMessage(entry["content"], **{key: entry[key] for key in _ANSWER})
    if "tool_calls" in entry:
        return _without_reasoning(entry, replies)
    if entry["role"] == "assistant":
        return AIMessage(entry["content"])
    return (SystemMessage if entry["role"] == "system" else HumanMessage)(entry["content"])


def _without_reasoning(entry: Json, replies: Iterator[AIMessage]) -> AIMessage:
    """Replies keep their order, so each search goes on where the last one ended."""
    for reply in replies:
        if isinstance(reply.content, list) and _calls(vars(reply)) == entry["tool_calls"]:
            content = [block for block in reply.content if not is_reasoning(block)]
            if content == entry["content"]:
                return reply.model_copy(update={"content": content})
    return AIMessage(entry["content"], tool_calls=entry["tool_calls"])


def _calls(fields: Json) -> list[Json]:
    return [*fields["tool_calls"], *fields["invalid_tool_calls"]]
