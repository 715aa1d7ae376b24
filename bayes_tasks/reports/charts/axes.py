"""The parts that charts share: scales, tick labels, legends and the date axis. Units are pixels."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import pairwise
from typing import Self

import numpy as np
from matplotlib.ticker import MaxNLocator

from bayes_tasks.core.arrays import Floats
from bayes_tasks.drawing.canvas import AXIS_COLOR, GRID_COLOR, TEXT_COLOR, Box, Canvas
from bayes_tasks.drawing.labels import (
    LINE_HEIGHT,
    measure_labels,
    measure_text,
    wrap_labels,
    wrap_text,
)
from bayes_tasks.reports.document import DateAxis, Series

# A window of 400 pixels shrinks a chart of this width so little that its text stays over 10.
CHART_WIDTH = 420
MARGIN = 6
PLOT_RIGHT = CHART_WIDTH - 2 * MARGIN
MAX_ROW_LABEL_WIDTH = 170
COLORS = {
    "primary": "#2f63b5",
    "secondary": "#d9730d",
    "tertiary": "#1f9583",
    "quaternary": "#9b4fb0",
    "muted": "#8b95a7",
}

_MARKER_COLOR = "#23864b"
_MAX_TICK_INTERVALS = 5
_TICK_LENGTH = 4
_LABEL_SPACING = 10
_LEGEND_KEY_WIDTH = 18
_LEGEND_KEY_HEIGHT = 10
# A longer date axis is labelled by month.
_MAX_DAYS_WITH_DAY_LABELS = 120
# More marker lines would hide the plot, so short ticks are drawn instead.
_MAX_MARKER_LINES = 6


@dataclass(frozen=True)
class ValueAxis:
    """An axis from the first to the last of its `ticks`, each of which has one of `labels`."""

    ticks: list[float]
    labels: list[str]

    @classmethod
    def from_values(cls, values: Iterable[float], unit: str = "", from_zero: bool = False) -> Self:
        """Build an axis with round ticks that covers the finite `values`."""
        finite = [value for value in values if np.isfinite(value)]
        if from_zero:
            finite.append(0)
        low, high = min(finite, default=0), max(finite, default=0)
        if np.isclose(low, high, rtol=1e-9, atol=1e-12):
            margin = abs(low) / 10
            low, high = (low - margin, high + margin) if margin > 1e-12 else (0, 1)
        locator = MaxNLocator(_MAX_TICK_INTERVALS, steps=[1, 2, 5, 10])
        ticks = [float(tick) for tick in locator.tick_values(low, high)]
        decimal_count = max(0, -int(np.floor(np.log10(1.01 * (ticks[1] - ticks[0])))))
        return cls(ticks, [f"{tick:z,.{decimal_count}f}{unit}" for tick in ticks])

    @classmethod
    def from_series(cls, all_series: Sequence[Series], unit: str, from_zero: bool) -> Self:
        """Build an axis that covers the values and the bands of `all_series`."""
        arrays = [to_array([*series.values, *series.lower, *series.upper]) for series in all_series]
        return cls.from_values((value for array in arrays for value in array), unit, from_zero)

    @property
    def limits(self) -> tuple[float, float]:
        return self.ticks[0], self.ticks[-1]


def to_array(values: Sequence[float | None]) -> Floats:
    """Return `values` with NaN for None."""
    return np.array(values, dtype=float)


def draw_legend(canvas: Canvas, keys: Sequence[tuple[str, str, str]]) -> float:
    """Draw `keys`, each a (name, colour, style), at the top; return the y below them."""
    text_indent = _LEGEND_KEY_WIDTH + MARGIN
    names = wrap_labels([name for name, _, _ in keys], PLOT_RIGHT - MARGIN - text_indent)
    left: float = MARGIN
    top = bottom = MARGIN
    for (_, color, style), lines in zip(keys, names, strict=True):
        width = text_indent + max(map(measure_text, lines))
        if left + width > PLOT_RIGHT:
            left, top = MARGIN, bottom
        y = top + LINE_HEIGHT * len(lines) / 2
        key_right = left + _LEGEND_KEY_WIDTH
        if style in ("line", "dashed"):
            canvas.draw_lines([[(left, y), (key_right, y)]], color, 2, style == "dashed")
        elif style == "points":
            canvas.draw_text((left + key_right) / 2, y, "●", color=color)
        else:
            half_height = _LEGEND_KEY_HEIGHT / 2
            canvas.draw_boxes([Box(left, y - half_height, key_right, y + half_height)], color)
        canvas.draw_text(left + text_indent, y, lines, "left", TEXT_COLOR)
        left += width + 2 * MARGIN
        bottom = max(bottom, top + LINE_HEIGHT * len(lines))
    return bottom + MARGIN


def draw_series_legend(canvas: Canvas, all_series: Sequence[Series], style: str = "") -> float:
    """Draw a legend of `all_series` with names, in `style` or their own; return the y below it."""
    keys = [
        (series.name, COLORS[series.color], style or series.style)
        for series in all_series
        if series.name
    ]
    return draw_legend(canvas, keys)


def draw_y_axis(canvas: Canvas, axis: ValueAxis, title: str, top: float, height: float) -> Box:
    """Draw the `title`, labels and grid of a vertical `axis`; return the plot area beside them."""
    title_lines = wrap_text(title, height) if title else []
    title_width = LINE_HEIGHT * len(title_lines)
    canvas.draw_text(MARGIN + title_width / 2, top + height / 2, title_lines, is_vertical=True)
    left = title_width + max(map(measure_text, axis.labels)) + 3 * MARGIN
    box = Box(left, top, PLOT_RIGHT, top + height)
    positions = np.interp(axis.ticks, axis.limits, (box.bottom, box.top))
    for y, label in zip(positions, axis.labels, strict=True):
        canvas.draw_text(left - MARGIN, y, label, "right")
    _draw_grid(canvas, axis, [[(left, y), (box.right, y)] for y in positions])
    return box


def draw_x_axis(canvas: Canvas, axis: ValueAxis, title: str, box: Box) -> float:
    """Draw the grid of a horizontal `axis` in `box`, and its labels; return the y below them."""
    positions = np.interp(axis.ticks, axis.limits, (box.left, box.right))
    _draw_grid(canvas, axis, [[(x, box.top), (x, box.bottom)] for x in positions])
    bottom = draw_x_labels(canvas, positions.tolist(), axis.labels, box.bottom)
    return draw_x_title(canvas, title, box, bottom)


def draw_x_title(canvas: Canvas, title: str, box: Box, top: float) -> float:
    """Draw `title`, if any, from `top` down and centred under `box`; return the y below it."""
    if not title:
        return top
    [lines] = wrap_labels([title], box.right - box.left)
    height = LINE_HEIGHT * len(lines)
    canvas.draw_text((box.left + box.right) / 2, top + height / 2, lines)
    return top + height


def draw_x_labels(
    canvas: Canvas,
    positions: Sequence[float],
    labels: Sequence[str],
    top: float,
    right: float = CHART_WIDTH,
) -> float:
    """Draw every n-th of `labels` at its x in `positions`, for the least n at which none overlap.

    No label extends beyond `right`. Return the y below the labels.
    """
    wrapped = wrap_labels(labels, MAX_ROW_LABEL_WIDTH)
    widths = [max(map(measure_text, lines)) for lines in wrapped]
    centers = [_clamp_center(x, width, right) for x, width in zip(positions, widths, strict=True)]
    indices = range(len(labels))
    stride = 1
    while any(
        centers[second] - centers[first] < (widths[first] + widths[second]) / 2 + _LABEL_SPACING
        for first, second in pairwise(indices[::stride])
    ):
        stride += 1
    shown = indices[::stride]
    label_top = top + _TICK_LENGTH + 2
    for index in shown:
        y = label_top + LINE_HEIGHT * len(wrapped[index]) / 2
        canvas.draw_text(centers[index], y, wrapped[index])
    ticks = [[(positions[index], top), (positions[index], top + _TICK_LENGTH)] for index in shown]
    canvas.draw_lines(ticks, AXIS_COLOR)
    return label_top + LINE_HEIGHT * max((len(wrapped[index]) for index in shown), default=1) + 2


def draw_row_labels(
    canvas: Canvas, labels: Sequence[str], top: float, min_row_height: float
) -> tuple[float, Floats]:
    """Draw `labels` in rows from `top` down.

    Return the x to their right, and the y of the rows' edges, shape (label_count + 1,).
    """
    wrapped = wrap_labels(labels, MAX_ROW_LABEL_WIDTH)
    right = MARGIN + measure_labels(wrapped)
    heights = [max(min_row_height, LINE_HEIGHT * len(lines) + 3) for lines in wrapped]
    edges = top + np.cumsum([0.0, *heights])
    for lines, (row_top, row_bottom) in zip(wrapped, pairwise(edges), strict=True):
        canvas.draw_text(right, (row_top + row_bottom) / 2, lines, "right", TEXT_COLOR)
    return right + MARGIN, edges


def draw_date_axis(canvas: Canvas, axis: DateAxis, box: Box) -> float:
    """Draw the dates of `axis` under `box`, and its markers in the line of text above it.

    Return the y below the dates.
    """

    def get_x(day: date) -> float:
        fraction = ((day - axis.first_day).days + 0.5) / axis.day_count
        return box.left + (box.right - box.left) * fraction

    markers = [marker for marker in axis.markers if axis.first_day <= marker[0] <= axis.last_day]
    line_bottom = box.bottom if len(markers) <= _MAX_MARKER_LINES else box.top
    lines = [
        [(get_x(day), box.top - _TICK_LENGTH), (get_x(day), line_bottom)] for day, _ in markers
    ]
    canvas.draw_lines(lines, _MARKER_COLOR)
    # The latest marker is the one that matters most, so it always has its label.
    free_right = float("inf")
    for day, label in sorted(markers, key=lambda marker: marker[0])[::-1]:
        width = measure_text(label)
        center = _clamp_center(max(get_x(day), box.left + width / 2), width, CHART_WIDTH)
        if center + width / 2 <= free_right:
            y = box.top - _TICK_LENGTH - LINE_HEIGHT / 2
            canvas.draw_text(center, y, label, color=_MARKER_COLOR)
            free_right = center - width / 2 - _LABEL_SPACING

    days = [axis.first_day + timedelta(offset) for offset in range(axis.day_count)]
    if axis.day_count > _MAX_DAYS_WITH_DAY_LABELS:
        days = [day for day in days if day.day == 1]
        labels = [f"{day:%b %Y}" for day in days]
    else:
        labels = [f"{day.day} {day:%b}" for day in days]
    return draw_x_labels(canvas, list(map(get_x, days)), labels, box.bottom)


def _clamp_center(x: float, width: float, right: float) -> float:
    """Return the centre nearest to `x` at which a label of `width` lies between 0 and `right`."""
    return min(max(x, width / 2 + 2), right - width / 2 - 2)


def _draw_grid(canvas: Canvas, axis: ValueAxis, lines: list[list[tuple[float, float]]]) -> None:
    """Draw `lines`, one for each tick of `axis`; that of zero is darker."""
    canvas.draw_lines(lines, GRID_COLOR)
    if axis.ticks[0] <= 0 <= axis.ticks[-1]:
        canvas.draw_lines([lines[np.abs(axis.ticks).argmin()]], AXIS_COLOR)
