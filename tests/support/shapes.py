"""A short exchange for every shape of message that the providers' SDKs allow.

Each is listed under what ctxfold must do with it. A text such as `fact 12` is one that must be
either in the request or found and recalled.
"""

import base64
import itertools

from support.dialects import IMAGE_URL, PIXEL

_NUMBERS = itertools.count(1000)
PNG = base64.b64decode(PIXEL)


def fact():
    return f"fact {next(_NUMBERS)}"


def typed(type, **fields):
    return {"type": type, **fields}


def text(kind="text"):
    return typed(kind, text=fact())


def user(*content):
    return {"role": "user", "content": list(content)}


def assistant(*content):
    return {"role": "assistant", "content": list(content)}


def _anthropic():
    def use(id="a", **fields):
        return typed("tool_use", id=id, name="read", input={"path": fact()}, **fields)

    def result(*content, id="a", **fields):
        return typed("tool_result", tool_use_id=id, content=list(content) or fact(), **fields)

    def step(*before, holding=()):
        return [assistant(*before, use()), user(result(*holding))]

    def asks(name):
        return typed("server_tool_use", id="s", name=name, input={"query": fact()})

    def answers(name, content):
        return typed(f"{name}_tool_result", tool_use_id="s", content=content)

    def server(name, content):
        return step(asks(name), answers(name, content))

    def ran(name):
        return typed(f"{name}_result", stdout=fact(), stderr=fact(), return_code=0, content=[])

    def system(*content, **fields):
        return [*step(), {"role": "system", "content": list(content), **fields}, *step()]

    image = typed("image", source=typed("base64", media_type="image/png", data=PIXEL))
    plain = typed("document", source=typed("text", media_type="text/plain", data=fact()))
    chunks = typed("document", source=typed("content", content=[text(), image]), title=fact())
    hit = typed("web_search_result", url="https://a.test/", title=fact(), encrypted_content="x")
    cited = typed("web_search_result_location", url=hit["url"], cited_text="c", encrypted_index="i")
    caller = {"caller": typed("code_execution_20260120", tool_id="s")}
    tab = {"tab_id": "1", "title": fact(), "url": "https://a.test/"}
    tool, named = typed("tool_reference", tool_name="t"), typed("tool_reference", name="t")
    models = {"from": {"model": "a"}, "to": {"model": "b"}}
    viewed = typed("text_editor_code_execution_view_result", content=fact(), file_type="text")
    folds = {
        "thinking": step(typed("thinking", thinking=fact(), signature="s"), text()),
        "redacted": step(typed("redacted_thinking", data="x"), typed("fallback", **models)),
        "media": step(holding=[text(), image, plain, chunks]),
        "search result": step(
            holding=[typed("search_result", source="kb", title=fact(), content=[text()])]
        ),
        "browser": step(holding=[typed("browser_state", tabs=[tab])]),
        "web search": server("web_search", [hit]),
        "web fetch": server("web_fetch", typed("web_fetch_result", url="u", content=plain)),
        "advisor": server("advisor", typed("advisor_result", text=fact())),
        "code": server("code_execution", ran("code_execution")),
        "bash": server("bash_code_execution", ran("bash_code_execution")),
        "editor": server("text_editor_code_execution", viewed),
        "mcp": step(
            typed("mcp_tool_use", id="m", name="n", server_name="kb", input={"q": fact()}),
            typed("mcp_tool_result", tool_use_id="m", content=[text()]),
        ),
    }
    together = {
        "deferred": step(asks("web_search")) + step(answers("web_search", [hit])),
        "program": [
            *(assistant(asks("code_execution"), use(**caller)), user(result())),
            *(assistant(use(**caller)), user(result())) * 7,
            *step(answers("code_execution", ran("code_execution"))),
        ],
        "running": [
            *(assistant(use("job")), user(result(id="job", status="running"))),
            *(assistant(use()), user(result(), result(id="job", status="completed"))),
        ],
    }
    found = typed("tool_search_tool_search_result", tool_references=[tool])
    stays = {
        "tool reference": step(holding=[tool]),
        "tool search": step(asks("tool_search_tool_regex"), answers("tool_search", found)),
        "compaction": step(typed("compaction", content=fact())),
        "listing": step(typed("mcp_tool_listing", mcp_server_name="kb", tools=[])),
        "upload": [user(typed("container_upload", file_id="f"))],
        "unfinished job": [assistant(use("job")), user(result(id="job", status="running"))],
    }
    stays_in_part = {
        "system": system(text()),
        "turn-scoped": system(text(), clear_at="next_user_message"),
        "tool changes": system(
            typed("tool_addition", tool=named), typed("tool_removal", tool=named)
        ),
        "attachments": [assistant(text()), user(text(), image, plain)],
        "citation": [
            *server("web_search", [hit]),
            *step(text() | {"citations": [cited | {"title": None}]}),
        ],
    }
    return folds, together, stays, stays_in_part


