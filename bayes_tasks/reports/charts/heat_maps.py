"""Draw heat maps: of two variables, and of subjects over dates."""

import numpy as np
from matplotlib.colors import LinearSegmentedColormap, to_hex, to_rgba

from bayes_tasks.core.arrays import Floats
from bayes_tasks.drawing.canvas import TEXT_COLOR, Box, Canvas
from bayes_tasks.drawing.labels import LINE_HEIGHT, measure_labels, measure_text, wrap_labels
from bayes_tasks.reports.charts.axes import (
    CHART_WIDTH,
    MARGIN,
    MAX_ROW_LABEL_WIDTH,
    PLOT_RIGHT,
    draw_date_axis,
    draw_legend,
    draw_row_labels,
    draw_x_labels,
)
from bayes_tasks.reports.document import HeatMap, TimeHeatMap

_SIGNED_COLORS = LinearSegmentedColormap.from_list("signed", ["#2456a6", "#f7f7f7", "#c8372d"], 255)
_UNSIGNED_COLORS = LinearSegmentedColormap.from_list("unsigned", ["#eef2f9", "#6a90d0"])
_HIGHLIGHT_COLORS = ("#d9480f", "#f7bc8f")
_LEGEND_LEVELS = (-1, -0.5, 0, 0.5, 1)

# Lengths are in pixels.
_ROW_HEIGHT = 18
_MAX_CELL_WIDTH = 90
_MIN_WIDTH_FOR_CELL_BORDERS = 6


def draw_heat_map(chart: HeatMap) -> str:
    """Return `chart` as SVG."""
    values = np.array(chart.values, dtype=float)
    limit = np.abs(np.nan_to_num(values)).max() or 1
    canvas = Canvas(CHART_WIDTH)
    keys = [
        (f"{level * limit:+.2g}" if level else "0", to_hex(_SIGNED_COLORS((level + 1) / 2)), "bars")
        for level in _LEGEND_LEVELS
    ]
    left, row_edges = draw_row_labels(
        canvas, chart.row_labels, draw_legend(canvas, keys), _ROW_HEIGHT
    )
    right = min(PLOT_RIGHT, left + _MAX_CELL_WIDTH * len(chart.column_labels))
    box = Box(left, row_edges[0], right, row_edges[-1])
    _draw_cells(canvas, box, row_edges, _SIGNED_COLORS((values / limit + 1) / 2))
    return canvas.to_svg(_draw_column_labels(canvas, chart.column_labels, box) + MARGIN)


def draw_time_heat_map(chart: TimeHeatMap) -> str:
    """Return `chart` as SVG."""
    canvas = Canvas(CHART_WIDTH)
    colors = _UNSIGNED_COLORS(np.array(chart.values, dtype=float))
    keys = []
    for (name, cells), color in zip(chart.highlights.items(), _HIGHLIGHT_COLORS, strict=False):
        keys.append((name, color, "bars"))
        for row_index, period_index in cells:
            colors[row_index, period_index] = to_rgba(color)
    top = draw_legend(canvas, keys) + LINE_HEIGHT + MARGIN
    left, row_edges = draw_row_labels(canvas, chart.row_labels, top, _ROW_HEIGHT)
    box = Box(left, top, PLOT_RIGHT, row_edges[-1])
    _draw_cells(canvas, box, row_edges, colors)
    return canvas.to_svg(draw_date_axis(canvas, chart.axis, box) + MARGIN)


def _draw_cells(canvas: Canvas, box: Box, row_edges: Floats, colors: Floats) -> None:
    """Fill `box` with RGBA `colors`, shape (row_count, column_count, 4), between `row_edges`."""
    # One embedded bitmap is a hundredth of the size of a rectangle for each cell.
    pixel_rows = colors.repeat(np.diff(row_edges).round().astype(int), axis=0)
    axes = canvas.add_axes(box, (0, 1), (0, 1))
    axes.set_zorder(0)
    axes.imshow(
        pixel_rows, extent=(0, 1, 0, 1), origin="upper", aspect="auto", interpolation="none"
    )
    borders = [[(box.left, y), (box.right, y)] for y in row_edges[1:-1]]
    column_edges, cell_width = np.linspace(box.left, box.right, colors.shape[1] + 1, retstep=True)
    if cell_width >= _MIN_WIDTH_FOR_CELL_BORDERS:
        borders += [[(x, box.top), (x, box.bottom)] for x in column_edges[1:-1]]
    canvas.draw_lines(borders, "white")


def _draw_column_labels(canvas: Canvas, labels: list[str], box: Box) -> float:
    """Draw `labels` under `box`, vertically unless their words fit; return the y below them."""
    cell_width = (box.right - box.left) / len(labels)
    centers = [box.left + cell_width * (index + 0.5) for index in range(len(labels))]
    top = box.bottom + MARGIN
    word_width = max(measure_text(word) for label in labels for word in label.split(" "))
    horizontal = wrap_labels(labels, cell_width - MARGIN)
    if word_width <= cell_width - MARGIN and all("…" not in lines for lines in horizontal):
        for x, lines in zip(centers, horizontal, strict=True):
            canvas.draw_text(x, top + LINE_HEIGHT * len(lines) / 2, lines, color=TEXT_COLOR)
        return top + LINE_HEIGHT * max(map(len, horizontal))
    # A long label gets more length if the cells are too narrow for more lines.
    for length in (MAX_ROW_LABEL_WIDTH, 2 * MAX_ROW_LABEL_WIDTH):
        vertical = wrap_labels(labels, length)
        if LINE_HEIGHT * max(map(len, vertical)) <= cell_width:
            for x, lines in zip(centers, vertical, strict=True):
                canvas.draw_text(x, top, lines, "right", TEXT_COLOR, is_vertical=True)
            return top + measure_labels(vertical)
    return draw_x_labels(canvas, centers, labels, box.bottom)
