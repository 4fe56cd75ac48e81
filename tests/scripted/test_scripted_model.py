"""The scripted server, as the real OpenAI and Anthropic SDKs see it."""

import json
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import anthropic
import openai
import pytest

from ctxfold.scripted import HttpError, Reply, ScriptedModel, ToolCall

SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
REFUSED = (openai.APIError, anthropic.APIError)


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


class MessagesClient:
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


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param


@pytest.fixture(params=[ChatClient, ResponsesClient, MessagesClient])
def connect(request, stream):
    return lambda model: request.param(model, stream)


def user(text):
    return {"role": "user", "content": text}


def read_two_files(request):
    if request.results:
        return Reply(text="完成 done")
    calls = [ToolCall("read", {"path": "a.py"}), ToolCall("read", {"path": "文.py"})]
    return Reply(text="Reading.", thinking="Both files matter.", calls=calls)


def after_one_step(client):
    first = client.ask([user("Go.")])
    return [user("Go."), *first.items, *client.results([id for id, _ in first.calls])]


def test_a_tool_loop_looks_the_same_on_every_protocol(connect):
    with ScriptedModel(read_two_files) as model:
        client = connect(model)
        first = client.ask([user("Go.")])
        second = client.ask([user("Go."), *first.items, *client.results(dict(first.calls))])

    assert first.text == "Reading."
    assert [arguments for _, arguments in first.calls] == [{"path": "a.py"}, {"path": "文.py"}]
    assert second.text == "完成 done"
    seen = model.requests[1]
    assert [(call.id, call.arguments) for call in seen.calls] == first.calls
    assert [(result.name, result.text) for result in seen.results] == [("read", "file body")] * 2
    assert "".join(turn.thinking for turn in seen.turns) == "Both files matter."
    assert seen.last_text == "file body\nfile body"
    assert "Reading." in seen.text
    assert (seen.status, seen.tool_names) == (200, ["read"])
    assert not {"authorization", "x-api-key"} & set(seen.headers)
    assert (first.cached, second.cached, second.prompt) == (0, first.prompt, seen.prompt_tokens)


def test_an_edit_or_an_expiry_loses_the_cache(connect):
    with ScriptedModel(lambda request: Reply("ok")) as model:
        client = connect(model)
        history = [user("first " * 100), user("second")]
        fresh, again = client.ask(history), client.ask(history)
        edited = client.ask([user("FIRST " * 100), user("second")])
        model.expire_cache()
        expired = client.ask(history)

    assert again.cached == fresh.prompt
    assert 0 < edited.cached < fresh.prompt - 150
    assert expired.cached == 0


