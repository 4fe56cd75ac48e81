"""The three report files."""

from __future__ import annotations

import json
from pathlib import Path

from ctxfold.bench.protocol import Protocol
from ctxfold.bench.reports.figures import build_report
from ctxfold.bench.reports.markdown import markdown
from ctxfold.bench.reports.page import page
from ctxfold.bench.traces import Traces
from ctxfold.core.items import Json

REPORT_FILE = "report.json"


def render(report: Json) -> dict[str, str]:
    return {
        REPORT_FILE: json.dumps(report, indent=2, allow_nan=False) + "\n",
        "report.md": markdown(report),
        "report.html": page(report),
    }


def write_report(folder: Path, protocol: Protocol, traces: Traces) -> Json:
    report = build_report(protocol, traces)
    for name, text in render(report).items():
        (folder / name).write_text(text, encoding="utf-8", errors="replace")
    return report
