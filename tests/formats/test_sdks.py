"""The documented loop, on the real SDKs, against a server that enforces the providers' rules."""

import asyncio
import json
import re

import anthropic
import openai
import pytest
from botocore.exceptions import ClientError
from google import genai
from support.dialects import rows
from support.sdk_clients import ConverseClient, GeminiClient

from ctxfold import Context, Profile, Summary
from ctxfold.engine.prompts import SUMMARY_REQUEST
from ctxfold.scripted import Reply, ScriptedModel, ToolCall

STEPS = 14
SECRET = "build id QX-4711"
READ = {"type": "object", "properties": {"part": {"type": "integer"}}}


class Script:
    """Reads until the window has filled several times, then looks up what it read first."""

    def __init__(self):
        self.reads = 0

    def __call__(self, request):
        if SUMMARY_REQUEST.partition("{")[0] in request.last_text:
            return Reply(text="Parts were read.")
        if self.reads < STEPS:
            self.reads += 1
            calls = [ToolCall("read", {"part": 2 * self.reads + n}) for n in (-2, -1)]
            return Reply(rows("remark", 45), f"Think {self.reads}.", calls)
        if SECRET in request.last_text or "recall" not in request.tool_names:
            return Reply(SECRET if SECRET in request.last_text else "Done.", "Answer.")
        if found := re.match(r"(m\d+) result", request.last_text):
            return Reply("", "Recall.", [ToolCall("recall", {"ref": found[1]})])
        return Reply("", "Search.", [ToolCall("search_history", {"query": "manifest"})])


def read(arguments):
    part = (json.loads(arguments) if isinstance(arguments, str) else arguments)["part"]
    return rows(part, 20) if part else f"manifest\n{rows(part, 20)}{SECRET}"


class Chat:
    format, error, model = "openai", openai.BadRequestError, "deepseek-flash"
    tool = {"type": "function", "function": {"name": "read", "parameters": READ}}  # noqa: RUF012

    def __init__(self, url, streams):
        self.client, self.streams = openai.OpenAI(base_url=url, max_retries=0), streams

    def ask(self, messages, tools):
        options = {"model": self.model, "messages": messages, "tools": tools or openai.omit}
        if self.streams:
            usage = {"include_usage": True}
            with self.client.chat.completions.stream(stream_options=usage, **options) as stream:
                reply = stream.get_final_completion()
        else:
            reply = self.client.chat.completions.create(**options)
        message = reply.choices[0].message
        calls = [(c.id, c.function.name, c.function.arguments) for c in message.tool_calls or ()]
        return [message], calls, message.content, reply.usage

    def results(self, outputs):
        return [{"role": "tool", "tool_call_id": i, "content": text} for i, text in outputs]


class Responses(Chat):
    format, error, model = "responses", openai.APIError, "gpt-6.2-sol"
    tool = {"type": "function", "name": "read", "parameters": READ}  # noqa: RUF012

    def ask(self, messages, tools):
        options = {"model": self.model, "input": messages, "tools": tools or openai.omit}
        if self.streams:
            with self.client.responses.stream(**options) as stream:
                reply = stream.get_final_response()
        else:
            reply = self.client.responses.create(**options)
        made = [item for item in reply.output if item.type == "function_call"]
        calls = [(call.call_id, call.name, call.arguments) for call in made]
        return reply.output, calls, reply.output_text, reply.usage

    def results(self, outputs):
        return [{"type": "function_call_output", "call_id": i, "output": t} for i, t in outputs]


class Messages:
    format, error = "anthropic", anthropic.BadRequestError
    tool = {"name": "read", "input_schema": READ}  # noqa: RUF012

    def __init__(self, url, streams):
        self.client, self.streams = anthropic.Anthropic(base_url=url, max_retries=0), streams

    def ask(self, messages, tools):
        options = {"model": "claude-sonnet-5-5", "max_tokens": 300, "messages": messages}
        options["tools"] = tools or anthropic.omit
        if self.streams:
            with self.client.messages.stream(**options) as stream:
                reply = stream.get_final_message()
        else:
            reply = self.client.messages.create(**options)
        calls = [(b.id, b.name, b.input) for b in reply.content if b.type == "tool_use"]
        text = "".join(block.text for block in reply.content if block.type == "text")
        said = reply if self.streams else {"role": "assistant", "content": reply.content}
        return [said], calls, text, reply.usage

    def results(self, outputs):
        blocks = [{"type": "tool_result", "tool_use_id": i, "content": t} for i, t in outputs]
        return [{"role": "user", "content": blocks}]


