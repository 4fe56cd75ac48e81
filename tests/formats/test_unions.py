"""Every member of the SDKs' unions is classified, and is valid and lossless through a fold.

When an SDK gains a member, the first test fails. Decide whether ctxfold may fold it, list it in
the format if so, and give it an exchange in `support/shapes.py`.
"""

import random
import re
from copy import deepcopy

import pytest
from anthropic.types.beta import BetaContentBlockParam
from google.genai.types import Part
from support import sdk_types
from support.contexts import Summariser
from support.judged import JudgedRun, as_json, within
from support.sdk_types import CONVERSE, MESSAGE_TYPES, examples, records, tags, tags_within
from support.shapes import SHAPES

from ctxfold.core.quoting import whole_text
from ctxfold.formats import FORMATS

CHAT, ITEMS = MESSAGE_TYPES["openai"], MESSAGE_TYPES["responses"]
RESULT = next(block for block in records(BetaContentBlockParam) if tags(block) == {"tool_result"})
UNIONS = {
    "anthropic": tags(BetaContentBlockParam) | tags_within(RESULT, "content"),
    "openai": tags(CHAT, "role") | tags_within(CHAT, "content") | tags_within(CHAT, "tool_calls"),
    "responses": tags(ITEMS) | tags_within(ITEMS, "content") | tags_within(ITEMS, "output"),
    "gemini": set(Part.model_fields),
    "bedrock": {
        *CONVERSE.shape_for("ContentBlock").members,
        *CONVERSE.shape_for("ToolResultContentBlock").members,
    },
}
TESTED_ELSEWHERE = {"compaction_trigger", "reasoning_text"}


def facts(messages):
    texts = (value for part in within(messages) for value in part.values())
    decoded = [value.decode("latin-1") for value in texts if isinstance(value, bytes)]
    return set(re.findall(r"fact \d+", as_json([messages, decoded])))


def shapes_of(format):
    return [messages for (name, _), (_, messages) in SHAPES.items() if name == format]


def assert_nothing_is_lost(run, messages):
    for fact in facts(messages) - facts(run.request.messages):
        assert any(fact in run.context.recall(hit.ref) for hit in run.context.search(fact)), fact


@pytest.mark.parametrize("format", UNIONS)
def test_every_member_has_a_shape(format):
    parts = within(shapes_of(format))
    if format in ("gemini", "bedrock"):
        covered = {key for part in parts for key in part}
    else:
        covered = {part.get(key) for part in parts for key in ("type", "role")}
    assert len(UNIONS[format]) > 10
    assert UNIONS[format] - covered - TESTED_ELSEWHERE == set()


@pytest.mark.parametrize(("format", "name"), SHAPES)
def test_a_shape_goes_through_a_fold(format, name):
    fate, messages = SHAPES[format, name]
    run = JudgedRun(format, profile={"binds_reasoning": format != "responses"})
    untouched = deepcopy(messages)
    run.work(2)

    assert run.send(*messages) == run.history
    assert not run.request.repairs
    sent = run.fold()

    kept = [message in sent for message in messages]
    if fate != "stays in part":
        assert kept == [fate == "stays"] * len(messages)
    assert all(m in sent for m in messages if m.get("role") == "system")
    assert run.history[2] not in sent
    assert messages == untouched
    assert_nothing_is_lost(run, messages)


def run_all_shapes(format, strategy, seed, window=9_000):
    """Send the shapes in any order, stopping wherever the provider would accept the history."""
    shapes, chance, summarise = shapes_of(format), random.Random(seed), Summariser()
    run = JudgedRun(format, window, types=False, strategy=strategy, summarize=summarise)
    for number, messages in enumerate(chance.sample(shapes, len(shapes))):
        renamed = deepcopy(messages)
        for part in {id(part): part for part in within(renamed)}.values():
            for key in part.keys() & ID_FIELDS:
                part[key] += f"_{number}"
        for end, message in enumerate(renamed, 1):
            run.history.append(message)
            if not run.refusal([run.history[0], *renamed[:end]]):
                # No model could cite a search result, or add to a call, that it no longer sees.
                if chance.random() < 0.2 and messages not in NEED_THEIR_START:
                    run.context.new_window()
                run.send()
                assert not run.request.repairs
        run.work(chance.randint(1, 3), lines=chance.choice([5, 60, 200]))
        assert run.request.tokens <= window or strategy == "dcp"
    for request in summarise.requests:
        run.judge(request.messages)
    return run


@pytest.mark.parametrize("strategy", ["auto", "summary", "reset"])
@pytest.mark.parametrize("format", UNIONS)
def test_all_shapes_in_one_run_through_a_small_window(format, strategy):
    run = run_all_shapes(format, strategy, seed=1)

    sdk_types.assert_of_sdk_types(format, run.request.messages)
    assert len(as_json(run.request.messages)) < len(as_json(run.history))
    assert_nothing_is_lost(run, run.history)


NEED_THEIR_START = [SHAPES["anthropic", "citation"][1], SHAPES["responses", "second output"][1]]
ID_FIELDS = {"id", "call_id", "caller_id", "tool_id", "tool_use_id", "tool_call_id", "toolUseId"}
ID_FIELDS.add("approval_request_id")
NOT_TEXT = re.compile(
    r"\w*(id|url|signature|encrypted_\w+|fingerprint|data)|namespace|(toolset|agent)_name"
)
UNREAD = {
    **dict.fromkeys(["developer", "system", "user", "function", "function_call_output"], "name"),
    "assistant": "name arguments",  # of `function_call`, which `tool_calls` overrides
    "computer_call_output": "code message",  # copied from the call
    "fallback": "model trigger",
    "message": "token",  # of log probabilities
    "image_generation_call": "result type",
    "shell_call": "name description path",  # of the environment's skills
    "tool_result": "source title cited_text document_title",  # citations, which only replies have
}
"""Fields that hold no text of the conversation. Those of deferred tools are not read either."""


def _full_messages():
    for item in examples(ITEMS):
        yield "responses", item
    for block in examples(BetaContentBlockParam):
        role = "user" if block["type"] == "tool_result" else "assistant"
        yield "anthropic", {"role": role, "content": [block]}
    for message in examples(CHAT):
        yield "openai", message


def test_all_text_is_read_from_members_with_every_field_set():
    unread, count = set(), 0
    for format, message in _full_messages():
        read = " ".join(whole_text(item) for item in FORMATS[format].read(message))
        kind = message.get("type") or message["role"]
        kind = message["content"][0]["type"] if format == "anthropic" else kind
        for text, field in re.findall(r"(<(\w+) \d+>)", as_json(message)):
            count += 1
            is_text = not NOT_TEXT.fullmatch(field) and field not in UNREAD.get(kind, "").split()
            if is_text and text not in read and kind != "additional_tools":
                unread.add((format, kind, field))
    assert count > 1_000
    assert unread == set()