def _responses():
    def call(kind, **fields):
        return typed(kind, id=f"{kind}_1", call_id="c", status="completed", **fields)

    def pair(kind, made, **output):
        return [call(kind, **made), call(f"{kind}_output", **output)]

    def function(**fields):
        return call("function_call", name="read", arguments=f'"{fact()}"', **fields)

    def output(**fields):
        return typed("function_call_output", call_id="c", output=fact()) | fields

    def hosted(kind, **fields):
        return [typed(kind, id=f"{kind}_1", status="completed", **fields)]

    def video(execution):
        where = {"execution": execution, "file_id": "f"}
        span = {"start_seconds": 0, "end_seconds": 1, "modalities": ["frames"]}
        frames = {"frames": [{"image_url": IMAGE_URL, "timestamp_seconds": 0}]}
        return [
            *pair("video_metadata_call", where, output=fact(), execution=execution),
            *pair("video_read_call", where | span, output=frames, execution=execution),
        ]

    def search(execution):
        tool = typed("function", name="t", description=fact(), parameters={}, strict=False)
        return [
            call("tool_search_call", execution=execution, arguments={"query": fact()}),
            call("tool_search_output", execution=execution, tools=[tool]),
        ]

    image = typed("input_image", image_url=IMAGE_URL, detail="auto")
    notes = base64.b64encode(fact().encode()).decode()
    file = typed("input_file", filename="a.txt", file_data=f"data:text/plain;base64,{notes}")
    audio = typed("input_audio", file_id="f")
    thought = typed("reasoning", id="rs_1", summary=[text("summary_text")], encrypted_content="x")
    said = [text("output_text") | {"annotations": []}, typed("refusal", refusal=fact())]
    mcp = {"server_label": "kb", "name": "lookup", "arguments": f'"{fact()}"'}
    ran = {"stdout": fact(), "stderr": fact(), "outcome": typed("exit", exit_code=1)}
    screen = {"action": typed("screenshot"), "pending_safety_checks": []}
    custom = pair("custom_tool_call", {"name": "exec", "input": fact()}, output=fact())
    caller = {"caller": typed("program", caller_id="p")}
    folds = {
        "reply": [thought, *hosted("message", role="assistant", content=said)],
        "media": [function(), output(output=[text("input_text"), image, file, audio])],
        "custom": custom,
        "computer": pair(
            "computer_call", screen, output=typed("computer_screenshot", image_url=IMAGE_URL)
        ),
        "shell": pair("shell_call", {"action": {"commands": [fact()]}}, output=[ran]),
        "local shell": pair(
            "local_shell_call", {"action": typed("exec", command=[fact()], env={})}, output=fact()
        ),
        "patch": pair(
            "apply_patch_call", {"operation": typed("delete_file", path=fact())}, output=fact()
        ),
        "client video": video("client"),
        "unasked": [typed("function_call_output", name="monitor", output=fact())],
        "file search": hosted("file_search_call", queries=[fact()], results=[{"text": fact()}]),
        "web search": hosted("web_search_call", action=typed("search", query=fact())),
        "interpreter": hosted(
            "code_interpreter_call",
            code=fact(),
            container_id="k",
            outputs=[typed("logs", logs=fact())],
        ),
        "drawing": hosted("image_generation_call", result=PIXEL, revised_prompt=fact()),
        "mcp": hosted("mcp_call", output=fact(), **mcp),
        "time": hosted("current_time_reminder", current_time=fact()),
    }
    together = {
        "approval": [
            thought,
            typed("mcp_approval_request", id="r", **mcp),
            typed("mcp_approval_response", approval_request_id="r", approve=True, reason=fact()),
            *hosted("mcp_call", approval_request_id="r", output=fact(), **mcp),
        ],
        "refusal": [
            typed("mcp_approval_request", id="r", **mcp),
            typed("mcp_approval_response", approval_request_id="r", approve=False),
        ],
        "program": [
            typed("program", id="prog_1", call_id="p", code=fact(), fingerprint="f"),
            *(item for _ in range(8) for item in (function(**caller), output(**caller))),
            call("program_output", result=fact()) | {"call_id": "p"},
        ],
        "async": [
            function(**{"async": True}) | {"call_id": "job"},
            *(function(), output(), function(), output()),
            output(call_id="job"),
        ],
        "second output": [*custom, function() | {"call_id": "d"}, output(call_id="d"), custom[1]],
        "clock": pair("clock_call", {}, output=fact()),
        "server video": video("server"),
        "agents": pair(
            "multi_agent_call",
            {"action": "spawn_agent", "arguments": fact()},
            action="spawn_agent",
            output=[text("output_text")],
        ),
    }
    sealed = [text("input_text"), typed("encrypted_content", encrypted_content="x")]
    clip = typed("input_video_reference", execution="server", file_id="f")
    stays = {
        "client tool search": search("client"),
        "server tool search": search("server"),
        "tools": [typed("additional_tools", role="developer", tools=[])],
        "setting": [typed("configuration_update", reasoning={"effort": "high"})],
        "deadline": [typed("reasoning_deadline", id="d", deadline="24h", reason="activated")],
        "compaction": [typed("compaction", encrypted_content="x")],
        "listing": [typed("mcp_list_tools", id="l", server_label="kb", tools=[])],
        "reference": [typed("item_reference", id="fc_9"), output(call_id="elsewhere")],
        "bare reference": [thought, {"id": "msg_9"}],
        "task": [typed("agent_message", author="/a", recipient="/a/b", content=sealed)],
        "video": [typed("message", role="user", content=[clip])],
        "developer": [{"role": "developer", "content": fact()}],
        "unfinished job": [function(**{"async": True}) | {"call_id": "job"}],
    }
    return folds, together, stays, {}


