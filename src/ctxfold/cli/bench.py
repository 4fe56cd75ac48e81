"""`ctxfold bench`: compare strategies by whether an agent still finishes its task."""

from __future__ import annotations

import json
import math
import re
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click
import yaml

from ctxfold.bench.design import (
    ARMS,
    LONG_FAMILIES,
    PRICE_NAMES,
    SHORT_FAMILIES,
    Design,
    known_prices,
)
from ctxfold.core.errors import invalid

_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
_FAMILY_GROUPS = {
    "short": SHORT_FAMILIES,
    "long": LONG_FAMILIES,
    "all": SHORT_FAMILIES + LONG_FAMILIES,
}
_EFFORTS = ["none", "minimal", "low", "medium", "high"]

_json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
_out_option = click.option(
    "--out",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The results folder.",
)


@click.group()
def command() -> None:
    """Measure which strategy lets an agent finish its task, and at what cost."""


@command.command()
@click.option("--model", required=True, help="PROVIDER/NAME as Inspect spells it, or 'scripted'.")
@_out_option
@click.option(
    "--arms",
    help=f"From {', '.join(ARMS)}, each with any settings, as in auto:fold.caution=2. "
    "[default: summary,reset; auto,off for work and --task]",
)
@click.option("--split", type=click.Choice(["dev", "eval"]), help="[default: dev]")
@click.option("--host", type=click.Choice(["loop", "dsh"]), help="The agent. [default: loop]")
@click.option(
    "--families",
    help="work, or the recall families by name, or short, long or all. [default: short]",
)
@click.option("--seeds", type=int, help="Tasks in each family. [default: dev 2, eval 4]")
@click.option("--repeats", type=int, help="Runs of each task and arm. [default: dev 1, eval 2]")
@click.option("--cuts", type=int, help="Cuts in each trial. [default: 1; long families 3 or more]")
@click.option("--cut-by", type=click.Choice(["force", "pressure"]), help="[default: force]")
@click.option("--noise", type=int, help="Lines before and after a page's facts. [default: 80]")
@click.option("--pawbench", "checkout", type=_FOLDER, help="Run this PawBench checkout's tasks.")
@click.option("--tasks", help="PawBench tasks, such as T037. [default: all graded by code]")
@click.option("--task", help="Run this Inspect eval: inspect_evals/NAME or FILE.py@NAME.")
@click.option("--task-arg", "-T", multiple=True, metavar="NAME=VALUE", help="For that eval.")
@click.option("--limit", type=int, help="Run only so many of its samples, drawn by their ids.")
@click.option("--score", help="Which of its scores means success. [default: the first]")
@click.option("--window", type=int, help="In tokens. [default: 16000]")
@click.option("--trigger", type=int, help="Tokens that cause a cut. [default: 3/4 of the window]")
@click.option("--output", type=int, help="The most tokens in a reply or summary. [default: 1024]")
@click.option("--kept-user", type=int, help="User tokens kept beside a summary. [default: 1024]")
@click.option("--requests", type=int, help="Limit for a trial. [default: 16, more if it is long]")
@click.option("--tokens", type=int, help="Limit for a trial. [default: 40000, more if it is long]")
@click.option("--seconds", type=int, help="Limit for a trial. [default: 60 for each request]")
@click.option(
    "--max-dollars", type=click.FloatRange(0), default=math.inf, help="Limit for the run."
)
@click.option("--prices", metavar="IN,READ,WRITE,OUT", help="Dollars per million tokens.")
@click.option("--temperature", type=float, help="[default: 0]")
@click.option("--reasoning-effort", type=click.Choice(_EFFORTS), help="[default: the provider's]")
@click.option("--model-arg", multiple=True, metavar="NAME=VALUE", help="For Inspect's provider.")
@click.option("--base-url", help="Where the provider is.")
@click.option("--concurrency", type=click.IntRange(1, 256), default=4, help="[default: 4]")
@click.option("--shard", default="1/1", metavar="K/N", help="Run only the Kth of N parts.")
@click.option("--dry-run", is_flag=True, help="Print the most that the run can cost, and stop.")
@_json_option
def run(out: Path, as_json: bool, shard: str, checkout: Path | None, **chosen: Any) -> None:
    """Run the trials and write the reports. The same command resumes a run that stopped.

    The defaults shown are those of the recall families. `--families work` and `--task` use the
    model's own window, force no cut and have larger limits.
    """
    _require_extra("inspect_ai", "bench")
    how = {name: chosen.pop(name) for name in ("base_url", "concurrency", "max_dollars", "dry_run")}
    design, part = _design(checkout, chosen), _shard(shard)
    if design.host == "dsh":
        _require_extra("deepseek_harness", "dsh")
    if any(arm.startswith("langchain") for arm in design.arms):
        _require_extra("langchain", "langchain")

    from ctxfold.bench import run as runs

    result = runs.run(design, out, runs.RunOptions(checkout=checkout, shard=part, **how), _say)
    if result:
        _show(result.report, out, as_json)
        if result.halted:
            raise click.ClickException(result.halted)


