"""The replay's arithmetic, and what it charges each strategy for."""

import json
from dataclasses import replace

import pytest

from ctxfold import Context, ContextError, Profile
from ctxfold.replay import run
from ctxfold.replay.example import example_run
from ctxfold.replay.needs import Needs, Sight, mentions
from ctxfold.replay.outcome import Bill, relative, totals
from ctxfold.replay.pricing import Pricing
from ctxfold.replay.provider import Provider, tokens
from ctxfold.replay.replayer import Options, replay
from ctxfold.replay.run import Run, Step

PRICES = {"input": 2.0, "cache_read": 0.1, "cache_write": 2.5, "output": 10.0, "cache_seconds": 300}
SECRET = "deploy_token_7f3a9c"


def user(text):
    return {"role": "user", "content": text}


def step(number, output, *, argument="", inputs=(), time=None):
    call = run.call(f"c{number}", "look", json.dumps({"at": argument}))
    results = [run.result(call["id"], output)]
    return Step(inputs=inputs, reply=run.reply("", [call]), results=results, time=time)


def noise(number):
    return "\n".join(f"row {number} {line} of some output nobody needs" for line in range(40))


def long_run(last_argument):
    """The secret is shown once, thirty steps before the last."""
    first = step(0, f"key {SECRET}", inputs=[{"role": "system", "content": "Work."}, user("Go.")])
    steps = [first, *(step(n, noise(n)) for n in range(1, 30))]
    return Run(name="r", source="test", steps=[*steps, step(30, "ok", argument=last_argument)])


def replayed(recorded, *strategies, window=1_000_000, summary_tokens=200):
    options = Options(
        pricing=Pricing(window=window, **PRICES),
        strategies=strategies,
        summary_tokens=summary_tokens,
        keep_edits=True,
    )
    return replay(recorded, options)


def two_steps(pause, **fields):
    steps = [step(0, noise(0), inputs=[user("Go.")], time=1e9), step(1, "ok", time=1e9 + pause)]
    first = tokens(user("Go."))
    second = first + tokens(steps[0].reply) + tokens(steps[0].results[0])
    return Run(name="r", source="test", steps=steps, **fields), first, second


def test_the_baseline_reads_what_it_sent_before_and_writes_the_rest():
    recorded, first, second = two_steps(pause=300)

    bill = replayed(recorded).outcomes["off"].bill

    assert bill.input_dollars == pytest.approx((second * 2.5 + first * 0.1) / 1e6)
    assert bill.output_dollars == pytest.approx(2 * tokens(recorded.steps[0].reply) * 10 / 1e6)
    assert (bill.peak_tokens, bill.cache_share) == (second, first / (first + second))


def test_a_long_pause_empties_the_cache_for_every_strategy():
    recorded, first, second = two_steps(pause=301)

    outcomes = replayed(recorded, "auto").outcomes

    assert outcomes["off"].bill.input_dollars == pytest.approx((first + second) * 2.5 / 1e6)
    assert [outcome.bill.cached_tokens for outcome in outcomes.values()] == [0, 0]
    assert [point.expired for point in outcomes["auto"].points] == [False, True]


def test_the_strategy_sees_the_logs_clock():
    outcome = replayed(example_run(), "auto").outcomes["auto"]

    pauses = {number for number, point in enumerate(outcome.points, start=1) if point.expired}
    free_folds = {edit.request for edit in outcome.edits if edit.cause == "expired"}
    assert free_folds
    assert free_folds <= pauses


def test_what_the_log_leaves_out_of_the_prompt_is_billed_but_not_sized():
    recorded, first, second = two_steps(pause=1, first_prompt_tokens=5_000)

    result = replayed(recorded)

    bill = result.outcomes["off"].bill
    assert result.unlogged_tokens == 5_000 - first
    assert (bill.cached_tokens, bill.peak_tokens) == (5_000, second)