def _chat():
    def step(call, content=None, **fields):
        reply = {"role": "assistant", "content": content, "tool_calls": [call], **fields}
        return [reply, {"role": "tool", "tool_call_id": "a", "content": [text()]}]

    function = {"name": "read", "arguments": f'"{fact()}"'}
    call = typed("function", id="a", function=function)
    files = [
        typed("image_url", image_url={"url": IMAGE_URL}),
        typed("input_audio", input_audio={"data": "AAAA", "format": "wav"}),
        typed("file", file={"file_id": "f"}),
    ]
    folds = {
        "parts": step(call, [text(), typed("refusal", refusal=fact())]),
        "fields": step(call, refusal=fact(), audio={"id": "audio_1"}),
        "custom": step(typed("custom", id="a", custom={"name": "exec", "input": fact()})),
        "function": [
            {"role": "assistant", "function_call": function},
            {"role": "function", "name": "read", "content": fact()},
        ],
    }
    stays = {
        "attachments": [user(text(), *files)],
        "instructions": [{"role": role, "content": fact()} for role in ("system", "developer")],
    }
    return folds, {}, stays, {}


def _gemini():
    def step(*before, **answer):
        call = {"function_call": {"name": "read", "args": {"path": fact()}}}
        answer = {"name": "read", "response": {"output": fact()}} | answer
        return [
            {"role": "model", "parts": [*before, call | {"thought_signature": b"signed"}]},
            {"role": "user", "parts": [{"function_response": answer}]},
        ]

    image = {"inline_data": {"mime_type": "image/png", "data": PNG}}
    about = {f"{kind}_metadata": {} for kind in "audio document image spreadsheet video".split()}
    about |= {"media_resolution": {}, "media_processing": "STATIC", "part_metadata": {}}
    file = {"file_data": {"mime_type": "video/mp4", "file_uri": "gs://a/b"}} | about
    folds = {
        "thought": step({"text": fact(), "thought": True}, {"text": fact(), "speech_metadata": {}}),
        "structured": step(response={"rows": [fact(), {"inner": fact()}]}, parts=[image]),
        "code": step(
            {"executable_code": {"code": fact(), "language": "PYTHON"}},
            {"code_execution_result": {"output": fact(), "outcome": "OUTCOME_OK"}},
        ),
        "server tool": step(
            {"tool_call": {"id": "s", "args": {"query": fact()}}},
            {"tool_response": {"id": "s", "response": {"found": fact()}}},
        ),
        "spoken": step(image, {"audio_transcription": {"text": fact()}}),
    }
    stays = {"attachments": [{"role": "user", "parts": [{"text": fact()}, image, file]}]}
    return folds, {}, stays, {}


