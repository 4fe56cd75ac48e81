"""The report for a terminal."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence

from ctxfold.core.quoting import printable
from ctxfold.replay.outcome import Findings, Replay, totals
from ctxfold.replay.report import wording

WIDTH = 100


def as_text(findings: Findings) -> str:
    replays = findings.replays
    parts = [
        [wording.MADE_UP] * replays[0].is_made_up,
        *(_run(replays[0]) if len(replays) == 1 else _folder(findings)),
        [f"Passed over {why}" for why in findings.passed_over],
        [f"{wording.verdict(findings)}.", *textwrap.wrap(wording.recorded(replays), WIDTH)],
        [line for caveat in wording.caveats(findings) for line in textwrap.wrap(caveat, WIDTH)],
    ]
    return "\n\n".join(
        "\n".join(printable(line).rstrip() for line in lines) for lines in parts if lines
    )


def _run(replay: Replay) -> list[list[str]]:
    notes = textwrap.TextWrapper(WIDTH, initial_indent="  note: ", subsequent_indent=" " * 8)
    return [
        [f"{replay.name} ({replay.source}; {wording.extent([replay])})", *wording.pricing(replay)],
        _table([wording.COLUMNS, *wording.rows(replay.outcomes)]),
        [line for remark in wording.remarks(replay) for line in notes.wrap(remark)],
    ]


def _folder(findings: Findings) -> list[list[str]]:
    replays, ranks = findings.replays, wording.ranking(findings)
    figures = [("saved", "saved %", "off"), *((r.saved, r.percent, r.baseline) for r in ranks)]
    heading, *rows = _table(figures)
    lines = [f"{heading}   run {wording.common_folder(replays)}".rstrip()]
    for row, rank in zip(rows, ranks, strict=True):
        details = [f"{rank.model}: {rank.reason}", *rank.replay.damage]
        lines += [f"{row}   {rank.name}", *(f"{' ' * len(row)}     {each}" for each in details)]
    return [
        lines,
        [f"All {len(replays):,} runs ({wording.extent(replays)}). --html has more on each."],
        _table([wording.COLUMNS, *wording.rows(totals(replays))]),
    ]


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  " + "   ".join(map(str.rjust, row, widths)) for row in rows]
