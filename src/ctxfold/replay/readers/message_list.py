"""Messages as a program would send them: one a line, a bare list, or a request body."""

from __future__ import annotations

from ctxfold.replay.readers import anthropic, openai_chat, responses
from ctxfold.replay.readers.recorder import Recorder
from ctxfold.replay.readers.shapes import (
    Damage,
    Json,
    as_object,
    blocks,
    objects,
    optional,
    text_of,
)


def is_message(value: object) -> bool:
    return isinstance(value, dict) and ("role" in value or responses.owns(value))


def messages_in(value: object) -> list[object]:
    """Return the messages of a bare list or a request body; of anything else, none."""
    if isinstance(value, dict):
        value = value.get("messages", value.get("input"))
    return value if isinstance(value, list) and any(map(is_message, value)) else []


def read_message(message: Json, recorder: Recorder) -> None:
    if anthropic.owns(message):
        anthropic.read_message(message, recorder)
    elif responses.owns(message):
        responses.read_item(message, recorder)
    else:
        openai_chat.read_message(message, recorder)


def read_conversation(value: object, recorder: Recorder) -> None:
    if not (messages := messages_in(value)):
        raise Damage("this is neither a list of messages nor a request body")
    if isinstance(value, dict):
        recorder.model = optional(value, "model", str)
        recorder.offer(objects(value, "tools"))
        recorder.say("system", text_of(blocks(value, "system") or blocks(value, "instructions")))
    for number, message in enumerate(messages, start=1):
        try:
            read_message(as_object(message, "it"), recorder)
        except Damage as damage:
            raise Damage(f"message {number}: {damage}") from damage
