"""The replay's arithmetic, and what it charges each strategy for."""

from dataclasses import replace

import pytest
from support.agent_logs import said_in
from support.recorded_runs import SECRET, long_run, noise, replayed, run_of, step

from ctxfold import Change, ContextError, Usage
from ctxfold.core.items import Item
from ctxfold.replay.edits import EditLog
from ctxfold.replay.example import example_run
from ctxfold.replay.needs import Needs, mentions
from ctxfold.replay.outcome import relative, totals
from ctxfold.replay.pricing import Pricing

CLAUDE = "claude-sonnet-5-5"


def two_steps(pause):
    """Return the run, and how much its second request adds to the first."""
    steps = [
        step(0, noise(0), time=1e9, model=CLAUDE),
        step(1, "ok", time=1e9 + pause, model=CLAUDE),
    ]
    return run_of(steps, system=noise(9, 200)), steps[0].reply.tokens + steps[0].results[0].tokens


def test_the_baseline_reads_what_it_sent_before_and_writes_the_rest():
    recorded, added = two_steps(pause=300)

    off = replayed(recorded).outcomes["off"]

    first, second = (point.tokens for point in off.points)
    assert second - first == added
    assert off.bill.input_dollars == pytest.approx((second * 2.5 + first * 0.1) / 1e6)
    assert off.bill.output_dollars == pytest.approx(2 * recorded.steps[0].reply.tokens * 10 / 1e6)


def test_a_long_pause_empties_the_cache_unless_it_lives_an_hour():
    recorded, _ = two_steps(pause=301)

    short, long = replayed(recorded), replayed(recorded, cache_seconds=3600)

    first, second = (point.tokens for point in short.outcomes["off"].points)
    assert (short.pauses, long.pauses) == ([2], [])
    assert short.outcomes["off"].bill.input_dollars == pytest.approx((first + second) * 2.5 / 1e6)
    assert long.outcomes["off"].bill.input_dollars == pytest.approx(
        (second * 4 + first * 0.1) / 1e6
    )


def test_the_strategy_sees_the_logs_clock():
    result = replayed(example_run(), "auto", model="deepseek-flash", cache_seconds=600)

    free_folds = {e.request for e in result.outcomes["auto"].edits if e.cause == "expired"}
    assert free_folds
    assert free_folds <= set(result.pauses)


def test_a_strategy_pays_for_its_tools_and_guidance():
    outcomes = replayed(two_steps(pause=1)[0], "auto").outcomes

    assert 200 < outcomes["auto"].bill.peak_tokens - outcomes["off"].bill.peak_tokens < 900
    assert relative(outcomes, "auto") > 1


@pytest.mark.parametrize(("argument", "recalls"), [(SECRET, 1), ("never_seen_before", 0), ("", 0)])
def test_a_reply_that_uses_hidden_text_is_charged_a_round_trip(argument, recalls):
    outcomes = replayed(long_run(argument), "reset", window=8_000).outcomes

    bill = outcomes["reset"].bill
    assert (bill.recalls, bill.requests) == (recalls, 31 + recalls)
    assert (bill.recall_dollars > 0) == bool(recalls)
    assert outcomes["off"].bill.recalls == 0


def test_a_miss_names_its_text_its_source_and_the_edit_that_hid_it():
    reset = replayed(long_run(SECRET), "reset", window=8_000).outcomes["reset"]

    [miss] = reset.misses
    assert (miss.request, miss.lacked) == (31, [SECRET])
    assert miss.source[:3] == ("m0003", "result of look", f"key {SECRET}")
    assert miss.source in miss.hidden_by.messages


def test_a_recall_that_the_replay_added_is_marked_when_it_is_hidden():
    recorded = long_run(SECRET)
    longer = replace(recorded, steps=[*recorded.steps, *(step(n, noise(n)) for n in range(31, 60))])

    edits = replayed(longer, "reset", window=8_000).outcomes["reset"].edits

    invented = [m.what for edit in edits for m in edit.messages if m.is_invented]
    assert invented == ["reply", "result of recall"]


def test_a_result_that_is_given_back_is_not_listed_as_hidden():
    edits, history = [], [message for n in range(2) for message in step(n, noise(n)).messages]
    changes = [Change("cost", "m0005", 9, 400, ""), Change("cost", "m0002-m0003", 400, 9, "a note")]

    EditLog(edits, quotes=True).add(7, changes, history)

    described = [(edit.effect, [message.ref for message in edit.messages]) for edit in edits]
    assert described == [("hid", ["m0002", "m0003"]), ("gave back", ["m0005"])]


def test_what_the_agent_itself_could_no_longer_see_is_no_need():
    last = step(1, "ok", argument=SECRET)
    compacted = replace(last, kept=0, inputs=[Item("user", "Summary.")])

    needs = [Needs(run_of([step(0, SECRET), each])).by_step[1] for each in (last, compacted)]

    assert needs == [{SECRET}, set()]


def test_going_back_keeps_the_recalls_before_that_point():
    recorded = long_run(SECRET)
    length = sum(len(each.messages) for each in recorded.steps)
    later = [step(31, "left"), step(32, "right", argument=SECRET, kept=length)]

    reset = replayed(replace(recorded, steps=[*recorded.steps, *later]), "reset", window=8_000)

    *_, left, right = reset.outcomes["reset"].points
    assert (reset.outcomes["reset"].bill.recalls, left.tokens) == (1, right.tokens)


