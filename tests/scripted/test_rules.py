"""The histories that each API accepts, and their nearest neighbours that it refuses."""

import pytest

from ctxfold.scripted import Reply, ScriptedModel


def user(*content):
    return {"role": "user", "content": list(content) or "Go."}


def assistant(*content):
    return {"role": "assistant", "content": list(content) or "Yes."}


def use(id, **fields):
    return {"type": "tool_use", "id": id, "name": "read", "input": {}, **fields}


def result(id, **fields):
    return {"type": "tool_result", "tool_use_id": id, "content": "ok", **fields}


def item(type, **fields):
    return {"type": type, **fields}


def send(protocol, messages, **options):
    key = {"responses": "input", "gemini": "contents"}.get(protocol, "messages")
    model = ScriptedModel(lambda request: Reply("ok"), **options)
    return model.send(protocol, {"model": "test", key: messages})


SYSTEM, TEXT = {"role": "system", "content": "Read only."}, item("text", text="And this.")
SETTING = {"role": "system", "output_config": {"effort": "low"}}
SEARCH, FOUND = item("server_tool_use", id="s"), item("web_search_tool_result", tool_use_id="s")
HITS = FOUND | {"content": [{"url": "u"}]}
CITING = TEXT | {"citations": [item("web_search_result_location", url="u")]}
CLOCK = item("clock_call", call_id="c"), item("clock_call_output", call_id="c")
DEFERRED = [user(), assistant(SEARCH, use("a")), user(result("a"))]
FROM_PROGRAM = [assistant(use("b", caller={"tool_id": "s"})), user(result("b"))]
STARTED = [user(), assistant(use("a")), user(result("a", status="running"))]
CALL, OUTPUT = item("function_call", call_id="c"), item("function_call_output", call_id="c")
CUSTOM = item("custom_tool_call", call_id="c"), item("custom_tool_call_output", call_id="c")
SHELL = item("shell_call", call_id="c", action={}), item("shell_call_output", call_id="c")
ASKED = item("mcp_approval_request", id="r")
APPROVED = item("mcp_approval_response", approval_request_id="r")
NESTED = [one | {"caller": {"type": "program", "caller_id": "p"}} for one in (CALL, OUTPUT)]
ASK, SAY = ({"role": role, "content": [{"text": "Hi."}]} for role in ("user", "assistant"))
FILED = user({"text": "Read it."}, {"document": {"name": "plan", "source": {"bytes": "AAAA"}}})
TRIGGER = item("compaction_trigger")
PROMPT = {"role": "user", "parts": [{"text": "Go."}]}
CALLS = {"role": "model", "parts": [{"function_call": {"name": "f"}, "thought_signature": "x"}] * 2}
ANSWER = {"role": "user", "parts": [{"function_response": {"name": "f", "response": {}}}]}
ANSWERS = ANSWER | {"parts": ANSWER["parts"] * 2}


@pytest.mark.parametrize(
    ("protocol", "valid", "broken", "words"),
    [
        ("anthropic", [user(), SYSTEM, assistant()], [user(), SYSTEM, user()], "must precede"),
        ("anthropic", [user(), SETTING, user()], [user(), assistant(), SYSTEM], "must follow"),
        (
            "anthropic",
            [user(), assistant(use("a")), user(result("a"), TEXT)],
            [user(), assistant(use("a")), user(TEXT, result("a"))],
            "must come first",
        ),
        ("anthropic", [*DEFERRED, assistant(FOUND)], [user(), assistant(FOUND)], "corresponding"),
        (
            "anthropic",
            [user(), assistant(SEARCH, HITS, CITING)],
            [user(), assistant(CITING)],
            "citation",
        ),
        ("responses", CLOCK, CLOCK[1:], "not in the input"),
        ("anthropic", DEFERRED, [*DEFERRED, user()], "only `tool_result`"),
        ("anthropic", [*DEFERRED, *FROM_PROGRAM], [*DEFERRED, assistant()], "has no result"),
        ("anthropic", [*DEFERRED, *FROM_PROGRAM], [user(), *FROM_PROGRAM], "caller"),
        (
            "anthropic",
            [*STARTED, assistant(), user(result("a"))],
            [*STARTED, assistant(), user(result("a")), assistant(), user(result("a"))],
            "no open tool call",
        ),
        ("responses", [CALL | {"async": True}, user(), OUTPUT], [CALL, user()], "no result"),
        ("responses", [*CUSTOM, CUSTOM[1]], [CALL, OUTPUT, OUTPUT], "no open tool call"),
        ("responses", SHELL, [SHELL[0], user()], "no result"),
        ("responses", [{"id": "fc_1"}, OUTPUT], [OUTPUT], "no open tool call"),
        ("responses", [ASKED, APPROVED], [APPROVED], "not in the input"),
        ("responses", [ASKED, APPROVED], [ASKED, user()], "do not have an approval"),
        ("responses", [item("program", call_id="p"), *NESTED], NESTED, "not in the input"),
        ("responses", [user(), TRIGGER], [TRIGGER, user()], "must be the final"),
        ("bedrock", [FILED], [FILED, SAY, FILED], "duplicate document names"),
        ("bedrock", [ASK, SAY, ASK], [ASK, ASK], "must alternate"),
        ("bedrock", [ASK], [SAY, ASK], "must start with a user"),
        ("bedrock", [ASK], [user({"text": " "})], "blank"),
        ("gemini", [PROMPT, CALLS, ANSWERS], [CALLS, ANSWERS], "immediately after a user"),
        ("gemini", [PROMPT, CALLS, ANSWERS], [PROMPT, CALLS, ANSWER, ANSWER], "no result"),
    ],
)
def test_order_and_references(protocol, valid, broken, words):
    assert send(protocol, valid).outcome == Reply("ok")
    assert words in send(protocol, broken).outcome.message


def test_a_strict_template_wants_roles_to_alternate_around_tool_calls():
    call = {"id": "a", "function": {"name": "read", "arguments": "{}"}}
    step = [assistant() | {"tool_calls": [call]}, {"role": "tool", "tool_call_id": "a"}]
    assert send("openai", [SYSTEM, user(), *step, assistant()], alternate_roles=True).status == 200
    assert send("openai", [SYSTEM, user(), *step, user()], alternate_roles=True).status == 400


DATA = "A" * 100_000
IMAGES = {
    "anthropic": user(item("image", source={"type": "base64", "data": DATA})),
    "openai": user(item("image_url", image_url={"url": DATA})),
    "responses": user(item("input_image", image_url=DATA)),
    "gemini": {"parts": [{"inlineData": {"mimeType": "image/png", "data": DATA}}]},
    "bedrock": user({"image": {"format": "png", "source": {"bytes": DATA}}}),
}


@pytest.mark.parametrize("protocol", IMAGES)
def test_images_count_against_their_own_limits_and_not_as_text(protocol):
    image = [IMAGES[protocol]]
    assert send(protocol, image, window=2_000, max_images=1).status == 200
    assert "images" in send(protocol, image, max_images=0).outcome.message
    assert send(protocol, image, max_bytes=90_000).status == (400 if protocol == "gemini" else 413)


def test_ollama_cuts_a_long_prompt_without_a_word():
    sent = send("openai", [{"role": "user", "content": DATA}], window=8_192, vendor="ollama")
    assert (sent.status, sent.prompt_tokens) == (200, 4_096)
