"""A request that is rebuilt from the store is the one that was sent."""

from collections import Counter

import pytest
from support.contexts import Summariser, compress, cut, open_context
from support.dialects import CHAT, DIALECTS, reading_session, rows
from support.generated_runs import Run
from support.inspected import StoredRun
from support.provider_rules import unmarked

from ctxfold import Profile
from ctxfold.formats import FORMATS
from ctxfold.inspector.comparison import Comparison, text_of
from ctxfold.inspector.recalls import RecallFinder, trace
from ctxfold.inspector.timeline import Timeline
from ctxfold.store import open_database


@pytest.fixture
def database():
    return open_database(":memory:")


def compared(database, name="build"):
    timeline = Timeline.load(database, name)
    return [Comparison(timeline, request) for request in timeline.requests]


@pytest.mark.slow
@pytest.mark.parametrize("format", DIALECTS)
def test_every_request_of_generated_runs_is_rebuilt_exactly(format):
    states = Counter()
    for seed, strategy in enumerate([*["auto"] * 8, "dcp", "summary", "reset", "off"]):
        run = Run(format, strategy, seed).play(steps=30)
        comparisons = compared(run.database, "run")
        answered = [comparison for comparison in comparisons if comparison.request.usage]

        for exchange, comparison in zip(run.exchanges, answered, strict=True):
            sent, stretches = exchange.request.messages, comparison.stretches
            assert unmarked(comparison.messages) == unmarked(sent), run
            texts = [text_of(item) for message in sent for item in FORMATS[format].read(message)]
            assert [text_of(item) for one in stretches for item in one.seen] == texts, run
            numbers = sorted(item.number for one in stretches for item in one.originals)
            assert numbers == list(range(len(comparison.branch.surface.transcript) + 1)), run
            for stretch in stretches:
                same = [*map(text_of, stretch.seen)] == [*map(text_of, stretch.originals)]
                assert same if stretch.state == "unchanged" else stretch.reasons(), run
                states[stretch.state] += 1
        spent = sum(comparison.request.dollars.spent for comparison in comparisons)
        assert run.errors or spent == pytest.approx(run.context.stats()["dollars"]["spent"])

    assert len(states) == 6, states


def test_a_request_keeps_the_prompts_and_the_messages_of_its_own_time(database):
    histories = [
        [CHAT.system(f"Day {n}."), CHAT.user(f"It is {n} o'clock."), *reading_session(steps=n + 3)]
        for n in range(3)
    ]
    with open_context(store=database, session="build") as context:
        sent = [context.prepare(h, system=f"v{n}").messages for n, h in enumerate(histories)]

    assert [comparison.messages for comparison in compared(database)] == sent
    assert [c.request.preamble["system"] for c in compared(database)] == ["v0", "v1", "v2"]


@pytest.mark.parametrize("config", [{}, {"shadow": True}], ids=["managed", "shadow"])
def test_what_the_agent_dropped_is_not_shown_as_sent(database, config):
    history = reading_session(steps=4)
    shorter = [CHAT.user("Summary of the first steps."), *history[-2:]]
    with open_context(store=database, session="build", config=config) as context:
        context.prepare(history)
        context.continue_with(shorter)
        sent = context.prepare(shorter).messages

    last = compared(database)[-1]

    assert last.messages == sent == shorter
    assert last.stretches[0].state == "left out"
    assert "the agent no longer sent it" in last.stretches[0].reasons()[0]


def test_shadow_mode_shows_the_edits_and_that_they_were_not_sent(database):
    run = StoredRun(database, config={"shadow": True}).read(14)

    last = compared(database)[-1]

    assert last.request.is_shadow
    assert last.messages == run.history[:-2]
    assert "replaced" in {stretch.state for stretch in last.stretches}


def test_each_edit_is_told_as_what_it_was(database):
    history = reading_session(steps=4)
    with open_context(store=database, session="build") as context:
        context.prepare(history)
        compress(context, startRef="m0002", endRef="m0004")
        context.prepare(history)
        context.restore("b1")
        context.prepare(history)

    last = compared(database)[-1]

    assert [(edit.request, edit.what, edit.why) for edit in last.edits] == [
        (2, "m0002-m0003 was replaced by b1", "the model asked for it"),
        (3, "m0002-m0003 was given back in place of b1", "a person asked for it"),
    ]
    assert {stretch.state for stretch in last.stretches} == {"unchanged"}


def test_a_result_that_is_given_back_is_not_told_as_hidden(database):
    history = [CHAT.user("Go."), *CHAT.step("a", "read", {}, rows("same", 60))]
    history += CHAT.step("b", "read", {}, rows("same", 60))
    with open_context(store=database, session="build") as context:
        context.prepare(history[:3])
        context.prepare(history)
        context.restore("m0005")
        context.prepare(history)

    _, shortened, whole = compared(database)

    assert [edit.what for edit in whole.edits] == [
        "m0005 was shortened",
        "m0005 was given back whole",
    ]
    assert (shortened.stretches[-1].state, whole.stretches[-1].state) == ("shortened", "unchanged")


def test_a_message_that_was_moved_is_shown_where_it_was_sent(database):
    task, *steps = reading_session(steps=3)
    history = [task, CHAT.system("Be brief."), *steps]
    model = Profile(window=100_000, system_messages="before_reply")
    with open_context(store=database, session="build", model=model) as context:
        context.save(history)
        compress(context, startRef="m0003", endRef="m0005")
        sent = context.prepare(history).messages

    _, summary, system, *_ = compared(database)[0].stretches

    assert sent[2] == history[1]
    assert (summary.state, summary.seen[0].text) == ("replaced", sent[1]["content"])
    assert [item.text for item in system.originals + system.seen] == ["Be brief."] * 2


def test_a_summary_is_billed_to_its_request_and_a_refused_request_is_free(database):
    history = reading_session(steps=8)
    with open_context(store=database, session="build", summarize=Summariser()) as context:
        context.prepare(history).recover(RuntimeError("prompt is too long")).record(None)
    options = {"strategy": "summary", "summarize": Summariser()}
    with open_context(store=database, session="other", **options) as context:
        cut(context, history)
        spent = context.stats()["dollars"]["spent"]

    refused, _ = Timeline.load(database, "build").requests
    (summarised,) = Timeline.load(database, "other").requests

    assert (refused.refused, refused.dollars.spent) == (True, pytest.approx(0))
    assert (summarised.summaries, summarised.dollars.spent) == (1, pytest.approx(spent))


@pytest.mark.parametrize("prefix", ["", "ctx_"])
def test_a_recall_names_what_it_got_and_the_edit_that_had_hidden_it(database, prefix):
    run = StoredRun(database, config={"tools": {"prefix": prefix}}).read(14)
    run.look_up(f"{prefix}recall", ref="m0009").look_up(f"{prefix}search_history", query="shard2")
    run.look_up(f"{prefix}recall", ref="nonsense").ask()
    timeline = Timeline.load(database, "build")

    found, searched, refused = recalls = RecallFinder(timeline).recalls()
    for recall in recalls:
        trace(recall, Comparison(timeline, timeline.requests[-1]))

    assert (found.request, found.asked, found.hidden_by.request) == (15, "m0009", run.first_fold())
    assert found.answer == run.history[8]["content"]
    assert (searched.is_search, searched.asked) == (True, "shard2")
    assert (refused.hidden_by, refused.answer[:7]) == (None, "Refused")
