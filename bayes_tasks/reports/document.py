"""The document model of a report, independent of its output format.

Every string in it is plain text, which each module in `renderers` escapes for its own format.
"""

import re
from collections.abc import Mapping, Sequence
from datetime import date
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field

from bayes_tasks.core.stored_model import StoredModel

# The title of the section that holds a run's summary.
SUMMARY_TITLE = "Summary"

# Control characters, line separators and bidirectional overrides.
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ufffe\uffff]")
_NUMBER_OR_EMPTY = re.compile(r"[-+<]?[\d,]*\.?\d+(e[-+]?\d+)?%?|")


def escape_control_characters(text: str) -> str:
    """Return `text` with each control character replaced by its backslash escape."""
    return _CONTROL_CHARACTER.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


Line = Annotated[str, AfterValidator(escape_control_characters)]


class Text(StoredModel):
    """A paragraph. If `detail` is set, the terminal omits it."""

    kind: Literal["text"] = "text"
    text: Line
    tone: Literal["plain", "note", "warning"] = "plain"
    detail: bool = False


class Table(StoredModel):
    """A table of formatted `rows` under the headings in `columns`.

    Attributes:
        shades: Each cell's background intensity from 0 to 1, for formats that have colour.
        detail: Whether the terminal omits the table.
        is_collapsed: Whether a page shows only the caption until the reader clicks it.
    """

    kind: Literal["table"] = "table"
    columns: list[Line]
    rows: list[list[Line]]
    caption: Line = ""
    shades: list[list[float]] | None = None
    detail: bool = False
    is_collapsed: bool = False

    @classmethod
    def from_records(
        cls, records: Sequence[Mapping[str, object]], caption: str = "", detail: bool = False
    ) -> Self:
        """Build a table with a column for each key of `records`, formatted by `format_cell`.

        >>> Table.from_records([{"Rows": 12000, "Loss": 0.41268, "Note": None}]).rows
        [['12,000', '0.413', '']]
        """
        columns = list(dict.fromkeys(column for record in records for column in record))
        rows = [[format_cell(record.get(column)) for column in columns] for record in records]
        return cls(columns=columns, rows=rows, caption=caption, detail=detail)

    @property
    def is_right_aligned(self) -> list[bool]:
        """For each column, whether it holds only numbers. The first labels the rows, so is not."""
        return [
            index > 0 and all(_NUMBER_OR_EMPTY.fullmatch(row[index]) for row in self.rows)
            for index in range(len(self.columns))
        ]


class Figure(StoredModel):
    """A drawn chart: an SVG image, embedded in `uri` as a `data:` URI."""

    kind: Literal["figure"] = "figure"
    uri: str = Field(pattern=r"^data:image/svg\+xml;base64,[A-Za-z0-9+/=]+$")
    caption: Line


Style = Literal["line", "dashed", "points", "bars"]
Color = Literal["primary", "secondary", "tertiary", "quaternary", "muted"]


class Series(StoredModel):
    """One value for each position of a chart; None where there is none.

    Attributes:
        name: The entry in the legend; empty for none.
        lower: With `upper`, each value's interval. A line gets a band, and the rest get whiskers.
    """

    name: Line = ""
    values: list[float | None]
    lower: list[float | None] = []
    upper: list[float | None] = []
    style: Style = "line"
    color: Color = "primary"


class BarChart(StoredModel):
    """A row for each of `labels`, with a horizontal bar from zero for each of `series`.

    Attributes:
        unit: The suffix of the tick labels.
        fractions: The fraction of the rows that each label stands for, to print beside its bars.
    """

    kind: Literal["bar_chart"] = "bar_chart"
    caption: Line
    labels: list[Line]
    series: list[Series]
    axis_title: Line = ""
    unit: Line = ""
    fractions: list[float] = []


class LineChart(StoredModel):
    """`series` over the numbers `x`. The units are suffixes of the tick labels."""

    kind: Literal["line_chart"] = "line_chart"
    caption: Line
    x: list[float]
    series: list[Series]
    x_title: Line = ""
    y_title: Line = ""
    x_unit: Line = ""
    y_unit: Line = ""
    from_zero: bool = True


