"""The report's sentences and tables, which Markdown and HTML both show."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from ctxfold.bench.design import SCRIPTED, WORK
from ctxfold.core.items import Json
from ctxfold.pages import DollarFormat, Saving, counted

FAILURES = {
    "wrong_answer": "the answer was not the right one",
    "wrong_format": "the right value, but not exactly as asked",
    "wrong_work": "an item was submitted wrongly or not at all",
    "not_observed": "the agent never read the page with the facts",
    "repeated_action": "an action that must happen once was repeated",
    "broken_rule": "a rule that was given early was broken",
    "wrong_value": "an outdated or wrong value was used",
    "work_left": "some of the work was not done",
    "task_limit": "the task's own limit ended the trial",
    "checks_failed": "the grader gave less than full marks",
    "grader_failed": "the grader crashed or ran out of time",
    "budget_exhausted": "the trial used up its requests or tokens",
    "context_exhausted": "the request did not fit the window",
    "summary_failed": "the summary was empty, cut off or too large",
    "provider_failed": "the provider refused a request",
    "output_limit": "the last reply was cut off",
    "time_limit": "the trial ran out of time",
}


@dataclass(frozen=True, slots=True)
class ReportTable:
    title: str
    note: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    words: Sequence[int] = (0,)
    """The columns that hold no numbers."""


def title(report: Json) -> str:
    return f"Context strategies on {report['design']['model']}"


def caveats(report: Json) -> Iterator[str]:
    for arm in report["never_acted"]:
        yield f"The arm {arm} never acted, so it was not tested and is not ranked."
    if report["left"]:
        yield f"Incomplete: {report['left']} of {report['planned']} trials have not been run."
    if report["design"]["model"] == SCRIPTED:
        yield (
            "The model is scripted. This shows that the protocol works, not which strategy is "
            "better, and its tokens, cache and dollars are simulated."
        )
    if any(arm["estimated"] for arm in report["arms"]):
        yield "The provider left out some usage, so tokens and dollars are partly estimated."


def totals(report: Json) -> list[tuple[str, str]]:
    trials, cost = report["trials"], report["dollars"]
    failed = sum(bool(trial["failure"]) for trial in trials)
    total = DollarFormat.fitting(cost)(cost)
    return [("Total cost", total), ("Trials", f"{len(trials):,}"), ("Failed", f"{failed:,}")]


def findings(report: Json) -> Iterator[str]:
    for comparison in report["comparisons"]:
        arm, against, winner = comparison["arm"], comparison["against"], comparison["winner"]
        verdict = f"{winner} scores higher" if winner else "inconclusive"
        tasks = f"{counted(comparison['tasks'], 'task')}, {comparison['tied_tasks']} tied"
        points = _interval(comparison["score"], _points, " points")
        p = f"p = {comparison['p_adjusted']:.3f}"
        yield f"{arm} against {against}: {verdict}. {points}, {p}, on {tasks}."
    bills = {arm["arm"]: arm["dollars"] / arm["trials"] for arm in report["arms"] if arm["ranked"]}
    if baseline := bills.pop("off", None):
        for arm, bill in bills.items():
            yield f"A trial under {arm} cost {Saving.of(bill, baseline)} than under off."


def explanation(trial: Json) -> list[tuple[str, str]]:
    """Say, as labelled texts, why a trial failed."""
    facts = {
        "Why": trial["detail"] or FAILURES.get(trial["failure"], trial["failure"]),
        "Expected": trial["expected"],
        "Missing": ";\n".join(trial["missing"]),
        "Last reply": trial["answer"],
        "Trace": f"In the results folder, run {trial['trace']} and open {trial['sample']}.",
    }
    return [(label, text) for label, text in facts.items() if text]


def setting(report: Json) -> str:
    design = report["design"]
    if design["task"]:
        tasks = f"The Inspect task {design['task']}"
    elif WORK in design["families"]:
        tasks = f"Family work, split {design['split']}, seeds {design['seeds']}, no forced cut"
    elif design["pawbench"]:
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


def tables(report: Json) -> list[ReportTable]:
    every = [_arms(report), _comparisons(report), _families(report), _failures(report)]
    return [table for table in every if table.rows]


def trials_table(report: Json) -> ReportTable:
    rows = [
        [
            trial["id"],
            f"{trial['score']:.2f}",
            trial["failure"] or "",
            _edits(trial),
            *(f"{trial[figure]:,}" for figure in ("requests", "tokens")),
        ]
        for trial in sorted(report["trials"], key=lambda trial: not trial["failure"])
    ]
    header = ["Trial", "Score", "Failure", "Edits", "Requests", "Tokens"]
    return ReportTable("Trials", "", header, rows, (0, 2, 3))


def _arms(report: Json) -> ReportTable:
    header = [
        "Arm",
        "Solved",
        "Score (95% interval)",
        "Cuts",
        "Tokens",
        "Cached",
        "Dollars",
        "Edits",
    ]
    rows = [
        [
            arm["arm"],
            _solved(arm),
            _interval(arm["score"], "{:.0%}".format),
            f"{arm['mean_cuts']:.1f}",
            f"{arm['tokens'] / arm['trials']:,.0f}",
            f"{arm['cache_share']:.0%}",
            f"{arm['dollars'] / arm['trials']:.5f}",
            _edits(arm),
        ]
        for arm in report["arms"]
    ]
    note = "Cuts, tokens and dollars are means for one trial, with summaries and failed trials."
    return ReportTable("Arms", f"{note} Edits are totals.", header, rows, (0, 7))


def _comparisons(report: Json) -> ReportTable:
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
    header = ["Arms", "Score, points", "p", "Tokens", "Dollars"]
    return ReportTable("Paired differences", note, header, rows)


def _families(report: Json) -> ReportTable:
    arms = report["arms"]
    families = dict.fromkeys(trial["family"] for trial in report["trials"])
    rows = [[name, *(_solved(arm["families"].get(name)) for arm in arms)] for name in families]
    return ReportTable("Solved by family", "", ["Family", *(arm["arm"] for arm in arms)], rows)


def _failures(report: Json) -> ReportTable:
    arms = report["arms"]
    rows = [
        [kind, *(str(arm["failures"].get(kind, 0)) for arm in arms), FAILURES.get(kind, "")]
        for kind in sorted({kind for arm in arms for kind in arm["failures"]})
    ]
    header = ["Kind", *(arm["arm"] for arm in arms), "Meaning"]
    return ReportTable("Failures by kind", "", header, rows, (0, len(arms) + 1))


def _edits(entry: Json) -> str:
    return ", ".join(f"{cause} {count:,}" for cause, count in entry["causes"].items()) or "none"


def _solved(tally: Json | None) -> str:
    return f"{tally['solved']} of {tally['trials']}" if tally else "not run"


def _points(share: float) -> str:
    return f"{share * 100:+.1f}"


def _interval(estimate: Json, show: Callable[[float], str], unit: str = "") -> str:
    mean = show(estimate["mean"]) + unit
    if estimate["low"] is None:
        return mean
    return f"{mean} ({show(estimate['low'])} to {show(estimate['high'])})"
