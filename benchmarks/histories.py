"""Generated agent histories, in each provider's format."""

import json
import math
import random
import sysconfig
from functools import cache
from pathlib import Path


@cache
def corpus():
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    return "".join(path.read_text("ascii", "ignore") for path in files)


def generate(messages, seed=7):
    """Return about that many chat messages, ending on a tool result.

    Results are slices of the standard library, log-uniform from 200 B to 20 kB. One step in five
    has parallel calls, a tenth of the calls repeat a recent one, and the user speaks every
    25 steps.
    """
    rng, history, past, step = random.Random(seed), [], [], 0

    def text(size):
        start = rng.randrange(len(corpus()) - size)
        return corpus()[start : start + size]

    def exchange():
        if past and rng.random() < 0.1:
            return rng.choice(past[-30:])
        name = rng.choice(("read", "read", "bash", "grep", "edit"))
        arguments = {"path": f"src/mod_{rng.randrange(messages)}.py"}
        if name == "edit":
            arguments["new"] = text(600)
        size = int(math.exp(rng.uniform(math.log(200), math.log(20_000))))
        past.append(({"name": name, "arguments": json.dumps(arguments)}, text(size)))
        return past[-1]

    while len(history) < messages:
        if step % 25 == 0:
            history.append({"role": "user", "content": text(300)})
        count = rng.choice((2, 3)) if rng.random() < 0.2 else 1
        made = {f"call_{step}_{index}": exchange() for index in range(count)}
        calls = [
            {"id": key, "type": "function", "function": dict(f)} for key, (f, _) in made.items()
        ]
        history.append(
            {"role": "assistant", "content": text(rng.randrange(40, 400)), "tool_calls": calls}
        )
        history += [
            {"role": "tool", "tool_call_id": key, "content": out} for key, (_, out) in made.items()
        ]
        step += 1
    return history


def as_responses(message):
    text = message.get("content") or ""
    if message["role"] == "tool":
        return [
            {"type": "function_call_output", "call_id": message["tool_call_id"], "output": text}
        ]
    calls = message.get("tool_calls") or ()
    made = [{"type": "function_call", "call_id": call["id"], **call["function"]} for call in calls]
    return [{"role": message["role"], "content": text}, *made]


def as_anthropic(message):
    text = message.get("content") or "."
    if message["role"] == "tool":
        block = {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": text}
        return [{"role": "user", "content": [block]}]
    calls = [
        {
            "type": "tool_use",
            "id": c["id"],
            "name": c["function"]["name"],
            "input": json.loads(c["function"]["arguments"]),
        }
        for c in message.get("tool_calls") or ()
    ]
    return [{"role": message["role"], "content": [{"type": "text", "text": text}, *calls]}]


def arrivals(history, format):
    """Return the native messages that are new at each request."""
    convert = {"openai": lambda m: [m], "responses": as_responses, "anthropic": as_anthropic}[
        format
    ]
    batches = [[]]
    for message in history:
        if message["role"] == "assistant":
            batches.append([])
        for native in convert(message):
            if format == "anthropic" and batches[-1] and batches[-1][-1]["role"] == native["role"]:
                batches[-1][-1]["content"] += native["content"]
            else:
                batches[-1].append(native)
    return batches
