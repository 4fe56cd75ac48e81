"""The layout, charts and figures that the inspector, replay and the benchmark share."""

from ctxfold.pages.charts import Dot, Guide, Line, LineChart, Marker, ScatterChart
from ctxfold.pages.figures import Dollars, Saving, compact, counted, number, percent
from ctxfold.pages.html import render, write_private
from ctxfold.pages.reasons import reason

__all__ = [
    "Dollars",
    "Dot",
    "Guide",
    "Line",
    "LineChart",
    "Marker",
    "Saving",
    "ScatterChart",
    "compact",
    "counted",
    "number",
    "percent",
    "reason",
    "render",
    "write_private",
]
