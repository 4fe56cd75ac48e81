"""What is particular to each agent's log: copies, subagents, compactions, branches and counts."""

import json
import sqlite3
from contextlib import closing

import pytest
from support import agent_logs as logs
from support.agent_logs import DONE, TASK, as_said, histories, iso, jsonl, said_in, text

from ctxfold import Usage
from ctxfold.core.errors import ContextError
from ctxfold.replay.readers import find_logs, read_runs

FIRST_STEP = [TASK, logs.PLAN, *(output for _, output in logs.FILES.values())]


def claude_line(role, said, uuid, parent=None, **fields):
    message = {"role": role, "content": said, **({"id": uuid} if role == "assistant" else {})}
    return {"type": role, "uuid": uuid, "parentUuid": parent, "message": message, **fields}


def test_lines_that_claude_code_copies_under_new_uuids_are_read_once(read):
    first = logs.claude_code()
    copies = [line | {"uuid": f"copy-{line['uuid']}"} for line in first]
    later = [
        claude_line("user", "More.", "x", "copy-u10"),
        claude_line("assistant", "Yes.", "y", "x"),
    ]

    [run] = read(jsonl([*first, *copies, *later]))

    assert histories(run)[2:] == [[*FIRST_STEP, DONE, "More."]]
    assert run.notices == []


def test_a_result_that_is_logged_before_its_call_is_paired(read):
    lines = logs.claude_code()
    lines[4], lines[5] = lines[5], lines[4]

    [run] = read(jsonl(lines))

    assert ([result.call_id for result in run.steps[0].results], run.notices) == (["c2", "c1"], [])


def test_each_subagent_of_claude_code_is_a_run(read):
    side = [
        claude_line("user", "Find a.", "a1", isSidechain=True),
        claude_line("user", "Find b.", "b1", isSidechain=True),
        claude_line("assistant", "Found b.", "b2", "b1", isSidechain=True),
        claude_line("assistant", "Found a.", "a2", "a1", isSidechain=True),
    ]
    main = logs.claude_code()

    runs = read(jsonl([*main[:5], *side, *main[5:]]))
    [alone] = read(jsonl(line | {"isSidechain": True, "agentId": "x"} for line in main))

    assert said_in(runs[0]) == said_in(alone) == as_said(logs.chat())
    assert [[said[1] for said in said_in(run)] for run in runs[1:]] == [
        ["Find a.", "Found a."],
        ["Find b.", "Found b."],
    ]


def test_a_rewind_in_claude_code_drops_the_abandoned_steps(read):
    lines = [
        claude_line("user", "Go.", "1"),
        claude_line("assistant", "Gone.", "2", "1"),
        {"type": "system", "uuid": "hook", "parentUuid": "2"},
        claude_line("user", "Left.", "3", "hook"),
        claude_line("assistant", "Went left.", "4", "3"),
        claude_line("user", "Right.", "5", "hook"),
        claude_line("assistant", "Went right.", "6", "5"),
    ]

    assert histories(*read(jsonl(lines)))[-1] == ["Go.", "Gone.", "Right."]


def compacted_claude_code():
    lines = logs.claude_code()[:-2]
    return [*lines[:-1], claude_line("user", "Summary.", "s", isCompactSummary=True), lines[-1]]


def compacted_codex():
    *lines, last = logs.codex()
    summary = {"type": "message", "role": "user", "content": [text("Summary.", "input_text")]}
    payload = {"message": "Summary.", "replacement_history": [logs.responses()[0], summary]}
    return [*lines, {"type": "compacted", "payload": payload}, last]


def compacted_pi():
    *lines, last = logs.pi()
    entry = {"type": "compaction", "id": "c", "parentId": "e5", "firstKeptEntryId": "e1"}
    return [*lines, entry | {"summary": "Summary."}, last | {"parentId": "c"}]


def compacted_opencode():
    [export] = logs.opencode()
    export["messages"][2:2] = [
        {"info": {"role": "user"}, "parts": [{"type": "compaction"}]},
        {"info": {"role": "assistant", "summary": True}, "parts": [text("Summary.")]},
    ]
    return [export]


def compacted_dsh():
    *lines, last = logs.dsh()
    replace = {"op": "replace", "startSeq": 2, "endSeq": 5}
    summary = {"type": "user/message", "data": {"content": [text("Summary.")]}}
    return [*lines, summary | {"surfaceOp": replace}, last]


