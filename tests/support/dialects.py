"""Writes and reads each provider's messages. It shares no code with the formats under test."""

import base64
import json
from dataclasses import dataclass, field

PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
)
IMAGE_URL = f"data:image/png;base64,{PIXEL}"


@dataclass
class Said:
    """One message, or one result within a message: what a ref names."""

    role: str
    text: str
    calls: list = field(default_factory=list)
    """Each an id, a name and the arguments as text."""
    answers: str = ""
    thinks: bool = False
    index: int = 0


def text_of(content):
    if isinstance(content, list):
        return "\n".join(part["text"] for part in content if "text" in part)
    return content or ""


class Dialect:
    def system(self, text):
        return {"role": "system", "content": text}

    def user(self, text, image=False):
        return {"role": "user", "content": self.content(text, image)}

    def step(self, call_id, name, arguments, output, text=""):
        return [*self.reply(text, [(call_id, name, arguments)]), *self.results([(call_id, output)])]

    def read(self, messages):
        found = []
        for index, message in enumerate(messages):
            for said in self.read_one(message):
                said.index = index
                found.append(said)
        return found

    def text(self, messages):
        return "\n".join(said.text for said in self.read(messages))


class Chat(Dialect):
    name = "openai"

    def content(self, text, image):
        picture = {"type": "image_url", "image_url": {"url": IMAGE_URL}}
        return [{"type": "text", "text": text}, picture] if image else text

    def reply(self, text="", calls=(), thinking="", signature="sig"):
        message = {"role": "assistant", "content": text or None, "reasoning_content": thinking}
        message["x_vendor"] = {"kept": [1, None]}
        if calls:
            message["tool_calls"] = [
                {"id": i, "type": "function", "function": {"name": n, "arguments": json.dumps(a)}}
                for i, n, a in calls
            ]
        return [message]

    def results(self, outputs, image=False, then=""):
        messages = [
            {"role": "tool", "tool_call_id": call_id, "content": self.content(text, image)}
            for call_id, text in outputs
        ]
        return messages + [self.user(then)] * bool(then)

    def read_one(self, message):
        text = text_of(message.get("content"))
        if message["role"] == "tool":
            return [Said("result", text, answers=message["tool_call_id"])]
        calls = [
            (call["id"], call["function"]["name"], call["function"]["arguments"])
            for call in message.get("tool_calls") or []
        ]
        return [Said(message["role"], text, calls)]


class Messages(Dialect):
    name = "anthropic"

    def content(self, text, image):
        source = {"type": "base64", "media_type": "image/png", "data": PIXEL}
        picture = {"type": "image", "source": source}
        return [{"type": "text", "text": text}, picture] if image else text

    def reply(self, text="", calls=(), thinking="", signature="sig"):
        blocks = [{"type": "thinking", "thinking": thinking, "signature": signature}] * bool(
            thinking
        )
        blocks += [{"type": "text", "text": text, "x_vendor": 1}] * bool(text)
        blocks += [{"type": "tool_use", "id": i, "name": n, "input": a} for i, n, a in calls]
        return [{"role": "assistant", "content": blocks}]

    def results(self, outputs, image=False, then=""):
        blocks = [
            {"type": "tool_result", "tool_use_id": call_id, "content": self.content(text, image)}
            for call_id, text in outputs
        ]
        blocks += [{"type": "text", "text": then}] * bool(then)
        return [{"role": "user", "content": blocks}] if blocks else []

    def read_one(self, message):
        content = message["content"]
        if isinstance(content, str):
            return [Said(message["role"], content)]
        found = [
            Said("result", text_of(block["content"]), answers=block["tool_use_id"])
            for block in content
            if block["type"] == "tool_result"
        ]
        if len(found) < len(content):
            uses = [block for block in content if block["type"] == "tool_use"]
            calls = [(use["id"], use["name"], json.dumps(use["input"])) for use in uses]
            thinks = content[0]["type"] == "thinking"
            found.append(Said(message["role"], text_of(content), calls, thinks=thinks))
        return found


