"""Plays recorded runs through the real dsh in a small window, and checks the promises.

    python benchmarks/dsh_recorded.py FOLDER [--runs 3] [--window 64000]

FOLDER holds lists of OpenAI chat messages as *.json or *.json.gz; the longest are played.
A scripted model repeats the recorded replies, and a test tool returns the recorded results.
That proves protocol, never quality. Needs the `dev` extra.
"""

import argparse
import gzip
import json
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.dsh import Dsh, call, is_summary_request

from ctxfold.scripted import Reply


def load(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
        return json.load(file)


def turns(dsh, messages):
    """Return each prompt with the replies that follow it."""
    results = {m["tool_call_id"]: m for m in messages if m["role"] == "tool"}
    found = []
    for message in messages:
        text = message.get("content") or ""
        turn_is_over = not found or (found[-1][1] and not found[-1][1][-1].calls)
        if message["role"] == "user" or (message["role"] == "assistant" and turn_is_over):
            found.append((text if message["role"] == "user" else "Go on.", []))
        if message["role"] == "assistant":
            calls = [
                dsh.emit_call(
                    results.get(made["id"], {}).get("content") or "",
                    arguments={"tool": made["function"]["name"], "input": arguments_of(made)},
                )
                for made in message.get("tool_calls") or ()
            ]
            thinking = message.get("reasoning_content") or ""
            found[-1][1].append(
                Reply(text=text or "." * (not calls), thinking=thinking, calls=calls)
            )
    return found


def arguments_of(made):
    try:
        return json.loads(made["function"]["arguments"])
    except ValueError:
        return made["function"]["arguments"]


def logged_results(events):
    """Return each result of the test tool as the host first had it, from the raw log."""
    originals = {
        e["data"]["callId"]: e["data"]["text"] for e in events if e["type"].endswith("/original")
    }
    messages = (
        e["data"]["message"]
        for e in events
        if e["type"] == "tool/result" and e["surfaceOp"] == "append"
    )
    return {
        m["toolCallId"]: originals.get(m["toolCallId"], "".join(b["text"] for b in m["content"]))
        for m in messages
    }


def recall_all(dsh, session, refs):
    """Have the model recall each ref, page by page, and return what reached it."""
    texts = dict.fromkeys(refs, "")
    waiting = list(refs)

    def read_page(request):
        page = request.results[-1].text
        body, marker, footer = page.rpartition("\n[ctxfold: ")
        more = marker and f"recall {waiting[0]} with offset" in footer
        texts[waiting[0]] += body if more else page
        if not more:
            waiting.pop(0)
        if not waiting:
            return Reply(text="done")
        dsh.queue.append(read_page)
        return call("recall", ref=waiting[0], offset=len(texts[waiting[0]]))

    if refs:
        session.run("Recall everything.", call("recall", ref=refs[0]), read_page)
    return texts


def play(messages, window, folder):
    dsh = Dsh(folder)
    dsh.model.window = window
    probe = {"meter": False}
    with dsh.model:
        with dsh.host(window=window, probe=probe) as session:
            ends = [
                session.run(prompt, *replies).finish_reason
                for prompt, replies in turns(dsh, messages)
            ]
        requests, surface = list(dsh.model.requests), dsh.mirror().surface
        expected = logged_results(dsh.events())
        hidden = [
            i
            for i in surface.transcript
            if i.answers and i.text and surface.shown(i.number) is not i
        ]
        with dsh.host(window=window, probe=probe) as session:
            recalled = recall_all(dsh, session.resume(), [item.ref for item in hidden])
        dsh.verify()
    return {
        "finished": all(end == "completed" for end in ends),
        "requests": len(requests),
        "summaries": sum(map(is_summary_request, requests)),
        "peak_tokens": max(request.prompt_tokens for request in requests),
        "refused": sum(request.status != 200 for request in requests),
        "hidden_results": len(hidden),
        "recalled_exactly": sum(recalled[item.ref] == expected[item.call_id] for item in hidden),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--window", type=int, default=64_000)
    options = parser.parse_args()
    runs = {path.name: load(path) for path in options.folder.glob("*.json*")}
    if not runs:
        parser.error(f"{options.folder} holds no *.json or *.json.gz")
    passed = True
    for name in sorted(runs, key=lambda name: -len(json.dumps(runs[name])))[: options.runs]:
        with tempfile.TemporaryDirectory() as folder:
            # `play` raises if a request was refused for pairing, or if the log does not reload.
            figures = play(runs[name], options.window, Path(folder))
        print(name, json.dumps(figures), flush=True)
        passed &= figures["finished"] and figures["hidden_results"] == figures["recalled_exactly"]
    sys.exit(not passed)


if __name__ == "__main__":
    main()