def _converse():
    def step(*before, holding=(), beside=()):
        use = {"toolUse": {"toolUseId": "a", "name": "read", "input": {"path": fact()}}}
        result = {"toolResult": {"toolUseId": "a", "content": [{"text": fact()}, *holding]}}
        return [assistant(*before, use), user(result, *beside)]

    def file(kind, format, **fields):
        return {kind: {"format": format, "source": {"bytes": PNG}} | fields}

    hit = {"searchResult": {"source": "kb", "title": fact(), "content": [{"text": fact()}]}}
    cited = {"content": [{"text": fact()}], "citations": [{"sourceContent": [{"text": fact()}]}]}
    files = [
        file("image", "png"),
        file("video", "mp4"),
        file("document", "txt", name="a", source={"bytes": fact().encode()}),
        file("document", "txt", name="b", source={"text": fact()}),
    ]
    served = {"toolUseId": "s", "name": "search", "input": {"q": fact()}, "type": "server_tool_use"}
    change = {"tool": {"name": "t"}}
    folds = {
        "thinking": step(
            {"reasoningContent": {"reasoningText": {"text": fact(), "signature": "s"}}}
        ),
        "media": step(holding=[*files, hit, {"json": {"row": fact()}}]),
        "citations": step({"citationsContent": cited}),
        "server tool": step(
            {"toolUse": served}, {"toolResult": {"toolUseId": "s", "content": [{"text": fact()}]}}
        ),
        "mark": step(beside=[{"cachePoint": {"type": "default"}}]),
    }
    guarded = {"guardContent": {"text": {"text": fact()}}}
    stays_in_part = {
        "attachments": step(beside=[guarded, file("audio", "wav"), hit]),
        "tool changes": [
            *step(),
            {"role": "system", "content": [{"toolAddition": change}, {"toolRemoval": change}]},
            *step(),
        ],
    }
    return folds, {}, {}, stays_in_part


FATES = ("folds", "folds as one", "stays", "stays in part")
SHAPES = {
    (format, name): (fate, messages)
    for format, make in {
        "anthropic": _anthropic,
        "responses": _responses,
        "openai": _chat,
        "gemini": _gemini,
        "bedrock": _converse,
    }.items()
    for fate, shapes in zip(FATES, make(), strict=True)
    for name, messages in shapes.items()
}