class Responses(Dialect):
    name = "responses"

    def content(self, text, image):
        picture = {"type": "input_image", "image_url": IMAGE_URL, "detail": "auto"}
        return [{"type": "input_text", "text": text}, picture] if image else text

    def reply(self, text="", calls=(), thinking="", signature="sig"):
        summary = [{"type": "summary_text", "text": thinking}]
        items = [{"type": "reasoning", "summary": summary, "encrypted_content": signature}]
        items *= bool(thinking)
        if text:
            content = [{"type": "output_text", "text": text, "annotations": []}]
            items.append({"type": "message", "role": "assistant", "content": content})
        return items + [
            {"type": "function_call", "call_id": i, "name": n, "arguments": json.dumps(a)}
            for i, n, a in calls
        ]

    def results(self, outputs, image=False, then=""):
        items = [
            {"type": "function_call_output", "call_id": i, "output": self.content(text, image)}
            for i, text in outputs
        ]
        return items + [self.user(then)] * bool(then)

    def read_one(self, message):
        match message.get("type", "message"):
            case "reasoning":
                return [Said("assistant", "", thinks=True)]
            case "function_call":
                call = (message["call_id"], message["name"], message["arguments"])
                return [Said("assistant", "", [call])]
            case "function_call_output":
                return [Said("result", text_of(message["output"]), answers=message["call_id"])]
        return [Said(message["role"], text_of(message["content"]))]


class Gemini(Dialect):
    name = "gemini"

    def user(self, text, image=False):
        return {"role": "user", "parts": [{"text": text}, *self.pictures(image)]}

    def pictures(self, image):
        return [{"inline_data": {"mime_type": "image/png", "data": PIXEL}}] * image

    def reply(self, text="", calls=(), thinking="", signature="c2ln"):
        parts = [{"text": thinking, "thought": True}] * bool(thinking)
        parts += [{"text": text}] * bool(text)
        for i, n, a in calls:
            call = {"function_call": {"id": i, "name": n, "args": a}}
            parts.append(call | {"thought_signature": signature})
        return [{"role": "model", "parts": parts}]

    def results(self, outputs, image=False, then=""):
        files = {"parts": self.pictures(image)} if image else {}
        parts = [
            {"function_response": {"id": i, "name": "read", "response": {"output": text}, **files}}
            for i, text in outputs
        ]
        parts += [{"text": then}] * bool(then)
        return [{"role": "user", "parts": parts}] if parts else []

    def read_one(self, message):
        parts = message["parts"]
        answers = [part["function_response"] for part in parts if "function_response" in part]
        found = [Said("result", *a["response"].values(), answers=a["id"]) for a in answers]
        if len(found) < len(parts):
            uses = [part["function_call"] for part in parts if "function_call" in part]
            calls = [(use["id"], use["name"], json.dumps(use["args"])) for use in uses]
            text = text_of([part for part in parts if not part.get("thought")])
            found.append(Said("assistant" if message["role"] == "model" else "user", text, calls))
        return found


class Converse(Dialect):
    name = "bedrock"

    def content(self, text, image):
        picture = {"image": {"format": "png", "source": {"bytes": base64.b64decode(PIXEL)}}}
        return [{"text": text}, *[picture] * image]

    def reply(self, text="", calls=(), thinking="", signature="sig"):
        thought = {"reasoningText": {"text": thinking, "signature": signature}}
        blocks = [{"reasoningContent": thought}] * bool(thinking) + [{"text": text}] * bool(text)
        blocks += [{"toolUse": {"toolUseId": i, "name": n, "input": a}} for i, n, a in calls]
        return [{"role": "assistant", "content": blocks}]

    def results(self, outputs, image=False, then=""):
        blocks = [
            {"toolResult": {"toolUseId": i, "content": self.content(text, image)}}
            for i, text in outputs
        ]
        blocks += [{"text": then}] * bool(then)
        return [{"role": "user", "content": blocks}] if blocks else []

    def read_one(self, message):
        blocks = message["content"]
        answers = [block["toolResult"] for block in blocks if "toolResult" in block]
        found = [Said("result", text_of(a["content"]), answers=a["toolUseId"]) for a in answers]
        if len(found) < len(blocks):
            uses = [block["toolUse"] for block in blocks if "toolUse" in block]
            calls = [(use["toolUseId"], use["name"], json.dumps(use["input"])) for use in uses]
            thinks = "reasoningContent" in blocks[0]
            found.append(Said(message["role"], text_of(blocks), calls, thinks=thinks))
        return found


DIALECTS = {dialect.name: dialect for dialect in (Chat(), Messages(), Responses())}
"""Those in which a system prompt is a message, and a note is always a message of its own."""
ALL_DIALECTS = DIALECTS | {dialect.name: dialect for dialect in (Gemini(), Converse())}
CHAT = DIALECTS["openai"]


def rows(label, count):
    """Return tool output whose lines all differ, so that nothing can shorten it for free."""
    return "".join(f"{label} {n}: row parsed without warnings\n" for n in range(count))


def reading_session(dialect=CHAT, steps=8, lines=100, prose="", task="Check every shard."):
    history = [dialect.user(task)]
    for n in range(steps):
        output, said = rows(f"shard{n}", lines), prose and f"Shard {n}: {prose}"
        history += dialect.step(f"c{n}", "read", {"path": f"shard{n}.log"}, output, said)
    return history
