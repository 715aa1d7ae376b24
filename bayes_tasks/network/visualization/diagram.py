"""Layout and SVG rendering of network diagrams, in which no arc crosses a box.

A network is laid out in layers, with parents on the left. A classifier's target is adjacent to most
nodes, which causes many crossings in that layout. Such a *hub* is placed alone on the left, the
other nodes form one column, and the arcs among them curve out to the right.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from bayes_tasks.network.visualization.layered_layout import Arc, compute_layered_layout
from bayes_tasks.network.visualization.node_boxes import (
    BAR_WIDTH,
    LINE_HEIGHT,
    PERCENTAGE_WIDTH,
    TITLE_HEIGHT,
    NodeBox,
)
lazy from bayes_tasks.drawing.canvas import AXIS_COLOR, TEXT_COLOR, Box, Canvas

# Lengths are in pixels.
_MARGIN = 8
_BOX_SPACING = 10
_LAYER_SPACING = 64
_HUB_SPACING = 170
_ARROWHEAD_LENGTH = 8
_ARROW_WIDTH = 1.3
_CORNER_RADIUS = 6
_TEXT_PADDING = 8
_BAR_HEIGHT = 10
# A side arc starts this far below a box's centre and ends this far above, to keep arrowheads clear.
_SIDE_ARC_OFFSET = 5

# A node is a hub if its degree reaches this minimum, and this fraction of the number of nodes.
_MIN_HUB_DEGREE = 8
_MIN_HUB_FRACTION = 0.7

# The fill of a node's title, and the colour of its bars, by its role.
_COLORS_BY_ROLE = {
    "plain": ("#f3f6fb", "#5b86cc"),
    "target": ("#2456a6", "#2456a6"),
    "given": ("#2456a6", "#2456a6"),
    "set": ("#a8510c", "#a8510c"),
}
_OUTLINE_COLOR = "#c5d0e2"
_EMPTY_BAR_COLOR = "#e8edf5"
_HUB_ARROW_COLOR = "#7d9fd6"

Point = tuple[float, float]
# A start, followed by two control points and an end for each cubic Bézier segment.
Curve = list[Point]


class Svg(str):
    """SVG text that a notebook displays as an image."""

    def _repr_svg_(self) -> str:
        return str(self)

    def __repr__(self) -> str:
        return f"<SVG picture of {len(self):,} characters>"


@dataclass(frozen=True)
class PlacedBox:
    """A node's box with its position: `x` is its left edge, and `y` is its vertical centre."""

    content: NodeBox
    x: float
    y: float
    width: float

    @property
    def right(self) -> float:
        return self.x + self.width


@dataclass(frozen=True)
class DiagramLayout:
    """Placed boxes, with curves for the hub's arcs (`hub_paths`) and the others (`paths`)."""

    width: float
    height: float
    boxes: list[PlacedBox]
    hub_paths: list[Curve]
    paths: list[Curve]


def render_network_svg(
    boxes: Sequence[NodeBox], arcs: Sequence[Arc], hub: int | None = None
) -> Svg:
    """Render `boxes` and the `arcs` between their indices, around `hub` or a detected hub."""
    if hub is None:
        hub = _find_hub(len(boxes), arcs)
    layout = lay_out_in_layers(boxes, arcs) if hub is None else lay_out_around_hub(boxes, arcs, hub)
    canvas = Canvas(layout.width)
    for box in layout.boxes:
        _draw_node(canvas, box)
    for curves, color in ((layout.hub_paths, _HUB_ARROW_COLOR), (layout.paths, AXIS_COLOR)):
        for curve in curves:
            canvas.draw_arrow(curve, color, _ARROW_WIDTH, is_curved=True)
    return Svg(canvas.to_svg(layout.height))


def lay_out_in_layers(boxes: Sequence[NodeBox], arcs: Sequence[Arc]) -> DiagramLayout:
    """Place `boxes` in columns, so that all `arcs` point to the right."""
    heights = [box.height for box in boxes]
    layers, routes, centers = compute_layered_layout(heights, arcs, _BOX_SPACING)
    placed_boxes = []
    x_ranges: dict[int, tuple[float, float]] = {}
    left: float = _MARGIN
    for layer in layers:
        real_nodes = [node for node in layer if node < len(boxes)]
        width = max(boxes[node].width for node in real_nodes)
        for node in real_nodes:
            placed_boxes.append(PlacedBox(boxes[node], left, _MARGIN + centers[node], width))
        x_ranges |= dict.fromkeys(layer, (left, left + width))
        left += width + _LAYER_SPACING

    paths = []
    for route in routes:
        child = route[-1]
        points = [(x, _MARGIN + centers[node]) for node in route for x in x_ranges[node]][1:-1]
        # Arrowheads are distributed along the child's left edge, in the order of their origins.
        origins = sorted(centers[other[-2]] for other in routes if other[-1] == child)
        relative_offset = (origins.index(centers[route[-2]]) + 1) / (len(origins) + 1) - 0.5
        end_x, end_y = points[-1]
        points[-1] = (end_x, end_y + relative_offset * heights[child])
        paths.append(_build_curve(points))

    box_bottoms = [centers[node] + height / 2 for node, height in enumerate(heights)]
    total_height = max([*centers, *box_bottoms]) + 2 * _MARGIN
    return DiagramLayout(left - _LAYER_SPACING + _MARGIN, total_height, placed_boxes, [], paths)


