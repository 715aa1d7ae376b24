"""The first lines of a file: titles, and the table's first row, which may be its header."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice, pairwise

from bayes_tasks.io.csv.lines.base import Line
from bayes_tasks.io.csv.record_profile import RecordProfile, is_categorical, is_mostly_spaced
from bayes_tasks.io.csv.row import (
    YEAR_PATTERN,
    Row,
    is_numeric_field,
    is_text_field,
)
from bayes_tasks.parsing.column_names import normalize_column_name
from bayes_tasks.parsing.read_settings import ReadSettings

# A title has at most this many values, or at most half as many as the fullest of the first rows.
_MAX_TITLE_VALUES = 2
# With `columns`, a sparse row is a record unless a header follows within this many rows.
_MAX_TITLE_ROWS = 5
_FULLEST_ROW_SEARCH_ROWS = 200
_HEADER_SEARCH_ROWS = 100
# The smallest sample from which a column is inferred to hold no integers.
_MIN_ROWS_FOR_FRACTIONS = 5
# A column holds periods if more than this fraction of its first numeric values are periods.
_MIN_PERIOD_FRACTION = 0.8
_PERIOD_SAMPLE_SIZE = 50
_YEAR_DIGITS = 4

_COMMON_FIRST_COLUMN_NAMES = (
    *("id", "name", "country", "region", "state"),
    *("city", "item", "group", "category"),
)
# A year, a date, or a range such as one of ages.
_PERIOD = re.compile(
    rf"{YEAR_PATTERN}([-/.]\d\d?){{0,2}}|\d\d?[-/.](\d\d?[-/.])?{YEAR_PATTERN}"
    r"|\d+ ?[-–] ?\d+|\d+\+"
)


@dataclass(frozen=True)
class HeadSample:
    """The first non-blank `rows` of the file `path`. An `index` argument selects one of them.

    Attributes:
        field_count: The most common field count of the rows.
        known_names: The normalised column names that the header is expected to contain.
    """

    path: str
    settings: ReadSettings
    rows: Sequence[Row]
    field_count: int
    known_names: set[str]
    _profiles: dict[int, RecordProfile] = field(default_factory=dict, init=False)

    @cached_property
    def max_value_count(self) -> int:
        """The number of values in the fullest of the first rows, at most `field_count`."""
        first_rows = self.rows[:_FULLEST_ROW_SEARCH_ROWS]
        return min(self.field_count, max(len(row.values) for row in first_rows))

    @cached_property
    def is_spaced(self) -> bool:
        """Whether a space follows each delimiter in most rows."""
        return is_mostly_spaced(self.rows)

    def get_profile_below(self, index: int) -> RecordProfile:
        """Return the cached profile of the rows below `index`, except repetitions of that row."""
        if index not in self._profiles:
            fields = self.rows[index].fields
            others = [row for row in self.rows[index + 1 :] if row.fields != fields]
            self._profiles[index] = RecordProfile.from_rows(others, self.field_count)
        return self._profiles[index]

    def get_next_row(self, index: int) -> Row | None:
        """Return the row after `index`; None for the last row."""
        return self.rows[index + 1] if index + 1 < len(self.rows) else None

    def has_adjacent_row(self, index: int) -> bool:
        """Return whether a row follows the row `index` with no blank line between them."""
        next_row = self.get_next_row(index)
        end_line = self.rows[index].line_numbers.stop
        return next_row is not None and next_row.line_numbers.start == end_line

    def has_known_names(self, row: Row) -> bool:
        """Return whether `row` contains `known_names`: one, or a majority if `columns` is set."""
        if self.settings.columns:
            # One match is not enough, since a record may hold a value that is also a name.
            matches = self.known_names & set(map(normalize_column_name, row.fields))
            return len(matches) > len(row.fields) / 2
        if not self.known_names:
            return False
        return not self.known_names.isdisjoint(map(normalize_column_name, row.values))

    def is_proven_header(self, index: int) -> bool:
        """Return whether the row `index` is above a ruler, or has names above numeric columns.

        Names are text, periods such as years, or the sequence 0, 1, 2.
        """
        row = self.rows[index]
        profile = self.get_profile_below(index)
        has_known_text = bool(profile.find_known_text(row))
        next_row = self.get_next_row(index)
        has_table_width = len(row.fields) == self.field_count
        if has_table_width and next_row and next_row.is_ruler and profile.has_same_width(next_row):
            return not (profile.has_numeric_data(row) and has_known_text)
        is_like_record = row.numeric_count > 0 and has_known_text
        if profile.find_unexpected_text(row, min_count=1) and not is_like_record:
            return not profile.has_numeric_data(row) or len(row.values) > self.field_count / 2
        numbers = list(filter(is_numeric_field, row.fields))
        if not numbers or has_known_text or len(set(numbers)) < len(numbers):
            return False
        if len(numbers) > 1 and row.values == list(map(str, range(len(numbers)))):
            return True
        # Names that are periods stand above columns that hold something else.
        return all(map(_PERIOD.fullmatch, numbers)) and not any(
            is_numeric_field(name) and _is_period_column(counts)
            for name, counts in zip(row.fields, profile.value_counts, strict=False)
        )


class PreambleLine(Line):
    """The row `index` of `sample`, while the start of the table is being searched for."""

    def __init__(self, sample: HeadSample, index: int) -> None:
        super().__init__(sample.path, sample.settings, sample.rows[index])
        self.sample = sample
        self.index = index
        self.has_table_width = len(self.row.fields) == sample.field_count
        self.is_sentence = self.row.is_spaced and not sample.is_spaced

    def is_ruler(self) -> bool:
        """Return whether the line is a ruler of any length."""
        return self.row.is_ruler

    def is_comment(self) -> bool:
        """Return whether the line starts like a note, and is not a header that starts so."""
        row, sample = self.row, self.sample
        if not row.starts_like_note:
            return False
        if sample.field_count == 1:
            return row.first_value.startswith(("# ", "SQL>"))
        if not (
            self.has_table_width and len(row.values) > 1 and sample.has_adjacent_row(self.index)
        ):
            return True
        next_row = sample.rows[self.index + 1]
        if re.match(r"#\w", next_row.first_value) or row.first_value == "#":
            return False
        if next_row.starts_like_note or sample.is_proven_header(self.index + 1):
            return True
        return " " in row.first_value and not sample.get_profile_below(self.index).numeric_columns

    def is_full_row_of_known_names(self) -> bool:
        """Return whether the line has known names, and too many values for a title."""
        is_full = len(self.row.values) > self.sample.max_value_count / 2
        return is_full and self.sample.has_known_names(self.row) and not self.is_sentence

    def is_sparse_title(self) -> bool:
        """Return whether the line has too few values to be the table's first row."""
        value_count = len(self.row.values)
        max_value_count = self.sample.max_value_count
        if self.has_table_width:
            # A padded title fills its first fields, whereas a header may leave the first empty.
            has_unnamed_index = not self.row.fields[0] and bool(self.row.fields[-1])
            header = self.settings.header
            rows_below = self.sample.rows[self.index + 1 : self.index + _MAX_TITLE_ROWS]
            expects_no_header = header is False or (
                bool(self.settings.columns)
                and not header
                and not any(map(self.sample.has_known_names, rows_below))
            )
            is_attached = value_count > _MAX_TITLE_VALUES and self.sample.has_adjacent_row(
                self.index
            )
            if has_unnamed_index or expects_no_header or is_attached:
                return False
        return (
            value_count <= max_value_count / 2 or value_count <= _MAX_TITLE_VALUES < max_value_count
        )

    def is_detached_title(self) -> bool:
        """Return whether the line is set apart from the rows below, of which a header is first."""
        sample = self.sample
        has_adjacent_row = sample.has_adjacent_row(self.index)
        if self.has_table_width and has_adjacent_row and not self.is_sentence:
            return False
        for index in range(self.index + 1, min(self.index + _HEADER_SEARCH_ROWS, len(sample.rows))):
            row = sample.rows[index]
            if len(row.fields) == sample.field_count and len(row.values) > sample.field_count / 2:
                is_separated = not has_adjacent_row and not sample.has_adjacent_row(index - 1)
                precedes_text_header = not self.has_table_width and not row.numeric_count
                return sample.is_proven_header(index) or (is_separated and precedes_text_header)
        return False


