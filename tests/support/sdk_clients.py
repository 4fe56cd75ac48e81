"""Each provider's real SDK behind one interface, pointed at a scripted model."""

import json
from dataclasses import dataclass

import anthropic
import botocore.config
import botocore.exceptions
import botocore.session
import openai
from google import genai

SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
REFUSED = (
    openai.APIError,
    anthropic.APIError,
    genai.errors.APIError,
    botocore.exceptions.ClientError,
)


@dataclass
class Answer:
    items: list
    text: str
    calls: list
    prompt: int
    cached: int
    stop: str


class ChatClient:
    def __init__(self, model, stream, name="gpt-test"):
        self.api = openai.OpenAI(base_url=model.base_url + "/v1", api_key="key", max_retries=0)
        self.stream, self.name = stream, name

    def user(self, text):
        return {"role": "user", "content": text}

    def ask(self, history, **options):
        tools = [{"type": "function", "function": {"name": "read", "parameters": SCHEMA}}]
        options |= {"model": self.name, "messages": history, "tools": tools}
        if self.stream:
            usage = {"include_usage": True}
            with self.api.chat.completions.stream(**options, stream_options=usage) as events:
                reply = events.until_done().current_completion_snapshot
        else:
            reply = self.api.chat.completions.create(**options)
        self.usage, message = reply.usage, reply.choices[0].message
        calls = [(c.id, json.loads(c.function.arguments)) for c in message.tool_calls or []]
        return Answer(
            [message.model_dump(exclude_none=True)],
            message.content or "",
            calls,
            reply.usage.prompt_tokens,
            reply.usage.prompt_tokens_details.cached_tokens,
            reply.choices[0].finish_reason,
        )

    def results(self, ids):
        return [{"role": "tool", "tool_call_id": id, "content": "file body"} for id in ids]


class ResponsesClient(ChatClient):
    def ask(self, history, **options):
        tools = [{"type": "function", "name": "read", "parameters": SCHEMA}]
        options |= {"model": self.name, "input": history, "tools": tools}
        if self.stream:
            with self.api.responses.stream(**options) as events:
                reply = [event for event in events if hasattr(event, "response")][-1].response
        else:
            reply = self.api.responses.create(**options)
        self.usage = reply.usage
        calls = [item for item in reply.output if item.type == "function_call"]
        return Answer(
            [item.model_dump(exclude_none=True, warnings=False) for item in reply.output],
            reply.output_text,
            [(call.call_id, json.loads(call.arguments)) for call in calls],
            reply.usage.input_tokens,
            reply.usage.input_tokens_details.cached_tokens,
            reply.status,
        )

    def results(self, ids):
        return [{"type": "function_call_output", "call_id": i, "output": "file body"} for i in ids]


class MessagesClient(ChatClient):
    def __init__(self, model, stream, name="claude-test"):
        self.api = anthropic.Anthropic(base_url=model.base_url, api_key="key", max_retries=0)
        self.stream, self.name = stream, name

    def ask(self, history, **options):
        tools = [{"name": "read", "input_schema": SCHEMA}]
        options |= {"model": self.name, "messages": history, "tools": tools, "max_tokens": 500}
        if self.stream:
            with self.api.messages.stream(**options) as events:
                reply = events.get_final_message()
        else:
            reply = self.api.messages.create(**options)
        usage = self.usage = reply.usage
        content = [block.model_dump(exclude_none=True) for block in reply.content]
        return Answer(
            [{"role": "assistant", "content": content}],
            "".join(block.text for block in reply.content if block.type == "text"),
            [(block.id, block.input) for block in reply.content if block.type == "tool_use"],
            usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens,
            usage.cache_read_input_tokens,
            reply.stop_reason,
        )

    def results(self, ids):
        blocks = [{"type": "tool_result", "tool_use_id": i, "content": "file body"} for i in ids]
        return [{"role": "user", "content": blocks}]


