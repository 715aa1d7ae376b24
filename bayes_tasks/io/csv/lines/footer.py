"""The lines below the last certain record: footnotes, totals and averages."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bayes_tasks.core.arrays import Floats
from bayes_tasks.io.csv.layout import Layout
from bayes_tasks.io.csv.lines.base import TableLine
from bayes_tasks.io.csv.record_profile import RecordProfile
from bayes_tasks.io.csv.row import STATISTIC_LABELS, Row, count_decimals, is_numeric_field
from bayes_tasks.parsing.parsed_column import ParsedColumn, ParsingRules
from bayes_tasks.parsing.text import to_string_array

_MAX_FOOTNOTE_KEY_LENGTH = 3
# The tolerance for a printed number, in units of its last digit, and relative to its value.
_ROUNDING_TOLERANCE = 0.51
_RELATIVE_TOLERANCE = 1e-9
# A match proves a total only if its column has this many non-zero values, with or without a label.
_MIN_LABELED_ADDENDS = 2
_MIN_UNLABELED_ADDENDS = 3
_MIN_VALUES_FOR_MEAN = 5
# Unlabelled totals with fewer digits altogether may match by chance.
_MIN_TOTAL_DIGITS = 3

_STATISTICS_BY_LABEL_PREFIX: dict[str, Callable[[Floats], float]] = {
    "mean": np.mean,
    "median": np.median,
    "min": np.min,
    "max": np.max,
    "count": len,
    "s": lambda numbers: float(np.std(numbers, ddof=1)),  # sd, std, standard deviation
}


@dataclass
class FooterTextLine(TableLine):
    """A footer line without numeric data, or one that is ragged or starts like a note.

    Attributes:
        follows_footer: Whether the previous row was skipped as a part of the footer.
        follows_blank_line: Whether a blank line precedes it.
        precedes_prose: Whether one of the next few rows satisfies `is_prose`.
    """

    follows_footer: bool
    follows_blank_line: bool
    precedes_prose: bool

    @property
    def is_free_text(self) -> bool:
        """Whether the line is one value, or a sentence that its commas have split."""
        return len(self.row.values) == 1 or self.profile.is_sentence(self.row)

    def is_single_number(self) -> bool:
        """Return whether the line has one numeric value, as a truncated record may."""
        return len(self.row.values) == 1 and is_numeric_field(self.row.first_value)

    def is_keyed_footnote(self) -> bool:
        """Return whether the line continues a footer with a key and its text, as `x,suppressed`."""
        if self.is_free_text or not self.follows_footer:
            return False
        key, *explanation = values = self.row.values
        has_key = len(key) <= _MAX_FOOTNOTE_KEY_LENGTH or len(explanation) == 1
        has_text = " " in "".join(values) or not is_numeric_field(key)
        return has_key and has_text and not any(map(is_numeric_field, explanation))

    def may_be_delimited_footnote(self) -> bool:
        """Return whether the line is set apart, and has several values with unexpected text."""
        row = self.row
        has_note_label = row.first_value.lower().rstrip("s") in ("source", "note")
        is_set_apart = self.follows_footer or self.follows_blank_line or has_note_label
        if self.is_free_text or not is_set_apart:
            return False
        return self.profile.has_same_width(row) and bool(self.profile.find_unexpected_text(row))

    def is_text_footnote(self) -> bool:
        """Return whether the line is free text whose position or width rules out a record."""
        if not self.is_free_text:
            return False
        row, profile = self.row, self.profile
        is_ragged = not profile.has_same_width(row)
        has_prose = is_prose(row, profile)
        replaces_key = profile.starts_with_numeric_column and (" " in row.first_value or is_ragged)
        is_set_apart = self.follows_blank_line and (is_ragged or has_prose or self.precedes_prose)
        return self.follows_footer or replaces_key or is_set_apart or (has_prose and is_ragged)

    def may_be_text_footnote(self) -> bool:
        """Return whether the line is prose, or one new first field that is a label or set apart."""
        if not self.is_free_text:
            return False
        row, profile = self.row, self.profile
        is_lone_label = profile.has_single_new_value(row) and bool(row.fields[0])
        stands_out = self.follows_blank_line or row.has_summary_label
        return is_prose(row, profile) or (is_lone_label and stands_out)


class _Comparison(NamedTuple):
    """How one number of a footer line relates to the records' numbers in its column.

    Attributes:
        is_match: It equals their sum, or the statistic that the line's label names.
        is_informative: The column has enough non-zero values for a match to be evidence.
        is_in_range: It lies between their minimum and maximum.
        is_near_sum: It exceeds their maximum, and half of the sum that it should equal.
        is_mean: It equals their mean.
    """

    is_match: bool
    is_informative: bool
    is_in_range: bool
    is_near_sum: bool
    is_mean: bool


@dataclass
class FooterNumericLine(TableLine):
    """A footer line with a record's field count and numeric data, which may be a summary.

    Attributes:
        record_numbers: The finite numbers of all records above the footer, by field index.
        follows_record: Whether it is the first row of the footer.
    """

    layout: Layout
    record_numbers: dict[int, Floats]
    follows_record: bool

    @cached_property
    def has_statistic_label(self) -> bool:
        """Whether the label names a statistic other than the sum, such as `Average` or `Max`."""
        return re.fullmatch(f"({STATISTIC_LABELS})[:.]?", self.row.first_value.lower()) is not None

    def matches_sums(self) -> bool:
        """Return whether the line's numbers are the sums of their columns."""
        return not self.has_statistic_label and self._matches_columns()

    def matches_statistic(self) -> bool:
        """Return whether the line's numbers are the statistic that its label names."""
        return self.has_statistic_label and self._matches_columns()

    def may_match_sums_by_chance(self) -> bool:
        """Return whether the line matches sums that are so small that a record could too."""
        row = self.row
        digit_count = sum(map(str.isdigit, "".join(filter(is_numeric_field, row.fields))))
        has_clear_label = row.has_summary_label and row.first_value.lower() != "all"
        is_weak = digit_count < _MIN_TOTAL_DIGITS and not has_clear_label
        return is_weak and self._is_placed_like_record() and self.matches_sums()

    def may_match_statistic_by_chance(self) -> bool:
        """Return whether the line matches a statistic as a record could, of a customer Max."""
        is_weak = self.row.numeric_count == 1 or self.row.first_value.lower() in ("min", "max")
        return is_weak and self._is_placed_like_record() and self.matches_statistic()

    def may_be_inexact_summary(self) -> bool:
        """Return whether the line has a summary label, and a summary's layout or some numbers."""
        if not self.row.has_summary_label:
            return False
        comparisons = self._comparisons
        if self.profile.has_summary_layout(self.row) or self._has_informative_match():
            return True
        if any(item.is_near_sum and not item.is_match for item in comparisons):
            return True
        matches_all = bool(comparisons) and all(item.is_match for item in comparisons)
        return matches_all and not self.has_statistic_label

    def may_be_unlabeled_means(self) -> bool:
        """Return whether the line has its columns' means, and no key or unusual precision."""
        if not self._comparisons or not all(item.is_mean for item in self._comparisons):
            return False
        return self.profile.lacks_numeric_key(self.row) or self.profile.has_extra_decimals(self.row)

    def _is_placed_like_record(self) -> bool:
        return self.follows_record and not self.profile.has_summary_layout(self.row)

    def _has_informative_match(self) -> bool:
        return any(item.is_match and item.is_informative for item in self._comparisons)

    def _matches_columns(self) -> bool:
        # Beside its sums, a labelled total may have rates, which lie among those of the records.
        may_have_rates = self.row.has_summary_label and not self.has_statistic_label
        return self._has_informative_match() and all(
            item.is_match or (may_have_rates and item.is_in_range) for item in self._comparisons
        )

    @cached_property
    def _comparisons(self) -> list[_Comparison]:
        return list(self._compare_with_records())

    def _compare_with_records(self) -> Iterator[_Comparison]:
        min_addends = _MIN_LABELED_ADDENDS if self.row.has_summary_label else _MIN_UNLABELED_ADDENDS
        for column, numbers in self.record_numbers.items():
            field = self.row.fields[column]
            actual = parse_field_numbers(to_string_array([field]), column, self.layout)[0]
            if np.isnan(actual) or not len(numbers):
                continue
            tolerance = _ROUNDING_TOLERANCE
            if actual % 1:
                tolerance *= 10.0 ** -count_decimals(field)
            if field.endswith("%"):
                tolerance *= 0.01
            expected = self._compute_statistic(numbers)
            exceeds_records = actual > max(numbers.max(), expected / 2)
            equals_mean = abs(actual - numbers.mean()) <= tolerance
            yield _Comparison(
                is_match=abs(actual - expected) <= tolerance + _RELATIVE_TOLERANCE * abs(expected),
                is_informative=bool(np.count_nonzero(numbers) >= min_addends),
                is_in_range=numbers.min() <= actual <= numbers.max(),
                is_near_sum=exceeds_records and not self.has_statistic_label,
                is_mean=equals_mean and len(numbers) >= _MIN_VALUES_FOR_MEAN,
            )

    def _compute_statistic(self, numbers: Floats) -> float:
        """Return the statistic of `numbers` that the line's label names; by default their sum."""
        if not self.has_statistic_label:
            return float(numbers.sum())
        for prefix, statistic in _STATISTICS_BY_LABEL_PREFIX.items():
            if self.row.first_value.lower().startswith(prefix):
                return statistic(numbers)
        return float(numbers.mean())


def is_prose(row: Row, profile: RecordProfile) -> bool:
    """Return whether `row` is a note, or is two words longer than any record's first field."""
    max_space_count = max((value.count(" ") for value in profile.value_counts[0]), default=0)
    return row.starts_like_note or " ".join(row.values).count(" ") > max_space_count + 1


def parse_field_numbers(fields: pa.Array | pa.ChunkedArray, column: int, layout: Layout) -> Floats:
    """Return the number in each of `fields`, or NaN, with the decimal separator of `column`."""
    decimal = layout.column_decimals.get(column) or layout.decimal or "."
    parsed = ParsedColumn(fields, ParsingRules(decimal, settled=True))
    return parsed.expand_to_rows(parsed.numbers, np.nan)
