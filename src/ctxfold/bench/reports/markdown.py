"""The report as Markdown, which is also what the command prints."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ctxfold.bench.reports import outline
from ctxfold.core.items import Json


def markdown(report: Json) -> str:
    blocks = [
        f"# {_text(outline.title(report))}",
        *(f"> {_text(caveat)}" for caveat in outline.caveats(report)),
        "\n".join(f"- {_text(finding)}" for finding in outline.findings(report)),
        _text(outline.setting(report)),
    ]
    for table in outline.tables(report):
        blocks += [f"## {table.title}", _table([table.header, *table.rows]), table.note]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _table(rows: Sequence[Sequence[str]]) -> str:
    cells = [list(map(_text, row)) for row in rows]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)


def _text(text: str) -> str:
    return re.sub(r"[\\`*<>\[\]|]", r"\\\g<0>", " ".join(text.split()))
