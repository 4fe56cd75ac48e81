"""The layout, charts and figures that the inspector, replay and the benchmark share."""

from ctxfold.pages.charts import ChartLine, ChartMarker, Dot, Guide, LineChart, ScatterChart
from ctxfold.pages.figures import DollarFormat, Saving, compact, counted, number, percent
from ctxfold.pages.html import render, write_private
from ctxfold.pages.reasons import reason

__all__ = [
    "ChartLine",
    "ChartMarker",
    "DollarFormat",
    "Dot",
    "Guide",
    "LineChart",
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