def lay_out_around_hub(boxes: Sequence[NodeBox], arcs: Sequence[Arc], hub: int) -> DiagramLayout:
    """Place the box at index `hub` on the left, and the other `boxes` in one column."""
    side_arcs = [arc for arc in arcs if hub not in arc]
    column = _sort_depth_first([node for node in range(len(boxes)) if node != hub], side_arcs)
    column_height = sum(boxes[node].height + _BOX_SPACING for node in column)
    column_width = max((boxes[node].width for node in column), default=0)
    height = max(column_height, boxes[hub].height + _BOX_SPACING)

    placed = {hub: PlacedBox(boxes[hub], _MARGIN, height / 2, boxes[hub].width)}
    left = placed[hub].right + _HUB_SPACING
    top = _BOX_SPACING / 2
    for node in column:
        placed[node] = PlacedBox(boxes[node], left, top + boxes[node].height / 2, column_width)
        top += boxes[node].height + _BOX_SPACING

    anchors = {node: (box.right if node == hub else box.x, box.y) for node, box in placed.items()}
    hub_paths = [_build_curve([anchors[node] for node in arc]) for arc in arcs if hub in arc]
    endpoints = [(placed[parent], placed[child]) for parent, child in side_arcs]
    side_paths = [_build_side_arc(parent, child) for parent, child in endpoints]
    side_width = max((_compute_side_arc_width(*pair) for pair in endpoints), default=0)
    width = left + column_width + side_width + _MARGIN
    return DiagramLayout(width, height, list(placed.values()), hub_paths, side_paths)


def _draw_node(canvas: Canvas, box: PlacedBox) -> None:
    content = box.content
    title_color, bar_color = _COLORS_BY_ROLE[content.role]
    is_plain = content.role == "plain"
    outline = _OUTLINE_COLOR if is_plain else title_color
    top = box.y - content.height / 2
    frame = Box(box.x, top, box.right, top + content.height)
    title = frame._replace(bottom=top + TITLE_HEIGHT)
    if content.lines:
        canvas.draw_boxes([frame], "white", outline, _CORNER_RADIUS)
    canvas.draw_boxes([title], title_color, outline, _CORNER_RADIUS)
    text_color = TEXT_COLOR if is_plain else "white"
    canvas.draw_text(box.x + box.width / 2, top + TITLE_HEIGHT / 2, content.label, color=text_color)

    bar_left = box.right - _TEXT_PADDING - PERCENTAGE_WIDTH - BAR_WIDTH
    empty_bars, bars = [], []
    for index, (label, value_text, probability) in enumerate(content.lines):
        y = title.bottom + _TEXT_PADDING / 2 + LINE_HEIGHT * (index + 0.5)
        canvas.draw_text(box.x + _TEXT_PADDING, y, label, "left", TEXT_COLOR)
        canvas.draw_text(box.right - _TEXT_PADDING, y, value_text, "right", TEXT_COLOR)
        if probability is not None:
            empty_bars.append([(bar_left, y), (bar_left + BAR_WIDTH, y)])
            bars.append([(bar_left, y), (bar_left + probability * BAR_WIDTH, y)])
    if bars:
        canvas.draw_lines(empty_bars, _EMPTY_BAR_COLOR, _BAR_HEIGHT)
        canvas.draw_lines(bars, bar_color, _BAR_HEIGHT)


def _find_hub(node_count: int, arcs: Sequence[Arc]) -> int | None:
    if not arcs:
        return None
    ((node, degree),) = Counter(node for arc in arcs for node in arc).most_common(1)
    return node if degree >= max(_MIN_HUB_DEGREE, _MIN_HUB_FRACTION * node_count) else None


def _sort_depth_first(nodes: list[int], arcs: list[Arc]) -> list[int]:
    """Return `nodes` in depth-first order along `arcs`, which keeps the side arcs short."""
    children = {child for _, child in arcs}
    stack = [node for node in reversed(nodes) if node not in children]
    order: list[int] = []
    while stack:
        node = stack.pop()
        if node not in order:
            order.append(node)
            stack += [child for parent, child in reversed(arcs) if parent == node]
    return order


def _build_curve(points: Sequence[Point]) -> Curve:
    """Return a curve that is horizontal at each of `points`, and straight at its arrowhead."""
    *leading_points, (end_x, end_y) = points
    direction = 1 if end_x > leading_points[-1][0] else -1
    arrowhead_start = (end_x - direction * _ARROWHEAD_LENGTH, end_y)
    curve = [points[0]]
    for (x0, y0), (x1, y1) in pairwise([*leading_points, arrowhead_start]):
        control_x = (x0 + x1) / 2
        curve += [(control_x, y0), (control_x, y1), (x1, y1)]
    return [*curve, arrowhead_start, arrowhead_start, (end_x, end_y)]


def _build_side_arc(parent: PlacedBox, child: PlacedBox) -> Curve:
    """Return a curve from the right edge of `parent` to the right edge of `child`."""
    x = parent.right
    control_x = x + _compute_side_arc_width(parent, child)
    y0 = parent.y + _SIDE_ARC_OFFSET
    y1 = child.y - _SIDE_ARC_OFFSET
    return [(x, y0), (control_x, y0), (control_x, y1), (x, y1)]


def _compute_side_arc_width(parent: PlacedBox, child: PlacedBox) -> float:
    """Return a width that grows sublinearly with the distance between `parent` and `child`."""
    return 3.6 * abs(parent.y - child.y) ** 0.65
