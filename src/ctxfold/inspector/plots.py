"""A conversation's charts: size, cache share and cost by request."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from ctxfold.core.edits import Replace
from ctxfold.inspector.recalls import PastRecall
from ctxfold.inspector.timeline import PastRequest
from ctxfold.pages import ChartLine, ChartMarker, Guide, LineChart
from ctxfold.pages.charts import Unit

_MOST_MARKERS = 150
"""Of each kind. More would only hide the lines, and the lists under the charts have them all."""


def folds(request: PastRequest) -> list[Replace]:
    return [edit for edit in request.edits if isinstance(edit, Replace)]


def charts(
    requests: Sequence[PastRequest],
    recalls: Sequence[PastRecall],
    selected: int,
    address: Callable[[int], str],
) -> list[LineChart]:
    folded = _spread([request.number for request in requests if folds(request)])
    recalled = _spread(sorted({recall.request for recall in recalls} - {0}))

    def chart(title: str, unit: Unit, *lines: ChartLine, guides: Sequence[Guide] = ()) -> LineChart:
        values = lines[0].values
        markers = [
            *(
                ChartMarker(n, "fold", "diamond", values[n - 1] or 0, "orange", address(n))
                for n in folded
            ),
            *(
                ChartMarker(n, "recall", "dot", values[n - 1] or 0, "purple", address(n))
                for n in recalled
            ),
        ]
        drawn = [line for line in lines if any(value is not None for value in line.values)]
        return LineChart(title, unit, drawn, markers, guides, selected)

    def both(managed: Sequence[float | None], whole: Sequence[float | None]) -> list[ChartLine]:
        return [ChartLine("with ctxfold", managed), ChartLine("without", whole, "grey")]

    sizes = [request.sizes() for request in requests]
    costs = [None if request.refused else request.dollars for request in requests]
    unmanaged = [size for _, size in sizes]
    window = Guide("window", requests[-1].setup.profile.window)
    return [
        chart(
            "Prompt size, in tokens",
            "count",
            *both([size for size, _ in sizes], unmanaged),
            guides=[window],
        ),
        chart(
            "Share read from the cache",
            "share",
            ChartLine("as the provider reported", [request.cache_share for request in requests]),
        ),
        chart(
            "Cost of each request",
            "dollars",
            *both(
                [cost and cost.with_ctxfold for cost in costs],
                [
                    cost.without_ctxfold if cost and size else None
                    for cost, size in zip(costs, unmanaged, strict=True)
                ],
            ),
        ),
    ]


def _spread(numbers: list[int]) -> list[int]:
    return numbers[:: math.ceil(len(numbers) / _MOST_MARKERS) or 1]