class GeminiClient:
    def __init__(self, model, stream, name="gemini-3.8-flash"):
        self.api = genai.Client(
            api_key="key", vertexai=False, http_options={"base_url": model.base_url}
        )
        self.stream, self.name = stream, name

    def user(self, text):
        return {"role": "user", "parts": [{"text": text}]}

    def ask(self, history, **config):
        tools = [{"function_declarations": [{"name": "read", "parameters_json_schema": SCHEMA}]}]
        config |= {"tools": tools, "automatic_function_calling": {"disable": True}}
        options = {"model": self.name, "contents": history, "config": config}
        if self.stream:
            chunks = list(self.api.models.generate_content_stream(**options))
        else:
            chunks = [self.api.models.generate_content(**options)]
        usage = self.usage = chunks[-1].usage_metadata
        parts = [part for chunk in chunks for part in chunk.parts]
        return Answer(
            [chunk.candidates[0].content.model_dump(exclude_none=True) for chunk in chunks],
            "".join(part.text for part in parts if part.text and not part.thought),
            [(call.id, call.args) for part in parts if (call := part.function_call)],
            usage.prompt_token_count,
            usage.cached_content_token_count or 0,
            chunks[-1].candidates[0].finish_reason,
        )

    def results(self, ids):
        responses = [{"id": id, "name": "read", "response": {"output": "file body"}} for id in ids]
        return [{"role": "user", "parts": [{"function_response": one} for one in responses]}]


class ConverseClient:
    def __init__(self, model, stream, name="us.anthropic.claude-sonnet-5-5"):
        self.api = _AWS.create_client(
            "bedrock-runtime",
            "us-east-1",
            endpoint_url=model.base_url,
            aws_access_key_id="key",
            aws_secret_access_key="key",
            config=botocore.config.Config(
                retries={"total_max_attempts": 1}, defaults_mode="legacy"
            ),
        )
        self.stream, self.name = stream, name

    def user(self, text):
        return {"role": "user", "content": [{"text": text}]}

    def ask(self, history, **options):
        tools = [{"toolSpec": {"name": "read", "inputSchema": {"json": SCHEMA}}}]
        options |= {"modelId": self.name, "messages": history, "toolConfig": {"tools": tools}}
        if self.stream:
            reply = _joined(self.api.converse_stream(**options)["stream"])
        else:
            reply = self.api.converse(**options)
        usage = self.usage = reply["usage"]
        message = reply["output"]["message"]
        uses = [block["toolUse"] for block in message["content"] if "toolUse" in block]
        return Answer(
            [message],
            "".join(block.get("text", "") for block in message["content"]),
            [(use["toolUseId"], use["input"]) for use in uses],
            usage["totalTokens"] - usage["outputTokens"],
            usage["cacheReadInputTokens"],
            reply["stopReason"],
        )

    def results(self, ids):
        results = [{"toolUseId": id, "content": [{"text": "file body"}]} for id in ids]
        return [{"role": "user", "content": [{"toolResult": result} for result in results]}]


def _joined(events):
    """Put a Converse stream together, for which boto3 has no helper."""
    content, fields, use = [], {}, None
    reply = {"output": {"message": {"role": "assistant", "content": content}}}
    for [(kind, event)] in map(dict.items, events):
        if kind == "contentBlockStart":
            use = event["start"]["toolUse"]
        elif kind == "contentBlockDelta":
            [(key, delta)] = event["delta"].items()
            for name, text in ({key: delta} if key == "text" else delta).items():
                fields[name] = fields.get(name, "") + text
        elif kind == "contentBlockStop":
            if "input" in fields:
                fields = {"toolUse": use | {"input": json.loads(fields["input"])}}
            elif "signature" in fields:
                fields = {"reasoningContent": {"reasoningText": fields}}
            content.append(fields)
            fields = {}
        else:
            reply |= event
    return reply


_AWS = botocore.session.get_session()
CLIENTS = [ChatClient, ResponsesClient, MessagesClient, GeminiClient, ConverseClient]
