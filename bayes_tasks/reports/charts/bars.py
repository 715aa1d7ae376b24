"""Draw horizontal bars."""

from itertools import pairwise

import numpy as np

from bayes_tasks.drawing.canvas import TEXT_COLOR, Box, Canvas
from bayes_tasks.drawing.labels import LINE_HEIGHT, measure_text
from bayes_tasks.reports.charts.axes import (
    CHART_WIDTH,
    COLORS,
    MARGIN,
    PLOT_RIGHT,
    ValueAxis,
    draw_row_labels,
    draw_series_legend,
    draw_x_axis,
    to_array,
)
from bayes_tasks.reports.document import BarChart, format_fraction

# Lengths are in pixels.
_SINGLE_BAR_HEIGHT = 13
_GROUPED_BAR_HEIGHT = 8
_ROW_SPACING = 8
_FRACTION_HEADING = "Rows"


def draw_bar_chart(chart: BarChart) -> str:
    """Return `chart` as SVG."""
    canvas = Canvas(CHART_WIDTH)
    top = draw_series_legend(canvas, chart.series, "bars")
    if chart.fractions:
        top += LINE_HEIGHT - MARGIN
    bar_height = _SINGLE_BAR_HEIGHT if len(chart.series) == 1 else _GROUPED_BAR_HEIGHT
    group_height = bar_height * len(chart.series)
    left, row_edges = draw_row_labels(canvas, chart.labels, top, group_height + _ROW_SPACING)
    centers = np.array([(above + below) / 2 for above, below in pairwise(row_edges)])

    right: float = PLOT_RIGHT
    if chart.fractions:
        texts = [_FRACTION_HEADING, *map(format_fraction, chart.fractions)]
        for y, text in zip([top - LINE_HEIGHT / 2, *centers], texts, strict=True):
            canvas.draw_text(CHART_WIDTH - MARGIN, y, text, "right")
        right -= max(map(measure_text, texts)) + MARGIN
    axis = ValueAxis.from_series(chart.series, chart.unit, from_zero=True)
    box = Box(left, top, right, row_edges[-1])
    bottom = draw_x_axis(canvas, axis, chart.axis_title, box)

    def to_x(values: list[float | None]) -> list[float]:
        return np.interp(to_array(values), axis.limits, (box.left, box.right)).tolist()

    [zero] = to_x([0])
    for index, series in enumerate(chart.series):
        rows = centers - group_height / 2 + bar_height * (index + 0.5)
        bars = [[(zero, y), (x, y)] for x, y in zip(to_x(series.values), rows, strict=True)]
        canvas.draw_lines(bars, COLORS[series.color], bar_height)
        if series.lower:
            ends = zip(to_x(series.lower), to_x(series.upper), rows, strict=True)
            canvas.draw_lines([[(low, y), (high, y)] for low, high, y in ends], TEXT_COLOR, 1.2)
    return canvas.to_svg(bottom + MARGIN)
