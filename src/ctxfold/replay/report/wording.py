"""The figures and caveats that the table and the page both show."""

from __future__ import annotations

from collections.abc import Sequence

from ctxfold.replay.outcome import BASELINE, Outcome, Replay, relative

COLUMNS = ("strategy", "bill", "vs off", "peak tokens", "cache share", "recalls", "edits")


def dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 0.1 else f"${amount:.4f}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def cells(outcomes: dict[str, Outcome], strategy: str) -> list[str]:
    """Return one strategy's row, in the order of `COLUMNS`."""
    outcome = outcomes[strategy]
    if outcome.failure:
        return [strategy, "failed", *["-"] * (len(COLUMNS) - 2)]
    bill, share = outcome.bill, relative(outcomes, strategy)
    return [
        strategy,
        dollars(bill.dollars),
        "-" if share is None or strategy == BASELINE else f"{round((share - 1) * 100):+}%",
        f"{bill.peak_tokens:,}",
        f"{bill.cache_share:.1%}",
        f"{bill.recalls:,}",
        f"{bill.edits:,}",
    ]


def extent(replays: Sequence[Replay]) -> str:
    requests = counted(sum(replay.requests for replay in replays), "request")
    return f"{requests}, {counted(sum(replay.tool_calls for replay in replays), 'tool call')}"


def prices(replay: Replay) -> dict[str, float]:
    profile = replay.profile
    return {
        "input": profile.input,
        "cache_read": profile.read_price,
        "cache_write": profile.write_price,
        "output": profile.output,
    }


def pricing(replay: Replay) -> list[str]:
    listed = (f"{name.replace('_', ' ')} ${price:g}" for name, price in prices(replay).items())
    model = f"{replay.model}, window {replay.profile.window:,}"
    return [model, f"per million tokens: {', '.join(listed)}"]


def remarks(replay: Replay) -> list[str]:
    """Return what a reader should know about one run's figures."""
    said = list(replay.notices)
    if not replay.timed:
        said.append("the log has no times, so the cache is taken never to expire")
    elif pauses := sum(point.expired for point in replay.outcomes[BASELINE].points):
        life = f"{replay.profile.cache_seconds:,g} seconds"
        said.append(f"{counted(pauses, 'pause')} of over {life} emptied the cache")
    if replay.unlogged_tokens:
        said.append(
            f"about {replay.unlogged_tokens:,} tokens of each prompt are not in the log (system "
            "prompt, tool schemas); they are in the bills, not in the sizes"
        )
    for strategy, outcome in replay.outcomes.items():
        if outcome.failure:
            said.append(f"the strategy {strategy} {outcome.failure.removesuffix('.')}")
        elif over := outcome.bill.over_window:
            requests = counted(over, "request")
            said.append(f"under {strategy}, {requests} would not fit the window; billed anyway")
    return said


def caveats(total: dict[str, Outcome], summary_tokens: int) -> list[str]:
    said = [
        "These are estimates under an ideal prefix cache; off is no management. The recorded "
        "actions never change, so they show cost, not whether the task would still be solved.",
        "A reply that uses a name or line no longer visible is charged a recall round trip.",
    ]
    if summaries := sum(outcome.bill.summaries for outcome in total.values()):
        said.append(
            f"No model was called: each summary ({summaries:,} in all) is a stand-in of up to "
            f"{summary_tokens:,} tokens that keeps no facts, so recalls after one are overstated."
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
