"""What spans several replies stays or leaves together, and what is unknown stays."""

import pytest
from support.contexts import compress
from support.dialects import ALL_DIALECTS, rows
from support.judged import JudgedRun, as_json, within
from support.shapes import SHAPES, assistant, typed, user

from ctxfold import Context, Profile

TOGETHER = [key for key, (fate, _) in SHAPES.items() if fate == "folds as one"]
SEARCH = typed("server_tool_use", id="s", name="web_search", input={})
FOUND = typed("web_search_tool_result", tool_use_id="s", content=[])


def step_after(run, *blocks, lines=40):
    reply, results = run.step(lines)
    return assistant(*blocks, *reply["content"]), results


@pytest.mark.parametrize(("format", "name"), TOGETHER)
def test_no_fold_cuts_a_pair_wherever_it_ends(format, name):
    messages, outcomes = SHAPES[format, name][1], set()
    for after in range(7):
        run = JudgedRun(format, types=False)
        run.work(3)
        run.send(*messages)
        sent = run.fold(after)
        outcomes.add((messages[0] in sent, messages[-1] in sent))
    assert outcomes == {(True, True), (False, False)}


def test_a_nudge_waits_for_a_deferred_server_tool():
    run, nudges = JudgedRun("anthropic", 12_000, strategy="dcp"), 0
    for _ in range(12):
        run.send(*step_after(run, SEARCH))
        nudges += "% full" in as_json(run.send(*step_after(run, FOUND))[-1])
    assert nudges


def test_compress_refuses_half_of_a_pair_and_names_the_whole():
    run = JudgedRun("anthropic", config={"retain_recent_steps": 0})
    run.send(*step_after(run, SEARCH), *step_after(run, FOUND), *run.step())

    assert "all of m0002-m0004" in compress(run.context, startRef="m0002", endRef="m0004")
    assert "Stored" in compress(run.context, startRef="m0002", endRef="m0006")


def test_work_that_is_never_finished_does_not_stop_folding():
    history = [user(typed("text", text="Go."))]
    run = JudgedRun("anthropic")
    history += [*step_after(run, SEARCH), *(m for _ in range(60) for m in run.step())]
    with Context(":memory:", session="s", model=Profile(window=12_000), format="anthropic") as c:
        request = c.prepare(history)
    assert SEARCH in within(request.messages)
    assert request.tokens < 12_000


def test_a_job_that_runs_for_long_holds_only_its_own_step():
    call, *_, output = SHAPES["responses", "async"][1]
    run = JudgedRun("responses", 12_000)
    run.send(call, *run.step())
    run.work(40)

    assert {"job"} == {m["call_id"] for m in run.send(output)[:3] if "call_id" in m} - {"call0"}
    assert run.request.messages[-1] == output
    assert len(run.request.messages) < 40


def test_a_second_output_of_a_hidden_call_is_quoted():
    call, output = SHAPES["responses", "custom"][1]
    run = JudgedRun("responses")
    run.send(call, output | {"output": rows("line", 40)})
    run.fold()

    last = run.send(output | {"output": "The build passed."})[-1]

    assert last["content"].startswith("[ctxfold, not the user")
    assert "result of exec:\n```\nThe build passed.\n```" in last["content"]


@pytest.mark.parametrize("format", ["anthropic", "responses"])
def test_a_program_gets_its_result_whole_however_large(format):
    messages, table = SHAPES[format, "program"][1], rows("row", 5_000)
    start = messages[:2] if format == "anthropic" else messages[:3]
    if format == "anthropic":
        start[-1] = user(start[-1]["content"][0] | {"content": table})
    else:
        start[-1] = start[-1] | {"output": table}
    run = JudgedRun(format, 8_000)

    assert run.send(*start) == run.history
    assert run.context.recall(run.context.search("row 4999")[0].ref) == table


