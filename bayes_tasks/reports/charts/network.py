"""Draw a classifier's network at the width of a chart.

The target is a bar on the left, with a horizontal arrow to each node. The other arcs run on the
right, each in its own lane and from its own port, so no two arrows share a stretch.
"""

from bayes_tasks.drawing.canvas import AXIS_COLOR, TEXT_COLOR, Box, Canvas
from bayes_tasks.drawing.labels import LINE_HEIGHT, measure_labels, wrap_labels
from bayes_tasks.reports.charts.axes import CHART_WIDTH, COLORS, MARGIN, PLOT_RIGHT
from bayes_tasks.reports.document import Diagram

# Lengths are in pixels.
_TARGET_BAR_WIDTH = 12
_NODE_LEFT = 66
_MAX_NAME_WIDTH = 200
_PADDING = 8
_NODE_SPACING = 5
_PORT_SPACING = 10
_FIRST_LANE_OFFSET = 22
_MAX_LANE_SPACING = 14
_MIN_ARROW_WIDTH = 0.8
_MAX_TARGET_ARROW_WIDTH = 7
_MAX_SIDE_ARROW_WIDTH = 3.5

_NODE_FILL = "#f3f6fb"
_NODE_OUTLINE = "#c5d0e2"

Arc = tuple[int, int]


def draw_diagram(diagram: Diagram) -> str:
    """Return `diagram` as SVG."""
    canvas = Canvas(CHART_WIDTH)
    strengths = dict(zip(diagram.arcs, diagram.strengths or [0] * len(diagram.arcs), strict=True))
    side_arcs = [arc for arc in diagram.arcs if diagram.focus not in arc]

    [title] = wrap_labels([diagram.nodes[diagram.focus]], PLOT_RIGHT - 2 * _PADDING)
    title_right = MARGIN + measure_labels([title]) + 2 * _PADDING
    title_box = Box(MARGIN, MARGIN, title_right, MARGIN + LINE_HEIGHT * len(title) + _PADDING)
    canvas.draw_text(MARGIN + _PADDING, _get_center_y(title_box), title, "left", "white")
    boxes = _draw_nodes(canvas, diagram, side_arcs, title_box.bottom + _PADDING)
    bottom = max(box.bottom for box in [title_box, *boxes.values()])
    bar = Box(MARGIN, MARGIN, MARGIN + _TARGET_BAR_WIDTH, bottom)
    canvas.draw_boxes([title_box, bar], COLORS["primary"])

    for (parent, child), strength in strengths.items():
        if diagram.focus in (parent, child):
            y = _get_center_y(boxes[child if parent == diagram.focus else parent])
            points = [(bar.right, y), (_NODE_LEFT, y)]
            width = max(_MIN_ARROW_WIDTH, _MAX_TARGET_ARROW_WIDTH * strength)
            direction = 1 if parent == diagram.focus else -1
            canvas.draw_arrow(points[::direction], COLORS["primary"], width)
    for arc, points in _route_side_arcs(side_arcs, boxes).items():
        width = max(_MIN_ARROW_WIDTH, _MAX_SIDE_ARROW_WIDTH * strengths[arc])
        canvas.draw_arrow(points, AXIS_COLOR, width)
    return canvas.to_svg(bottom + MARGIN)


def _draw_nodes(
    canvas: Canvas, diagram: Diagram, side_arcs: list[Arc], top: float
) -> dict[int, Box]:
    """Draw every node but the focus in a column from `top` down; return each one's box."""
    nodes = [node for node in range(len(diagram.nodes)) if node != diagram.focus]
    names = wrap_labels([diagram.nodes[node] for node in nodes], _MAX_NAME_WIDTH)
    right = _NODE_LEFT + measure_labels(names) + 2 * _PADDING
    boxes = {}
    for node, lines in zip(nodes, names, strict=True):
        port_count = sum(node in arc for arc in side_arcs)
        height = max(LINE_HEIGHT * len(lines) + _PADDING, _PORT_SPACING * port_count)
        boxes[node] = Box(_NODE_LEFT, top, right, top + height)
        canvas.draw_text(_NODE_LEFT + _PADDING, top + height / 2, lines, "left", TEXT_COLOR)
        top += height + _NODE_SPACING
    canvas.draw_boxes(list(boxes.values()), _NODE_FILL, _NODE_OUTLINE)
    return boxes


def _route_side_arcs(
    arcs: list[Arc], boxes: dict[int, Box]
) -> dict[Arc, list[tuple[float, float]]]:
    """Return the corners of each of `arcs`. Shorter arcs take the inner lanes."""
    lanes: dict[Arc, int] = {}
    for arc in sorted(arcs, key=lambda arc: abs(arc[0] - arc[1])):
        taken = {
            lane
            for other, lane in lanes.items()
            if min(other) <= max(arc) and min(arc) <= max(other)
        }
        lanes[arc] = min(set(range(len(arcs))) - taken)

    def get_port_y(node: int, arc: Arc) -> float:
        # In this order, the arcs of one node do not cross each other.
        upward = sorted((other for other in arcs if max(other) == node), key=lanes.__getitem__)
        downward = sorted((other for other in arcs if min(other) == node), key=lanes.__getitem__)
        ports = [*upward, *reversed(downward)]
        offset = ports.index(arc) - (len(ports) - 1) / 2
        return _get_center_y(boxes[node]) + _PORT_SPACING * offset

    routes = {}
    for arc, lane in lanes.items():
        left = boxes[arc[0]].right
        first_lane_x = left + _FIRST_LANE_OFFSET
        spacing = min(_MAX_LANE_SPACING, (PLOT_RIGHT - first_lane_x) / max(*lanes.values(), 1))
        x = first_lane_x + spacing * lane
        start_y, end_y = (get_port_y(node, arc) for node in arc)
        routes[arc] = [(left, start_y), (x, start_y), (x, end_y), (left, end_y)]
    return routes


def _get_center_y(box: Box) -> float:
    return (box.top + box.bottom) / 2
