"""Statistics of a file's first records, against which other rows are compared."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from bayes_tasks.io.csv.row import (
    PLACEHOLDER_TOKENS,
    Row,
    count_decimals,
    is_numeric_field,
    is_text_field,
)
from bayes_tasks.parsing.missing_values import MISSING_TOKENS

# A value that the sample holds this often is typical of its column. A smaller count may come from
# the tested row itself, or from other non-records in the sample.
MIN_FREQUENT_COUNT = 3

_SAMPLE_ROWS = 100
# A column is numeric if it starts with this many numeric fields and no text.
_CONCLUSIVE_NUMERIC_COUNT = 9
# A numeric column may hold this many distinct text values, plus `_MIXED_FRACTION` of its rows.
_MAX_STRAY_TEXT_VALUES = 3
_MIXED_FRACTION = 0.1
# A text column is required if it has at most this many empty fields.
_MAX_EMPTY_IN_REQUIRED_COLUMN = 3
_MIN_ROWS_FOR_MAXIMUM = 3
_MIN_ROWS_PER_CATEGORY = 3


@dataclass(frozen=True)
class RecordProfile:
    """The structure and values of a sample of records.

    Attributes:
        field_count: The number of fields of a record.
        value_counts: The count of each value, for each column.
        numeric_columns: The indices of the columns of numbers or dates.
        is_spaced: Whether a space follows each delimiter in most records.
    """

    field_count: int
    value_counts: tuple[Counter[str], ...]
    numeric_columns: tuple[int, ...]
    is_spaced: bool

    @classmethod
    def from_rows(cls, rows: Sequence[Row], field_count: int) -> RecordProfile:
        """Profile those of the first `rows` that have `field_count` fields."""
        fitting = [row for row in rows[:_SAMPLE_ROWS] if len(row.fields) == field_count]
        sample = [row for row in fitting if len(row.values) > 1 and not row.is_ruler] or fitting
        value_counts = tuple(map(Counter, zip(*(row.fields for row in sample), strict=True)))
        value_counts = value_counts or tuple(Counter[str]() for _ in range(field_count))
        numeric_columns = tuple(
            column for column, counts in enumerate(value_counts) if _is_numeric_column(counts)
        )
        return cls(field_count, value_counts, numeric_columns, is_mostly_spaced(sample))

    @cached_property
    def text_columns(self) -> list[int]:
        """The indices of the columns that are not numeric."""
        return sorted(set(range(self.field_count)) - set(self.numeric_columns))

    @property
    def starts_with_numeric_column(self) -> bool:
        """Whether the first column is numeric."""
        return 0 in self.numeric_columns

    def has_same_width(self, row: Row) -> bool:
        """Return whether `row` has as many fields as a record."""
        return len(row.fields) == self.field_count

    def has_numeric_data(self, row: Row) -> bool:
        """Return whether `row` has a numeric field in a numeric column."""
        return any(is_numeric_field(field) for field, _ in self._pair_numeric_columns(row))

    def find_unexpected_text(self, row: Row, min_count: int = MIN_FREQUENT_COUNT) -> list[str]:
        """Return the text of `row` in numeric columns that hold it fewer than `min_count` times."""
        return [
            field
            for field, counts in self._pair_numeric_columns(row)
            if is_text_field(field) and counts[field] < min_count
        ]

    def find_known_text(self, row: Row, min_count: int = 1) -> list[str]:
        """Return the text fields of `row` that their columns hold at least `min_count` times."""
        pairs = zip(row.fields, self.value_counts, strict=False)
        return [
            field for field, counts in pairs if counts[field] >= min_count and is_text_field(field)
        ]

    def has_single_new_value(self, row: Row) -> bool:
        """Return whether `row` fills only one of several fields, and not with known text."""
        return len(row.values) == 1 and self.field_count > 1 and not self.find_known_text(row)

    def is_mixed_column(self, column: int) -> bool:
        """Return whether text such as `5 or more` is common in the numeric `column`."""
        counts = self.value_counts[column]
        text_count = sum(count for value, count in counts.items() if is_text_field(value))
        return text_count > _MIXED_FRACTION * counts.total()

    def is_sentence(self, row: Row) -> bool:
        """Return whether the delimiters of `row` look like punctuation, unlike the records'."""
        return row.is_spaced and not self.is_spaced

    def has_summary_layout(self, row: Row) -> bool:
        """Return whether `row` is labelled in a numeric column, or has no other required text."""
        label_column = row.fields.index(row.first_value)
        if label_column in self.numeric_columns:
            return True
        required_columns = [
            column
            for column in self.text_columns
            if column != label_column
            and self.value_counts[column][""] <= _MAX_EMPTY_IN_REQUIRED_COLUMN
        ]
        return bool(required_columns) and not any(row.fields[c] for c in required_columns)

    def has_column_maxima(self, row: Row) -> bool:
        """Return whether `row` has a non-numeric label and the largest numbers, as sums would."""
        if self.value_counts[0].total() < _MIN_ROWS_FOR_MAXIMUM or is_numeric_field(row.fields[0]):
            return False
        pairs = [pair for pair in self._pair_numeric_columns(row) if is_numeric_field(pair[0])]
        has_date = any(re.search(r"\d[-/:]\d", field) for field, _ in pairs)
        if has_date or not pairs:
            return False
        return all(
            _get_magnitude(field) >= max(map(_get_magnitude, filter(is_numeric_field, counts)))
            for field, counts in pairs
        )

    def has_extra_decimals(self, row: Row) -> bool:
        """Return whether a number in `row` has more decimals than any record's, as a mean may."""
        for field, counts in self._pair_numeric_columns(row):
            decimal_count = count_decimals(field)
            others = (value for value in counts if value != field)
            is_candidate = decimal_count > 0 and counts[field] <= 1
            if is_candidate and all(count_decimals(value) < decimal_count for value in others):
                return True
        return False

    def lacks_numeric_key(self, row: Row) -> bool:
        """Return whether the first field of `row` is not numeric although every record's is."""
        key_counts = self.value_counts[0]
        # A count of 1 may come from `row` itself.
        has_keys = self.starts_with_numeric_column and key_counts[""] <= 1
        return has_keys and not is_numeric_field(row.fields[0]) and key_counts[row.fields[0]] <= 1

    def has_same_hash_prefix(self, value: str) -> bool:
        """Return whether records start with `#` as `value` does, such as order numbers."""
        if self.starts_with_numeric_column or not value.startswith("#"):
            return False
        keys = self.value_counts[0]
        if re.match(r"#\w", value):
            return any(re.match(r"#\w", key) and key.lower() not in MISSING_TOKENS for key in keys)
        return all(key.startswith("# ") for key in keys)

    def _pair_numeric_columns(self, row: Row) -> Iterator[tuple[str, Counter[str]]]:
        """Yield each field of `row` in a numeric column, with the value counts of that column."""
        for column in self.numeric_columns:
            if column < len(row.fields):
                yield row.fields[column], self.value_counts[column]


