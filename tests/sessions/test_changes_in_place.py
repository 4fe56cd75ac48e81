"""A change deep in a long history is seen, however long that history has stood unchanged."""

import pytest
from openai.types.chat import ChatCompletionMessage

from ctxfold import Context, Profile


def reply(number):
    call = {"id": f"c{number}", "type": "function", "function": {"name": "read", "arguments": "{}"}}
    return {"role": "assistant", "content": "Next.", "tool_calls": [call], "a": [1, 2], "b": [3]}


def replace_then_change(message, prepare):
    message["tool_calls"] = [dict(message["tool_calls"][0])]
    prepare()
    message["tool_calls"][0]["index"] = 0


CHANGES = {
    "text": lambda message, _: message.update(content="Changed."),
    "nested": lambda message, _: message["tool_calls"][0]["function"].update(name="write"),
    "added": lambda message, _: message.update(name="agent"),
    "removed": lambda message, _: message.pop("b"),
    "renamed": lambda message, _: message.update(c=message.pop("b")),
    "moved": lambda message, _: message["b"].insert(0, message["a"].pop()),
    "replaced by an equal value, which then changes": replace_then_change,
}


@pytest.fixture
def settled():
    history = [{"role": "user", "content": "Go."}]
    for number in range(150):
        history += [reply(number), {"role": "tool", "tool_call_id": f"c{number}", "content": "ok"}]
    history[3] = ChatCompletionMessage.model_validate(history[3])
    with Context(":memory:", model=Profile(window=100_000)) as context:
        for _ in range(3):
            context.prepare(history)
        yield context, history


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_in_a_dict_is_stored(settled, name):
    context, history = settled

    CHANGES[name](history[101], lambda: context.prepare(history))
    context.prepare(history)

    assert context.history()[101] == history[101] != reply(50)


def test_a_change_in_an_sdk_object_is_stored(settled):
    context, history = settled

    history[3].tool_calls[0].function.name = "write"
    context.prepare(history)

    assert context.history()[3]["tool_calls"][0]["function"]["name"] == "write"


def test_going_back_to_the_same_objects_after_a_fork_is_seen(settled):
    context, history = settled
    fork = [{"role": "user", "content": "Another task."}, *history[1:]]

    for given in (fork, fork, fork, history):
        context.prepare(given)

    assert context.history()[0] == history[0]
