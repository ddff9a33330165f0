"""A run's outcomes as SVG. A chart with nothing to show is None."""

import itertools
import math
from collections.abc import Sequence
from html import escape

from .outcome import Outcome
from .report import contenders, shown, three_digits

# Okabe and Ito's, which suit readers who are colour-blind.
_COLOURS = ["#0072b2", "#56b4e9", "#009e73", "#cc79a7", "#d55e00", "#e69f00", "#000000", "#999999"]
_WIDTH, _LEGEND_LINE, _BAR = 760, 16, 11


def rates(outcomes: Sequence[Outcome]) -> str | None:
    """A bar for each contender. Each case has its own scale, since the rates differ a hundredfold."""
    outcomes = [outcome for outcome in outcomes if len(outcome.figures) > 1]
    if not outcomes:
        return None
    colours, parts, y = _legend("G rows a second; longer is faster", outcomes)
    for outcome in outcomes:
        values = {name: shown(outcome, figure) for name, figure in outcome.figures.items()}
        parts.append(_text(215, y + _BAR * len(values) / 2 + 3, outcome.case, "end"))
        for name, value in values.items():
            length = 470 * value / max(values.values())
            parts.append(_box(225, y, length, _BAR - 1, colours[name]))
            parts.append(_text(229 + length, y + 9, three_digits(value)))
            y += _BAR
        y += _BAR
    return _svg(y, parts)


def time_by_share(outcomes: Sequence[Outcome]) -> str | None:
    """A point for each contender and mask."""
    shares = [(outcome.kept, outcome) for outcome in outcomes if outcome.kept and outcome.figures]
    if not shares:
        return None
    colours, parts, top = _legend(
        "Milliseconds, by the share of pairs kept", [o for _, o in shares]
    )
    points = [
        (share, shown(outcome, figure), name, outcome.case)
        for share, outcome in shares
        for name, figure in outcome.figures.items()
    ]
    # One slow contender must not flatten the rest, so time is on a scale of logarithms.
    low = math.floor(math.log10(min(time for _, time, _, _ in points)))
    high = math.floor(math.log10(max(time for _, time, _, _ in points))) + 1

    def place(share: float, time: float) -> tuple[float, float]:
        return 70 + 650 * share, top + 360 * (high - math.log10(time)) / (high - low)

    for power, digit in itertools.product(range(low, high + 1), (1, 2, 5)):
        if power < high or digit == 1:
            x, y = place(0, digit * 10.0**power)
            parts += (
                _box(x, y, 650, 1, "#dddddd"),
                _text(x - 8, y + 4, f"{digit * 10.0**power:g}", "end"),
            )
    for share in (0, 0.25, 0.5, 0.75, 1):
        x, y = place(share, 10.0**low)
        parts += _box(x, top, 1, 360, "#dddddd"), _text(x, y + 18, f"{share:.0%}", "middle")
    for share, time, name, case in points:
        x, y = place(share, time)
        circle = f'cx="{x:.1f}" cy="{y:.1f}" r="4.5" fill="{colours[name]}" fill-opacity="0.8"'
        parts.append(f"<circle {circle}><title>{escape(f'{case}: {name}')}</title></circle>")
    return _svg(top + 390, parts)


def _legend(title: str, outcomes: Sequence[Outcome]) -> tuple[dict[str, str], list[str], int]:
    """Each contender's colour, what shows them, and the height that it takes."""
    colours = dict(zip(contenders(outcomes), itertools.cycle(_COLOURS)))
    parts = [_text(15, 22, title)]
    for at, (name, colour) in enumerate(colours.items()):
        x, y = 15 + at % 3 * 240, 34 + at // 3 * _LEGEND_LINE
        parts += _box(x, y, 10, 10, colour), _text(x + 15, y + 9, name)
    return colours, parts, 50 + math.ceil(len(colours) / 3) * _LEGEND_LINE


def _box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height}" fill="{colour}"/>'


def _text(x: float, y: float, text: str, anchor: str = "start") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'


def _svg(height: int, parts: list[str]) -> str:
    size = f'width="{_WIDTH}" height="{height}" font-family="sans-serif" font-size="11"'
    start = f'<svg xmlns="http://www.w3.org/2000/svg" {size}>'
    return "\n".join([start, _box(0, 0, _WIDTH, height, "white"), *parts, "</svg>\n"])
