"""How the cost of `Context.prepare` grows with the number of parallel calls in one step.

Each figure is the least CPU time of three runs, in a new in-memory session, for the request that
brings the step and all its results. Four times the calls should cost about four times as much.
"""

import json

from timing import cpu

from ctxfold import Context, Profile

SIZES = (500, 2_000)
OUTPUTS = {
    "short": lambda n: f"File {n} has {n * 7} rows.",
    "all the same": lambda n: "".join(f"row {row}: parsed without warnings\n" for row in range(20)),
    "too long to fit": lambda n: "".join(f"{n}.{row}: {n * row} crates\n" for row in range(60)),
}


def step(format, count, output):
    calls = [(f"call{n}", {"path": f"file{n}.txt"}, output(n)) for n in range(count)]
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


def milliseconds(format, count, output):
    parts = {"gemini": {"parts": [{"text": "Go."}]}, "bedrock": {"content": [{"text": "Go."}]}}
    history = [{"role": "user", **parts.get(format, {"content": "Go."})}]
    with Context(":memory:", model=Profile(window=250 * count), format=format) as context:
        context.prepare(history)
        history += step(format, count, output)
        return cpu(context.prepare, history)


if __name__ == "__main__":
    print(f"| Results | Format | {SIZES[0]} calls, ms | {SIZES[1]:,} calls, ms | Ratio |")
    print("|---|---|---|---|---|")
    for name, output in OUTPUTS.items():
        for format in ("openai", "anthropic", "responses", "gemini", "bedrock"):
            few, many = (min(milliseconds(format, n, output) for _ in range(3)) for n in SIZES)
            print(f"| {name} | {format} | {few:.0f} | {many:.0f} | {many / few:.1f} |")
