"""`ctxfold conformance`: the offline scenarios, each against its expected outcome."""

from __future__ import annotations

import json
import logging
from pathlib import Path

import click

from ctxfold.conformance import report
from ctxfold.conformance.scenarios import SCENARIOS
from ctxfold.conformance.trial import run_trial
from ctxfold.core.errors import invalid
from ctxfold.core.settings import STRATEGIES


@click.command("conformance")
@click.option(
    "--scenario",
    "names",
    multiple=True,
    type=click.Choice([scenario.name for scenario in SCENARIOS]),
    help="Run only this one. May be repeated.",
)
@click.option(
    "--strategy",
    "strategies",
    multiple=True,
    type=click.Choice(STRATEGIES),
    help="Run only this one. May be repeated.",
)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="ctxfold-conformance",
    show_default=True,
    help="The folder for report.json, report.md and the traces.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(names: tuple[str, ...], strategies: tuple[str, ...], out: Path, as_json: bool) -> None:
    """Check offline what each strategy carries across a full window.

    Exits with 1 if any outcome is not the expected one.
    """
    chosen = [
        (scenario, strategy)
        for scenario in SCENARIOS
        for strategy in scenario.expected
        if scenario.name in (names or [scenario.name]) and strategy in (strategies or [strategy])
    ]
    if not chosen:
        raise invalid("None of these scenarios applies to these strategies.")
    # The designed failures would log warnings, and the traces hold those already.
    logging.getLogger("ctxfold").addHandler(logging.NullHandler())
    trials = [run_trial(scenario, strategy) for scenario, strategy in chosen]
    report.write(trials, out)
    if as_json:
        click.echo(json.dumps(report.as_data(trials)))
    else:
        for trial in trials:
            row = f"{trial.scenario.name:<23} {trial.strategy:<8} {trial.outcome:<16}"
            click.echo(f"{row} {report.verdict(trial)}")
        click.echo(f"\n{report.tally(trials)} The report is {out / 'report.md'}.\n{report.CAVEAT}")
    if not all(trial.conforms for trial in trials):
        raise click.exceptions.Exit(1)
