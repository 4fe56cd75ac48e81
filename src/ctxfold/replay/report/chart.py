"""Line charts of a replay, as inline SVG."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from xml.etree.ElementTree import Element

from ctxfold.replay.outcome import BASELINE, Point, Replay
from ctxfold.replay.report.markup import element
from ctxfold.replay.report.wording import dollars

WIDTH, HEIGHT = 540, 290
LEFT, RIGHT, TOP, BOTTOM = 50, 428, 10, 248
LABEL_HEIGHT = 14


@dataclass(frozen=True)
class Measure:
    title: str
    value: Callable[[Point], float]
    tick: Callable[[float], str]
    label: Callable[[float], str]


def _thousands(tokens: float) -> str:
    return f"{tokens / 1000:,.0f}k" if tokens >= 10_000 else f"{tokens:,.0f}"


def _dollar_tick(amount: float) -> str:
    return f"${amount:,.6f}".rstrip("0").rstrip(".")


SIZE = Measure("Context size, in tokens", lambda point: point.tokens, _thousands, _thousands)
COST = Measure("Estimated bill so far", lambda point: point.dollars, _dollar_tick, dollars)


@dataclass(frozen=True)
class _Scale:
    requests: int
    top: float

    def x(self, request: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * request / self.requests, 1)

    def y(self, value: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * value / self.top, 1)


def chart(replay: Replay, measure: Measure) -> Element:
    series = {
        strategy: [measure.value(point) for point in outcome.points]
        for strategy, outcome in replay.outcomes.items()
        if outcome.points
    }
    highest = max((max(values) for values in series.values()), default=0) or 1
    step = _round_step(highest / 6)
    scale = _Scale(replay.requests, highest * 1.04)
    drawing = element(
        "svg",
        *_axes(scale, step, measure),
        *_pauses(replay, scale),
        *_window(replay, scale) if measure is SIZE else (),
        *(_line(name, series[name], scale) for name in sorted(series, key=lambda s: s == "auto")),
        *_recalls(replay, scale) if measure is SIZE else (),
        *_labels({name: values[-1] for name, values in series.items()}, scale, measure),
        viewBox=f"0 0 {WIDTH} {HEIGHT}",
        role="img",
        aria_label=f"{measure.title}, by request, for each strategy",
    )
    return element("figure", element("figcaption", measure.title), drawing)


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)


def _axes(scale: _Scale, step: float, measure: Measure) -> Iterator[Element]:
    for value in (n * step for n in range(int(scale.top / step) + 1)):
        y = scale.y(value)
        yield element("line.grid", x1=LEFT, x2=RIGHT, y1=y, y2=y)
        yield element("text.end", measure.tick(value), x=LEFT - 7, y=y + 4)
    for request in range(0, scale.requests + 1, math.ceil(_round_step(scale.requests / 7))):
        yield element("text.middle", f"{request:,}", x=scale.x(request), y=BOTTOM + 17)
    yield element("text.middle", "request", x=(LEFT + RIGHT) / 2, y=BOTTOM + 35)


def _pauses(replay: Replay, scale: _Scale) -> Iterator[Element]:
    for request, point in enumerate(replay.outcomes[BASELINE].points, start=1):
        if point.expired:
            yield element("line.pause", x1=scale.x(request), x2=scale.x(request), y1=TOP, y2=BOTTOM)


def _window(replay: Replay, scale: _Scale) -> Iterator[Element]:
    if replay.profile.window <= scale.top:
        y = scale.y(replay.profile.window)
        yield element("line.window", x1=LEFT, x2=RIGHT, y1=y, y2=y)
        yield element("text", "window", x=LEFT + 4, y=y - 4)


def _line(strategy: str, values: list[float], scale: _Scale) -> Element:
    points = " ".join(f"{scale.x(n)},{scale.y(value)}" for n, value in enumerate(values, start=1))
    return element(f"polyline.{strategy}", element("title", strategy), points=points)


def _recalls(replay: Replay, scale: _Scale) -> Iterator[Element]:
    for strategy, outcome in replay.outcomes.items():
        for request, point in enumerate(outcome.points, start=1):
            if point.recalled:
                title = element("title", f"{strategy}: a recall before request {request}")
                place = {"cx": scale.x(request), "cy": scale.y(point.tokens)}
                yield element(f"circle.{strategy}", title, r=2.8, **place)


def _labels(ends: dict[str, float], scale: _Scale, measure: Measure) -> Iterator[Element]:
    """Name each line at its end, moving the names apart where lines end together."""
    y = -math.inf
    for place, strategy in enumerate(sorted(ends, key=ends.__getitem__, reverse=True)):
        lowest = BOTTOM - LABEL_HEIGHT * (len(ends) - 1 - place)
        y = min(max(scale.y(ends[strategy]), y + LABEL_HEIGHT), lowest)
        text = f"{strategy} {measure.label(ends[strategy])}"
        yield element(f"text.label.{strategy}", text, x=RIGHT + 7, y=y + 4)