@command.command()
@click.argument("shards", nargs=-1, required=True, type=_FOLDER)
@_out_option
@_json_option
def merge(shards: tuple[Path, ...], out: Path, as_json: bool) -> None:
    """Join the folders of a sharded run into one, and report on it."""
    _require_extra("inspect_ai", "bench")
    from ctxfold.bench import run as runs

    _show(runs.merge(shards, out), out, as_json)


@command.command()
@click.argument("folder", type=_FOLDER)
@click.option("--pawbench", "checkout", type=_FOLDER, help="The checkout that the run used.")
@_json_option
def audit(folder: Path, checkout: Path | None, as_json: bool) -> None:
    """Recompute the reports from the traces, and fail on any difference."""
    _require_extra("inspect_ai", "bench")
    from ctxfold.bench.audit import audit as find_differences
    from ctxfold.bench.experiment import Experiment
    from ctxfold.bench.traces import read_traces, spending

    protocol = Experiment.read(folder)
    traces = read_traces(folder, protocol)
    differences, trials = find_differences(folder, protocol, traces, checkout), len(traces.finished)
    _say(spending(traces))
    if as_json:
        click.echo(json.dumps({"trials": trials, "differences": differences}, indent=2))
    else:
        click.echo("\n".join(differences) or f"The reports match the traces of {trials} trials.")
    if differences:
        raise click.ClickException("the reports do not match the traces")


def _design(checkout: Path | None, chosen: dict[str, Any]) -> Design:
    from ctxfold.bench.pawbench.checkout import select

    tasks = _names(chosen.pop("tasks"))
    chosen["task_args"] = dict(map(_assignment, chosen.pop("task_arg"))) or None
    if checkout or chosen["task"]:
        for name in ("split", "families", "seeds", "cuts", "cut_by", "noise"):
            if chosen[name] is not None:
                raise invalid(f"--{name.replace('_', '-')} is for generated tasks only")
    if chosen["task"] and (checkout or "dsh" in f"{chosen['host']} {chosen['arms']}"):
        raise invalid("--task brings its own tasks and agent, so it goes with no --pawbench or dsh")
    if not chosen["task"] and (chosen["task_args"] or chosen["limit"] or chosen["score"]):
        raise invalid("--task-arg, --limit and --score need --task")
    if checkout:
        chosen["pawbench"] = select(checkout, tasks or ())
    elif tasks:
        raise invalid("--tasks needs --pawbench; use --families, or --task for an Inspect eval")
    if families := _names(chosen["families"]):
        families = [name for group in families for name in _FAMILY_GROUPS.get(group, [group])]
    prices = _prices(chosen["prices"]) if chosen["prices"] else known_prices(chosen["model"])
    model_args = dict(map(_assignment, chosen.pop("model_arg")))
    parsed = {"arms": _names(chosen["arms"]), "families": families, "prices": prices}
    return Design.with_defaults(**chosen | parsed, model_args=model_args)


def _names(text: str | None) -> list[str] | None:
    return None if text is None else text.replace(",", " ").split()


def _prices(text: str) -> dict[str, float]:
    try:
        prices = dict(zip(PRICE_NAMES, map(float, text.split(",")), strict=True))
    except ValueError:
        raise invalid(f"--prices takes input,cache read,cache write,output, not {text!r}") from None
    if not all(0 <= price < math.inf for price in prices.values()):
        raise invalid("--prices must be four numbers, none of them negative")
    return prices


def _assignment(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    try:
        if name and equals:
            return name, json.loads(json.dumps(yaml.safe_load(value), default=str))
    except yaml.YAMLError:
        pass
    raise invalid("--model-arg and --task-arg take NAME=VALUE, with the value in YAML")


def _shard(text: str) -> tuple[int, int]:
    parts = re.fullmatch(r"(\d{1,6})/(\d{1,6})", text)
    if not parts or not 1 <= int(parts[1]) <= int(parts[2]):
        raise invalid(f"--shard takes K/N with K from 1 to N, such as 1/2, not {text!r}")
    return int(parts[1]), int(parts[2])


def _require_extra(module: str, extra: str) -> None:
    if not find_spec(module):
        raise invalid(
            f"this needs ctxfold's {extra} extra: in its checkout, pip install '.[{extra}]'"
        )


def _say(text: str) -> None:
    click.echo(text, err=True)


def _show(report: dict[str, Any], out: Path, as_json: bool) -> None:
    from ctxfold.bench.reports.files import markdown

    click.echo(json.dumps(report, indent=2) if as_json else markdown(report))
    _say(f"The full report is {out / 'report.html'}.")