def test_a_strategy_pays_for_its_tools_and_guidance():
    outcomes = replayed(two_steps(pause=1)[0], "auto").outcomes

    assert 200 < outcomes["auto"].bill.peak_tokens - outcomes["off"].bill.peak_tokens < 900
    assert relative(outcomes, "auto") > 1


def test_an_edit_loses_the_cache_from_where_it_stands():
    messages = [user(noise(n)) for n in range(3)]
    provider = Provider(Profile(window=10**6), Bill(), schemas=70, unlogged=0)
    provider.send(messages, now=0)

    receipt = provider.send([messages[0], user("note"), messages[2]], now=1)

    assert receipt.usage.cache_read == 70 + tokens(messages[0])
    assert (receipt.gone, receipt.new) == (messages[1:], [user("note"), messages[2]])


@pytest.mark.parametrize(("argument", "recalls"), [(SECRET, 1), ("never_seen_before", 0), ("", 0)])
def test_a_reply_that_uses_hidden_text_is_charged_a_round_trip(argument, recalls):
    outcomes = replayed(long_run(argument), "reset", window=8_000).outcomes

    bill = outcomes["reset"].bill
    assert (bill.recalls, bill.requests) == (recalls, 31 + recalls)
    assert outcomes["reset"].points[-1].recalled == bool(recalls)
    assert outcomes["off"].bill.recalls == 0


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
    recorded = long_run("")
    huge = replace(
        recorded.steps[0], inputs=[{"role": "system", "content": noise(0) * 20}, user("Go.")]
    )

    result = replayed(replace(recorded, steps=[huge, *recorded.steps[1:]]), "auto", window=4_000)

    assert "failed at request 1" in result.outcomes["auto"].failure
    assert relative(totals([result]), "auto") is None


def test_an_edit_lists_what_its_refs_name():
    recorded = example_run(tasks=6)
    history = [m for s in recorded.steps for m in (*s.inputs, s.reply, *s.results)]

    edits = replayed(recorded, "reset", window=16_000).outcomes["reset"].edits

    first = next(edit for edit in edits if edit.hidden)
    with Context(":memory:", model=Profile(window=10**6)) as context:
        context.save(history)
        assert all(message["content"] in context.recall(ref) for ref, message in first.hidden)
    listed = [ref for edit in edits for ref, message in edit.hidden if message["role"] == "tool"]
    assert len(listed) == len(set(listed)) > 10


def test_the_example_is_the_same_each_time_and_auto_shrinks_it():
    assert example_run() == example_run()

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
    history = [s.results[0] for s in steps[:3]]
    sight = Sight(Needs(Run(name="r", source="test", steps=steps)))
    for position, message in enumerate(history):
        sight.note(position, message)

    assert sight.to_recall(3, history) == [1, 2]
    sight.update([], [user("a note that keeps third_name_3")])
    assert sight.to_recall(3, history) == [1]


def profile_for(pricing, **fields):
    return pricing.for_run(Run(name="r", source="test", steps=[], **fields))


def test_the_model_is_the_users_then_the_logs_then_the_default():
    logged = {"model": "claude-sonnet-5-5"}

    assert profile_for(Pricing(model="deepseek-v4-pro"), **logged)[0] == "deepseek-v4-pro"
    assert profile_for(Pricing(), **logged)[0] == "claude-sonnet-5-5 (from the log)"
    assert profile_for(Pricing())[0] == "deepseek-flash (the default)"
    assert "homemade is not known" in profile_for(Pricing(), model="homemade")[0]


def test_a_log_that_used_the_one_hour_cache_is_billed_for_it():
    _, profile = profile_for(Pricing(), model="claude-sonnet-5-5", hour_cache=True)

    assert (profile.cache_seconds, profile.write_price) == (3600, 2 * profile.input)


def test_an_input_price_does_not_inherit_another_models_prices():
    _, profile = profile_for(Pricing(model="homemade", window=9_000, input=10))

    assert (profile.window, profile.read_price, profile.write_price) == (9_000, 1, 10)
    with pytest.raises(ContextError, match="--window and --input-price"):
        Pricing(model="homemade", window=9_000)
