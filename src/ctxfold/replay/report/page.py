"""The report as one HTML page, with no script and nothing to fetch."""

from __future__ import annotations

from collections.abc import Iterator

from ctxfold.pages import ChartLine, ChartMarker, Guide, LineChart, render
from ctxfold.pages.charts import Colour
from ctxfold.replay.outcome import Findings, Replay, ReplayOutcome, totals
from ctxfold.replay.report import wording

COLOURS: dict[str, Colour] = {
    "off": "grey",
    "auto": "blue",
    "dcp": "green",
    "summary": "red",
    "reset": "teal",
}


def as_page(findings: Findings) -> str:
    return render(
        "ctxfold.replay.report",
        "replay.html",
        findings=findings,
        total=totals(findings.replays),
        wording=wording,
        colours=COLOURS,
        charts_of=_charts,
    )


def _charts(replay: Replay, strategy: str, anchor: str) -> list[LineChart]:
    """Chart every strategy, and mark the edits and misses of one."""
    finished = {name: outcome for name, outcome in replay.outcomes.items() if not outcome.failure}
    sizes = [
        ChartLine(n, [point.tokens for point in o.points], COLOURS[n]) for n, o in finished.items()
    ]
    bills = [
        ChartLine(n, [point.dollars for point in o.points], COLOURS[n]) for n, o in finished.items()
    ]
    pauses = [ChartMarker(request, "the cache expired", "rule") for request in replay.pauses]
    compactions = [
        ChartMarker(n, "the agent compacted", "rule", colour="red") for n in replay.compactions
    ]
    markers = list(_markers(finished.get(strategy, ReplayOutcome()), f"{anchor}-{strategy}"))
    window = Guide("window", next(iter(replay.tariffs)).profile.window)
    return [
        LineChart("Request size, in tokens", "count", sizes, [*compactions, *markers], [window]),
        LineChart("Estimated bill so far", "dollars", bills, pauses),
    ]


def _markers(outcome: ReplayOutcome, anchor: str) -> Iterator[ChartMarker]:
    sizes = {request: point.tokens for request, point in enumerate(outcome.points, start=1)}
    for edit in outcome.edits:
        if edit.effect == "hid" and edit.cause != "repeat" and edit.request in sizes:
            link = f"#{anchor}-edit-{edit.number}"
            yield ChartMarker(edit.request, "fold", "diamond", sizes[edit.request], "orange", link)
    for number, miss in enumerate(outcome.misses, start=1):
        link = f"#{anchor}-miss-{number}"
        yield ChartMarker(miss.request, "miss", "dot", sizes[miss.request], "purple", link)