def is_mostly_spaced(rows: Sequence[Row]) -> bool:
    """Return whether a space follows each delimiter in more than half of `rows`."""
    return sum(row.is_spaced for row in rows) > len(rows) / 2


def is_categorical(value_counts: Counter[str]) -> bool:
    """Return whether a column with `value_counts` has several rows for each distinct value."""
    return value_counts.total() >= _MIN_ROWS_PER_CATEGORY * len(value_counts)


def _get_magnitude(number: str) -> tuple[int, str]:
    """Return a sort key for the integer part of `number`, whatever its separators."""
    integer_digits = re.sub(r"[.,](\d{1,2}|\d{4,})\D*$|\D", "", number)
    return len(integer_digits), integer_digits


def _is_numeric_column(value_counts: Counter[str]) -> bool:
    """Return whether numeric fields outnumber the distinct text values, of which there are few."""
    max_text_values = _MAX_STRAY_TEXT_VALUES + _MIXED_FRACTION * value_counts.total()
    numeric_count = text_value_count = 0
    for value, count in value_counts.items():
        if is_numeric_field(value):
            numeric_count += count
            if numeric_count >= _CONCLUSIVE_NUMERIC_COUNT and not text_value_count:
                return True
        elif value.lower() not in PLACEHOLDER_TOKENS:
            text_value_count += 1
            if text_value_count > max_text_values:
                return False
    return numeric_count > text_value_count
