"""One short run, written as each agent would log it."""

import json

from ctxfold.formats import FORMATS

TASK = "修复 the build."
THOUGHT = "Look first."
PLAN = "I'll read both."
FILES = {"c1": ("a.py", "print('a')\u2028"), "c2": ("b.py", "No such file")}
DONE = "Done."
START_MS = 1_772_442_000_000


def iso(second):
    return f"2026-03-02T09:00:{second:02}.000Z"


def arguments(call_id):
    return json.dumps({"path": FILES[call_id][0]})


def jsonl(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records).encode()


def plain(items):
    """Return what is compared of each message."""
    return [(m.role, m.text, m.reasoning, m.calls, m.call_id) for m in items]


def said_in(run):
    return plain(message for step in run.steps for message in step.messages)


def as_said(history):
    return plain(item for message in history for item in FORMATS["openai"].read(message))


def histories(run):
    """Return the texts of each request of a run."""
    history, found = [], []
    for step in run.steps:
        history = [*history[: step.kept], *step.inputs]
        found.append([message.text for message in history])
        history += [step.reply, *step.results]
    return found


def chat():
    calls = [
        {"id": id, "type": "function", "function": {"name": "read", "arguments": arguments(id)}}
        for id in FILES
    ]
    return [
        {"role": "user", "content": TASK},
        {"role": "assistant", "content": PLAN, "reasoning_content": THOUGHT, "tool_calls": calls},
        *({"role": "tool", "tool_call_id": id, "content": text} for id, (_, text) in FILES.items()),
        {"role": "assistant", "content": DONE},
    ]


def text(said, kind="text"):
    return {"type": kind, "text": said}


def tool_use(id):
    return {"type": "tool_use", "id": id, "name": "read", "input": {"path": FILES[id][0]}}


def tool_result(id):
    return {"type": "tool_result", "tool_use_id": id, "content": [text(FILES[id][1])]}


def anthropic():
    search = [
        {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {}},
        {"type": "web_search_tool_result", "tool_use_id": "s1", "content": []},
    ]
    thinking = {"type": "thinking", "thinking": THOUGHT, "signature": "x"}
    return [
        {"role": "user", "content": [text(TASK)]},
        {"role": "assistant", "content": [thinking, *search, text(PLAN), *map(tool_use, FILES)]},
        {"role": "user", "content": [tool_result(id) for id in FILES]},
        {"role": "assistant", "content": DONE},
    ]


def responses():
    def said(role, words, kind):
        return {"type": "message", "role": role, "content": [text(words, kind)]}

    return [
        said("user", TASK, "input_text"),
        {"type": "reasoning", "summary": [text(THOUGHT, "summary_text")], "content": None},
        {"type": "web_search_call", "status": "completed", "action": {"type": "search"}},
        said("assistant", PLAN, "output_text"),
        {"type": "function_call", "call_id": "c1", "name": "read", "arguments": arguments("c1")},
        {"type": "custom_tool_call", "call_id": "c2", "name": "read", "input": arguments("c2")},
        {"type": "function_call_output", "call_id": "c1", "output": FILES["c1"][1]},
        {"type": "custom_tool_call_output", "call_id": "c2", "output": FILES["c2"][1]},
        said("assistant", DONE, "output_text"),
    ]


def gemini():
    calls = [
        {"functionCall": {"name": "read", "id": id, "args": {"path": FILES[id][0]}}} for id in FILES
    ]
    answers = [{"name": "read", "id": id, "response": {"output": FILES[id][1]}} for id in FILES]
    return [
        {"role": "user", "parts": [{"text": TASK}]},
        {"role": "model", "parts": [{"text": THOUGHT, "thought": True}, {"text": PLAN}, *calls]},
        {"role": "user", "parts": [{"functionResponse": answer} for answer in answers]},
        {"role": "model", "parts": [{"text": DONE}]},
    ]


def bedrock():
    calls = [
        {"toolUse": {"toolUseId": id, "name": "read", "input": {"path": FILES[id][0]}}}
        for id in FILES
    ]
    answers = [{"toolUseId": id, "content": [{"text": FILES[id][1]}]} for id in FILES]
    thought = {"reasoningContent": {"reasoningText": {"text": THOUGHT}}}
    return [
        {"role": "user", "content": [{"text": TASK}]},
        {"role": "assistant", "content": [thought, {"text": PLAN}, *calls]},
        {"role": "user", "content": [{"toolResult": answer} for answer in answers]},
        {"role": "assistant", "content": [{"text": DONE}]},
    ]


def token_count(prompt, cached=0, output=40):
    last = {"input_tokens": prompt, "cached_input_tokens": cached, "output_tokens": output}
    return {"type": "token_count", "info": {"last_token_usage": last}}


def early_codex():
    header = {"id": "s", "timestamp": iso(0), "instructions": None}
    return [header, *(r for item in responses() for r in ({"record_type": "state"}, item))]


def codex():
    usage = token_count(9_000)
    *first_step, last = [("response_item", item) for item in responses()]
    records = [
        ("session_meta", {"id": "s"}),
        ("turn_context", {"model": "gpt-test"}),
        *first_step,
        ("event_msg", usage),
        ("event_msg", usage),
        last,
    ]
    return [
        {"timestamp": iso(second), "type": kind, "payload": payload}
        for second, (kind, payload) in enumerate(records)
    ]


