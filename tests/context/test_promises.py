"""The promises, over generated runs. CTXFOLD_SEEDS=100-400 runs other seeds than the usual few."""

import json
import os
import re
from itertools import pairwise

import pytest
from support.dialects import DIALECTS
from support.generated_runs import Run, read_pages, tags_in
from support.provider_rules import assert_valid, count_tokens, open_turn_thinks, unmarked

FIRST, LAST = map(int, os.environ.get("CTXFOLD_SEEDS", "0-11").split("-"))
STRATEGIES = ("auto", "dcp", "summary", "reset")
RUNS = [
    (format, strategy, seed)
    for format in DIALECTS
    for strategy in STRATEGIES
    for seed in range(FIRST, LAST + 1)
    if strategy == "auto" or seed % 3 == 0
]


@pytest.fixture(scope="module")
def runs():
    return [Run(*run).play(steps=40) for run in RUNS]


def promise(at_least):
    """Check a property on every run. It yields how many of its cases met its precondition."""

    def decorate(check):
        def test(runs):
            cases = 0
            for run in runs:
                try:
                    cases += sum(check(run))
                except AssertionError as error:
                    error.add_note(f"in {run!r}")
                    raise
            assert cases >= at_least * (LAST - FIRST + 1) // 12

        return test

    return decorate


def numbered(run, exchange):
    return enumerate(run.dialect.read(exchange.history[1:]), 1)


def named_numbers(text):
    spans = re.findall(r"\bm(\d+)(?:-m(\d+))?", text)
    return {n for first, last in spans for n in range(int(first), int(last or first) + 1)}


def is_roomy(run, exchange, roles):
    """Tell whether all text of these roles is so little that the window cannot need its room."""
    said = [one for one in run.dialect.read(exchange.history) if one.role in roles]
    size = count_tokens([exchange.history[one.index] for one in said if one.role != "result"])
    return size < run.window // 5 and not run.giants


def hides_something(exchange):
    return not set(range(len(exchange.history))) <= set(exchange.request.positions)


@promise(at_least=600)
def test_every_request_is_valid(run):
    for exchange in run.exchanges:
        assert_valid(run.dialect, exchange.request.messages, binds_reasoning=run.binds)
        assert exchange.broken or not exchange.request.repairs
        yield hides_something(exchange)


@promise(at_least=30)
def test_every_summary_request_is_valid(run):
    for request in run.summary_requests:
        assert_valid(run.dialect, request.messages, binds_reasoning=run.binds)
        assert len(request.messages) > 1 or "quoted:" in request.messages[0]["content"]
        yield True


@promise(at_least=30)
def test_an_open_tool_loop_keeps_its_thinking(run):
    for exchange in run.exchanges if run.format == "anthropic" and run.thinking else ():
        if not (exchange.broken or run.binds):
            thinks = open_turn_thinks(run.dialect.read(exchange.request.messages))
            assert thinks is not False
            yield bool(thinks) and hides_something(exchange)


@promise(at_least=300)
def test_every_request_fits(run):
    allowed = {"summary": {"summary_failed", "context_exhausted"}, "reset": {"context_exhausted"}}
    assert {error.code for error in run.errors} <= allowed.get(run.strategy, set()), run.errors
    for exchange in run.exchanges if run.strategy != "dcp" else ():
        assert exchange.request.tokens <= run.window
        assert exchange.refusals <= 3
        yield exchange.request.unmanaged_tokens > run.window


@promise(at_least=10_000)
def test_whatever_is_hidden_has_a_ref_in_the_request(run):
    for exchange in run.exchanges:
        shown = run.dialect.text(exchange.request.messages)
        named = named_numbers(shown + " ".join(exchange.request.repairs))
        for number, said in numbered(run, exchange):
            assert said.text in shown or number in named, f"m{number:04d}"
            yield said.text not in shown


@promise(at_least=60)
def test_recall_is_exact_and_pages_fit(run):
    for number, said in enumerate(run.dialect.read(run.history[1:]), 1):
        recalled = run.context.recall(f"m{number:04d}")
        if said.role == "assistant":
            assert said.text in recalled
        else:
            assert recalled == said.text
        if "recall" in run.context.tool_names and "[ctxfold: " not in recalled[-80:]:
            pages = read_pages(run.context, f"m{number:04d}")
            assert "".join(pages).startswith(recalled)
            assert max(map(count_tokens, pages)) < run.window * 0.6
            yield len(pages) > 1


@promise(at_least=20)
def test_a_recalled_page_reaches_the_model_whole(run):
    for exchange in run.exchanges:
        *_, call, result = [None, *run.dialect.read(exchange.history)]
        if result.role == "result" and [name for _, name, _ in call.calls] == ["recall"]:
            assert exchange.broken or result.text in run.dialect.text(exchange.request.messages)
            yield not exchange.broken


@promise(at_least=100)
def test_search_sees_only_the_current_path(run):
    current = tags_in(run.history)
    for tag in sorted(run.abandoned - current)[:10]:
        assert not [hit for hit in run.context.search(tag) if tag in hit.excerpt]
        yield True
    for tag in tags_in(run.history[1]):
        assert "m0001" in [hit.ref for hit in run.context.search(tag)]


