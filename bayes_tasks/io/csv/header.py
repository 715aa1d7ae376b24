"""Location of the start of the table: below any titles, with or without header and subheaders."""

import re
from dataclasses import dataclass

from bayes_tasks.core.errors import InputError
from bayes_tasks.io.csv.lines.head import FirstLine, HeadSample, PreambleLine
from bayes_tasks.io.csv.lines.rules import ABOVE_TABLE, Header, Skip, classify_line
from bayes_tasks.io.csv.lines.subheader import SubheaderLine
from bayes_tasks.io.csv.row import Row, is_numeric_field

# Titles such as `Station,1234` are key-value pairs. More of them than this may be a table.
_MAX_KEY_VALUE_TITLES = 40
_MIN_TABLE_ROWS = 3


@dataclass(frozen=True)
class TableStart:
    """The classification of the rows above a file's first record.

    Attributes:
        row_index: The index in the sample of the header, or of the first record without one.
        preamble: The reason for skipping each row above that.
        subheaders: The reason for skipping each row between the header and the first record.
    """

    row_index: int
    has_header: bool
    preamble: dict[Row, str]
    subheaders: dict[Row, str]

    @property
    def first_record_index(self) -> int:
        """The index in the sample of the first record."""
        return self.row_index + int(self.has_header) + len(self.subheaders)


def find_table_start(sample: HeadSample) -> TableStart:
    """Classify the rows of `sample` down to the first record, or raise an `InputError`."""
    row_index = _find_first_table_row(sample) if sample.settings.skip_lines is None else 0
    has_header = isinstance(classify_line(FirstLine(sample, row_index)), Header)
    _check_preamble(sample, row_index, has_header)
    preamble = dict.fromkeys(sample.rows[:row_index], ABOVE_TABLE.reason)
    subheaders = _find_subheaders(sample, row_index) if has_header else {}
    return TableStart(row_index, has_header, preamble, subheaders)


def _find_first_table_row(sample: HeadSample) -> int:
    """Return the index of the first row of `sample` that is not a title or a comment."""
    table_rows = (
        index
        for index in range(len(sample.rows))
        if not isinstance(classify_line(PreambleLine(sample, index)), Skip)
    )
    index = next(table_rows, 0)
    # Only a proven header shows that the sparser rows directly above it are not the table's.
    while index and not sample.is_proven_header(index) and _continues_below(sample, index - 1):
        index -= 1
    return index


def _continues_below(sample: HeadSample, index: int) -> bool:
    """Return whether the row `index` seems to belong to the table that holds the next row."""
    row, next_row = sample.rows[index : index + 2]
    is_title = row.is_ruler or row.starts_like_note or (row.is_spaced and not next_row.is_spaced)
    if is_title or sample.has_known_names(next_row):
        return False
    is_sparse_record = len(row.fields) == sample.field_count and row.numeric_count > 0
    if not is_sparse_record and len(row.values) == 1:
        return False
    return sample.has_adjacent_row(index) or next_row.numeric_count > 0


def _find_subheaders(sample: HeadSample, header_index: int) -> dict[Row, str]:
    subheaders = {}
    for index in range(header_index + 1, len(sample.rows)):
        decision = classify_line(SubheaderLine(sample, index, header_index))
        if not isinstance(decision, Skip):
            break
        subheaders[sample.rows[index]] = decision.reason
    return subheaders


def _check_preamble(sample: HeadSample, row_index: int, has_header: bool) -> None:
    """Raise an `InputError` if the rows above `row_index` may hold records, or the real header."""
    titles = [
        row for row in sample.rows[:row_index] if not row.starts_like_note and not row.is_ruler
    ]
    tabular = [row for row in titles if row.fields[0] and len(row.values) > 1 and not row.is_spaced]
    column_names = set(sample.rows[row_index].folded_fields)
    ambiguous = [
        row for row in tabular if is_numeric_field(row.first_value) or row.numeric_count > 1
    ]
    ambiguous += [row for row in tabular if column_names >= set(filter(None, row.folded_fields))]
    may_be_records = all(row.numeric_count or len(row.values) > 2 for row in tabular[1:])
    if len(tabular) >= _MIN_TABLE_ROWS and may_be_records:
        ambiguous += tabular
    ambiguous += tabular[_MAX_KEY_VALUE_TITLES:]
    if not has_header and sample.settings.header is None and not sample.settings.columns:
        ambiguous += [row for row in titles[-1:] if re.match(r"\w", row.first_value)]
    if ambiguous:
        start_line = sample.rows[row_index].line_numbers[0]
        raise InputError(
            f"{sample.path}: line {ambiguous[0].line_numbers[0]:,} may belong to a table, but one "
            f"with other columns starts in line {start_line:,}. Keep one table in a file, or set "
            f"`delimiter`, or `skip_lines: {start_line - 1}` if all lines above that are titles."
        )
