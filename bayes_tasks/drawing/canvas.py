"""A Matplotlib figure that is laid out in pixels and written as SVG with its text as text.

It uses neither pyplot nor `rcParams`, whose state all threads and the user's own plots share.
"""

from collections.abc import Sequence
from io import StringIO
from typing import Any, Literal, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import GraphicsContextBase
from matplotlib.backends.backend_svg import RendererSVG
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.patches import BoxStyle, PathPatch
from matplotlib.path import Path
from matplotlib.transforms import Affine2D
from numpy.typing import ArrayLike

from bayes_tasks.drawing.labels import FONT_PATH, FONT_SIZE, LINE_HEIGHT, measure_text

TEXT_COLOR = "#1c2433"
AXIS_COLOR = "#59647a"
GRID_COLOR = "#dfe4ee"

# At this resolution a point, the unit of Matplotlib's font sizes and line widths, is one pixel.
_DPI = 72
_FONT = FontProperties(fname=FONT_PATH, size=FONT_SIZE)
_FONT_STYLE = f"font: {FONT_SIZE}px system-ui, sans-serif"
_ASCENT = 0.75 * FONT_SIZE
_DESCENT = 0.25 * FONT_SIZE
# The distance from the vertical centre of a line of text to its baseline.
_BASELINE_OFFSET = 0.35 * FONT_SIZE
_MIN_ARROWHEAD_LENGTH = 6
_NO_METADATA = dict.fromkeys(["Creator", "Date", "Format", "Type"])

Alignment = Literal["left", "center", "right"]
_ANCHOR_BY_ALIGNMENT = {"left": "start", "center": "middle", "right": "end"}


class Box(NamedTuple):
    """A rectangle in pixels from the top left of the canvas."""

    left: float
    top: float
    right: float
    bottom: float


