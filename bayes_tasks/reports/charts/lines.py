"""Draw series over numbers, over dates and over bins."""

import numpy as np
from matplotlib.axes import Axes

from bayes_tasks.core.arrays import Floats
from bayes_tasks.drawing.canvas import Box, Canvas
from bayes_tasks.drawing.labels import LINE_HEIGHT, measure_text
from bayes_tasks.reports.charts.axes import (
    CHART_WIDTH,
    COLORS,
    MARGIN,
    ValueAxis,
    draw_date_axis,
    draw_series_legend,
    draw_x_axis,
    draw_x_labels,
    draw_y_axis,
    to_array,
)
from bayes_tasks.reports.document import LineChart, Series, StepChart, TimeChart

# Lengths are in pixels.
_LINE_CHART_HEIGHT = 200
_STEP_CHART_HEIGHT = 150
_TIME_CHART_HEIGHT = 130
_HISTOGRAM_HEIGHT = 26
_MAX_BAR_WIDTH = 24
_LINE_WIDTH = 1.6
_POINT_SIZE = 4.5

_BAND_OPACITY = 0.18
_HISTOGRAM_COLOR = "#c5d0e2"
# A line with more points than this has no markers, which would merge.
_MAX_MARKED_POINTS = 45
_MISSING_LABEL = "missing"


def draw_line_chart(chart: LineChart) -> str:
    """Return `chart` as SVG."""
    canvas = Canvas(CHART_WIDTH)
    top = draw_series_legend(canvas, chart.series) + MARGIN
    x_axis = ValueAxis.from_values(chart.x, chart.x_unit, chart.from_zero)
    y_axis = ValueAxis.from_series(chart.series, chart.y_unit, chart.from_zero)
    box = draw_y_axis(canvas, y_axis, chart.y_title, top, _LINE_CHART_HEIGHT)
    bottom = draw_x_axis(canvas, x_axis, chart.x_title, box)
    axes = canvas.add_axes(box, x_axis.limits, y_axis.limits)
    x_spacing = (box.right - box.left) / max(len(chart.x), 1)
    for series in reversed(chart.series):
        _plot_series(axes, to_array(chart.x), series, x_spacing)
    return canvas.to_svg(bottom + MARGIN)


def draw_time_chart(chart: TimeChart) -> str:
    """Return `chart` as SVG."""
    canvas = Canvas(CHART_WIDTH)
    top = draw_series_legend(canvas, chart.series) + LINE_HEIGHT + MARGIN
    y_axis = ValueAxis.from_series(chart.series, chart.unit, chart.from_zero)
    box = draw_y_axis(canvas, y_axis, "", top, _TIME_CHART_HEIGHT)
    dates = chart.axis
    bottom = draw_date_axis(canvas, dates, box)
    axes = canvas.add_axes(box, (0, dates.day_count), y_axis.limits)
    x = to_array([(day - dates.first_day).days for day in chart.days]) + dates.period_days / 2
    x_spacing = (box.right - box.left) * dates.period_days / dates.day_count
    for series in reversed(chart.series):
        _plot_series(axes, np.minimum(x, dates.day_count), series, x_spacing)
    return canvas.to_svg(bottom + MARGIN)


def draw_step_chart(chart: StepChart) -> str:
    """Return `chart` as SVG."""
    canvas = Canvas(CHART_WIDTH)
    top = draw_series_legend(canvas, chart.series) + MARGIN
    y_axis = ValueAxis.from_series(chart.series, "", from_zero=True)
    box = draw_y_axis(canvas, y_axis, chart.y_title, top, _STEP_CHART_HEIGHT)
    axes = canvas.add_axes(box, (box.left, box.right), y_axis.limits)
    histogram_bottom = box.bottom + MARGIN + _HISTOGRAM_HEIGHT

    bin_count = len(chart.fractions) - chart.has_missing
    missing_left = box.right - measure_text(_MISSING_LABEL)
    bins_right = missing_left - 2 * MARGIN if chart.has_missing else box.right
    edges = np.linspace(box.left, bins_right, bin_count + 1)
    spans = [(slice(bin_count), edges)]
    is_labelled_at_edges = len(chart.labels) < bin_count
    positions = edges[1:-1] if is_labelled_at_edges else (edges[:-1] + edges[1:]) / 2
    label_right = missing_left - MARGIN if chart.has_missing else CHART_WIDTH
    bottom = draw_x_labels(canvas, positions.tolist(), chart.labels, histogram_bottom, label_right)
    if chart.has_missing:
        spans.append((slice(bin_count, None), np.array([missing_left, box.right])))
        center = (missing_left + box.right) / 2
        draw_x_labels(canvas, [center], [_MISSING_LABEL], histogram_bottom)

    heights = _HISTOGRAM_HEIGHT * to_array(chart.fractions) / (max(chart.fractions) or 1)
    for bins, span_edges in spans:
        bars = [
            Box(left + 0.3, histogram_bottom - height, right - 0.3, histogram_bottom)
            for left, right, height in zip(span_edges, span_edges[1:], heights[bins], strict=False)
        ]
        canvas.draw_boxes(bars, _HISTOGRAM_COLOR)
        x = span_edges.repeat(2)[1:-1]
        for series in reversed(chart.series):
            color = COLORS[series.color]
            if series.lower:
                lower = to_array(series.lower[bins]).repeat(2)
                upper = to_array(series.upper[bins]).repeat(2)
                axes.fill_between(x, lower, upper, color=color, alpha=_BAND_OPACITY, linewidth=0)
            y = to_array(series.values[bins]).repeat(2)
            axes.plot(x, y, "-", color=color, linewidth=2, clip_on=False)
    return canvas.to_svg(bottom + MARGIN)


def _plot_series(axes: Axes, all_x: Floats, series: Series, x_spacing: float) -> None:
    """Plot the values of `series` that are present. `x_spacing` is in pixels, and sizes bars."""
    values = to_array(series.values)
    is_present = np.isfinite(values)
    x, y = all_x[is_present], values[is_present]
    color = COLORS[series.color]
    if series.lower:
        lower, upper = to_array(series.lower)[is_present], to_array(series.upper)[is_present]
        if series.style in ("line", "dashed") and len(x) > 1:
            axes.fill_between(x, lower, upper, color=color, alpha=_BAND_OPACITY, linewidth=0)
        else:
            _plot_vertical_lines(axes, x, lower, upper, color, width=1)
    if series.style == "bars":
        bar_width = min(0.75 * x_spacing, _MAX_BAR_WIDTH)
        _plot_vertical_lines(axes, x, np.zeros_like(y), y, color, bar_width)
        return
    has_markers = len(x) == 1 or (series.style == "line" and len(x) <= _MAX_MARKED_POINTS)
    axes.plot(
        x,
        y,
        color=color,
        linestyle={"line": "-", "dashed": "--", "points": ""}[series.style],
        linewidth=_LINE_WIDTH,
        marker="o" if has_markers or series.style == "points" else "",
        markersize=_POINT_SIZE if len(x) <= _MAX_MARKED_POINTS else _POINT_SIZE / 1.5,
        markeredgewidth=0,
        clip_on=False,
    )


def _plot_vertical_lines(
    axes: Axes, x: Floats, low: Floats, high: Floats, color: str, width: float
) -> None:
    """Plot a line from `low` to `high` at each `x`, as one path: `vlines` writes one for each."""
    y = np.column_stack([low, high, np.full(len(x), np.nan)]).ravel()
    axes.plot(x.repeat(3), y, "-", color=color, linewidth=width, solid_capstyle="butt")