def run_loop(sdk, context, history):
    tools = [sdk.tool, *context.tools]
    for _ in range(STEPS + 4):
        request = context.prepare(history, tools=tools)
        while True:
            try:
                said, calls, text, usage = sdk.ask(request.messages, tools)
                break
            except sdk.error as error:
                request = context.recover(error)
        request.record(usage)
        history += said
        if not calls:
            context.save(history)
            return text
        history += sdk.results(
            (i, context.run_tool(name, given) if name in context.tool_names else read(given))
            for i, name, given in calls
        )
    raise AssertionError("the run did not end")


@pytest.mark.parametrize("client", [Chat, Responses, Messages])
@pytest.mark.parametrize(
    ("strategy", "streams", "claimed_window"),
    [
        ("auto", False, 6_000),
        ("auto", True, 50_000),
        ("summary", True, 6_000),
        ("reset", False, 50_000),
    ],
)
def test_the_loop_runs_past_the_window(client, strategy, streams, claimed_window, tmp_path):
    def summarise(request):
        _, _, text, usage = sdk.ask(request.messages, request.tools)
        return Summary(text, usage)

    def open_session():
        profile = Profile(window=claimed_window, binds_reasoning=client is Messages)
        options = {"format": client.format, "strategy": strategy, "summarize": summarise}
        return Context(tmp_path / "agent.db", session="s", model=profile, **options)

    rules = {"window": 6_000, "require_reasoning": True, "bind_thinking": True, "cache": "ideal"}
    with ScriptedModel(Script(), **rules) as server:
        sdk, history = client(server.base_url, streams), [{"role": "user", "content": "Read all."}]
        with open_session() as context:
            assert run_loop(sdk, context, history) == ("Done." if strategy == "summary" else SECRET)
            billed = context.stats()["usage"]["billed"]
        answered = [request for request in server.requests if request.status == 200]
        assert not any("usage" in sent for request in answered for sent in request.messages)
        assert billed["prompt_tokens"] == sum(request.prompt_tokens for request in answered)
        assert billed["cache_read_tokens"] == sum(request.cached_tokens for request in answered)
        assert len(server.requests) - len(answered) == (claimed_window > 6_000)

        with open_session() as context:  # as plain dicts now, which must mean the same
            resumed = [*context.history(), {"role": "user", "content": "Again?"}]
            tools = [sdk.tool, *context.tools]
            request = context.prepare(resumed, tools=tools)
            sdk.ask(request.messages, tools)
        assert request.changes or server.requests[-1].cached_tokens >= answered[-1].prompt_tokens


def test_an_async_client_can_be_the_summariser():
    async def run(url):
        async def summarise(request):
            reply = await client.chat.completions.create(model="m", messages=request.messages)
            choice = reply.choices[0]
            return Summary(choice.message.content, reply.usage, choice.finish_reason)

        options = {"model": Profile(window=4_000), "strategy": "summary", "summarize": summarise}
        async with openai.AsyncOpenAI(base_url=url) as client, Context(":memory:", **options) as c:
            history = []
            for _ in range(12):
                history.append({"role": "user", "content": "Go on."})
                request = await c.aprepare(history)
                reply = await client.chat.completions.create(model="m", messages=request.messages)
                request.record(reply.usage)
                history.append(reply.choices[0].message)
            return c.stats()

    with ScriptedModel(lambda request: Reply(rows("remark", 50)), window=4_000) as server:
        stats = asyncio.run(run(server.base_url))
    assert stats["blocks"]
    assert stats["usage"]["billed"]["requests"] == len(server.requests)


