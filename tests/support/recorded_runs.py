"""Small recorded runs, made step by step."""

import json

from ctxfold.core.items import Call, Item
from ctxfold.replay.pricing import Pricing
from ctxfold.replay.replayer import ReplayOptions, replay
from ctxfold.replay.run import RecordedRun, RecordedStep

SECRET = "deploy_token_7f3a9c"


def step(number, output, *, argument="", **fields):
    call = Call(f"c{number}", "look", json.dumps({"at": argument}))
    inputs = [] if number else [Item("user", "Go.")]
    reply, result = Item("assistant", "", calls=(call,)), Item("result", output, call_id=call.id)
    return RecordedStep(**{"inputs": inputs, "reply": reply, "results": [result], **fields})


def noise(number, lines=40):
    return "\n".join(f"row {number} {line} of some output nobody needs" for line in range(lines))


def run_of(steps, **fields):
    return RecordedRun(name="r", source="test", steps=steps, **fields)


def long_run(last_argument):
    """The secret is shown once, thirty steps before the last."""
    steps = [step(0, f"key {SECRET}"), *(step(n, noise(n)) for n in range(1, 30))]
    return run_of([*steps, step(30, "ok", argument=last_argument)], system="Work.")


def replayed(run, *strategies, summary_tokens=200, **pricing):
    options = ReplayOptions(
        pricing=Pricing(**pricing), strategies=strategies, summary_tokens=summary_tokens
    )
    return replay(run, options, quotes=True)


def claude_log(run, *, session="s"):
    """Write a run as Claude Code would log it, with made-up counts."""
    lines = []
    for number, each in enumerate(run.steps):
        calls = [
            {"type": "tool_use", "id": c.id, "name": c.name, "input": c.parsed()}
            for c in each.reply.calls
        ]
        reply = {
            "id": f"{session}{number}",
            "model": each.model,
            "content": [{"type": "text", "text": each.reply.text}, *calls],
            "usage": {"input_tokens": 3_000 + 700 * number, "output_tokens": 60},
        }
        results = [
            {"type": "tool_result", "tool_use_id": r.call_id, "content": r.text}
            for r in each.results
        ]
        said = [("user", {"content": message.text}) for message in each.inputs]
        said += [("assistant", reply), *(("user", {"content": [result]}) for result in results)]
        lines += [
            {"type": role, "timestamp": each.time, "message": {"role": role, **m}}
            for role, m in said
        ]
    return lines