def test_a_provider_without_a_cache_reports_no_reads():
    with ScriptedModel(lambda request: Reply("ok"), cache=False) as model:
        client = ChatClient(model, stream=False)
        assert [client.ask([user("Go.")]).cached for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("damage", ["missing", "orphan", "twice", "interrupted"])
def test_a_call_parted_from_its_result_is_refused(connect, damage):
    with ScriptedModel(read_two_files) as model:
        client = connect(model)
        first = client.ask([user("Go.")])
        ids = [id for id, _ in first.calls]
        tail = {
            "missing": [*first.items, *client.results(ids[:1])],
            "orphan": client.results(ids),
            "twice": [*first.items, *client.results([*ids, ids[0]])],
            "interrupted": [*first.items, user("Wait."), *client.results(ids)],
        }[damage]
        with pytest.raises(REFUSED, match="tool call"):
            client.ask([user("Go."), *tail])

    assert model.requests[-1].status == 400


@pytest.mark.parametrize(
    ("client", "name", "vendor", "words", "code"),
    [
        (ChatClient, "gpt-test", None, "maximum context length", "context_length_exceeded"),
        (ResponsesClient, "gpt-test", None, "maximum context", "context_length_exceeded"),
        (ChatClient, "deepseek-flash", None, "in the completion", "invalid_request_error"),
        (ChatClient, "local", "llama.cpp", "available context size", None),
        (MessagesClient, "claude-test", None, "prompt is too long", None),
        (MessagesClient, "deepseek-flash", None, "maximum context length", None),
    ],
)
def test_overflow_is_the_providers_own_error(client, name, vendor, words, code, stream):
    with ScriptedModel(lambda request: Reply("ok"), window=200, vendor=vendor) as model:
        assert client(model, stream, name).ask([user("Go.")]).text == "ok"
        with pytest.raises(REFUSED, match=words) as refusal:
            client(model, stream, name).ask([user("long " * 200)])

    assert getattr(refusal.value, "code", None) == code


def test_requested_output_can_count_against_the_window():
    with (
        ScriptedModel(lambda request: Reply("ok"), window=400, count_output=True) as model,
        pytest.raises(REFUSED, match="exceed context limit"),
    ):
        MessagesClient(model, stream=False).ask([user("Go.")])


def test_a_cut_off_reply_says_so(connect):
    with ScriptedModel(lambda request: Reply("half", stop_reason="max_tokens")) as model:
        assert connect(model).ask([user("Go.")]).stop in ("length", "incomplete", "max_tokens")


def test_deepseek_wants_its_reasoning_back_and_reports_cache_hits(stream):
    with ScriptedModel(read_two_files, require_reasoning=True) as model:
        client = ChatClient(model, stream, "deepseek-flash")
        history = after_one_step(client)
        last = client.ask(history)
        assert client.usage.prompt_cache_hit_tokens == model.requests[0].prompt_tokens
        assert last.items[0]["reasoning_content"] == ""
        del history[1]["reasoning_content"]
        with pytest.raises(REFUSED, match="reasoning_content"):
            client.ask(history)


def test_claudes_thinking_is_bound_to_what_precedes_it(stream):
    with ScriptedModel(read_two_files, bind_thinking=True) as model:
        client = MessagesClient(model, stream)
        history = after_one_step(client)
        client.ask(history)
        edited = [user("Go on."), *history[1:]]
        with pytest.raises(REFUSED, match="bound to a different conversation"):
            client.ask(edited)
        drop = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
        client.ask(edited, extra_body={"thinking": drop})
        del edited[1]["content"][0]
        client.ask(edited)

    assert [request.status for request in model.requests] == [200, 200, 400, 200, 200]


def test_a_moved_cache_mark_changes_nothing_and_new_tokens_are_writes():
    def marked(text):
        return user([{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}])

    with ScriptedModel(lambda request: Reply("ok")) as model:
        client = MessagesClient(model, stream=False)
        first = client.ask([marked("one")])
        second = client.ask([user("one"), *first.items, marked("two")])

    assert second.cached == first.prompt
    assert client.usage.cache_creation_input_tokens == second.prompt - first.prompt


def test_a_reasoning_item_travels_with_the_item_that_follows_it():
    with ScriptedModel(lambda request: Reply("ok", thinking="Hm.")) as model:
        client = ResponsesClient(model, stream=False)
        reasoning, message = client.ask("Go.").items
        client.ask([user("Go."), reasoning, message, user("More.")])
        with pytest.raises(REFUSED, match="required following item"):
            client.ask([user("Go."), reasoning, user("More.")])
        with pytest.raises(REFUSED, match="required 'reasoning' item"):
            client.ask([user("Go."), message, user("More.")])
        with pytest.raises(REFUSED, match="stores no responses"):
            client.ask("More.", previous_response_id="resp_1")


def test_the_system_prompt_is_found_on_every_protocol():
    with ScriptedModel(lambda request: Reply(request.system)) as model:
        said = [
            ChatClient(model, False).ask([{"role": "developer", "content": "Be."}, user("Go.")]),
            ResponsesClient(model, False).ask("Go.", instructions="Be."),
            MessagesClient(model, False).ask([user("Go.")], system="Be."),
        ]

    assert [answer.text for answer in said] == ["Be."] * 3


def test_a_scripted_error_reaches_the_client(connect):
    with (
        ScriptedModel(lambda request: HttpError(429, "slow down", "rate_limit_error")) as model,
        pytest.raises((openai.RateLimitError, anthropic.RateLimitError), match="slow down"),
    ):
        connect(model).ask([user("Go.")])


def test_a_failing_script_fails_the_test():
    with (
        pytest.raises(TypeError, match="must return a Reply"),
        ScriptedModel(lambda request: "text") as model,
        pytest.raises(REFUSED, match="script failed"),
    ):
        ChatClient(model, stream=False).ask([user("Go.")])


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        ("/v1/embeddings", b"{}", 404),
        ("/v1/messages", b"{", 400),
        ("/v1/messages", b"[]", 400),
        ("/chat/completions", b'{"messages": [{}]}', 400),
    ],
)
def test_a_malformed_request_is_refused(path, body, status):
    with ScriptedModel(read_two_files) as model, pytest.raises(urllib.error.HTTPError) as refusal:
        urllib.request.urlopen(model.base_url + path, body)

    assert refusal.value.code == status


def test_concurrent_clients_each_get_their_own_answer():
    with ScriptedModel(lambda request: Reply(request.last_text)) as model:
        client = ChatClient(model, stream=False)
        with ThreadPoolExecutor(8) as pool:
            said = list(pool.map(lambda n: client.ask([user(str(n))]).text, range(32)))

    assert said == [str(n) for n in range(32)]
    assert [request.index for request in model.requests] == list(range(32))


def test_requests_share_the_messages_that_they_repeat():
    with ScriptedModel(read_two_files) as model:
        client = ChatClient(model, stream=False)
        client.ask(after_one_step(client))

    assert model.requests[0].messages[0] is model.requests[1].messages[0]
