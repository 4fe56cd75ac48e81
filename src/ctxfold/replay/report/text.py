"""The report for a terminal."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence

from ctxfold.core.quoting import printable
from ctxfold.replay.outcome import Outcome, Replay, totals
from ctxfold.replay.report import wording

WIDTH = 100


def as_text(replays: Sequence[Replay], summary_tokens: int) -> str:
    total = totals(replays)
    parts = [_run(replay) for replay in replays]
    if len(replays) > 1:
        parts.append([f"All {len(replays):,} runs ({wording.extent(replays)})", "", *_table(total)])
    caveats = wording.caveats(total, summary_tokens)
    parts.append([line for caveat in caveats for line in textwrap.wrap(caveat, WIDTH)])
    return "\n\n".join("\n".join(map(printable, lines)) for lines in parts)


def _run(replay: Replay) -> list[str]:
    title = f"{replay.name} ({replay.source}; {wording.extent([replay])})"
    lines = [title, *wording.pricing(replay), "", *_table(replay.outcomes)]
    if remarks := wording.remarks(replay):
        lines.append("")
    for remark in remarks:
        lines += textwrap.wrap(remark, WIDTH, initial_indent="  note: ", subsequent_indent=" " * 8)
    return lines


def _table(outcomes: dict[str, Outcome]) -> list[str]:
    rows = [wording.COLUMNS, *(wording.cells(outcomes, strategy) for strategy in outcomes)]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return [
        "  " + "   ".join([name.ljust(first), *map(str.rjust, figures, widths)])
        for name, *figures in rows
    ]
