"""Draws CPU per tick as an SVG: a panel for each workload, on one logarithmic axis."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape

from benchmarks.harness import tables

_WIDTH, _LEFT, _RIGHT, _TOP, _ROW = 860, 210, 670, 70, 20
_OURS, _PEER, _FAINT, _INK = "#1f6feb", "#6e7781", "#d8dee4", "#1f2328"


@dataclass(frozen=True)
class Mark:
    """One profiler's row in a panel."""

    name: str
    microseconds: float
    note: str = ""
    ours: bool = False


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(text)}</text>'


def _elements(panels: dict[str, list[Mark]], height: int) -> Iterator[str]:
    powers = [math.log10(mark.microseconds) for marks in panels.values() for mark in marks]
    low, high = math.floor(min(powers)), math.floor(max(powers)) + 1

    def x_of(power: float) -> float:
        return _LEFT + (_RIGHT - _LEFT) * (power - low) / (high - low)

    yield f'<rect width="{_WIDTH}" height="{height}" fill="white"/>'
    title = "Sampler CPU per tick, in microseconds (log scale; further left is cheaper)"
    yield _text(16, 26, title, 'font-size="15" font-weight="bold"')
    for power in range(low, high + 1):
        x = x_of(power)
        yield f'<path d="M{x:.0f} {_TOP - 10}V{height - 28}" stroke="{_FAINT}"/>'
        for y in (_TOP - 16, height - 12):
            yield _text(x, y, f"{10**power:,}", f'text-anchor="middle" fill="{_PEER}"')
    y = _TOP + 8
    for heading, marks in panels.items():
        yield _text(16, y, heading, 'font-weight="bold"')
        for mark in sorted(marks, key=lambda mark: mark.microseconds):
            y += _ROW
            x, colour = x_of(math.log10(mark.microseconds)), _OURS if mark.ours else _PEER
            ink = f'fill="{_OURS if mark.ours else _INK}"'
            yield _text(_LEFT - 10, y, mark.name, f'text-anchor="end" {ink}')
            yield f'<path d="M{_LEFT} {y - 4}H{x:.0f}" stroke="{colour}"/>'
            yield f'<circle cx="{x:.0f}" cy="{y - 4}" r="5" fill="{colour}"/>'
            yield _text(x + 10, y, f"{tables.number(mark.microseconds)} {mark.note}".strip(), ink)
        y += 3 * _ROW // 2


def svg(panels: dict[str, list[Mark]]) -> str:
    """The whole file."""
    height = _TOP + 20 + sum(_ROW * len(marks) + 3 * _ROW // 2 for marks in panels.values())
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" '
        f'viewBox="0 0 {_WIDTH} {height}" font-family="sans-serif" font-size="13" fill="{_INK}">'
    )
    return "\n".join([opening, *_elements(panels, height), "</svg>\n"])
