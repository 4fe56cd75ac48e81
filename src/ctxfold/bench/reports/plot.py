"""Success against cost, as inline SVG."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from html import escape

from ctxfold.core.items import Json

WIDTH, HEIGHT = 760, 360
LEFT, RIGHT, TOP, BOTTOM = 60, 590, 16, 306
_LEGEND_STEP = 24
# Okabe and Ito's palette, which colour-blind readers can tell apart. Numbers back it up.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#767676")


def plot(arms: Sequence[Json]) -> str:
    # A free model has no dollars to spread the points, but it still has tokens.
    unit = "dollars" if any(arm["dollars"] for arm in arms) else "tokens"
    costs = [arm[unit] / arm["trials"] for arm in arms]
    ticks = _ticks(max(costs) or 1)
    marks = [*_axes(ticks, unit)]
    for index, (arm, cost) in enumerate(zip(arms, costs, strict=True)):
        marks += _point(index, arm, _x(cost / ticks[-1]), f"{_number(cost)} {unit}")
    label = f"Each arm's score, with its 95% interval, against its {unit} for one trial"
    return (
        f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{escape(label)}">'
        f"{''.join(marks)}</svg>"
    )


def _ticks(most: float) -> list[float]:
    magnitude = 10 ** math.floor(math.log10(most / 5))
    step = next(
        factor * magnitude for factor in (1, 2, 5, 10, 20) if factor * magnitude >= most / 5
    )
    return [step * index for index in range(math.floor(most / step) + 2)]


def _axes(ticks: Sequence[float], unit: str) -> Iterator[str]:
    for share in (0, 0.25, 0.5, 0.75, 1):
        y = _y(share)
        yield f'<path class="grid" d="M{LEFT} {y}H{RIGHT}"/>'
        yield f'<text x="{LEFT - 8}" y="{y + 4}" text-anchor="end">{share:.0%}</text>'
    for tick in ticks:
        x = _x(tick / ticks[-1])
        yield f'<text x="{x}" y="{BOTTOM + 24}" text-anchor="middle">{_number(tick)}</text>'
    caption = f"{unit.capitalize()} for one trial"
    yield f'<text x="{_x(0.5)}" y="{HEIGHT - 6}" text-anchor="middle">{caption}</text>'
    yield f'<text transform="translate(12 {_y(0.5)}) rotate(-90)" text-anchor="middle">Score</text>'


def _point(index: int, arm: Json, x: int, cost: str) -> Iterator[str]:
    colour, score, name = COLOURS[index % len(COLOURS)], arm["score"], escape(arm["arm"])
    low, high, row = _y(score["low"]), _y(score["high"]), TOP + 10 + index * _LEGEND_STEP
    yield f"<g><title>{name}: {score['mean']:.0%} at {cost}</title>"
    yield f'<path stroke="{colour}" d="M{x} {low}V{high}m-5 0h10M{x - 5} {low}h10"/>'
    for cx, cy in ((x, _y(score["mean"])), (RIGHT + 32, row)):
        yield f'<circle cx="{cx}" cy="{cy}" r="9" fill="{colour}"/>'
        yield f'<text class="number" x="{cx}" y="{cy + 4}">{index + 1}</text>'
    yield f'<text x="{RIGHT + 48}" y="{row + 4}">{name}</text></g>'


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.6f}".rstrip("0").rstrip(".")


def _x(share: float) -> int:
    return round(LEFT + share * (RIGHT - LEFT))


def _y(share: float) -> int:
    return round(BOTTOM - share * (BOTTOM - TOP))
