"""The three report files. The command prints the one in Markdown."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ctxfold import pages
from ctxfold.bench.experiment import Experiment
from ctxfold.bench.reports import outline
from ctxfold.bench.reports.figures import build_report
from ctxfold.bench.traces import Traces
from ctxfold.core.items import Json

REPORT_FILE = "report.json"
_MOST_FAILURES = 3


def render(report: Json) -> dict[str, str]:
    return {
        REPORT_FILE: json.dumps(report, indent=2, allow_nan=False) + "\n",
        "report.md": markdown(report),
        "report.html": _page(report),
    }


def write_report(folder: Path, protocol: Experiment, traces: Traces) -> Json:
    report = build_report(protocol, traces)
    for name, text in render(report).items():
        pages.write_private(folder / name, text)
    return report


def markdown(report: Json) -> str:
    blocks = [
        f"# {_text(outline.title(report))}",
        *(f"> {_text(caveat)}" for caveat in outline.caveats(report)),
        "\n".join(f"- {_text(finding)}" for finding in outline.findings(report)),
        " ".join(f"{label}: {value}." for label, value in outline.totals(report)),
        _text(outline.setting(report)),
    ]
    for table in outline.tables(report):
        blocks += [f"## {table.title}", _table([table.header, *table.rows]), table.note]
    failed = [trial for trial in report["trials"] if trial["failure"]]
    for trial in failed[:_MOST_FAILURES]:
        facts = (f"- {label}: {_text(text[:300])}" for label, text in outline.explanation(trial))
        blocks += [f"## Failed: {_text(trial['id'])}", "\n".join(facts)]
    if more := failed[_MOST_FAILURES:]:
        blocks.append(f"{len(more)} more failed trials are in report.html and report.json.")
    return "\n\n".join(filter(None, blocks)) + "\n"


def _table(rows: Sequence[Sequence[str]]) -> str:
    cells = [list(map(_text, row)) for row in rows]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)


def _text(text: str) -> str:
    return re.sub(r"[\\`*<>\[\]|]", r"\\\g<0>", " ".join(text.split()))


def _page(report: Json) -> str:
    # A free model has no dollars to spread the points, but it still has tokens.
    cost = "dollars" if report["dollars"] else "tokens"
    dots = [
        pages.Dot(arm["arm"], arm[cost] / arm["trials"], s["mean"], (s["low"], s["high"]))
        for arm in report["arms"]
        if arm["ranked"] and (s := arm["score"])
    ]
    unit: Any = "dollars" if report["dollars"] else "count"
    chart = pages.ScatterChart("Score against cost", dots, f"{cost.title()} for one trial", unit)
    return pages.render(__package__, "report.html", report=report, outline=outline, chart=chart)
