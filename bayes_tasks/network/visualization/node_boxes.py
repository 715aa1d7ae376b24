"""The content and the size of the box that represents a node in a diagram."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import floor, log10, sqrt
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size

from bayes_tasks.data.variable import Variable
lazy from bayes_tasks.drawing.labels import measure_text

# Lengths are in pixels.
TITLE_HEIGHT = 24
LINE_HEIGHT = 16
BAR_WIDTH = 60  # For a probability of 1.
PERCENTAGE_WIDTH = 58

_TITLE_PADDING = 28
_LINE_PADDING = 24
_BOTTOM_PADDING = 8

_MAX_NAME_LENGTH = 36
_MAX_STATE_LENGTH = 22
_MAX_LINES = 10


class BoxLine(NamedTuple):
    """A labelled value. A line with a `probability` also has a bar."""

    label: str
    value_text: str
    probability: float | None = None


@dataclass(frozen=True)
class NodeBox:
    """The content of a node's box.

    Attributes:
        role: The style: "plain", "target", "given" (observed) or "set" (intervened on).
    """

    label: str
    role: str = "plain"
    lines: Sequence[BoxLine] = ()

    @property
    def width(self) -> float:
        widths = [measure_text(self.label) + _TITLE_PADDING]
        for line in self.lines:
            if line.probability is None:
                value_width = measure_text(line.value_text)
            else:
                value_width = BAR_WIDTH + PERCENTAGE_WIDTH
            label_width = measure_text(line.label)
            widths.append(label_width + value_width + _LINE_PADDING)
        return round(max(widths))

    @property
    def height(self) -> float:
        if not self.lines:
            return TITLE_HEIGHT
        return TITLE_HEIGHT + LINE_HEIGHT * len(self.lines) + _BOTTOM_PADDING


def make_name_box(name: str, is_target: bool = False) -> NodeBox:
    """Return a box that shows only `name`, highlighted if `is_target` is set."""
    return NodeBox(_truncate_label(name, _MAX_NAME_LENGTH), "target" if is_target else "plain")


def make_posterior_box(
    variable: Variable, posterior: Sequence[float], role: str, is_approximate: bool
) -> NodeBox:
    """Return a box that shows the `posterior` of `variable`.

    A discrete variable gets a bar for each state. A Gaussian variable, whose `posterior` is (mean,
    variance), gets its mean and standard deviation.
    """
    prefix = "≈" if is_approximate else ""
    if variable.is_gaussian:
        lines = _make_gaussian_lines(posterior[0], posterior[1], prefix)
    else:
        lines = [
            BoxLine(label, prefix + _format_percentage(probability), probability)
            for label, probability in _select_states(variable, posterior)
        ]
    label = _truncate_label(variable.name, _MAX_NAME_LENGTH)
    return NodeBox(f"do({label})" if role == "set" else label, role, lines)


def replace_unprintable_characters(text: str) -> str:
    """Return `text` with a space for each line break and other unprintable character."""
    return "".join(character if character.isprintable() else " " for character in text)


def _make_gaussian_lines(mean: float, variance: float, prefix: str) -> list[BoxLine]:
    deviation = sqrt(max(variance, 0))
    if not deviation:
        return [BoxLine("value", f"{prefix}{mean:.6g}")]
    # The mean gets as many significant digits as its standard deviation justifies.
    digit_count = min(3 + floor(log10(max(abs(mean) / deviation, 1))), 15)
    return [
        BoxLine("mean", f"{prefix}{mean:.{digit_count}g}"),
        BoxLine("sd", f"{prefix}{deviation:.3g}"),
    ]


def _select_states(variable: Variable, posterior: Sequence[float]) -> list[tuple[str, float]]:
    """Return (label, probability) pairs, with the least likely states merged past `_MAX_LINES`."""
    labels = [_truncate_label(state, _MAX_STATE_LENGTH) for state in variable.states]
    pairs = list(zip(labels, posterior, strict=True))
    if len(pairs) <= _MAX_LINES:
        return pairs
    ranked_states = sorted(range(len(pairs)), key=lambda state: -posterior[state])
    shown_states = sorted(ranked_states[: _MAX_LINES - 1])
    merged_states = ranked_states[_MAX_LINES - 1 :]
    merged_pair = (f"{len(merged_states)} others", sum(posterior[state] for state in merged_states))
    return [*(pairs[state] for state in shown_states), merged_pair]


def _format_percentage(probability: float) -> str:
    """Format `probability` so that only an impossible or certain state reads 0% or 100%."""
    if probability == 0 or probability > 1 - 1e-12:
        return f"{probability:.0%}"
    if probability < 0.001:
        return "<0.1%"
    if probability > 0.999:
        return ">99.9%"
    return f"{probability:.1%}"


def _truncate_label(label: str, max_length: int) -> str:
    label = replace_unprintable_characters(label)
    if cell_len(label) <= max_length:
        return label
    return set_cell_size(label, max_length - 1) + "…"
