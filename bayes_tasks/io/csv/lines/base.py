"""The base types of classified lines, with the conditions that hold in every region of a table."""

from dataclasses import dataclass

from bayes_tasks.io.csv.record_profile import RecordProfile
from bayes_tasks.io.csv.row import Row
from bayes_tasks.parsing.read_settings import ReadSettings

# `-` and `--` may be missing values, so a ruler with a record's field count needs longer segments.
MIN_RULER_SEGMENT_LENGTH = 3


@dataclass
class Line:
    """A `row` to classify, of the file `path` that is read with `settings`."""

    path: str
    settings: ReadSettings
    row: Row

    @property
    def location(self) -> str:
        """The file and the line number, as the subject of an error message."""
        return f"{self.path}: line {self.row.line_numbers[0]:,}"


@dataclass
class TableLine(Line):
    """A line below the start of the table, whose records have `profile`."""

    profile: RecordProfile

    def is_ruler(self) -> bool:
        """Return whether the line is a ruler that cannot be a record of missing values."""
        if not self.row.is_ruler:
            return False
        has_long_segments = min(map(len, self.row.values)) >= MIN_RULER_SEGMENT_LENGTH
        return has_long_segments or not self.profile.has_same_width(self.row)

    def is_note(self) -> bool:
        """Return whether the line starts like a note, and its structure differs from a record's."""
        row, profile = self.row, self.profile
        if profile.field_count == 1:
            return row.is_client_message
        if not row.starts_like_note:
            return False
        if not profile.has_same_width(row):
            return True
        if profile.has_same_hash_prefix(row.first_value):
            return False
        if profile.has_single_new_value(row) or profile.is_sentence(row):
            return True
        return bool(profile.find_unexpected_text(row)) and not profile.has_numeric_data(row)

    def is_comment(self) -> bool:
        """Return whether the line is a note that starts with `#`."""
        return self.row.first_value.startswith("#") and self.is_note()