def test_a_search_result_stays_while_a_reply_in_view_cites_it():
    search, answer, citing, result = SHAPES["anthropic", "citation"][1]
    run = JudgedRun("anthropic")
    run.send(search, answer, *(message for _ in range(8) for message in run.step()))
    run.send(assistant(typed("text", text="Done.")), user(typed("text", text="Source?")))
    run.send(citing, result)

    assert search in run.fold(after=1)
    run.fold()
    assert search not in run.fold()


def test_a_compaction_trigger_stays_last():
    run = JudgedRun("responses", 12_000, strategy="dcp")
    history = [message for _ in range(25) for message in run.step()]
    assert run.send(*history, typed("compaction_trigger"))[-1] == typed("compaction_trigger")


CALLS = [
    "custom",
    "computer",
    "shell",
    "local shell",
    "patch",
    "client video",
    "client tool search",
]


@pytest.mark.parametrize("name", CALLS)
def test_an_interrupted_call_of_any_type_is_repaired(name):
    thought, run = SHAPES["responses", "reply"][1][0], JudgedRun("responses")
    sent = run.send(thought, SHAPES["responses", name][1][0], run.dialect.user("Stop."))

    assert "interrupted" in run.request.repairs[0]
    assert (thought in sent) == (name != "computer")


NEW = {"type": "hologram", "caption": "fact 1", "holo_id": "h"}


def _with_unknown(format, place):
    dialect = ALL_DIALECTS[format]
    part = {"hologram": {"caption": "fact 1"}} if format in ("gemini", "bedrock") else NEW
    reply = dialect.reply("Reading.", [("a", "read", {})])
    results = dialect.results([("a", rows("line", 2_000))], image=True)
    message = {"reply": reply[0], "result": results[0], "user": dialect.user("See.", True)}[place]
    lists = [v for holder in within(message) for v in holder.values() if isinstance(v, list)]
    if format == "openai" and place == "reply":
        message["content"] = [part]
    else:
        lists[-1 if place == "result" else 0].append(part)
    return part, [*reply, *results, *[message] * (place == "user")]


@pytest.mark.parametrize("place", ["reply", "result", "user"])
@pytest.mark.parametrize("format", ALL_DIALECTS)
def test_an_unknown_part_stays_and_the_rest_still_fits(format, place):
    part, messages = _with_unknown(format, place)
    run = JudgedRun(format, 12_000, types=False)
    run.send(*messages)
    run.work(30)

    assert part in within(run.fold())
    assert run.request.tokens < 12_000


def test_an_unknown_item_keeps_what_it_refers_to_and_what_answers_it():
    run = JudgedRun("responses", types=False)
    call, output = run.step()
    rating, order = typed("rating", call_id=call["call_id"]), typed("drone_call", call_id="d")
    answer = typed("function_call_output", call_id="d", output="Landed.")
    waiting, stand_in = run.step()[0], typed("stream_output", call_id="call1")
    kept = [call, output, rating, order, answer, waiting, stand_in]
    history = [*run.history, call, output, *run.step(), *kept[2:]]
    history += [message for _ in range(12) for message in run.step()]
    run.context.save(history)
    run.context.new_window()

    request = run.context.prepare(history)

    assert [message for message in request.messages if message in kept] == kept
    assert len(request.messages) < len(history)
    assert not request.repairs


@pytest.mark.parametrize("with_id", ["call", "response", "neither"])
def test_gemini_pairs_by_name_where_an_id_is_missing(with_id):
    def part(kind, n, **fields):
        named = {"id": f"id{n}"} if with_id == kind.lower() else {}
        return {f"function{kind}": {"name": "read", **named, **fields}}

    calls = {"role": "model", "parts": [part("Call", n, args={"n": n}) for n in range(2)]}
    answers = {"parts": [part("Response", n, response={"result": f"text {n}"}) for n in range(2)]}
    history = ["Read both.", calls, answers]
    with Context(":memory:", session="s", model="gemini-2.5-pro", format="gemini") as context:
        request = context.prepare(history)
        assert (request.messages, request.repairs) == (history, ())
        assert context.recall("m0004") == "text 1"
