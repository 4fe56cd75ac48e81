"""A broken history is repaired, and a message is shortened, in the shape that each API wants."""

import pytest
from support.dialects import ALL_DIALECTS, PIXEL, rows
from support.judged import JudgedRun, as_json, within
from support.shapes import SHAPES, typed

from ctxfold.formats import FORMATS
from ctxfold.formats.base import Malformed

CALLS = [("a", "read", {"n": 1}), ("b", "write", {"n": 2})]


def broken_histories(dialect):
    reply, stop = dialect.reply("Both.", CALLS, "Hm."), dialect.user("Stop.")
    first, second = (dialect.results([(id, f"text {id}")]) for id in "ab")
    return {
        "interrupted": [*reply, *first, stop],
        "moved next": [*reply, *first, stop, *second],
        "no open call": [*reply, *first, *second, *dialect.reply("Done."), *first, stop],
        "repeats": [*reply, reply[-1], *first, *second],
    }


@pytest.mark.parametrize("repair", ["interrupted", "moved next", "no open call", "repeats"])
@pytest.mark.parametrize("format", ALL_DIALECTS)
def test_a_broken_history_becomes_a_valid_request(format, repair):
    run = JudgedRun(format, types=format != "responses")

    sent = as_json(run.send(*broken_histories(run.dialect)[repair]))

    assert [repair in said for said in run.request.repairs] == [True]
    assert sent.count("text a") == 1


MARKS = {
    "openai": {"prompt_cache_breakpoint": {"mode": "explicit"}},
    "responses": {"prompt_cache_breakpoint": {"mode": "explicit"}},
    "anthropic": {"cache_control": {"type": "ephemeral", "ttl": "1h"}},
    "bedrock": {"cachePoint": {"type": "default"}},
}


@pytest.mark.parametrize("format", MARKS)
def test_a_shortened_result_keeps_its_cache_mark(format):
    run, mark = JudgedRun(format, 6_000), MARKS[format]
    (result,) = run.dialect.results([("a", rows("line", 2_000))], image=True)
    if format == "bedrock":
        result["content"].append(mark)
    else:
        next(part for part in within(result) if "text" in part).update(mark)

    last = run.send(*run.dialect.reply("", CALLS[:1]), result)[-1]

    assert len(as_json(last)) < 24_000
    assert as_json(last).count(as_json(mark)[1:-1]) == 1


@pytest.mark.parametrize("format", ALL_DIALECTS)
def test_a_users_message_can_lose_its_image_and_stay_the_users(format):
    dialect = ALL_DIALECTS[format]
    message = dialect.user("See this.", image=True)
    (item,) = FORMATS[format].read(message)

    patched = FORMATS[format].patch(message, [item.masked("See this. (hidden)")])

    assert [(said.role, said.text) for said in dialect.read([patched])] == [
        ("user", "See this. (hidden)")
    ]
    assert PIXEL not in as_json(patched)


def test_a_shell_output_that_is_too_long_keeps_its_exit_code():
    call, output = SHAPES["responses", "shell"][1]
    chunk = output["output"][0] | {"stdout": rows("line", 2_000)}

    sent = JudgedRun("responses", 6_000).send(call, output | {"output": [chunk]})[-1]["output"]

    assert sent[0]["outcome"] == typed("exit", exit_code=1)
    assert sent[0]["stdout"].startswith("line 0") and len(sent[0]["stdout"]) < 24_000


@pytest.mark.parametrize(
    ("format", "message", "cause"),
    [
        ("gemini", {"role": "user", "content": "Go."}, "needs another format"),
        ("gemini", {"role": "assistant", "parts": []}, "user or model"),
        ("gemini", {"parts": [{"function_response": {"response": {}}}]}, "name is missing"),
        ("bedrock", {"role": "user", "content": "Go."}, "list of blocks"),
        ("bedrock", {"role": "user", "content": [typed("text")]}, 'format="anthropic"'),
    ],
)
def test_a_message_of_another_shape_says_what_is_wrong(format, message, cause):
    with pytest.raises(Malformed, match=cause):
        FORMATS[format].read(message)
