"""Line charts side by side, as one SVG that reads on a light or a dark page."""

import math
from collections.abc import Mapping, Sequence

Series = Mapping[str, Sequence[float]]
"""A value for each week, by the name of its line."""

_PANEL, _LEFT, _TOP, _WIDTH, _HEIGHT = 310, 56, 92, 236, 190
_COLOURS = ("#c2410c", "#1d4ed8")


def plot(title: str, panels: Mapping[str, Series]) -> str:
    width, height = _PANEL * len(panels), _TOP + _HEIGHT + 48
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" '
        'font-family="sans-serif" font-size="12" fill="#333">',
        f"<title>{title}</title>",
        f'<rect width="{width}" height="{height}" fill="#fff"/>',
        f'<text x="16" y="24" font-size="15" font-weight="bold">{title}</text>',
    ]
    for number, name in enumerate(next(iter(panels.values()))):
        left = 16 + 150 * number
        parts.append(_line([(left, 43), (left + 24, 43)], number) + _text(left + 30, 47, name, "start"))
    for number, (heading, series) in enumerate(panels.items()):
        parts += _panel(_PANEL * number + _LEFT, heading, series)
    return "\n".join([*parts, "</svg>\n"])


def _panel(left: int, heading: str, series: Series) -> list[str]:
    highest = max(max(values) for values in series.values())
    power = 10 ** math.floor(math.log10(max(highest / 5, 1)))
    step = next(factor * power for factor in (1, 2, 5, 10) if 5 * factor * power >= highest)
    top, weeks = step * math.ceil(highest / step), max(map(len, series.values()))
    bottom = _TOP + _HEIGHT
    parts = [f'<text x="{left - 40}" y="{_TOP - 14}" font-weight="bold">{heading}</text>']
    for value in range(0, top + 1, step):
        y = bottom - _HEIGHT * value / top
        parts.append(f'<path d="M{left} {y:.1f}h{_WIDTH}" stroke="#ddd"/>')
        parts.append(_text(left - 6, y + 4, f"{value:,}", "end"))
    parts += [_text(left + _WIDTH * week / weeks, bottom + 16, str(week)) for week in range(0, weeks + 1, 13)]
    parts.append(_text(left + _WIDTH / 2, bottom + 34, "week"))
    for number, values in enumerate(series.values()):
        points = [
            (left + _WIDTH * week / weeks, bottom - _HEIGHT * value / top)
            for week, value in enumerate(values, 1)
        ]
        parts.append(_line(points, number))
    return parts


def _line(points: Sequence[tuple[float, float]], number: int) -> str:
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    width = 2 if number else 4  # the first stays visible where the second lies on it
    return f'<polyline points="{path}" fill="none" stroke="{_COLOURS[number]}" stroke-width="{width}"/>'


def _text(x: float, y: float, words: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{words}</text>'
