"""Whatever a model or the shim sends, the answer is a refusal or a result, never a crash."""

import json
import random

import pytest
from support.agent import Agent

from ctxfold.hosts.dsh.server import ShimServer

ATOMS = [
    *(
        None,
        True,
        0,
        -1,
        2**70,
        1.5,
        float("inf"),
        "",
        " ",
        "\ud800",
        "\x00",
        "m",
        "m0",
        "m2",
        "m0004",
    ),
    *(
        "m0008",
        "m4-m2",
        "m2-m9",
        "m٣",
        "m" + "9" * 5_000,
        "b1",
        "b0",
        "n1",
        "[]",
        "{",
        "[" * 5_000,
        "²",
    ),
    *("write", "append", "read", "list", "search", "alpha", "İ", "(", "../x", [], {}),
]
KEYS = "topic content startRef endRef summary ref offset query action path text start".split()


def junk(rng, keys, depth=2):
    if not depth or rng.random() < 0.6:
        return rng.choice(ATOMS)
    if rng.random() < 0.4:
        return [junk(rng, keys, depth - 1) for _ in range(rng.randrange(5))]
    return {key: junk(rng, keys, depth - 1) for key in rng.sample(keys, rng.randrange(len(keys)))}


@pytest.mark.parametrize("strategy", ["auto", "reset"])
def test_tools_answer_any_arguments_with_text(strategy):
    rng, agent = (
        random.Random(1),
        Agent(strategy, retain_recent_steps=0, compress={"mode": "message"}),
    )
    agent.say("Go İ.")
    agent.work(6)
    for _ in range(1_500):
        arguments = {key: junk(rng, KEYS) for key in KEYS}
        if rng.random() < 0.5:
            arguments["content"] = [{key: rng.choice(ATOMS) for key in KEYS}]
        given = rng.choice([arguments, json.dumps(arguments), junk(rng, KEYS)])

        assert agent.context.run_tool(rng.choice(sorted(agent.context.tool_names)), given)

    assert agent.prepare().repairs == ()


def test_the_plugins_process_answers_any_line_and_stays_usable():
    rng, server = random.Random(2), ShimServer()
    keys = "type data seq time surfaceOp content role id source message messages line name".split()
    methods = "step failed guard arrived tool command compact resume forget nonsense".split()
    server.answer(b'{"id": 0, "method": "hello", "config": {}}')
    for number in range(1_500):
        events = [{"type": "user/message", **{key: junk(rng, keys) for key in keys[1:5]}}]
        message = {
            "id": number,
            "method": rng.choice(methods),
            "session": "s",
            "from": rng.choice([0, 1]),
        }
        message |= {"header": {}, "events": rng.choice([[], events]), "params": junk(rng, keys)}
        line = json.dumps(message).encode()
        whole = rng.random() < 0.8

        reply = json.loads(
            json.dumps(server.answer(line if whole else line[: rng.randrange(len(line))]))
        )

        assert reply["id"] == (number if whole else None)

    step = {"id": 1, "method": "step", "session": "s", "from": 0, "header": {}, "events": []}
    assert "result" in server.answer(
        json.dumps(step | {"params": {"messages": [], "step": 1}}).encode()
    )