@promise(at_least=100)
def test_a_request_holds_nothing_from_another_path(run):
    for exchange in run.exchanges:
        assert tags_in(exchange.request.messages) <= tags_in(exchange.history)
        yield not exchange.extends and exchange is not run.exchanges[0]


@promise(at_least=20)
def test_the_callers_objects_are_not_changed(run):
    assert not run.mutated
    assert run.context.history() == run.history
    yield any(map(hides_something, run.exchanges))


@promise(at_least=2_000)
def test_positions_name_the_callers_own_messages(run):
    for exchange in run.exchanges:
        own = {id(message) for message in exchange.history}
        for message, at in zip(exchange.request.messages, exchange.request.positions, strict=True):
            assert id(message) not in own if at is None else message is exchange.history[at]
            yield at is None


@promise(at_least=200)
def test_the_users_words_stay(run):
    for exchange in run.exchanges:
        shown = run.dialect.text(exchange.request.messages)
        assert exchange.request.messages[0] is exchange.history[0]
        if run.strategy != "auto" or is_roomy(run, exchange, ("user",)):
            for _, said in numbered(run, exchange):
                assert said.role != "user" or said.text in shown
                yield said.role == "user" and said.index + 1 not in exchange.request.positions


@promise(at_least=1_000)
def test_our_text_never_speaks_as_the_user(run):
    for exchange in run.exchanges:
        spoken = {said.text for _, said in numbered(run, exchange) if said.role == "user"}
        for said in run.dialect.read(exchange.request.messages):
            if said.role == "user" and said.text not in spoken:
                pieces = [text for text in spoken if text in said.text]
                assert said.text.startswith("[ctxfold, not the user") or (
                    exchange.broken and pieces
                )
                yield True


@promise(at_least=90)
def test_the_assistants_messages_are_not_edited(run):
    def without_thinking(message):
        blocks = [block for block in message["content"] if block["type"] != "thinking"]
        return {**message, "content": blocks}

    for exchange in run.exchanges:
        messages, originals = exchange.request.messages, {id(m) for m in exchange.history}
        for said in run.dialect.read(messages):
            if said.role == "assistant" and id(messages[said.index]) not in originals:
                replies = [m for m in exchange.history if m["role"] == "assistant"]
                assert run.binds
                assert messages[said.index] in map(without_thinking, replies)
                yield True


@promise(at_least=80)
def test_without_a_summary_the_assistants_prose_stays(run):
    for exchange in run.exchanges if run.strategy == "auto" else ():
        shown = run.dialect.text(exchange.request.messages)
        is_full = exchange.request.tokens > 0.95 * exchange.request.room
        crowded = is_full or count_tokens(exchange.history[-4:]) > run.window // 2
        if "summary b" in shown or crowded or not is_roomy(run, exchange, ("user", "assistant")):
            return
        for _, said in numbered(run, exchange):
            assert said.role != "assistant" or said.text in shown
            is_folded = said.index + 1 not in exchange.request.positions
            yield said.role == "assistant" and bool(said.text) and is_folded


@promise(at_least=200)
def test_a_request_without_edits_extends_the_one_before(run):
    for before, after in pairwise(run.exchanges):
        rewrote = any(change.tokens_before for change in after.request.changes)
        if after.extends and not (rewrote or after.refusals or after.broken):
            sent = unmarked(before.request.messages)
            assert unmarked(after.request.messages[: len(sent)]) == sent
            yield hides_something(before)


@promise(at_least=40)
def test_a_retry_sends_the_same_bytes_and_asks_for_no_summary(run):
    for before, after in pairwise(run.exchanges):
        is_prompt = after.time - before.time < 300 and before.request.tokens < 0.7 * run.window
        if after.extends and after.history == before.history and is_prompt:
            assert json.dumps(after.request.messages) == json.dumps(before.request.messages)
            assert after.summaries == before.summaries
            yield True


@promise(at_least=7)
def test_a_failed_summary_leaves_no_trace(run):
    for exchange in run.exchanges:
        assert "SUMMARISER FAULT" not in json.dumps(exchange.request.messages)
    yield sum(t["outcome"] == "failed" for t in run.context.stats()["transitions"])


@promise(at_least=20)
def test_every_summary_shrinks_the_request(run):
    for exchange in run.exchanges:
        changes = [change for change in exchange.request.changes if change.cause == "summary"]
        assert not changes or sum(c.tokens_after - c.tokens_before for c in changes) < 0
        yield bool(changes)


@promise(at_least=50)
def test_a_cold_reopen_equals_the_live_state(run):
    for live, cold in run.reopenings:
        assert cold == live
        yield True


@promise(at_least=100)
def test_a_cold_reopen_prepares_the_same_next_request(run):
    for live, cold in run.cold_requests:
        assert cold == live
        yield "[ctxfold" in json.dumps(live)
