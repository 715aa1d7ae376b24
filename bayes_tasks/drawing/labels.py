"""Measure and wrap labels. Widths are in pixels.

The viewer draws the text in a font of its own. It is measured in DejaVu Sans, which is wider than
the other common sans-serif fonts, so a label that fits here fits there.
"""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from matplotlib import get_data_path
from matplotlib.font_manager import get_font
from matplotlib.ft2font import LoadFlags
from rich.cells import cell_len

FONT_PATH = Path(get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")
FONT_SIZE = 12
LINE_HEIGHT = 15

# The width, in ems, of a character that the font lacks, by its number of terminal cells.
_FALLBACK_WIDTHS = (0.0, 1.0, 1.3)
# A word, with the separators after which a line may break.
_WORD = re.compile(r"[^\s_/\\-]*[\s_/\\-]*")
_MAX_LINES = 4


def measure_text(text: str) -> float:
    """Return the width of the single line `text`."""
    return FONT_SIZE * sum(map(_measure_character, text))


def measure_labels(labels: Sequence[Sequence[str]]) -> float:
    """Return the width of the widest line of the wrapped `labels`."""
    return max((measure_text(line) for lines in labels for line in lines), default=0)


def wrap_labels(labels: Sequence[str], width: float) -> list[list[str]]:
    """Return the lines of each of `labels`, none wider than `width`.

    A label of more than `_MAX_LINES` lines loses its middle. If different labels then read the
    same, each gets its number in `labels`.
    """
    wrapped = {label: _remove_middle_lines(wrap_text(label, width)) for label in labels}
    counts = Counter(map(tuple, wrapped.values()))
    return [
        [*wrapped[label], f"({number})"] if counts[tuple(wrapped[label])] > 1 else wrapped[label]
        for number, label in enumerate(labels, start=1)
    ]


def wrap_text(text: str, width: float) -> list[str]:
    """Split `text` into lines of at most `width`, between words where possible."""
    lines = [""]
    for word in _WORD.findall(text):
        is_too_wide = measure_text(word.rstrip()) > width
        for token in word if is_too_wide else [word]:
            if lines[-1] and measure_text((lines[-1] + token).rstrip()) > width:
                lines.append("")
            lines[-1] += token
    return [line.strip() for line in lines]


def _remove_middle_lines(lines: list[str]) -> list[str]:
    if len(lines) <= _MAX_LINES:
        return lines
    # The last line may be a single character, so the one before it is kept too.
    return [*lines[: _MAX_LINES - 3], "…", *lines[-2:]]


@cache
def _measure_character(character: str) -> float:
    """Return the advance width of `character` in ems."""
    font = get_font(FONT_PATH)
    glyph_index = font.get_char_index(ord(character))
    if not glyph_index:
        return _FALLBACK_WIDTHS[cell_len(character)]
    return font.load_glyph(glyph_index, LoadFlags.NO_SCALE).horiAdvance / font.units_per_EM