class Canvas:
    """An image of `width` pixels, whose origin is at the top left. `to_svg` sets its height."""

    def __init__(self, width: float) -> None:
        self.width = width
        self._figure = Figure(dpi=_DPI, facecolor="white", frameon=True)
        self._figure.set_layout_engine("none")
        self._transform = Affine2D()
        self._box_by_axes: dict[Axes, Box] = {}

    def add_axes(
        self, box: Box, x_limits: tuple[float, float], y_limits: tuple[float, float]
    ) -> Axes:
        """Return axes that fill `box`, above the shapes of the canvas, and without ticks.

        Matplotlib's own ticks would treble the time that a chart takes, and may overlap.
        """
        axes = self._figure.add_axes((0, 0, 1, 1), xlim=x_limits, ylim=y_limits, zorder=2)
        axes.set_axis_off()
        self._box_by_axes[axes] = box
        return axes

    def draw_text(
        self,
        x: float,
        y: float,
        text: str | Sequence[str],
        alignment: Alignment = "center",
        color: str = AXIS_COLOR,
        is_vertical: bool = False,
    ) -> None:
        """Draw a line or lines of `text`, centred on `y`; if `is_vertical`, upwards and on `x`."""
        lines = [text] if isinstance(text, str) else text
        for index, line in enumerate(lines):
            offset = LINE_HEIGHT * (index - (len(lines) - 1) / 2) + _BASELINE_OFFSET
            self._figure.text(
                x + offset if is_vertical else x,
                y if is_vertical else y + offset,
                line,
                color=color,
                fontproperties=_FONT,
                horizontalalignment=alignment,
                rotation=90 if is_vertical else 0,
                transform=self._transform,
                parse_math=False,
                usetex=False,
            )

    def draw_lines(
        self, lines: Sequence[ArrayLike], color: str, width: float = 1, is_dashed: bool = False
    ) -> None:
        """Draw `lines`, each of which is an array of points, shape (point_count, 2)."""
        path = Path.make_compound_path(*map(Path, lines))
        style = "--" if is_dashed else "-"
        self._add_path(path, fill=False, edgecolor=color, linewidth=width, linestyle=style)

    def draw_boxes(
        self, boxes: Sequence[Box], fill: str, outline: str = "none", radius: float = 0
    ) -> None:
        """Draw `boxes` in the colours `fill` and `outline`, with corners of `radius`."""
        style = BoxStyle.Round(pad=0, rounding_size=radius) if radius else BoxStyle.Square(pad=0)
        paths = [
            style(left, top, right - left, bottom - top, 1) for left, top, right, bottom in boxes
        ]
        path = Path.make_compound_path(*paths)
        self._add_path(path, facecolor=fill, edgecolor=outline, linewidth=1)

    def draw_arrow(
        self, points: ArrayLike, color: str, width: float, is_curved: bool = False
    ) -> None:
        """Draw an arrow along `points`, shape (point_count, 2), with its tip at the last.

        If `is_curved`, the points after the first are the control and end points of cubic Béziers.
        """
        vertices = np.array(points, dtype=float)
        tip = vertices[-1].copy()
        direction = (tip - vertices[-2]) / np.linalg.norm(tip - vertices[-2])
        head_length = _MIN_ARROWHEAD_LENGTH + width
        vertices[-1] -= head_length * direction
        codes = [Path.MOVETO] + [Path.CURVE4 if is_curved else Path.LINETO] * (len(vertices) - 1)
        self._add_path(Path(vertices, codes), fill=False, edgecolor=color, linewidth=width)
        half_base = head_length / 2 * direction[::-1] * (1, -1)
        head = Path([tip, vertices[-1] + half_base, vertices[-1] - half_base, tip], closed=True)
        self._add_path(head, facecolor=color, linewidth=0)

    def to_svg(self, height: float) -> str:
        """Return the SVG document of the canvas, `height` pixels high."""
        width, height = round(self.width), round(height)
        self._figure.set_size_inches(width / _DPI, height / _DPI)
        self._transform.clear().scale(1, -1).translate(0, height)
        to_figure_fractions = self._transform + self._figure.transFigure.inverted()
        for axes, box in self._box_by_axes.items():
            corners = to_figure_fractions.transform([(box.left, box.bottom), (box.right, box.top)])
            axes.set_position((*corners[0], *(corners[1] - corners[0])))
        buffer = StringIO()
        renderer = _TextRenderer(width, height, buffer, metadata=_NO_METADATA)
        self._figure.draw(renderer)
        renderer.finalize()
        document = buffer.getvalue()
        # The prologue names a DTD by its URL, and the root's width and height are in points.
        return document[document.index("<svg") :].replace('pt"', '"', 2)

    def _add_path(self, path: Path, **style: Any) -> None:
        patch = PathPatch(path, transform=self._transform, joinstyle="round", **style)
        self._figure.add_artist(patch)


class _TextRenderer(RendererSVG):
    """Writes text for the viewer to draw, so it needs no font that has every script's glyphs."""

    def open_group(self, s: str, gid: str | None = None) -> None:
        """Write nothing: a group around each artist would only add to the size."""

    def close_group(self, s: str) -> None:
        """Write nothing, like `open_group`."""

    def get_text_width_height_descent(
        self, s: str, prop: FontProperties, ismath: bool | Literal["TeX"]
    ) -> tuple[float, float, float]:
        return measure_text(s), _ASCENT + _DESCENT, _DESCENT

    def draw_text(
        self,
        gc: GraphicsContextBase,
        x: float,
        y: float,
        s: str,
        prop: FontProperties,
        angle: float,
        ismath: bool | Literal["TeX"] = False,
        mtext: Any = None,
    ) -> None:
        # `x` and `y` are the start of the text in the measured font. The anchor suits any font.
        anchor_x, anchor_y = mtext.get_position()
        position = {"x": f"{anchor_x:.1f}", "y": f"{anchor_y:.1f}"}
        if angle:
            position["transform"] = f"rotate({-angle:g} {anchor_x:.1f} {anchor_y:.1f})"
        anchor = _ANCHOR_BY_ALIGNMENT[mtext.get_horizontalalignment()]
        style = f"{_FONT_STYLE}; text-anchor: {anchor}; fill: {to_hex(gc.get_rgb())}"
        self.writer.element("text", s, attrib=position, style=style)
