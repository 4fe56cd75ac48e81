"""Notes keep each provider's rules on the order of roles, and on signed reasoning."""

import pytest
from support.contexts import Summariser
from support.dialects import CHAT
from support.judged import JudgedRun, as_json

from ctxfold import Context, Profile

STRICT = {"profile": {"alternates_roles": True}, "rules": {"alternate_roles": True}}


def converse(run, turns=4):
    for turn in range(turns):
        run.work(9)
        run.send(*run.dialect.reply(f"Part {turn} is done."), run.dialect.user(f"Rule {turn}."))
    return as_json(run.request.messages)


@pytest.mark.parametrize("strategy", ["auto", "dcp", "summary", "reset"])
@pytest.mark.parametrize("format", ["openai", "bedrock", "gemini"])
def test_roles_alternate_around_notes(format, strategy):
    summarise, strict = Summariser(), STRICT if format == "openai" else {}
    run = JudgedRun(format, 9_000, strategy=strategy, summarize=summarise, types=False, **strict)

    sent = converse(run)

    assert "[ctxfold" in sent
    assert all(f"Rule {turn}." in sent for turn in range(4))
    assert summarise.requests or strategy != "summary"
    for request in summarise.requests:
        run.judge(request.messages)


def test_joined_messages_still_extend_the_last_request():
    run = JudgedRun("openai", **STRICT)
    run.work(4)
    folded = run.fold()

    assert folded[0]["content"].startswith("Check every shard.\n\n[ctxfold, not the user")
    assert run.work(1)[: len(folded)] == folded


@pytest.mark.parametrize("strategy", ["auto", "dcp", "summary", "reset"])
def test_system_messages_stay_before_a_reply(strategy):
    summarise = Summariser()
    run = JudgedRun("anthropic", 9_000, strategy=strategy, summarize=summarise, types=False)
    notices = [{"role": "system", "content": f"Notice {n}."} for n in range(30)]
    for notice in notices:
        run.send(*run.step(), notice)

    assert [message for message in run.request.messages if message in notices] == notices
    assert "[ctxfold" in as_json(run.request.messages)
    for request in summarise.requests:
        run.judge(request.messages)


def test_the_callers_own_order_is_left_alone():
    run = JudgedRun("anthropic")
    setting = {"role": "system", "output_config": {"effort": "low"}}
    assert run.send(*run.dialect.reply("Yes."), setting, run.dialect.user("Go.")) == run.history


@pytest.mark.parametrize(
    ("field", "block", "is_claudes"),
    [
        ("thinking_blocks", {"type": "thinking", "thinking": "Hm.", "signature": "s"}, True),
        ("reasoning_details", {"signature": "s", "format": "anthropic-claude-v1"}, True),
        ("reasoning_details", {"data": "s", "format": "google-gemini-v1"}, False),
    ],
)
def test_a_gateways_signed_thinking_goes_once_its_prefix_has_changed(field, block, is_claudes):
    history = [CHAT.user("Go.")]
    with Context(":memory:", session="s", model=Profile(window=99_000, binds_reasoning=True)) as c:
        for n in range(12):
            reply, result = CHAT.step(f"c{n}", "read", {}, f"text {n} " * 200)
            history += [reply | {field: [block]}, result]
            assert c.prepare(history).messages == history
        c.new_window()
        replies = [m for m in c.prepare(history).messages if m["role"] == "assistant"]
    assert [field in reply for reply in replies] == [not is_claudes] * 5


def test_refused_reasoning_leaves_with_the_ids_that_point_to_it():
    run = JudgedRun("responses", types=False)
    thought, call = run.dialect.reply("", [("a", "read", {})], "Hm.")
    (output,) = run.dialect.results([("a", "text")])
    run.send(thought | {"id": "rs_1"}, call | {"id": "fc_1"}, output)
    error = {
        "code": "invalid_encrypted_content",
        "message": "The encrypted content could not be verified.",
    }

    assert run.request.recover({"error": error}).messages[1:] == [call, output]
