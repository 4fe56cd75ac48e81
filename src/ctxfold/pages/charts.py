"""What a chart shows, and where. The macros in charts.html draw it.

Places are percentages of the plot. Only the lines stretch with the page, so text and markers keep
their size at any width.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from ctxfold.pages.figures import DollarFormat, compact, number, percent

Unit = Literal["count", "dollars", "share"]
Colour = Literal["blue", "orange", "green", "purple", "red", "teal", "grey"]
COLOURS: tuple[Colour, ...] = ("blue", "orange", "green", "purple", "red", "teal", "grey")
_MOST_TICKS = 5
_HEADROOM = 1.05
_MOST_COLUMNS = 600
"""A longer line is drawn from the lowest and the highest point in each of this many columns."""


@dataclass(frozen=True, slots=True)
class Axis:
    """Runs from zero to `top`."""

    top: float
    step: float
    unit: Unit

    @classmethod
    def reaching(cls, highest: float, unit: Unit, *, to_next_tick: bool = True) -> Axis:
        if unit == "share":
            return cls(1, 0.25, unit)
        least = (highest or 1) / _MOST_TICKS
        power = 10.0 ** math.floor(math.log10(least))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)
        step = max(step, 1) if unit == "count" else step
        top = math.ceil(highest / step) * step if to_next_tick else highest
        return cls(top or step, step, unit)

    def place(self, value: float) -> float:
        return round(100 * min(max(value / self.top, 0), 1), 2)

    def height(self, value: float) -> float:
        """Return the place from the top, which is where SVG counts from."""
        return round(100 - self.place(value), 2)

    def ticks(self) -> list[tuple[float, str]]:
        values = [index * self.step for index in range(int(self.top / self.step + 1e-9) + 1)]
        if self.unit == "dollars":
            decimals = -math.floor(math.log10(self.step) + 1e-9)
            return [(v, DollarFormat(max(decimals, 2) if decimals > 0 else 0)(v)) for v in values]
        return [(v, f"{v:.0%}" if self.unit == "share" else compact(v)) for v in values]

    def write(self, value: float) -> str:
        writers: dict[Unit, Callable[[float], str]] = {
            "count": number,
            "dollars": DollarFormat.fitting(self.top),
            "share": percent,
        }
        return writers[self.unit](value)


@dataclass(frozen=True, slots=True)
class ChartLine:
    name: str
    values: Sequence[float | None]
    """One for each request, from the first. None leaves a gap."""
    colour: Colour = "blue"
    """A grey line is a baseline: it is drawn wide, behind the others."""


@dataclass(frozen=True, slots=True)
class ChartMarker:
    """Something that happened at one request."""

    request: int
    """From 1."""
    name: str
    """What the key calls all markers like this one."""
    shape: Literal["dot", "diamond", "rule"]
    """A rule is an upright line across the plot."""
    value: float = 0
    colour: Colour = "grey"
    href: str = ""


@dataclass(frozen=True, slots=True)
class Guide:
    """A level, such as the window. It is drawn only if the lines come near it."""

    name: str
    value: float


@dataclass(frozen=True)
class LineChart:
    title: str
    unit: Unit
    lines: Sequence[ChartLine]
    markers: Sequence[ChartMarker] = ()
    guides: Sequence[Guide] = ()
    selected: int = 0
    """A request to point out."""

    @cached_property
    def x(self) -> Axis:
        requests = max((len(line.values) for line in self.lines), default=0)
        return Axis.reaching(requests, "count", to_next_tick=False)

    @cached_property
    def y(self) -> Axis:
        values = (value for line in self.lines for value in line.values if value)
        return Axis.reaching(max(values, default=0) * _HEADROOM, self.unit, to_next_tick=False)

    def path(self, line: ChartLine) -> str:
        """Return the line as an SVG path. "h0" gives a point with no neighbour a visible dot."""
        commands = []
        for run in _unbroken(line.values):
            points = [f"{self.x.place(n):g} {self.y.height(v):g}" for n, v in self._thinned(run)]
            commands.append(f"M{'L'.join(points)}h0")
        return "".join(commands)

    def key(self) -> list[ChartMarker]:
        """Return one marker of each name."""
        return list({marker.name: marker for marker in self.markers}.values())

    def describe(self) -> str:
        """Say what the lines show, for those who cannot see them."""
        known = ((line.name, [v for v in line.values if v is not None]) for line in self.lines)
        return f"{self.title}. " + " ".join(
            f"{name}: highest {self.y.write(max(values))}, last {self.y.write(values[-1])}."
            for name, values in known
            if values
        )

    def _thinned(self, run: list[tuple[int, float]]) -> list[tuple[int, float]]:
        width = math.ceil(self.x.top / _MOST_COLUMNS)
        kept = {run[0], run[-1]}
        for start in range(0, len(run), width):
            column = sorted(run[start : start + width], key=lambda point: point[1])
            kept |= {column[0], column[-1]}
        return sorted(kept)


@dataclass(frozen=True, slots=True)
class Dot:
    name: str
    x: float
    y: float
    interval: tuple[float, float] | None = None
    """Of `y`."""


@dataclass(frozen=True)
class ScatterChart:
    """Its dots are numbered as well as coloured, for readers who cannot tell the colours apart."""

    title: str
    dots: Sequence[Dot]
    x_title: str
    x_unit: Unit
    y_unit: Unit = "share"

    @cached_property
    def x(self) -> Axis:
        return Axis.reaching(max((dot.x for dot in self.dots), default=0), self.x_unit)

    @cached_property
    def y(self) -> Axis:
        tops = (max(dot.interval or [dot.y]) for dot in self.dots)
        return Axis.reaching(max(tops, default=0), self.y_unit)

    def colour(self, index: int) -> Colour:
        return COLOURS[index % len(COLOURS)]

    def describe(self) -> str:
        return f"{self.title}. " + " ".join(
            f"{dot.name}: {self.y.write(dot.y)} at {self.x.write(dot.x)}." for dot in self.dots
        )


def _unbroken(values: Sequence[float | None]) -> Iterator[list[tuple[int, float]]]:
    run: list[tuple[int, float]] = []
    for request, value in enumerate([*values, None], start=1):
        if value is not None:
            run.append((request, value))
        elif run:
            yield run
            run = []
