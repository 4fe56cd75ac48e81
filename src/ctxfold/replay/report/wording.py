"""The figures and sentences that the terminal, the page and the JSON share."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from ctxfold.pages import DollarFormat, Saving, compact, counted, number, percent
from ctxfold.replay.outcome import BASELINE, Findings, Replay, ReplayOutcome, totals
from ctxfold.replay.pricing import DEFAULT_MODEL, Tariff

COLUMNS = ("strategy", "bill", "saved", "saved %", "peak tokens", "cache share", "recalls", "edits")
MADE_UP = "This run is made up. It shows the report, and says nothing about your own savings."
NOTABLY_SMALLER = 0.9


class Rank(NamedTuple):
    """One row of a folder's ranking."""

    replay: Replay
    name: str
    saved: str
    percent: str
    baseline: str
    model: str
    reason: str


def verdict(findings: Findings) -> str:
    """Say what the strategy saves. Runs that it failed on are left out of both bills."""
    strategy, replays = findings.strategy, findings.replays
    finished = [replay for replay in replays if not replay.outcomes[strategy].failure]
    if not finished:
        return f"{strategy} could not finish {'this run' if len(replays) == 1 else 'any run'}"
    total = totals(finished)
    saving = Saving.of(total[strategy].bill.dollars, total[BASELINE].bill.dollars)
    if strategy == BASELINE:
        return f"An estimated bill of {saving.baseline}"
    said = f"An estimated {saving} with {strategy}: {saving.spent} against {saving.baseline}"
    return said if finished == replays else f"{said}, on the {len(finished):,} that it finished"


def baseline(findings: Findings) -> str:
    if findings.as_it_ran:
        return "the agent as it ran, its own compaction included"
    return "no management"


def rows(outcomes: dict[str, ReplayOutcome]) -> list[list[str]]:
    """Return a row for each strategy, in the order of `COLUMNS`."""
    base = outcomes[BASELINE].bill.dollars
    dollars = DollarFormat.fitting(base, *(each.bill.dollars for each in outcomes.values()))
    table = []
    for strategy, outcome in outcomes.items():
        bill, saving = outcome.bill, Saving.of(outcome.bill.dollars, base, dollars)
        saved = ["", ""] if strategy == BASELINE else [saving.saved, saving.percent]
        counts = [percent(bill.cache_share), number(bill.recalls), number(bill.edits)]
        figures = [saving.spent, *saved, number(bill.peak_tokens), *counts]
        table.append([strategy, *(["failed", *[""] * 6] if outcome.failure else figures)])
    return table


def ranking(findings: Findings) -> list[Rank]:
    replays, strategy = findings.ranked(), findings.strategy
    dollars = DollarFormat.fitting(*(replay.outcomes[BASELINE].bill.dollars for replay in replays))
    folder = common_folder(replays)
    ranks = []
    for replay in replays:
        outcome = replay.outcomes[strategy]
        saving = Saving.of(outcome.bill.dollars, replay.outcomes[BASELINE].bill.dollars, dollars)
        saved, share = ("failed", "") if outcome.failure else (saving.saved, saving.percent)
        name, model = replay.name.removeprefix(folder), ", ".join(models(replay))
        ranks.append(
            Rank(replay, name, saved, share, saving.baseline, model, reason(replay, strategy))
        )
    return ranks


def common_folder(replays: Sequence[Replay]) -> str:
    levels = zip(*(replay.name.split(os.sep)[:-1] for replay in replays), strict=False)  # noqa: PTH206
    shared = takewhile(lambda names: len(set(names)) == 1, levels)
    return "".join(names[0] + os.sep for names in shared)


def reason(replay: Replay, strategy: str) -> str:
    """Say in a few words why a run saves what it does."""
    outcome, base = replay.outcomes[strategy], replay.outcomes[BASELINE].bill
    bill, peak = outcome.bill, compact(base.peak_tokens)
    if outcome.failure:
        return outcome.failure.partition(":")[0]
    if not bill.edits:
        return (
            f"nothing worth folding in {counted(replay.requests, 'request')} of up to {peak} tokens"
        )
    if bill.dollars > base.dollars:
        if bill.recall_dollars > bill.dollars - base.dollars:
            return f"{counted(bill.recalls, 'recall')} cost more than the edits saved"
        return "the run ended before its edits paid for themselves"
    if bill.peak_tokens > NOTABLY_SMALLER * base.peak_tokens:
        return f"{counted(bill.edits, 'edit')}, with little to fold in up to {peak} tokens"
    causes = [f"the largest request fell from {peak} to {compact(bill.peak_tokens)} tokens"]
    if replay.pauses:
        causes.append(f"{counted(len(replay.pauses), 'pause')} emptied the cache")
    return "; ".join(causes)


def extent(replays: Sequence[Replay]) -> str:
    requests = counted(sum(replay.requests for replay in replays), "request")
    return f"{requests}, {counted(sum(replay.tool_calls for replay in replays), 'tool call')}"