class FirstLine(Line):
    """The table's first row, at `index` in `sample`, which is either the header or a record."""

    def __init__(self, sample: HeadSample, index: int) -> None:
        super().__init__(sample.path, sample.settings, sample.rows[index])
        self.sample = sample
        self.index = index

    @property
    def profile(self) -> RecordProfile:
        """The profile of the rows below."""
        return self.sample.get_profile_below(self.index)

    def has_known_names(self) -> bool:
        """Return whether the line has the column names that the settings or the caller expect."""
        return self.sample.has_known_names(self.row)

    def is_proven_header(self) -> bool:
        """Return whether `HeadSample.is_proven_header` holds, or any ruler follows the line."""
        next_row = self.sample.get_next_row(self.index)
        is_underlined = next_row is not None and next_row.is_ruler
        return is_underlined or self.sample.is_proven_header(self.index)

    def is_text_unlike_records(self) -> bool:
        """Return whether the line has only text, and resembles neither a record nor a title."""
        row, profile = self.row, self.profile
        if row.numeric_count or (profile.is_sentence(row) and not profile.numeric_columns):
            return False
        known_text = profile.find_known_text(row)
        if not known_text:
            return True
        is_repeated = any(
            row.fields == below.fields for below in self.sample.rows[self.index + 1 :]
        )
        is_mostly_known = len(known_text) > len(row.values) / 2
        return not (profile.numeric_columns or is_repeated or is_mostly_known)

    def is_numeric_like_records(self) -> bool:
        """Return whether the line has numeric fields, and nothing that suggests column names."""
        if not self.row.numeric_count or self.profile.find_unexpected_text(self.row, min_count=1):
            return False
        return bool(self.profile.find_known_text(self.row)) or not self._may_have_numeric_names()

    def format_ambiguity_error(self) -> str:
        """Return the message for a line that may be either a record or the header."""
        return (
            f"{self.location} may be a record, or the header. Set `header` to true, or to false "
            "with the names in `columns`; or set `skip_lines`."
        )

    def _may_have_numeric_names(self) -> bool:
        """Return whether the line may be a header despite its numbers, as `size,10,20` may."""
        row, profile = self.row, self.profile
        text_counts = [
            profile.value_counts[column]
            for column in profile.text_columns
            if column >= len(row.fields) or row.fields[column]
        ]
        if text_counts and all(map(is_categorical, text_counts)):
            return any(map(is_text_field, row.fields))
        numbers = list(filter(is_numeric_field, row.fields))
        has_integers_above_fractions = (
            profile.value_counts[0].total() >= _MIN_ROWS_FOR_FRACTIONS
            and all(map(str.isdigit, numbers))
            and not any(
                value.isdigit()
                for column in profile.numeric_columns
                for value in profile.value_counts[column]
            )
        )
        return (
            _is_consecutive(numbers)
            or has_integers_above_fractions
            or row.folded_fields[0] in _COMMON_FIRST_COLUMN_NAMES
        )


def _is_period_column(values: Iterable[str]) -> bool:
    numbers = list(islice(filter(is_numeric_field, values), _PERIOD_SAMPLE_SIZE))
    period_count = sum(bool(_PERIOD.fullmatch(number)) for number in numbers)
    return period_count > _MIN_PERIOD_FRACTION * len(numbers)


def _is_consecutive(numbers: Sequence[str]) -> bool:
    """Return whether `numbers` count up by one: at least two years, or three smaller integers."""
    if not all(number.isdecimal() and len(number) <= _YEAR_DIGITS for number in numbers):
        return False
    min_length = 2 if len(numbers[0]) == _YEAR_DIGITS else 3
    steps = (after - before for before, after in pairwise(map(int, numbers)))
    return len(numbers) >= min_length and all(step == 1 for step in steps)
