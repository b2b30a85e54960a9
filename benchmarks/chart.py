"""The targets as an SVG: one bar for each measured ratio, on a logarithmic axis."""

import math
from html import escape

from benchmarks.report import Record
from benchmarks.targets import TARGETS

_WIDTH, _ROW, _PEERS, _LEFT, _RIGHT = 920, 22, 320, 500, 850
_INK, _FAINT, _GRID, _MET, _MISSED = "#1f2328", "#59636e", "#d8dee4", "#2f6fb7", "#d9731a"
_GROUPS = {False: "Same work", True: "Less work: fewer tiles than the peer"}


def _text(x: float, y: float, text: str, fill: str = _INK, more: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y + 4}" fill="{fill}"{more}>{escape(text)}</text>'


def _box(x: float, y: float, width: float, height: float, fill: str) -> str:
    return f'<rect x="{x:.1f}" y="{y - height / 2:g}" width="{width:.1f}" height="{height}" fill="{fill}"/>'


def draw(cases: dict[str, Record]) -> str:
    measured = [(target, ratio) for target in TARGETS if (ratio := target.ratio(cases))]
    powers = [math.log2(value) for target, ratio in measured for value in (ratio, target.goal or 1)]
    low, high = math.floor(min([-1, *powers])), math.ceil(max([1, *powers]))

    def place(ratio: float) -> float:
        return _LEFT + (_RIGHT - _LEFT) * (math.log2(ratio) - low) / (high - low)

    parts, y = [_text(16, 22, "How many times better ovgenai does than its peer", more=' font-weight="bold"')], 22
    for x, width, fill, label in (
        (500, 12, _MET, "met or ahead"),
        (620, 12, _MISSED, "missed or behind"),
        (770, 2, _INK, "target"),
    ):
        parts += [_box(x, y, width, 12, fill), _text(x + width + 6, y, label, _FAINT)]
    for less_work, title in _GROUPS.items():
        if group := [pair for pair in measured if pair[0].is_less_work == less_work]:
            parts.append(_text(16, y := y + _ROW + 10, title, more=' font-weight="bold"'))
        for target, ratio in group:
            y, (start, end) = y + _ROW, sorted((place(1), place(ratio)))
            parts += [_text(16, y, target.work), _text(_PEERS, y, target.peer, _FAINT)]
            parts.append(_box(start, y, max(end - start, 1), 12, _MISSED if target.is_missed(ratio) else _MET))
            if target.goal:
                parts.append(_box(place(target.goal) - 1, y, 2, 18, _INK))
            parts.append(_text(_WIDTH - 12, y, f"{ratio:.2f}x", more=' text-anchor="end"'))
    grid, top, bottom = [], 62, y + 14
    for tick in (2.0**power for power in range(low, high + 1)):
        grid.append(
            _box(place(tick) - 0.5, (top + bottom) / 2, 1, max(bottom - top, 0), _FAINT if tick == 1 else _GRID)
        )
        grid.append(_text(place(tick), bottom + 12, f"{tick:g}x", _FAINT, ' text-anchor="middle"'))
    height = bottom + 30
    size = f'width="{_WIDTH}" height="{height}" viewBox="0 0 {_WIDTH} {height}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([opening, _box(0, height / 2, _WIDTH, height, "#ffffff"), *grid, *parts, "</svg>\n"])