def test_summaries_are_stand_ins_of_the_stated_size_and_are_billed():
    small, large = (
        replayed(long_run(""), "summary", window=8_000, summary_tokens=size).outcomes["summary"]
        for size in (50, 400)
    )

    assert small.bill.summaries >= 1
    assert small.bill.requests == 31 + small.bill.summaries
    assert large.bill.output_dollars > small.bill.output_dollars
    sizes = [
        next(e.tokens_after for e in o.edits if "stands in" in e.shown) for o in (small, large)
    ]
    assert sizes[1] - sizes[0] == pytest.approx(350, abs=15)


def test_only_the_baseline_overflows_a_small_window():
    outcomes = replayed(long_run(""), "auto", "summary", "reset", window=8_000).outcomes

    assert [name for name, outcome in outcomes.items() if outcome.bill.over_window] == ["off"]


def test_a_strategy_that_cannot_fit_is_reported_and_has_no_total():
    result = replayed(replace(long_run(""), system=noise(0) * 20), "auto", window=4_000)

    assert "failed at request 1" in result.outcomes["auto"].failure
    assert relative(totals([result]), "auto") is None


def test_a_message_is_listed_under_the_first_edit_that_hid_it_only():
    edits = replayed(example_run(tasks=6), "reset", window=16_000).outcomes["reset"].edits

    listed = [m.ref for edit in edits for m in edit.messages if m.what.startswith("result")]
    assert len(listed) == len(set(listed)) > 10


def test_the_example_is_the_same_each_time_and_auto_shrinks_it():
    assert said_in(example_run()) == said_in(example_run())

    outcomes = replayed(example_run(), "auto").outcomes

    assert relative(outcomes, "auto") < 1
    assert outcomes["auto"].bill.peak_tokens < outcomes["off"].bill.peak_tokens


@pytest.mark.parametrize("margin", ["", "  12\t", "12→", "src/a.py:12:", "a.py-12-", "+", "-  "])
def test_a_line_is_the_same_behind_any_margin(margin):
    assert "total = price * count" in mentions(f"{margin}    total = price * count\r")


def test_names_and_paths_are_mentions_and_plain_words_are_not():
    text = "See\n/a/b/main.py.\nparse_args\nreadFile2\nsomething\nx = 1"

    assert mentions(text) == {"b/main.py", "parse_args", "readFile2"}


def test_a_recall_fetches_few_messages():
    steps = [
        step(0, "first_name_1"),
        step(1, "first_name_1\nsecond_name_2"),
        step(2, "third_name_3"),
        step(3, "ok", argument="first_name_1 second_name_2 third_name_3"),
    ]
    needs, results = Needs(run_of(steps)), [each.results[0] for each in steps[:3]]

    assert set(needs.sources(needs.by_step[3], results)) == set(results[1:])


def tariff_for(pricing, **fields):
    return pricing.for_steps(run_of([step(0, "", **fields)]))[0]


def test_the_model_is_the_users_then_the_logs_then_the_default():
    assert tariff_for(Pricing(model="deepseek-v4-pro"), model=CLAUDE).model == "deepseek-v4-pro"
    assert tariff_for(Pricing(), model=CLAUDE)[:2] == (CLAUDE, "from the log")
    assert tariff_for(Pricing())[:2] == ("deepseek-flash", "the default")
    assert "homemade is not known" in tariff_for(Pricing(), model="homemade").origin


def test_a_log_that_used_the_one_hour_cache_is_billed_for_it_unless_a_model_is_given():
    logged = {"model": CLAUDE, "usage": Usage(900, 0, 900, cache_write_long=900)}

    assert tariff_for(Pricing(), **logged).cache_seconds == 3600
    assert tariff_for(Pricing(model=CLAUDE), **logged).cache_seconds == 300


def test_a_recorded_request_beyond_the_listed_window_widens_it():
    logged = {"model": "claude-haiku-4-5", "usage": Usage(400_000)}

    assert tariff_for(Pricing(), **logged).profile.window > 400_000


def test_an_input_price_does_not_inherit_another_models_prices():
    profile = tariff_for(Pricing(model="homemade", window=9_000, input=10)).profile

    assert (profile.window, profile.read_price, profile.write_price) == (9_000, 1, 10)
    with pytest.raises(ContextError, match="--window and --input-price"):
        Pricing(model="homemade", window=9_000)


def test_a_prompt_that_the_user_repeats_does_not_break_the_cache():
    steps = [step(n, noise(n), inputs=[Item("user", "Go on.")], model=CLAUDE) for n in range(4)]

    off = replayed(run_of(steps, system=noise(9, 200))).outcomes["off"]

    assert off.bill.cached_tokens == sum(point.tokens for point in off.points[:-1])


def test_a_compaction_right_after_a_reply_reads_the_cache():
    first = step(0, noise(0, 200), model=CLAUDE)
    done = replace(first, inputs=[], reply=Item("assistant", "Done."), results=[])
    asking = replace(done, reply=Item("assistant", "Summary."), is_compaction=True)

    off = replayed(run_of([first, done, asking])).outcomes["off"]

    assert off.bill.cached_tokens == off.points[1].tokens
