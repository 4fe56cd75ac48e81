"""The scripted server, as the providers' real SDKs see it."""

import threading
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.sdk_clients import (
    CLIENTS,
    REFUSED,
    ChatClient,
    ConverseClient,
    GeminiClient,
    MessagesClient,
    ResponsesClient,
)

from ctxfold.scripted import HttpError, Reply, ScriptedModel, ToolCall


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param


@pytest.fixture(params=CLIENTS)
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
    first = client.ask([client.user("Go.")])
    return [client.user("Go."), *first.items, *client.results([id for id, _ in first.calls])]


def test_a_tool_loop_looks_the_same_on_every_protocol(connect):
    with ScriptedModel(read_two_files, cache="ideal") as model:
        client = connect(model)
        first = client.ask([client.user("Go.")])
        second = client.ask([client.user("Go."), *first.items, *client.results(dict(first.calls))])

    assert first.text == "Reading."
    assert [arguments for _, arguments in first.calls] == [{"path": "a.py"}, {"path": "文.py"}]
    assert second.text == "完成 done"
    seen = model.requests[1]
    assert [(call.id, call.arguments) for call in seen.calls] == first.calls
    assert [(result.name, result.text) for result in seen.results] == [("read", "file body")] * 2
    assert "".join(turn.thinking for turn in seen.turns) == "Both files matter."
    assert seen.last_text == "file body\nfile body"
    assert "Reading." in "".join(turn.text for turn in seen.turns)
    assert (seen.status, seen.tool_names) == (200, ["read"])
    assert not {"authorization", "x-api-key", "x-goog-api-key"} & set(seen.headers)
    assert (first.cached, second.cached, second.prompt) == (0, first.prompt, seen.prompt_tokens)


def test_an_edit_or_an_expiry_loses_the_cache(connect):
    with ScriptedModel(lambda request: Reply("ok"), cache="ideal") as model:
        client = connect(model)
        history = [client.user("first " * 100)]
        fresh, again = client.ask(history), client.ask(history)
        edited = client.ask([client.user("FIRST " * 100)])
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
        first = client.ask([client.user("Go.")])
        ids = [id for id, _ in first.calls]
        tail = {
            "missing": [*first.items, *client.results(ids[:1])],
            "orphan": client.results(ids),
            "twice": [*first.items, *client.results([*ids, ids[0]])],
            "interrupted": [*first.items, client.user("Wait."), *client.results(ids)],
        }[damage]
        with pytest.raises(REFUSED, match="tool call"):
            client.ask([client.user("Go."), *tail])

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
        (GeminiClient, "gemini-test", None, "input token count", 400),
        (ConverseClient, "claude-test", None, "ValidationException.*Input is too long", None),
    ],
)
def test_overflow_is_the_providers_own_error(client, name, vendor, words, code, stream):
    with ScriptedModel(lambda request: Reply("ok"), window=200, vendor=vendor) as model:
        client = client(model, stream, name)
        assert client.ask([client.user("Go.")]).text == "ok"
        with pytest.raises(REFUSED, match=words) as refusal:
            client.ask([client.user("long " * 200)])

    assert getattr(refusal.value, "code", None) == code


def test_requested_output_can_count_against_the_window():
    with (
        ScriptedModel(lambda request: Reply("ok"), window=400, count_output=True) as model,
        pytest.raises(REFUSED, match="exceed context limit"),
    ):
        MessagesClient(model, stream=False).ask([user("Go.")])


def test_a_cut_off_reply_says_so(connect):
    with ScriptedModel(lambda request: Reply("half", stop_reason="max_tokens")) as model:
        client = connect(model)
        stop = client.ask([client.user("Go.")]).stop

    assert stop in ("length", "incomplete", "max_tokens", "MAX_TOKENS")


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


@pytest.mark.parametrize(
    ("client", "vendor"), [(ChatClient, None), (ChatClient, "openrouter"), (ConverseClient, None)]
)
def test_claudes_thinking_is_bound_behind_other_apis_too(client, vendor, stream):
    with ScriptedModel(read_two_files, bind_thinking=True, vendor=vendor) as model:
        client = client(model, stream, "claude-opus-5-5")
        history = after_one_step(client)
        assert client.ask(history).text == "完成 done"
        with pytest.raises(REFUSED, match="bound to a different conversation"):
            client.ask([client.user("Go on."), *history[1:]])


def test_gemini_wants_the_signatures_of_the_turn_in_progress(stream):
    with ScriptedModel(read_two_files, bind_thinking=True) as model:
        client = GeminiClient(model, stream)
        history = after_one_step(client)
        closing = client.ask(history).items
        signed = history[-2]["parts"][-2]
        signed["thought_signature"] = b"forged"
        with pytest.raises(REFUSED, match="Corrupted thought signature"):
            client.ask(history)
        del signed["thought_signature"]
        with pytest.raises(REFUSED, match="missing a thought_signature"):
            client.ask(history)
        client.ask([*history, *closing, client.user("More.")])
        GeminiClient(model, stream, "gemini-2.5-pro").ask(history)

    assert [request.status for request in model.requests] == [200, 200, 400, 400, 200, 200]


def test_a_stream_arrives_event_by_event_and_can_be_cut():
    first_arrived = threading.Event()

    def before_event(request, number):
        if number == 1 and first_arrived.wait(60):
            raise ConnectionError

    with ScriptedModel(lambda request: Reply("ok"), before_event=before_event) as model:
        api = ChatClient(model, stream=True).api
        chunks = api.chat.completions.create(model="test", messages=[user("Go.")], stream=True)
        assert next(chunks).choices[0].delta.role == "assistant"
        first_arrived.set()
        with pytest.raises(Exception, match=r"(?i)connection"):
            next(chunks)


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
            (client := GeminiClient(model, False)).ask(
                [client.user("Go.")], system_instruction="Be."
            ),
            (client := ConverseClient(model, False)).ask(
                [client.user("Go.")], system=[{"text": "Be."}]
            ),
        ]

    assert [answer.text for answer in said] == ["Be."] * 5


def test_a_scripted_error_reaches_the_client(connect):
    with (
        ScriptedModel(lambda request: HttpError(429, "slow down", "rate_limit_error")) as model,
        pytest.raises(REFUSED, match=r"(429|Throttling).*slow down"),
    ):
        client = connect(model)
        client.ask([client.user("Go.")])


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
