"""`ctxfold demo`."""

from __future__ import annotations

import json
import tempfile
from dataclasses import asdict
from pathlib import Path

import click

from ctxfold import providers
from ctxfold.core.items import Json
from ctxfold.demo.run import DemoRun, DemoStep, run_job
from ctxfold.hosts.dsh.launch import bundled_dsh, users_dsh

_BAR_WIDTH = 30
_SHOW_EVERY = 8  # of the steps in which nothing special happens
_PRICED_AS = "deepseek-flash"
_CAVEAT = (
    "The host, its tools and the files are real. The model is scripted, so this shows how ctxfold "
    f"works, not how well a model does with it. The bill is an estimate at {_PRICED_AS}'s prices."
)


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
@click.option("--logs", type=click.IntRange(40, 400), default=200, help="How many to audit.")
def command(as_json: bool, logs: int) -> None:
    """Watch ctxfold manage a long job in the real dsh. Needs no key and no network."""
    dsh = bundled_dsh() or users_dsh()
    click.echo(f"Auditing {logs} logs in a temporary dsh, with ctxfold and without…", err=True)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        configs: dict[str, Json | None] = {"with": {}, "without": None}
        runs = {
            label: run_job(dsh, Path(name, label), plugin, logs=logs, compress_after=logs // 5)
            for label, plugin in configs.items()
        }
    if warnings := runs["with"].warnings:
        raise click.ClickException(" ".join(warnings))
    totals = {label: run.totals(providers.resolve(_PRICED_AS)) for label, run in runs.items()}
    same = runs["with"].report == runs["without"].report
    if as_json:
        steps = [asdict(step) for step in runs["with"].steps]
        click.echo(
            json.dumps({"note": _CAVEAT, "steps": steps, "totals": totals, "same_report": same})
        )
        return
    _show_steps(runs["with"], totals["without"]["peak_tokens"])
    click.echo(f"\n{'':18}{'with ctxfold':>14}{'without':>14}")
    for key in totals["with"]:
        cells = (f"{t[key]:.4f}" if "dollars" in key else f"{t[key]:,}" for t in totals.values())
        click.echo(f"{key.replace('_', ' '):18}" + "".join(f"{cell:>14}" for cell in cells))
    click.echo(
        f"\nThe two runs wrote {'the same report' if same else 'different reports'}.\n{_CAVEAT}"
    )


def _show_steps(run: DemoRun, scale: int) -> None:
    click.echo(f"step  {'context size, in tokens':{_BAR_WIDTH + 8}} what the model did")
    before = DemoStep("", 0, 0)
    for number, step in enumerate(run.steps, 1):
        bar = "#" * max(round(_BAR_WIDTH * step.tokens / scale), 1)
        remark = _remark(before, step)
        if remark or number % _SHOW_EVERY == 1 or not step.action.startswith("read"):
            click.echo(f"{number:4}  {bar:{_BAR_WIDTH}} {step.tokens:7,} {step.action}{remark}")
        before = step


def _remark(before: DemoStep, step: DemoStep) -> str:
    if step.tokens < before.tokens:
        how = "its summary replaced" if before.action.startswith("compress") else "ctxfold folded"
        return click.style(f"  <- {how} {before.tokens - step.tokens:,} tokens", bold=True)
    if step.action.startswith("recall"):
        return click.style("  <- the hidden first log comes back exactly", bold=True)
    return ""
