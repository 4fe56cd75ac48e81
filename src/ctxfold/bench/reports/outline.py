"""The report's sentences and tables, which Markdown and HTML both show."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from ctxfold.bench.design import SCRIPTED
from ctxfold.core.items import Json

FAILURES = {
    "wrong_answer": "the answer was not the right one",
    "wrong_format": "the right value, but not exactly as asked",
    "wrong_work": "an item was submitted wrongly or not at all",
    "not_observed": "the agent never read the page with the facts",
    "checks_failed": "the grader gave less than full marks",
    "grader_failed": "the grader crashed or ran out of time",
    "budget_exhausted": "the trial used up its requests or tokens",
    "context_exhausted": "the request did not fit the window",
    "summary_failed": "the summary was empty, cut off or too large",
    "provider_failed": "the provider refused a request",
    "output_limit": "the last reply was cut off",
    "time_limit": "the trial ran out of time",
}
_ANSWER_CHARACTERS = 160


@dataclass(frozen=True, slots=True)
class Table:
    title: str
    note: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


def title(report: Json) -> str:
    return f"Context strategies on {report['design']['model']}"


def caveats(report: Json) -> Iterator[str]:
    if report["left"]:
        yield f"Incomplete: {report['left']} of {report['planned']} trials have not been run."
    if report["design"]["model"] == SCRIPTED:
        yield (
            "The model is scripted. This shows that the protocol works, not which strategy is "
            "better, and its tokens, cache and dollars are simulated."
        )
    if any(arm["estimated"] for arm in report["arms"]):
        yield "The provider left out some usage, so tokens and dollars are partly estimated."
    if report["design"]["cuts"]:
        for arm in report["arms"]:
            if arm["arm"] != "off" and not arm["mean_cuts"]:
                yield f"No request was ever cut under {arm['arm']}, so its memory was not tested."


def findings(report: Json) -> Iterator[str]:
    for comparison in report["comparisons"]:
        arm, against, winner = comparison["arm"], comparison["against"], comparison["winner"]
        verdict = f"{winner} scores higher" if winner else "inconclusive"
        tasks = f"{comparison['tasks']} tasks, {comparison['tied_tasks']} tied"
        points = _interval(comparison["score"], _points, " points")
        p = f"p = {comparison['p_adjusted']:.3f}"
        yield f"{arm} against {against}: {verdict}. {points}, {p}, on {tasks}."


def setting(report: Json) -> str:
    design = report["design"]
    if design["pawbench"]:
        tasks = f"PawBench, {len(design['pawbench'])} of its code-graded tasks"
    else:
        tasks = (
            f"Split {design['split']}, seeds {design['seeds']}, cuts {design['cuts']} by "
            f"{design['cut_by']}, noise {design['noise']} lines"
        )
    prices = ", ".join(f"{name.replace('_', ' ')} {n:g}" for name, n in design["prices"].items())
    return (
        f"{tasks}, repeats {design['repeats']}, host {design['host']}. "
        f"Window {design['window']:,}, trigger {design['trigger']:,}, output {design['output']:,} "
        f"tokens. Dollars per million tokens: {prices}."
    )


def tables(report: Json) -> list[Table]:
    every = [_arms(report), _comparisons(report), _families(report), _failures(report)]
    return [table for table in every if table.rows]


def trials_table(report: Json) -> Table:
    header = ["Trial", "Score", "Failure", "Cuts", "Requests", "Tokens", "Answer, or why it ended"]
    rows = [
        [
            trial["id"],
            f"{trial['score']:.2f}",
            trial["failure"] or "",
            *(f"{trial[figure]:,}" for figure in ("cuts", "requests", "tokens")),
            (trial["detail"] or trial["answer"])[:_ANSWER_CHARACTERS],
        ]
        for trial in report["trials"]
    ]
    return Table("Trials", "In the order of the protocol.", header, rows)


def _arms(report: Json) -> Table:
    header = ["Arm", "Solved", "Score (95% interval)", "Cuts", "Tokens", "Cached", "Dollars"]
    rows = [
        [
            arm["arm"],
            _solved(arm),
            _interval(arm["score"], "{:.0%}".format),
            f"{arm['mean_cuts']:.1f}",
            f"{arm['tokens'] / arm['trials']:,.0f}",
            f"{arm['cache_share']:.0%}",
            f"{arm['dollars'] / arm['trials']:.5f}",
        ]
        for arm in report["arms"]
    ]
    note = "Cuts, tokens and dollars are means for one trial, with summaries and failed trials."
    return Table("Arms", note, header, rows)


def _comparisons(report: Json) -> Table:
    rows = [
        [
            f"{comparison['arm']} minus {comparison['against']}",
            _interval(comparison["score"], _points),
            f"{comparison['p_adjusted']:.3f}",
            _interval(comparison["tokens"], "{:+,.0f}".format),
            _interval(comparison["dollars"], "{:+.5f}".format),
        ]
        for comparison in report["comparisons"]
    ]
    note = (
        "Means for one trial, with 95% intervals clustered by task. p is for the score, adjusted "
        "for the number of comparisons. Inconclusive does not mean equal."
    )
    return Table(
        "Paired differences", note, ["Arms", "Score, points", "p", "Tokens", "Dollars"], rows
    )


def _families(report: Json) -> Table:
    arms = report["arms"]
    families = dict.fromkeys(trial["family"] for trial in report["trials"])
    rows = [[name, *(_solved(arm["families"].get(name)) for arm in arms)] for name in families]
    return Table("Solved by family", "", ["Family", *(arm["arm"] for arm in arms)], rows)


def _failures(report: Json) -> Table:
    arms = report["arms"]
    rows = [
        [kind, *(str(arm["failures"].get(kind, 0)) for arm in arms), FAILURES.get(kind, "")]
        for kind in sorted({kind for arm in arms for kind in arm["failures"]})
    ]
    return Table("Failures by kind", "", ["Kind", *(arm["arm"] for arm in arms), "Meaning"], rows)


def _solved(tally: Json | None) -> str:
    return f"{tally['solved']} of {tally['trials']}" if tally else "not run"


def _points(share: float) -> str:
    return f"{share * 100:+.1f}"


def _interval(estimate: Json, show: Callable[[float], str], unit: str = "") -> str:
    mean = show(estimate["mean"]) + unit
    if estimate["low"] is None:
        return mean
    return f"{mean} ({show(estimate['low'])} to {show(estimate['high'])})"
