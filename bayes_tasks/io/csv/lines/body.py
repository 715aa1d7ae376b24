"""The lines among the records: repeated headers, comments, subtotals and malformed rows."""

import re

from bayes_tasks.io.csv.layout import Layout
from bayes_tasks.io.csv.lines.base import TableLine
from bayes_tasks.io.csv.record_profile import MIN_FREQUENT_COUNT, RecordProfile
from bayes_tasks.io.csv.row import TOTAL_LABELS, Row, is_numeric_field
from bayes_tasks.parsing.read_settings import ReadSettings


class BodyLine(TableLine):
    """A `row` among the records of a file with `layout`, which is ragged or looks unusual."""

    def __init__(self, path: str, settings: ReadSettings, row: Row, layout: Layout) -> None:
        super().__init__(path, settings, row, layout.profile)
        self.layout = layout

    def is_repeated_header(self) -> bool:
        """Return whether the line repeats a row above the records, as pages of a report do."""
        header = self.layout.header
        if header is None or len(header.fields) == 1:
            return False
        folded_fields = tuple(field.strip('"') for field in self.row.folded_fields)
        return any(
            folded_fields == row.folded_fields for row in (header, *self.layout.skipped_rows)
        )

    def encloses_records(self) -> bool:
        """Return whether most lines within the row's quotes would be records without them."""
        profile = self.profile
        if len(self.row.line_numbers) == 1 or profile.field_count == 1:
            return False
        delimiter = self.layout.dialect.delimiter
        lines = [line for line in delimiter.join(self.row.fields).splitlines()[1:] if line.strip()]
        record_count = sum(_is_like_record(line.split(delimiter), profile) for line in lines)
        return record_count > len(lines) / 2

    def is_section_title(self) -> bool:
        """Return whether the line has only a phrase, in a first column that is purely numeric."""
        return (
            self._starts_with_unexpected_text()
            and self.profile.has_single_new_value(self.row)
            and " " in self.row.first_value
            and not self.profile.is_mixed_column(0)
        )

    def may_be_other_header(self) -> bool:
        """Return whether the line has the header's names in place of values, or only new text."""
        row, profile, header = self.row, self.profile, self.layout.header
        names = set(header.folded_fields) - {""} if header else set()
        unexpected_text = profile.find_unexpected_text(row)
        if not names.isdisjoint(value.casefold() for value in unexpected_text):
            return True
        is_new = not profile.find_known_text(row, MIN_FREQUENT_COUNT)
        first_column = min(self.layout.column_names)
        first_name = header.folded_fields[first_column] if header else ""
        starts_like_header = first_name != "" and row.folded_fields[first_column] == first_name
        if profile.has_numeric_data(row):
            has_numeric_names = header is not None and header.numeric_count > 0
            return starts_like_header and is_new and has_numeric_names
        if not profile.numeric_columns:
            return (starts_like_header and is_new) or names == set(row.folded_fields)
        is_full = len(row.values) >= len(self.layout.column_names)
        has_only_text = len(set(unexpected_text)) == len(profile.numeric_columns) > 1
        is_like_names = has_only_text or (starts_like_header and bool(unexpected_text))
        return is_new and is_full and is_like_names

    def may_be_comment(self) -> bool:
        """Return whether the line starts with a `#` that the records do not have."""
        first_value = self.row.first_value
        is_commented = first_value.startswith("# ") or (
            first_value.startswith("#") and self._starts_with_unexpected_text()
        )
        return is_commented and not self.profile.has_same_hash_prefix(first_value)

    def may_be_subtotal(self) -> bool:
        """Return whether the line has the label, the layout and the numbers of a subtotal."""
        return (
            is_subtotal_label(self.row.first_value, self.profile)
            and self.profile.has_summary_layout(self.row)
            and self.row.numeric_count > 0
        )

    def format_width_error(self) -> str:
        """Return the message for a line with too few or too many fields."""
        return (
            f"{self.location} has {len(self.row.fields)} fields where {self.profile.field_count} "
            "are expected. The file may be truncated, or a field may need quotes around a "
            f"{self.layout.dialect.delimiter!r}. Fix it, set `delimiter` or `skip_lines`, or set "
            "`skip_ragged_rows: true` to skip such rows."
        )

    def format_quote_error(self) -> str:
        """Return the message for a line whose quotes enclose other records."""
        line_numbers = self.row.line_numbers
        return (
            f"{self.path}: a quote in line {line_numbers[0]:,} joins all lines up to line "
            f"{line_numbers[-1]:,}, which look like records, into one row. Set `quote: ''` if "
            "fields are not quoted, or `doubtful_rows: keep` if that is one record."
        )

    def _starts_with_unexpected_text(self) -> bool:
        if not self.profile.starts_with_numeric_column:
            return False
        return self.row.fields[0] in self.profile.find_unexpected_text(self.row)


class RaggedLine(BodyLine):
    """A body line in which the parser found too few or too many fields."""


def is_subtotal_label(label: str, profile: RecordProfile) -> bool:
    """Return whether `label` names a total, in a table whose `profile` lets a total stand out."""
    is_total = re.fullmatch(rf"(?i)({TOTAL_LABELS}):?|(sub)?totals? .*|.* total", label) is not None
    can_stand_out = profile.starts_with_numeric_column or len(profile.text_columns) > 1
    return is_total and can_stand_out and label.lower() != "all"


def _is_like_record(raw_fields: list[str], profile: RecordProfile) -> bool:
    """Return whether the untrimmed `raw_fields` resemble a record rather than a line of prose."""
    if len(raw_fields) != profile.field_count:
        return False
    if profile.numeric_columns:
        return any(
            is_numeric_field(raw_fields[column].strip()) for column in profile.numeric_columns
        )
    return profile.is_spaced or not any(field.startswith(" ") for field in raw_fields[1:])
