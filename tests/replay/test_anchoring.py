"""Where a log records usage, the baseline follows it, and no strategy gains by its gaps."""

from dataclasses import replace

import pytest
from support.recorded_runs import noise, replayed, run_of, step

from ctxfold import Usage
from ctxfold.core.items import Item
from ctxfold.providers import resolve
from ctxfold.replay.pricing import Pricing
from ctxfold.replay.provider import Occasion, ReplayedProvider
from ctxfold.replay.replayer import ReplayOptions, replay
from ctxfold.replay.sizes import Sizes
from ctxfold.replay.wire import SentPrompt

MODEL = "claude-sonnet-5-5"
HEAD = 20_000


def recorded(*, tokenizer=1.3, unlogged=0, output=300, long=False, missed=(), times=None, steps=40):
    """Return a run with the usage of a provider that counts `tokenizer` times our estimate."""
    made, size, before = [], HEAD, 0
    for number in range(steps):
        read = 0 if number in missed else before
        usage = Usage(size, read, size - read, output, (size - read) * long)
        time = times[number] if times else 10.0 * number
        made.append(step(number, noise(number, 150), model=MODEL, usage=usage, time=time))
        before = size
        size += output + round(made[-1].results[0].tokens * tokenizer) + unlogged
    return run_of(made)


def real_bill(run):
    return sum(resolve(each.model).dollars(each.usage) for each in run.steps)


def saving(run):
    off, auto = replayed(run, "auto").outcomes.values()
    return off.bill.dollars - auto.bill.dollars


@pytest.mark.parametrize(
    "circumstances",
    [
        {},
        {"tokenizer": 0.8},
        {"long": True},
        {"output": 2_000},
        {"missed": range(0, 40, 7)},
        {"missed": range(40)},
        {"times": [900.0 * n for n in range(40)]},
        {"times": [900.0 * n for n in range(40)], "missed": range(40)},
        {"unlogged": 9_000},
    ],
    ids=lambda circumstances: " ".join(circumstances) or "plain",
)
def test_the_baseline_is_the_recorded_bill(circumstances):
    run = recorded(**circumstances)

    result = replayed(run)

    assert result.recorded_dollars == pytest.approx(real_bill(run))
    assert result.outcomes["off"].bill.dollars == pytest.approx(real_bill(run), rel=0.002)
    assert result.outcomes["off"].bill.peak_tokens == run.steps[-1].usage.prompt


def test_each_request_is_billed_at_its_own_model():
    run = recorded(steps=6, missed=[3])
    mixed = run_of([*run.steps[:3], *(replace(s, model="claude-opus-4-5") for s in run.steps[3:])])

    result = replayed(mixed, "auto")

    assert result.outcomes["off"].bill.dollars == pytest.approx(real_bill(mixed))
    assert real_bill(mixed) > 1.5 * real_bill(run)
    assert result.outcomes["auto"].bill.dollars == pytest.approx(real_bill(mixed), rel=0.05)
    assert {t.model: n for t, n in result.tariffs.items()} == {MODEL: 3, "claude-opus-4-5": 3}


def test_a_miss_that_no_rule_explains_happens_to_every_strategy():
    hit, missed = (
        replayed(recorded(steps=4, missed=m), "auto").outcomes["auto"] for m in ([], [3])
    )

    assert hit.bill.cached_tokens - missed.bill.cached_tokens > HEAD


def test_no_strategy_removes_what_the_log_lacks():
    run = recorded(steps=90)
    grown = [
        replace(
            s,
            usage=s.usage._replace(
                prompt=s.usage.prompt + 50_000,
                cache_read=s.usage.cache_read + 50_000 * (n > 5),
                cache_write=s.usage.cache_write + 50_000 * (n == 5),
            ),
        )
        for n, s in enumerate(run.steps)
        if n >= 5
    ]

    auto = replayed(run_of([*run.steps[:5], *grown]), "auto").outcomes["auto"]

    assert auto.edits
    assert min(point.tokens for point in auto.points[5:]) > HEAD + 49_000


def test_no_strategy_is_credited_with_what_the_agent_trimmed():
    run = recorded(steps=90)
    limit = run.steps[8].usage.prompt
    held = [replace(s, usage=Usage(limit, limit - 3_000, 3_000, 300)) for s in run.steps[9:]]
    trimmed = run_of([*run.steps[:9], *held])

    assert saving(trimmed) < saving(run) / 4
    assert "sent less than its log holds" in replayed(trimmed).notices[0]


def test_a_reply_that_the_log_counted_only_at_its_start_is_billed_whole():
    [first] = recorded(steps=1, output=1).steps
    reply = Item("assistant", noise(0), calls=first.reply.calls)

    result = replayed(run_of([replace(first, reply=reply)]))

    assert result.outcomes["off"].bill.output_dollars == pytest.approx(reply.tokens * 10 / 1e6)
    assert result.outcomes["off"].bill.uncounted_dollars == pytest.approx((reply.tokens - 1) / 1e5)
    assert "only the first tokens of 1 reply" in result.notices[0]


def test_another_model_keeps_the_sizes_and_has_its_own_cache():
    run = recorded(missed=range(40))

    result = replayed(run, model="deepseek-flash")

    bill = result.outcomes["off"].bill
    assert (result.recorded_dollars, bill.peak_tokens) == (None, run.steps[-1].usage.prompt)
    assert bill.cache_share > 0.9


def test_the_agents_own_compaction_is_billed_and_shrinks_every_strategy():
    steps = [step(n, noise(n)) for n in range(4)]
    asking = replace(
        step(4, ""), reply=Item("assistant", "Summary."), results=[], is_compaction=True
    )
    afterwards = step(5, "ok", kept=0, inputs=[Item("user", "Summary.")])

    result = replayed(run_of([*steps, asking, afterwards]), "auto")

    assert (result.requests, result.compactions) == (5, [5])
    for outcome in result.outcomes.values():
        assert outcome.bill.requests == 6
        assert outcome.points[4].tokens < outcome.points[1].tokens


def test_against_no_management_only_the_head_is_taken_from_the_usage():
    options = ReplayOptions(pricing=Pricing(), strategies=[], summary_tokens=16, as_it_ran=False)

    plain, inflated = (
        replay(recorded(**k), options) for k in ({}, {"tokenizer": 2, "output": 900})
    )

    assert plain.outcomes["off"].points == inflated.outcomes["off"].points
    assert (plain.outcomes["off"].points[0].tokens, plain.recorded_dollars) == (HEAD, None)


def test_a_short_lived_entry_expires_though_the_agents_long_lived_one_was_read():
    run = recorded(steps=2, long=True)
    sizes, [tariff, _] = Sizes(run, as_it_ran=True), Pricing().for_steps(run)
    provider, first = ReplayedProvider(sizes, own_tokens=0), run.steps[0]

    for number, history in enumerate([[*first.inputs], first.messages]):
        usage, unread = run.steps[number].usage, [None, 0][number]
        occasion = Occasion(tariff, sizes.extents[number], 0, 900 * number, usage, unread)
        provider.wait(occasion)
        receipt = provider.send(SentPrompt(history, {-1: 3600, len(history) - 1: 300}), occasion)

    assert receipt.usage.cache_read == sizes.extents[0].head < usage.cache_read
