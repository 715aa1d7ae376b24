"""The layout of a CSV file: everything that the parser needs to know about it."""

from dataclasses import dataclass

from bayes_tasks.io.csv.dialect import Dialect
from bayes_tasks.io.csv.record_profile import RecordProfile
from bayes_tasks.io.csv.row import Row


@dataclass(frozen=True)
class Layout:
    """The encoding, dialect, header, column names and decimal separators of a CSV file.

    Attributes:
        profile: The profile of the first records.
        skip_lines: The number of lines above the header, or above the first record without one.
        record_offset: The number of lines above the first record.
        header: None if the file has no header.
        skipped_rows: The reason for skipping each other row above the first record.
        column_names: The name of each column, by field index. Any other field is padding.
        column_decimals: The decimal separator of each column whose first values determine one.
        decimal: The decimal separator of the other columns; None if it is unknown.
        dictionary_columns: The field indices of the columns that start with few distinct values.
    """

    encoding: str
    dialect: Dialect
    profile: RecordProfile
    skip_lines: int
    record_offset: int
    header: Row | None
    skipped_rows: dict[Row, str]
    column_names: dict[int, str]
    column_decimals: dict[int, str]
    decimal: str | None
    dictionary_columns: frozenset[int]