def claude_code():
    def user(content, **flags):
        return {"type": "user", "message": {"role": "user", "content": content}, **flags}

    def assistant(id, block, model="claude-test", **flags):
        usage = {"input_tokens": 1_000, "cache_read_input_tokens": 8_000}
        message = {"id": id, "role": "assistant", "model": model, "content": [block]}
        return {"type": "assistant", "message": {**message, "usage": usage}, **flags}

    records = [
        {"type": "file-history-snapshot", "snapshot": {}},
        user(TASK),
        assistant("m1", {"type": "thinking", "thinking": THOUGHT}),
        assistant("m1", text(PLAN)),
        assistant("m1", tool_use("c1")),
        user([tool_result("c1")]),
        assistant("m1", tool_use("c2")),
        user([tool_result("c2")]),
        {"type": "system", "subtype": "turn_duration"},
        assistant("m2", text("No response requested."), model="<synthetic>"),
        assistant("m3", text(DONE)),
    ]
    records = [r | {"uuid": f"u{n}", "timestamp": iso(n)} for n, r in enumerate(records)]
    return [*records, records[4], records[5]]


def dsh(version=4):
    def message(content, **fields):
        body = {"content": content, **fields}
        return {"message": body} if version else body

    def result(id, said):
        if version == 3:
            wrapped = {"type": "tool-result", "toolCallId": id, "content": [text(said)]}
            return message([wrapped], role="user")
        return message([text(said)], **{"toolCallId" if version else "callId": id})

    calls = [
        {"type": "tool-call", "id": id, "name": "read", "arguments": arguments(id)} for id in FILES
    ]
    header = {"config": {"model": "deepseek-test"}, "tools": [{"name": "read", "parameters": {}}]}
    first = message([text(THOUGHT, "reasoning"), text(PLAN), *calls])
    replace = {"op": "replace", "startSeq": 4, "endSeq": 4}
    events = [
        ("user/message", {"content": [text(TASK)], "source": {"kind": "user"}}, "append"),
        ("request/header", {"header": header}, None),
        ("assistant/message", first | {"usage": {"inputTokens": 9_000}}, "append"),
        ("tool/call", {"callId": "c1", "name": "read"}, None),
        *(("tool/result", result(id, said), "append") for id, (_, said) in FILES.items()),
        ("tool/result", result("c1", "[masked]"), replace),
        ("assistant/message", message([text(DONE)]), "append"),
    ]
    return [{"type": "session", "version": version, "id": "s", "createdAt": START_MS}] + [
        {"type": kind, "seq": seq, "time": START_MS + seq * 1000, "data": data}
        | ({"surfaceOp": operation} if operation else {})
        for seq, (kind, data, operation) in enumerate(events)
    ]


def pi():
    usage = {"input": 1_000, "cacheRead": 8_000, "cacheWrite": 0, "output": 40}
    calls = [
        {**tool_use(id), "type": "toolCall", "arguments": {"path": FILES[id][0]}} for id in FILES
    ]
    first = [{"type": "thinking", "thinking": THOUGHT}, text(PLAN), *calls]
    messages = [
        {"role": "user", "content": TASK},
        {"role": "assistant", "content": first, "model": "pi-test", "usage": usage},
        *(
            {"role": "toolResult", "toolCallId": id, "content": [text(FILES[id][1])]}
            for id in FILES
        ),
        {"role": "bashExecution", "command": "ls", "output": "a.py", "excludeFromContext": True},
        {"role": "assistant", "content": [], "stopReason": "error"},
        {"role": "assistant", "content": [text(DONE)], "stopReason": "stop"},
    ]
    return [{"type": "session", "version": 3, "id": "s", "cwd": "project"}] + [
        {"type": "message", "id": f"e{n}", "parentId": f"e{n - 1}" if n else None}
        | {"timestamp": iso(n), "message": message}
        for n, message in enumerate(messages)
    ]


def opencode():
    """One export."""
    tokens = {
        "input": 1_000,
        "output": 30,
        "reasoning": 10,
        "total": 9_040,
        "cache": {"read": 8_000},
    }
    tools = [
        {"type": "tool", "tool": "read", "callID": id}
        | {"state": {"status": "completed", "input": {"path": path}, "output": output}}
        for id, (path, output) in FILES.items()
    ]
    finish = {"type": "step-finish", "tokens": tokens}
    first = [{"type": "step-start"}, text(THOUGHT, "reasoning"), text(PLAN), *tools, finish]
    said = [("user", [text(TASK)]), ("assistant", first), ("assistant", [text(DONE)])]
    messages = [
        {
            "info": {"id": f"msg_{n}", "role": role, "modelID": "opencode-test"}
            | {"time": {"created": START_MS + n * 1000}},
            "parts": parts,
        }
        for n, (role, parts) in enumerate(said)
    ]
    return [{"info": {"id": "ses_1"}, "messages": messages}]


def cline():
    """One history, whose results are in blocks of their own."""
    history = anthropic()
    history[1] |= {"modelInfo": {"modelId": "cline-test"}, "ts": START_MS + 3_000}
    history[1] |= {"metrics": {"tokens": {"prompt": 9_000, "completion": 40, "cached": 0}}}
    history[0]["ts"], history[2]["ts"] = START_MS, START_MS + 4_000
    return [history]


LOGS = {
    "chat": ("messages", chat),
    "anthropic": ("messages", anthropic),
    "responses": ("messages", responses),
    "gemini": ("messages", gemini),
    "bedrock": ("messages", bedrock),
    "codex": ("codex", codex),
    "early-codex": ("codex", early_codex),
    "claude-code": ("claude-code", claude_code),
    "pi": ("pi", pi),
    "opencode": ("opencode", opencode),
    "cline": ("cline", cline),
    "dsh-4": ("dsh", dsh),
    "dsh-3": ("dsh", lambda: dsh(3)),
    "dsh-0": ("dsh", lambda: dsh(0)),
}
