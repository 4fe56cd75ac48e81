"""The transaction, the meter and the reload. The fixture checks the last two after every test."""

import re

import pytest
from support.dsh import call, compress_offered, noise, offered_range

from ctxfold.policies.blocks import block_states
from ctxfold.scripted import Reply, ToolCall

pytestmark = pytest.mark.slow

BRACKET = ["compaction/start", "compaction/summary", "user/message", "compaction/end"]


def entry(start, end, summary):
    return {"startRef": start, "endRef": end, "summary": summary}


def test_a_range_becomes_one_bracket_and_one_copy_of_its_summary(dsh):
    with dsh.host() as session:
        session.run("Do the task.", *dsh.work(9), *compress_offered(), call("recall", ref="m0004"))

    before, after, recalled = dsh.model.requests[-3:]
    assert after.text.count("SUMMARY of the early work") == 1
    assert "compress" not in [made.name for made in after.calls]
    assert noise(0) in before.text
    assert noise(0) not in after.text
    assert "Do the task." in after.text
    assert recalled.results[-1].text == noise(0)
    types = [event["type"] for event in dsh.events()]
    start = types.index("compaction/start")
    assert types[start : start + 4] == BRACKET


def test_each_range_has_its_own_outcome(dsh):
    ranges = [
        entry("m0007", "m0009", "the third step"),
        entry("m0003", "m0004", "half a step"),
        entry("m0003", "m0005", "the first step"),
    ]
    with dsh.host() as session:
        session.run("Go.", *dsh.work(9), call("compress", topic="steps", content=ranges))

    lines = dsh.last.results[-1].text.splitlines()
    assert lines[0].startswith("Stored m0007-m0008 as b1")
    assert "between a call and its result" in lines[1]
    assert lines[2].startswith("Stored m0003-m0004 as b2")
    assert [noise(step) in dsh.last.text for step in range(3)] == [False, True, False]


def test_a_summary_that_saves_nothing_writes_nothing(dsh):
    with dsh.host() as session:
        session.run("Go.", *dsh.work(7), *compress_offered(noise(99, 900)))

    assert "must save at least" in dsh.last.results[-1].text
    assert not any(event["type"].startswith("compaction/") for event in dsh.events())


def test_blocks_nest_across_a_restart_and_keep_the_users_words_once(dsh):
    with dsh.host() as session:
        session.run("Rule: never use tabs.", *dsh.work(2))
        session.run(
            "Go on.",
            *dsh.work(6, 10),
            call("compress", topic="a", content=[entry("m0003", "m0008", "FIRST")]),
        )
    with dsh.host() as session:
        session.resume().run("Last part.", *dsh.work(7, 20), *compress_offered("SECOND"))

    assert block_states(dsh.mirror().surface) == {"b1": "consumed", "b2": "active"}
    assert re.search(r"Included prior blocks:\s+b1:\s+```\nFIRST", dsh.last.text)
    assert dsh.last.turns[0].text.count("Go on.") == 1
    assert dsh.last.turns[0].text.count("Rule: never use tabs.") == 1


def test_compress_beside_other_calls_keeps_them_paired(dsh):
    def together(request):
        content = [{**offered_range(request.last_text), "summary": "SUMMARY"}]
        compress = ToolCall("compress", {"topic": "t", "content": content})
        return Reply(calls=[dsh.emit_call("before"), compress, dsh.emit_call("after")])

    with dsh.host() as session:
        session.run("Go.", *dsh.work(8), call("dcp_context"), together)

    before, stored, after = (result.text for result in dsh.last.results[-3:])
    assert (before, stored[:6], after) == ("before", "Stored", "after")
    assert noise(0) not in dsh.last.text


@pytest.mark.parametrize(("answer", "blocks"), [("deny", 0), ("abort", 0), ("allow", 1)])
def test_the_hosts_approval_comes_first(dsh, answer, blocks):
    asking = [
        {"id": "approval", "config": {"policy": "ask"}},
        {"id": "permission", "disabled": True},
    ]
    with dsh.host(probe={"compress": answer}, patches=asking * (answer == "allow")) as session:
        session.run("Go.", *dsh.work(7), *compress_offered())

    assert len(block_states(dsh.mirror().surface)) == blocks


def test_compress_works_from_code_mode(dsh):
    for number in range(8):
        (dsh.workspace / f"{number}.txt").write_text(noise(number))
    code = [f"return await tools.read({{file_path: '{n}.txt'}})" for n in range(8)]
    code.append(
        "const listing = await tools.dcp_context({});"
        "const range = JSON.parse(listing.slice(listing.lastIndexOf('{')));"
        "return await tools.compress({topic: 't', content: [{...range, summary: 'in ' + 'code'}]})"
    )
    with dsh.host(patches=[{"id": "tools", "config": {"mode": "ptc"}}]) as session:
        session.run("Go.", *(call("run_code", code=text, description="step") for text in code))

    assert dsh.last.tool_names == ["run_code"]
    assert "Stored" in dsh.last.results[-1].text
    assert "\nin code" in dsh.last.text


def test_a_name_clash_stops_the_plugin_with_a_clear_message(dsh):
    with dsh.host(probe={"tools": ["compress"]}) as session:
        assert session.run("Hello.").final_response == "done"

    assert 'another plugin has a tool named "compress"' in dsh.stderr
    assert "tools.prefix" in dsh.notices("warning")[0]
    assert "recall" not in dsh.last.tool_names


def test_renamed_tools_avoid_a_clash_and_our_text_follows(dsh):
    def compress(request):
        content = [{**offered_range(request.last_text), "summary": "SUMMARY"}]
        return call("ctx_compress", topic="t", content=content)

    config = {"tools": {"prefix": "ctx_", "recall": "bring_back"}}
    steps = [*dsh.work(8), call("ctx_dcp_context"), compress]
    steps += [dsh.emit(noise(9)), dsh.emit(noise(9)), call("bring_back", ref="m0004")]
    with dsh.host(config, probe={"tools": ["emit", "compress", "recall"]}) as session:
        session.run("Go.", *steps)

    assert {"ctx_compress", "ctx_search_history", "bring_back"} < set(dsh.last.tool_names)
    assert dsh.last.results[-1].text == noise(0)
    assert "bring_back" in dsh.last.results[-2].text


def test_a_failed_dry_run_costs_the_feature_and_not_the_conversation(dsh):
    with dsh.host(probe={"failDryRun": True}) as session:
        result = session.run("Go.", *dsh.work(7), dsh.emit(noise(6)), *compress_offered())

    assert result.final_response == "done"
    assert "nothing was changed" in dsh.last.results[-1].text
    assert "a changed host" in dsh.stderr
    written = {e["type"] for e in dsh.events() if e["type"].startswith(("compaction/", "plugin:"))}
    assert written == {"plugin:ctxfold/notice"}