class StepChart(StoredModel):
    """`series` over ordered bins, above a histogram of the `fractions` of rows in them.

    Attributes:
        labels: One for each bin, or one for each edge between two bins.
        has_missing: Whether each list of values ends with one more, for missing values.
    """

    kind: Literal["step_chart"] = "step_chart"
    caption: Line
    labels: list[Line]
    series: list[Series]
    fractions: list[float]
    y_title: Line = ""
    has_missing: bool = False


class HeatMap(StoredModel):
    """Signed `values`, indexed by row and column. Positive ones are red, and negative ones blue."""

    kind: Literal["heat_map"] = "heat_map"
    caption: Line
    row_labels: list[Line]
    column_labels: list[Line]
    values: list[list[float | None]]


class DateAxis(StoredModel):
    """The days from `first_day` to `last_day`, in periods, with labelled vertical `markers`."""

    first_day: date
    last_day: date
    period_days: int
    markers: list[tuple[date, Line]] = []

    @property
    def day_count(self) -> int:
        """The length of the axis in days, rounded up to whole periods."""
        period_count = (self.last_day - self.first_day).days // self.period_days + 1
        return period_count * self.period_days


class TimeChart(StoredModel):
    """`series` over the periods that start on `days`."""

    kind: Literal["time_chart"] = "time_chart"
    caption: Line
    axis: DateAxis
    days: list[date]
    series: list[Series]
    unit: Line = ""
    from_zero: bool = True


class TimeHeatMap(StoredModel):
    """`values` from 0 to 1, indexed by row and period.

    Attributes:
        highlights: For each legend entry, the (row, period) indices of the cells in its colour.
    """

    kind: Literal["time_heat_map"] = "time_heat_map"
    caption: Line
    axis: DateAxis
    row_labels: list[Line]
    values: list[list[float | None]]
    highlights: dict[Line, list[tuple[int, int]]] = Field(default={}, max_length=2)


class Diagram(StoredModel):
    """A directed graph.

    Attributes:
        arcs: (parent, child) pairs of indices into `nodes`.
        focus: The index of the highlighted node.
        strengths: The relative width of each arc, from 0 to 1.
    """

    kind: Literal["diagram"] = "diagram"
    nodes: list[Line]
    arcs: list[tuple[int, int]]
    focus: int
    strengths: list[float] = []
    caption: Line = ""


Chart = BarChart | LineChart | StepChart | HeatMap | TimeChart | TimeHeatMap | Diagram
Block = Annotated[Text | Table | Figure | Chart, Field(discriminator="kind")]


class Section(StoredModel):
    """A `title` and its `blocks`. Each becomes a Prefect artifact, whose key has the title."""

    title: Line
    blocks: list[Block]


class Report(StoredModel):
    """A `title` and its `sections`. It round-trips through JSON."""

    title: Line
    sections: list[Section]


def build_truncated_table(
    records: Sequence[Mapping[str, object]], max_rows: int, caption: str = "", detail: bool = False
) -> list[Block]:
    """Return a table of the first `max_rows` of `records`, and a note if there are more."""
    blocks: list[Block] = [Table.from_records(records[:max_rows], caption, detail)]
    if len(records) > max_rows:
        note = f"These are the first {max_rows:,} of {len(records):,}."
        blocks.append(Text(text=note, tone="note", detail=True))
    return blocks


def format_fraction(fraction: float) -> str:
    """Format `fraction` as a percentage, with the decimals that a small one needs.

    >>> [format_fraction(fraction) for fraction in (0.3149, 0.052, 0.0016, 0.00001, 0)]
    ['31%', '5.2%', '0.16%', '<0.01%', '0%']
    """
    if 0 < fraction < 0.0001:
        return "<0.01%"
    return f"{fraction:.0%}" if fraction >= 0.1 else f"{100 * fraction:.2g}%"


def format_cell(value: object) -> str:
    """Format `value` for a table: None as empty, booleans as yes or no, and numbers rounded."""
    if value is None:
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3f}"
    return str(value)
