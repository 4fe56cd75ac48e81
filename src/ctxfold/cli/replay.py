"""`ctxfold replay`: what recorded runs would have cost under each strategy."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import click

from ctxfold.core.errors import invalid
from ctxfold.core.quoting import printable
from ctxfold.core.settings import STRATEGIES, Strategy

PRICE: dict[str, Any] = {"type": click.FloatRange(0, 1e6), "metavar": "DOLLARS"}


@click.command("replay")
@click.argument(
    "paths", nargs=-1, metavar="[FILE]...", type=click.Path(exists=True, path_type=Path)
)
@click.option("--example", is_flag=True, help="Replay a made-up run, as with no FILE.")
@click.option(
    "--strategy",
    "strategies",
    multiple=True,
    type=click.Choice(STRATEGIES),
    help="Replay only this one beside off. May be repeated.",
)
@click.option(
    "--model", help="Whose window and prices to use. [default: the log's, or deepseek-flash]"
)
@click.option(
    "--window", type=click.IntRange(1, 10**9), metavar="TOKENS", help="The model's window."
)
@click.option("--input-price", "input", **PRICE, help="Per million input tokens.")
@click.option("--cache-read-price", "cache_read", **PRICE, help="Per million cached tokens.")
@click.option("--cache-write-price", "cache_write", **PRICE, help="Per million new tokens.")
@click.option("--output-price", "output", **PRICE, help="Per million output tokens.")
@click.option(
    "--cache-seconds",
    type=click.FloatRange(0, 1e9),
    metavar="SECONDS",
    help="How long an unused prefix stays cached.",
)
@click.option(
    "--summary-tokens",
    type=click.IntRange(16, 1_000_000),
    default=2_000,
    show_default=True,
    metavar="TOKENS",
    help="The size of the stand-in for each summary.",
)
@click.option("--keep-going", is_flag=True, help="Pass over damaged files instead of stopping.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option(
    "--html",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    metavar="PAGE",
    help="Also write a page with charts and every edit.",
)
def command(
    paths: tuple[Path, ...],
    example: bool,
    strategies: tuple[Strategy, ...],
    summary_tokens: int,
    keep_going: bool,
    as_json: bool,
    html: Path | None,
    **pricing: Any,
) -> None:
    """Estimate what recorded runs would have cost under each strategy.

    FILE is a dsh, Claude Code or Codex log, OpenAI or Anthropic messages as JSON or JSONL, or a
    folder of them. It may be compressed with gzip or zstd. No model is called.
    """
    from ctxfold.replay.batch import replay_paths
    from ctxfold.replay.example import example_run
    from ctxfold.replay.pricing import Pricing
    from ctxfold.replay.replayer import Options, replay
    from ctxfold.replay.report.data import as_data
    from ctxfold.replay.report.page import as_page
    from ctxfold.replay.report.text import as_text

    def warn(notice: str) -> None:
        click.echo(printable(notice), err=True)

    if html:
        _check_page(html)
    options = Options(
        pricing=Pricing(**pricing),
        strategies=strategies or STRATEGIES,
        summary_tokens=summary_tokens,
        keep_edits=html is not None,
    )
    replays = [replay(example_run(), options)] if example or not paths else []
    if paths:
        replays += replay_paths(paths, options, keep_going=keep_going, warn=warn)
    if as_json:
        click.echo(json.dumps(as_data(replays, summary_tokens), indent=2))
        for run in replays:
            for notice in run.notices:
                warn(f"{run.name}: {notice}")
    else:
        click.echo(as_text(replays, summary_tokens))
    if html:
        _write_page(html, as_page(replays, summary_tokens))
        warn(f"Wrote {html}")


def _check_page(page: Path) -> None:
    """Refuse before the work is done. In `--html *.jsonl`, the first log would be overwritten."""
    from ctxfold.replay.readers.folders import LOG_NAME

    if LOG_NAME.fullmatch(page.name):
        raise invalid(f"--html takes the page to write, such as report.html; {page} names a log.")
    if not page.parent.is_dir():
        raise invalid(f"Cannot write {page}: the folder {page.parent} does not exist.")


def _write_page(page: Path, content: bytes) -> None:
    try:
        page.write_bytes(content)
    except OSError as error:
        raise invalid(f"Cannot write {page}: {error.strerror}.") from error
