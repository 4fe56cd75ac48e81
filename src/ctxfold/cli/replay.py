"""`ctxfold replay`: what recorded runs would have cost with ctxfold."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any

import click

from ctxfold.core.errors import invalid
from ctxfold.core.quoting import printable
from ctxfold.core.settings import STRATEGIES, Strategy

PRICE: dict[str, Any] = {"type": click.FloatRange(0, 1e6), "metavar": "DOLLARS"}
OFFERED_LOGS = 20


@click.command("replay")
@click.argument(
    "paths", nargs=-1, metavar="[FILE]...", type=click.Path(exists=True, path_type=Path)
)
@click.option("--example", is_flag=True, help="Replay a made-up run.")
@click.option(
    "--newest", type=click.IntRange(1), metavar="N", help="Replay only the N latest logs."
)
@click.option(
    "--strategy",
    "strategies",
    multiple=True,
    type=click.Choice(STRATEGIES),
    help="A strategy to replay beside off. May be repeated. [default: auto]",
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
    help="How long an unused prefix stays cached; 3600 for Claude's one-hour cache.",
)
@click.option(
    "--unmanaged",
    is_flag=True,
    help="Compare with no management: the logged text alone, without the agent's compactions.",
)
@click.option(
    "--summary-tokens",
    type=click.IntRange(16, 1_000_000),
    default=2_000,
    show_default=True,
    metavar="TOKENS",
    help="The size of the stand-in for each summary.",
)
@click.option("--keep-going", is_flag=True, help="Pass over a bad FILE, as one in a folder is.")
@click.option(
    "--jobs", type=click.IntRange(1, 61), metavar="N", help="Worker processes. [default: all cores]"
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option(
    "--html",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    metavar="PAGE",
    help="Also write a page with charts, misses and edits.",
)
def command(
    paths: tuple[Path, ...],
    example: bool,
    newest: int | None,
    strategies: tuple[Strategy, ...],
    unmanaged: bool,
    summary_tokens: int,
    keep_going: bool,
    jobs: int | None,
    as_json: bool,
    html: Path | None,
    **pricing: Any,
) -> None:
    """Estimate what recorded runs would have cost with ctxfold. No model is called.

    FILE is a log of Claude Code, Codex, opencode, pi, Cline or dsh, a list of any provider's
    messages, or a folder of them. With no FILE, the logs in the agents' usual places are offered.
    """
    from ctxfold.pages import write_private
    from ctxfold.replay.batch import isolate_from_services, replay_paths
    from ctxfold.replay.example import example_run
    from ctxfold.replay.outcome import Findings
    from ctxfold.replay.pricing import Pricing
    from ctxfold.replay.replayer import ReplayOptions, replay
    from ctxfold.replay.report.data import as_data
    from ctxfold.replay.report.page import as_page
    from ctxfold.replay.report.text import as_text

    isolate_from_services()
    if example and paths:
        raise invalid("The made-up run is never added to real ones. Give --example or FILE.")
    if html:
        _check_page(html)
    options = ReplayOptions(
        pricing=Pricing(**pricing),
        strategies=strategies or ["auto"],
        summary_tokens=summary_tokens,
        as_it_ran=not unmanaged,
    )
    if not (example or paths):
        paths, newest = _offer_logs(newest), newest or OFFERED_LOGS
    if paths:
        findings = replay_paths(
            paths, options, newest=newest, keep_going=keep_going, quotes=bool(html), jobs=jobs
        )
    else:
        made_up = replay(example_run(), options, quotes=True)
        findings = Findings(replays=[made_up], summary_tokens=summary_tokens, as_it_ran=False)
    if as_json:
        click.echo(json.dumps(as_data(findings), indent=2))
        for why in findings.passed_over:
            _tell(f"Passed over {why}")
    else:
        click.echo(as_text(findings))
    if html:
        write_private(html, as_page(findings))
        _tell(f"Wrote {html}")


def _offer_logs(newest: int | None) -> tuple[Path, ...]:
    """Name the usual places that hold logs, and return them if the user wants them replayed."""
    from ctxfold.pages import counted
    from ctxfold.replay.readers import find_logs, usual_places

    agents = usual_places()
    counts = {place: count for place in agents if (count := len(find_logs(place)))}
    if not counts:
        if newest:
            raise invalid("There are no logs in the agents' usual places. Name a file or a folder.")
        _tell(
            "There are no logs in the agents' usual places. Name a file or a folder to replay it."
        )
        return ()
    for place, count in counts.items():
        _tell(f"Found {counted(count, 'log')} of {agents[place]} in {place}")
    latest = counted(min(sum(counts.values()), OFFERED_LOGS), "log")
    question = f"Replay the latest {latest}? Nothing leaves this machine."
    if newest or (_is_interactive() and click.confirm(question, default=True, err=True)):
        return tuple(counts)
    _tell(f"To replay them, name a place or run: ctxfold replay --newest {OFFERED_LOGS}")
    return ()


def _is_interactive() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()


def _tell(notice: str) -> None:
    click.echo(printable(notice), err=True)


def _check_page(page: Path) -> None:
    """Refuse before the work is done. In `--html *.jsonl`, the first log would be overwritten."""
    from ctxfold.replay.readers.folders import LOG_NAME

    if LOG_NAME.fullmatch(page.name):
        raise invalid(f"--html takes the page to write, such as report.html; {page} names a log.")
    if not page.parent.is_dir():
        raise invalid(f"Cannot write {page}: the folder {page.parent} does not exist.")