class GeminiLoop:
    """Keeps the SDK's own objects in the history, and leaves the ids out of its responses."""

    format, error = "gemini", genai.errors.ClientError

    def __init__(self, server):
        self.client, self.history = GeminiClient(server, False).api, ["Read all."]

    def body(self, context):
        read = {"function_declarations": [{"name": "read", "parameters_json_schema": READ}]}
        config = genai.types.GenerateContentConfig(
            tools=[read, *context.tools], system_instruction=context.guidance, max_output_tokens=300
        )
        return {"model": "gemini-3.8-flash", "contents": self.history, "config": config}

    def ask(self, body):
        reply = self.client.models.generate_content(**body)
        calls = [(call.name, call.name, call.args) for call in reply.function_calls or ()]
        said = reply.candidates[0]
        return said.content, calls, said.content.parts[-1].text, reply.usage_metadata

    def summarise(self, request):
        config = {"tools": request.tools, "system_instruction": request.system}
        reply = self.client.models.generate_content(
            model="gemini-3.8-flash", contents=request.messages, config=config
        )
        return Summary(reply.text, reply.usage_metadata, reply.candidates[0].finish_reason)

    def results(self, outputs):
        answer = genai.types.Part.from_function_response
        parts = [answer(name=name, response={"output": text}) for name, text in outputs]
        return genai.types.Content(role="user", parts=parts)


class ConverseLoop:
    format, error = "bedrock", ClientError

    def __init__(self, server):
        self.client = ConverseClient(server, False).api
        self.history = [{"role": "user", "content": [{"text": "Read all."}]}]

    def body(self, context):
        read = {"toolSpec": {"name": "read", "inputSchema": {"json": READ}}}
        return {
            "modelId": "us.anthropic.claude-sonnet-5-5",
            "messages": self.history,
            "toolConfig": {"tools": [read, *context.tools]},
            "inferenceConfig": {"maxTokens": 300},
        }

    def ask(self, body):
        reply = self.client.converse(**body)
        blocks = reply["output"]["message"]["content"]
        uses = [block["toolUse"] for block in blocks if "toolUse" in block]
        calls = [(use["toolUseId"], use["name"], use["input"]) for use in uses]
        return reply, calls, blocks[-1].get("text"), reply["usage"]

    def summarise(self, request):
        body = {"messages": request.messages, "toolConfig": {"tools": request.tools}}
        reply, _, text, usage = self.ask(body | {"modelId": "us.anthropic.claude-sonnet-5-5"})
        return Summary(text, usage, reply["stopReason"])

    def results(self, outputs):
        results = [{"toolUseId": i, "content": [{"text": text}]} for i, text in outputs]
        return {"role": "user", "content": [{"toolResult": result} for result in results]}


@pytest.mark.slow
@pytest.mark.parametrize("loop", [GeminiLoop, ConverseLoop])
@pytest.mark.parametrize(("strategy", "last_words"), [("auto", SECRET), ("summary", "Done.")])
def test_whole_bodies_run_past_a_window_that_is_smaller_than_said(
    loop, strategy, last_words, tmp_path
):
    def open_session():
        options = {"format": loop.format, "strategy": strategy, "summarize": sdk.summarise}
        return Context(tmp_path / "agent.db", session="s", **options)

    with ScriptedModel(Script(), window=6_000, bind_thinking=True) as server:
        sdk, calls = loop(server), True
        while calls and len(server.requests) < 3 * STEPS:
            with open_session() as context:
                request = context.prepare_body(sdk.body(context))
                try:
                    said, calls, text, usage = sdk.ask(request.body)
                except sdk.error as error:
                    request = request.recover(error)
                    said, calls, text, usage = sdk.ask(request.body)
                request.record(usage)
                outputs = [(i, context.dispatch(n, a, lambda _, a: read(a))) for i, n, a in calls]
                sdk.history += [said, sdk.results(outputs)]
                billed = context.stats()["usage"]["billed"]

    answered = [request for request in server.requests if request.status == 200]
    assert text == last_words
    assert 1 <= len(server.requests) - len(answered) <= 3  # Bedrock does not say what its limit is
    assert billed["prompt_tokens"] == sum(request.prompt_tokens for request in answered)
