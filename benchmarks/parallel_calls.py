"""How the cost of `Context.prepare` grows with the number of parallel calls in one step.

Each figure is the least CPU time of five runs, in a new in-memory session, for the request that
brings the step and all its results. Four times the calls should cost about four times as much.
"""

import json
import time

from ctxfold import Context, Profile

SIZES = (500, 2_000)


def step(format, count):
    calls = [
        (f"call{n}", {"path": f"file{n}.txt"}, f"File {n} has {n * 7} rows.") for n in range(count)
    ]
    if format == "responses":
        made = [
            {"type": "function_call", "call_id": i, "name": "read", "arguments": json.dumps(a)}
            for i, a, _ in calls
        ]
        return made + [
            {"type": "function_call_output", "call_id": i, "output": t} for i, _, t in calls
        ]
    if format == "openai":
        made = [
            {"id": i, "function": {"name": "read", "arguments": json.dumps(a)}} for i, a, _ in calls
        ]
        results = [{"role": "tool", "tool_call_id": i, "content": t} for i, _, t in calls]
        return [{"role": "assistant", "tool_calls": made}, *results]
    if format == "gemini":
        made = [{"function_call": {"name": "read", "args": a}} for _, a, _ in calls]
        results = [
            {"function_response": {"name": "read", "response": {"output": t}}} for *_, t in calls
        ]
        return [{"role": "model", "parts": made}, {"role": "user", "parts": results}]
    if format == "bedrock":
        made = [{"toolUse": {"toolUseId": i, "name": "read", "input": a}} for i, a, _ in calls]
        results = [{"toolResult": {"toolUseId": i, "content": [{"text": t}]}} for i, _, t in calls]
    else:
        made = [{"type": "tool_use", "id": i, "name": "read", "input": a} for i, a, _ in calls]
        results = [{"type": "tool_result", "tool_use_id": i, "content": t} for i, _, t in calls]
    return [{"role": "assistant", "content": made}, {"role": "user", "content": results}]


def milliseconds(format, count):
    parts = {"gemini": {"parts": [{"text": "Go."}]}, "bedrock": {"content": [{"text": "Go."}]}}
    history = [{"role": "user", **parts.get(format, {"content": "Go."})}]
    with Context(":memory:", model=Profile(window=1_000_000), format=format) as context:
        context.prepare(history)
        history += step(format, count)
        start = time.process_time()
        context.prepare(history)
        return (time.process_time() - start) * 1_000


if __name__ == "__main__":
    print(f"| Format | {SIZES[0]} calls, ms | {SIZES[1]:,} calls, ms | Ratio |\n|---|---|---|---|")
    for format in ("openai", "anthropic", "responses", "gemini", "bedrock"):
        few, many = (min(milliseconds(format, size) for _ in range(5)) for size in SIZES)
        print(f"| {format} | {few:.0f} | {many:.0f} | {many / few:.1f} |")
