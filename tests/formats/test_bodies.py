"""Each format finds its way around the keyword arguments of its SDK."""

import pytest
from google.genai import types

from ctxfold.formats import FORMATS, Body
from ctxfold.formats.base import Malformed

HISTORY, TOOLS = [{"role": "user", "parts": [], "content": "Go."}], [{"name": "read"}]
GEMINI = {"tools": TOOLS, "systemInstruction": "Be brief.", "max_output_tokens": 9}
BODIES = {
    "openai": {"messages": HISTORY, "tools": TOOLS, "max_completion_tokens": 9},
    "anthropic": {"messages": HISTORY, "tools": TOOLS, "system": "Be brief.", "max_tokens": 9},
    "responses": {
        "input": HISTORY,
        "tools": TOOLS,
        "instructions": "Be brief.",
        "max_output_tokens": 9,
    },
    "gemini": {"contents": HISTORY, "config": GEMINI},
    "bedrock": {
        "messages": HISTORY,
        "toolConfig": {"tools": TOOLS},
        "system": "Be brief.",
        "inferenceConfig": {"maxTokens": 9},
    },
}


@pytest.mark.parametrize("name", BODIES)
def test_a_body_is_read_and_only_its_messages_are_replaced(name):
    format = FORMATS[name]
    body = BODIES[name] | {"modelId" if name == "bedrock" else "model": "m", "x_vendor": 1}
    system, others = None if name == "openai" else "Be brief.", [format.note("Other.")]

    assert format.read_body(body) == Body("m", HISTORY, TOOLS, system, 9)
    assert format.with_messages(body, others) == body | {format.history_field: others}
    assert body[format.history_field] is HISTORY


@pytest.mark.parametrize("name", ["openai", "anthropic", "gemini", "bedrock"])
def test_a_body_without_messages_names_the_field(name):
    with pytest.raises(Malformed, match=FORMATS[name].history_field):
        FORMATS[name].read_body({"model": "m"})


@pytest.mark.parametrize("name", ["responses", "gemini"])
def test_a_bare_text_is_a_user_message_and_stays_bare(name):
    format = FORMATS[name]
    body = {format.history_field: "Go."}
    history = format.read_body(body).history

    assert history == [format.note("Go.")]
    assert format.with_messages(body, history) == body


def test_a_conversation_that_the_provider_holds_is_not_whole():
    assert not FORMATS["responses"].read_body({"previous_response_id": "resp_1"}).is_whole


def test_geminis_bare_parts_are_grouped_as_its_sdk_does():
    file, call = types.File(uri="gs://a", mime_type="video/mp4"), {"function_call": {"name": "f"}}
    config = types.GenerateContentConfig(max_output_tokens=9, tools=[len])

    body = FORMATS["gemini"].read_body({"contents": ["See.", file, call], "config": config})

    shown = {"file_data": {"file_uri": "gs://a", "mime_type": "video/mp4"}}
    assert body.history == [
        {"role": "user", "parts": [{"text": "See."}, shown]},
        {"role": "model", "parts": [call]},
    ]
    assert body.max_output == 9
    assert FORMATS["gemini"].loaded_tools(body.tools)[0].startswith("len Return")


def test_deferred_tools_take_no_room():
    deferred = {"name": "rare", "defer_loading": True}
    tools = [*TOOLS, deferred, {"type": "namespace", "tools": [deferred, *TOOLS]}]
    assert FORMATS["responses"].loaded_tools(tools) == [*TOOLS, tools[2] | {"tools": TOOLS}]
