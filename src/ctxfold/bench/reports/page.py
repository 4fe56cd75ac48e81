"""The report as one HTML page that loads nothing else."""

from __future__ import annotations

from collections.abc import Iterable
from html import escape

from ctxfold.bench.reports import outline
from ctxfold.bench.reports.plot import plot
from ctxfold.core.items import Json

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --line: #8884; }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 70rem; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.6rem; overflow-wrap: anywhere; }
h2, summary { font-size: 1.15rem; font-weight: 600; margin: 2rem 0 .5rem; }
summary { cursor: pointer; }
.caveat { border-left: 4px solid #e69f00; background: #e69f0018; padding: .5rem .8rem; }
.note { font-size: .9rem; opacity: .75; overflow-wrap: anywhere; }
.wide { overflow-x: auto; }
table { min-width: 34rem; border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { border-bottom: 1px solid var(--line); padding: .3rem 1.2rem .3rem 0; }
th, td { text-align: left; vertical-align: top; }
details td:last-child { overflow-wrap: anywhere; min-width: 14rem; }
svg { width: 100%; min-width: 34rem; max-width: 52rem; font-size: 13px; }
svg text { fill: currentColor; }
svg path { stroke-width: 1.5; }
svg .grid { stroke: var(--line); stroke-width: 1; }
svg .number { fill: white; font-size: 11px; font-weight: 700; text-anchor: middle; }
</style>"""


def page(report: Json) -> str:
    title = outline.title(report)
    parts = [
        _HEAD,
        _each("title", [title]),
        _each("h1", [title]),
        _each("p", outline.caveats(report), "caveat"),
        f"<ul>{_each('li', outline.findings(report))}</ul>",
        _each("p", [outline.setting(report)], "note"),
    ]
    if report["arms"]:
        parts.append(f'<h2>Success against cost</h2><div class="wide">{plot(report["arms"])}</div>')
    parts += [_each("h2", [table.title]) + _table(table) for table in outline.tables(report)]
    trials = outline.trials_table(report)
    parts.append(f"<details>{_each('summary', [trials.title])}{_table(trials)}</details>")
    hashes = ", ".join(f"{name} {value[:12]}" for name, value in report["hashes"].items())
    return "\n".join([*parts, _each("p", [f"Hashes: {hashes}."], "note"), "</html>\n"])


def _table(table: outline.Table) -> str:
    rows = [_each("th", table.header), *(_each("td", row) for row in table.rows)]
    body = "\n".join(f"<tr>{row}</tr>" for row in rows)
    note = _each("p", filter(None, [table.note]), "note")
    return f'<div class="wide"><table>{body}</table></div>{note}'


def _each(tag: str, texts: Iterable[str], style: str = "") -> str:
    """Wrap each text in the tag. All of the report's words come through here to be escaped."""
    opening = f'{tag} class="{style}"' if style else tag
    return "".join(f"<{opening}>{escape(' '.join(text.split()))}</{tag}>" for text in texts)