def models(replay: Replay) -> list[str]:
    """Name each model. A guess at a model says so."""
    names = (label(t) if t.is_guess else t.model for t in replay.tariffs)
    return list(dict.fromkeys(names))


def label(tariff: Tariff) -> str:
    lifetime = f"with its {tariff.cache_seconds / 3600:g}-hour cache" if tariff.long_cache else ""
    remark = ", ".join(filter(None, [tariff.origin, lifetime]))
    return f"{tariff.model} ({remark})" if remark else tariff.model


def prices(tariff: Tariff) -> dict[str, float]:
    listed = tariff.profile.prices()
    return {
        "input": listed.input,
        "cache_read": listed.cache_read,
        "cache_write": listed.cache_write_long if tariff.long_cache else listed.cache_write,
        "output": listed.output,
    }


def pricing(replay: Replay) -> Iterator[str]:
    for tariff, requests in replay.tariffs.items():
        listed = (f"{name.replace('_', ' ')} ${price:g}" for name, price in prices(tariff).items())
        share = f", for {counted(requests, 'request')}" if len(replay.tariffs) > 1 else ""
        yield f"{label(tariff)}, window {tariff.profile.window:,}{share}"
        yield f"per million tokens: {', '.join(listed)}"


def recorded(replays: Sequence[Replay]) -> str:
    """Set the usage in the logs beside the replay's baseline, or return "" if they have none."""
    counted_runs = [replay for replay in replays if replay.recorded_dollars]
    if not counted_runs:
        return ""
    real = sum(replay.recorded_dollars or 0 for replay in counted_runs)
    bill = totals(counted_runs)[BASELINE].bill
    replayed = bill.dollars - bill.uncounted_dollars
    dollars = DollarFormat.fitting(real, replayed)
    logs = "the log" if len(replays) == 1 else "the logs"
    if len(counted_runs) < len(replays):
        logs = f"{len(counted_runs):,} of the {len(replays):,} runs"
    said = (
        f"At these prices, the usage recorded in {logs} comes to {dollars(real)}. The replay "
        f"bills the same requests at {dollars(replayed)}, or {replayed / real:.2f} times that"
    )
    if not round(bill.uncounted_dollars, dollars.decimals):
        return f"{said}."
    return f"{said}, and adds {dollars(bill.uncounted_dollars)} for what that usage leaves out."


def remarks(replay: Replay) -> list[str]:
    """Return what a reader should know about one run's figures."""
    said = [*replay.damage, *replay.notices]
    if not replay.timed:
        said.append("the log has no times, so the cache is taken never to expire")
    elif replay.pauses:
        said.append(f"{counted(len(replay.pauses), 'pause')} outlasted the agent's cache")
    if replay.compactions:
        times = counted(len(replay.compactions), "time")
        said.append(f"the agent compacted its history {times}, and does so under every strategy")
    if replay.unlogged_tokens:
        said.append(
            f"about {replay.unlogged_tokens:,} tokens of each prompt are not in the log (system "
            "prompt, tool schemas); they are in every size and bill"
        )
    for strategy, outcome in replay.outcomes.items():
        if outcome.failure:
            said.append(f"the strategy {strategy} {outcome.failure.removesuffix('.')}")
        elif over := outcome.bill.over_window:
            requests = counted(over, "request")
            said.append(f"under {strategy}, {requests} would not fit the window; billed anyway")
    return said


def caveats(findings: Findings) -> list[str]:
    total = totals(findings.replays)
    said = [
        f"These are estimates; off is {baseline(findings)}. The recorded actions never change, so "
        "they show cost, not whether the task would still be solved.",
        "Where a reply uses a name or line that is no longer visible, the replay adds a recall and "
        "bills its round trip.",
    ]
    if guessed := sum(any(t.is_guess for t in replay.tariffs) for replay in findings.replays):
        which = "this run" if len(findings.replays) == 1 else counted(guessed, "run")
        said.append(
            f"The model of {which} is not known, so the prices are {DEFAULT_MODEL}'s. Give --model "
            "or --input-price for your own."
        )
    if summaries := sum(outcome.bill.summaries for outcome in total.values()):
        said.append(
            f"No model was called: each summary ({summaries:,} in all) is a stand-in of up to "
            f"{findings.summary_tokens:,} tokens that keeps no facts, so recalls after one are "
            "overstated."
        )
    if names := " and ".join(name for name in ("dcp", "reset") if name in total):
        said.append(
            f"The recorded agent never compresses or writes notes, which handicaps {names}."
        )
    idle = (n for n in ("summary", "reset") if n in total and not total[n].bill.edits)
    if names := " and ".join(name for name in idle if not total[name].failure):
        said.append(
            f"The window never filled, which {names} would wait for; try a smaller --window."
        )
    return said