@pytest.mark.parametrize(
    ("log", "afterwards"),
    [
        (compacted_claude_code, ["Summary."]),
        (compacted_codex, [TASK, "Summary."]),
        (compacted_pi, ["Summary.", *FIRST_STEP[1:]]),
        (compacted_opencode, ["Summary."]),
        (compacted_dsh, [TASK, "Summary."]),
    ],
)
def test_an_agents_own_compaction_is_a_request_and_a_new_history(read, log, afterwards):
    [run] = read(jsonl(log()))
    [whole] = read(jsonl(log()), compactions=False)

    assert histories(run) == [[TASK], FIRST_STEP, afterwards]
    assert [step.reply.text for step in run.steps if step.is_compaction] == ["Summary."]
    assert said_in(whole) == as_said(logs.chat())


def codex_lines(order):
    """`u` is a prompt, `c` a call, `r` its result, and a digit a count of that many thousands."""
    lines, calls = [], 0
    for kind in order.replace(" ", ""):
        calls += kind == "c"
        call = {"call_id": f"c{calls}", "name": "run", "arguments": "{}"}
        payload = {
            "u": logs.responses()[0],
            "c": {"type": "function_call", **call},
            "r": {"type": "function_call_output", "call_id": f"c{calls}", "output": "ok"},
        }.get(kind) or logs.token_count(int(kind) * 1000)
        lines.append(
            {"type": "event_msg" if kind.isdigit() else "response_item", "payload": payload}
        )
    return jsonl(lines)


@pytest.mark.parametrize("order", ["u 1cr 2cr 3cr", "u c1r 1c2r 2c3r", "u cr1 cr2 cr33"])
def test_codexs_counts_go_to_their_requests_wherever_it_logs_them(read, order):
    [run] = read(codex_lines(order))

    assert [step.usage.prompt for step in run.steps] == [1000, 2000, 3000]


def test_calls_that_codex_runs_while_a_reply_streams_are_one_reply(read):
    [run] = read(codex_lines("u cr1 crcr2"))

    assert [len(step.results) for step in run.steps] == [1, 2]


def test_a_branch_in_pi_starts_from_its_parent(read):
    branch = [
        {"type": "branch_summary", "id": "b", "parentId": "e0", "summary": "Tried reading."},
        logs.pi()[-1] | {"id": "again", "parentId": "b"},
    ]

    assert histories(*read(jsonl([*logs.pi(), *branch])))[-1] == [TASK, "Tried reading."]


def test_a_reply_that_pi_aborted_is_billed_and_not_sent_again(read):
    lines = logs.pi()
    lines[-2]["message"] |= {
        "content": [text("Do")],
        "stopReason": "aborted",
        "usage": {"input": 9},
    }

    [run] = read(jsonl(lines))

    assert histories(run) == [[TASK], FIRST_STEP, FIRST_STEP]
    assert run.steps[1].usage == Usage(9)


def opencode_database(folder):
    with closing(sqlite3.connect(folder / "opencode.db")) as database, database:
        database.execute("CREATE TABLE message (id, session_id, time_created, data)")
        database.execute("CREATE TABLE part (id, message_id, session_id, data)")
        for message in reversed(logs.opencode()[0]["messages"]):
            info = message["info"]
            row = [info["id"], "ses_1", info["time"]["created"], json.dumps(info)]
            database.execute("INSERT INTO message VALUES (?, ?, ?, ?)", row)
            for n, part in enumerate(message["parts"]):
                row = [f"prt_{n}", info["id"], "ses_1", json.dumps(part)]
                database.execute("INSERT INTO part VALUES (?, ?, ?, ?)", row)


def opencode_files(folder):
    files = {"session/project/ses_1.json": {"id": "ses_1"}}
    for message in logs.opencode()[0]["messages"]:
        name = message["info"]["id"]
        files[f"message/ses_1/{name}.json"] = message["info"]
        files |= {f"part/{name}/prt_{n}.json": part for n, part in enumerate(message["parts"])}
    for name, value in files.items():
        (folder / "storage" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "storage" / name).write_text(json.dumps(value))


def opencode_export_with_banner(folder):
    (folder / "a.json").write_bytes(b"Exporting session: ses_1" + jsonl(logs.opencode()))


@pytest.mark.parametrize("store", [opencode_database, opencode_files, opencode_export_with_banner])
def test_opencode_is_read_wherever_it_keeps_a_session(tmp_path, store):
    store(tmp_path)

    [log] = find_logs(tmp_path)
    [run] = read_runs(log)

    assert said_in(run) == as_said(logs.chat())
    assert run.steps[0].usage == Usage(9_000, 8_000, 0, 40)


def test_a_database_of_another_program_is_named(tmp_path):
    with closing(sqlite3.connect(tmp_path / "opencode.db")) as database:
        database.execute("CREATE TABLE other (id)")

    with pytest.raises(ContextError, match="cannot be read as opencode's database"):
        read_runs(*find_logs(tmp_path))


