"""Location of the rows below a file's last certain record, and the context to classify them in."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import islice

import numpy as np
import pyarrow as pa

from bayes_tasks.core.arrays import Floats, Ints
from bayes_tasks.io.csv.lines.base import TableLine
from bayes_tasks.io.csv.lines.footer import (
    FooterNumericLine,
    FooterTextLine,
    is_prose,
    parse_field_numbers,
)
from bayes_tasks.io.csv.lines.rules import Decision, Skip, classify_line
from bayes_tasks.io.csv.parsed_chunk import ParsedChunk
from bayes_tasks.io.csv.record_profile import MIN_FREQUENT_COUNT, RecordProfile
from bayes_tasks.io.csv.row import Row, is_numeric_field
from bayes_tasks.parsing.read_settings import ReadSettings

_MAX_FOOTER_ROWS = 1000
_PROSE_LOOKAHEAD_ROWS = 3


class Footer:
    """The rows of a file's last chunk that follow its last certain record."""

    def __init__(
        self,
        path: str,
        settings: ReadSettings,
        chunk: ParsedChunk,
        table_indices: Ints,
        read_records_above: Callable[[int], Iterable[pa.Table]],
    ) -> None:
        """Search `chunk` backwards for its last certain record.

        Args:
            table_indices: The indices in `chunk.table` of the rows that are not blank.
            read_records_above: Reads the file's records again, up to a row number of `chunk`.
        """
        self._path = path
        self._settings = settings
        self._layout = chunk.layout
        self._profile = chunk.layout.profile
        self._read_records_above = read_records_above
        self._last_record_line = chunk.line_offset
        # Each row of the footer with its row number in the chunk.
        self._rows: list[tuple[int, Row]] = []
        allows_unlabeled = True
        for row_number, row in islice(chunk.iter_rows_backwards(table_indices), _MAX_FOOTER_ROWS):
            if self._has_record_structure(row):
                is_candidate = _may_be_labeled_summary(row, self._profile) or (
                    allows_unlabeled and _may_be_unlabeled_summary(row, self._profile)
                )
                if not is_candidate:
                    self._last_record_line = row.line_numbers[-1]
                    break
                allows_unlabeled = False
            self._rows.append((row_number, row))
        self._rows.reverse()

    def classify_rows(self) -> Iterator[tuple[int, Decision]]:
        """Yield the row number and the decision of each row that the footer rules settle.

        The other rows are left to the body rules.
        """
        path, settings, profile = self._path, self._settings, self._profile
        previous_line = self._last_record_line
        follows_footer = False
        for index, (row_number, row) in enumerate(self._rows):
            is_numeric = (
                profile.has_same_width(row)
                and profile.has_numeric_data(row)
                and not row.starts_like_note
            )
            line: TableLine
            if is_numeric:
                line = FooterNumericLine(
                    path,
                    settings,
                    row,
                    profile,
                    self._layout,
                    self._record_numbers,
                    follows_record=index == 0,
                )
            else:
                next_rows = self._rows[index + 1 : index + 1 + _PROSE_LOOKAHEAD_ROWS]
                line = FooterTextLine(
                    path,
                    settings,
                    row,
                    profile,
                    follows_footer=follows_footer,
                    follows_blank_line=row.line_numbers[0] > previous_line + 1,
                    precedes_prose=any(is_prose(next_row, profile) for _, next_row in next_rows),
                )
            decision = classify_line(line)
            # The numbers of a kept summary have been checked, so it is not a possible subtotal.
            if isinstance(decision, Skip) or (is_numeric and row.has_summary_label):
                yield row_number, decision
            previous_line = row.line_numbers[-1]
            follows_footer = isinstance(decision, Skip)

    def _has_record_structure(self, row: Row) -> bool:
        profile = self._profile
        line = TableLine(self._path, self._settings, row, profile)
        if not profile.has_same_width(row) or line.is_ruler() or line.is_note():
            return False
        if profile.field_count == 1 or profile.has_numeric_data(row):
            return True
        return any(row.fields[1:]) and not profile.find_unexpected_text(row)

    @cached_property
    def _record_numbers(self) -> dict[int, Floats]:
        """The records' finite numbers in each column in which the footer has a number."""
        rows = [row for _, row in self._rows if self._profile.has_same_width(row)]
        batches_by_column: dict[int, list[Floats]] = {
            column: [np.empty(0)]
            for column in self._profile.numeric_columns
            if any(is_numeric_field(row.fields[column]) for row in rows)
        }
        first_row_number, _ = self._rows[0]
        for table in self._read_records_above(first_row_number):
            for column, batches in batches_by_column.items():
                numbers = parse_field_numbers(table.column(column), column, self._layout)
                batches.append(numbers[np.isfinite(numbers)])
        return {column: np.concatenate(batches) for column, batches in batches_by_column.items()}


def _may_be_labeled_summary(row: Row, profile: RecordProfile) -> bool:
    """Return whether `row` has a summary label that is not an ordinary value of the records."""
    if not row.has_summary_label:
        return False
    label = row.fields[0]
    is_frequent = bool(label) and profile.value_counts[0][label] >= MIN_FREQUENT_COUNT
    return not is_frequent or profile.has_summary_layout(row)


def _may_be_unlabeled_summary(row: Row, profile: RecordProfile) -> bool:
    """Return whether the numbers of `row` suggest a summary, whatever its label."""
    if not row.has_summary_label and profile.find_known_text(row, MIN_FREQUENT_COUNT):
        return False
    lacks_key = profile.lacks_numeric_key(row) and profile.has_numeric_data(row)
    return lacks_key or profile.has_column_maxima(row) or profile.has_extra_decimals(row)