def test_an_early_opencode_message_holds_several_requests(read):
    [export] = logs.opencode()
    export["messages"][1]["parts"] += [{"type": "step-start"}, *export["messages"].pop()["parts"]]

    assert said_in(*read(export)) == as_said(logs.chat())


DETAILS = text("<environment_details>\nnone\n</environment_details>")


def cline_history(reply, answer, steps=1):
    step = [
        {"role": "assistant", "content": reply},
        {"role": "user", "content": [*answer, DETAILS]},
    ]
    task = {"role": "user", "content": [text(TASK), DETAILS]}
    return [task, *step * steps, {"role": "assistant", "content": [text(DONE)]}]


def test_text_that_answers_clines_calls_is_their_results(read):
    answers = [
        "[read for 'a.py'] Result:\n1 | a",
        "Tool [read] was not executed because of the first.",
    ]

    [run] = read(cline_history(list(map(logs.tool_use, logs.FILES)), list(map(text, answers))))

    results = [(result.call_id, result.text, result.failed) for result in run.steps[0].results]
    assert results == [("c1", answers[0], False), ("c2", answers[1], True)]
    assert [message.text for message in run.steps[1].inputs] == [DETAILS["text"]]


def test_a_call_that_cline_wrote_as_xml_is_a_call(read):
    reply = [text("Reading.\n<read_file>\n<path>a.py</path>\n</read_file>")]

    [run] = read(cline_history(reply, [text("[read_file for 'a.py'] Result:"), text("print(1)")]))

    [call], [result] = run.steps[0].reply.calls, run.steps[0].results
    assert (call.name, call.parsed()) == ("read_file", {"path": "a.py"})
    assert result.text == "[read_file for 'a.py'] Result:\nprint(1)"
    assert "replayed as tool calls" in run.notices[0]


def test_clines_side_files_give_the_counts_the_model_and_what_it_cut(read, tmp_path):
    counts = {"tokensIn": 10, "tokensOut": 40, "cacheWrites": 500, "cacheReads": 8_000}
    events = [
        {"ts": logs.START_MS + n * 1000, "say": "api_req_started", "text": json.dumps(counts)}
        | {"conversationHistoryIndex": 2 * n - 1}
        for n in range(4)
    ]
    events[3]["conversationHistoryDeletedRange"] = [2, 3]
    (tmp_path / "ui_messages.json").write_text(json.dumps(events))
    (tmp_path / "task_metadata.json").write_text('{"model_usage": [{"model_id": "m"}]}')
    history = cline_history([text("Thinking.")], [text("Go on.")], steps=3)

    [run] = read(history, "api_conversation_history.json")

    assert [len(history) for history in histories(run)] == [1, 3, 5, 5]
    assert {(step.model, step.usage) for step in run.steps} == {("m", Usage(8_510, 8_000, 500, 40))}
    assert [step.time * 1000 for step in run.steps] == [event["ts"] for event in events]
    assert len(find_logs(tmp_path)) == 1


def test_plain_messages_may_carry_their_time_model_and_usage(read):
    history = logs.chat()
    history[0]["timestamp"] = iso(3)
    history[1] |= {"model": "m", "usage": {"prompt_tokens": 70, "completion_tokens": 5}}

    step = read(history)[0].steps[0]

    assert (step.time, step.model, step.usage) == (
        logs.START_MS / 1000 + 3,
        "m",
        Usage(70, output=5),
    )


def test_calls_without_ids_are_answered_in_order(read):
    history = json.loads(json.dumps(logs.gemini()).replace('"id"', '"other"'))

    step = read({"contents": history})[0].steps[0]

    answers = {result.call_id: result.text for result in step.results}
    assert [(c.parsed()["path"], answers[c.id]) for c in step.reply.calls] == [*logs.FILES.values()]


def test_a_further_output_of_a_codex_call_joins_its_result(read):
    items = logs.responses()
    items.insert(-1, items[-2] | {"output": "Finished."})

    [run] = read(items)

    assert (run.steps[0].results[1].text, run.notices) == ("No such file\nFinished.", [])


def test_recent_codex_counts_its_compactions_in_records_of_their_own(read):
    def record(prompt):
        return {"type": "token_usage_record", "payload": {"usage": {"input_tokens": prompt}}}

    *first, count, again, compacted, last = compacted_codex()

    [run] = read(jsonl([*first, record(9_000), count, again, record(9_500), compacted, last]))

    assert [step.usage and step.usage.prompt for step in run.steps] == [9_000, 9_500, None]
