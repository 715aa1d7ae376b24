"""Detection of a file's delimiter, quote and escape: those under which its lines form a table."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby, islice
from typing import Any

from bayes_tasks.io.csv.row import YEAR_PATTERN, Row
from bayes_tasks.io.limits import MAX_ROW_BYTES
from bayes_tasks.parsing.read_settings import ReadSettings

DELIMITERS = "\t;,|\x01\x1f"
_INVISIBLE_CHARACTERS = "\0\x1a\ufeff"
PADDING = f" \t\r\n\u00a0{_INVISIBLE_CHARACTERS}"

# R's `write.table` separates quoted names with spaces.
_R_HEADER = re.compile(r'(?m)^"[^"\n]*"( "[^"\n]*")+\s*$')
_R_HEADER_SEARCH_CHARACTERS = 100_000
_MAX_COMPARED_ROWS = 300
_SCORED_RECORDS = 10
# Single quotes are the quote character if more than this fraction of the opening ones is closed.
_MIN_CLOSED_QUOTE_FRACTION = 0.9
_MIN_SINGLE_COLUMN_ROWS = 3

csv.field_size_limit(max(csv.field_size_limit(), 4 * MAX_ROW_BYTES))


@dataclass(frozen=True)
class Dialect:
    """The syntax of a CSV file.

    Attributes:
        quote: The quote character; empty if fields are not quoted.
        escape: The character that escapes a quote; None if quotes are doubled.
    """

    delimiter: str
    quote: str = '"'
    escape: str | None = None

    def create_reader(self, lines: Sequence[str], strict: bool = False) -> Any:
        """Return a `csv.reader` over `lines`. With `strict`, misplaced quotes are errors."""
        return csv.reader(
            lines,
            delimiter=self.delimiter,
            quotechar=self.quote or None,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            escapechar=self.escape,
            skipinitialspace=self.delimiter != " ",
            strict=strict,
        )

    def parse_rows(self, lines: Sequence[str], line_offset: int = 0) -> Iterator[Row]:
        """Yield the non-blank rows in `lines`, which follow `line_offset` lines of the file."""
        content = "".join(lines)
        if any(character in content for character in _INVISIBLE_CHARACTERS):
            deletions = str.maketrans("", "", _INVISIBLE_CHARACTERS)
            lines = [line.translate(deletions) for line in lines]
        reader = self.create_reader(lines)
        spaced_delimiter = f"{self.delimiter} "
        line_index = 0
        for raw_fields in reader:
            fields = tuple(map(str.strip, raw_fields))
            if any(fields):
                is_spaced = lines[line_index].count(spaced_delimiter) >= len(fields) - 1 > 0
                line_numbers = range(
                    line_offset + line_index + 1, line_offset + reader.line_num + 1
                )
                yield Row(fields, line_numbers, is_spaced)
            line_index = reader.line_num


def detect_dialect(lines: Sequence[str], settings: ReadSettings) -> Dialect:
    """Return the dialect of a file's first `lines`, as far as `settings` do not specify it."""
    sample = "".join(lines)
    dialects = [
        _detect_quoting(delimiter, lines, sample, settings.quote)
        for delimiter in settings.delimiter or _find_candidate_delimiters(sample)
    ]
    if len(dialects) == 1:
        return dialects[0]
    tables = {dialect: _find_longest_table(dialect.parse_rows(lines)) for dialect in dialects}
    max_row_count = max(map(len, tables.values()))
    return max(dialects, key=lambda dialect: _score_table(tables[dialect], dialect, max_row_count))


def infer_field_count(rows: Sequence[Row]) -> int:
    """Return the most common field count of `rows`; 1 only if hardly any row has more fields."""
    if len({len(row.fields) for row in rows}) == 1:
        return len(rows[0].fields)
    frequencies = Counter(
        len(row.fields) for row in rows if len(row.fields) > 1 and not row.starts_like_note
    )
    frequencies = frequencies or Counter(len(row.fields) for row in rows)
    field_count = max(frequencies, key=lambda count: (frequencies[count], count))
    is_single_column = (
        frequencies[field_count] == 1
        and len(rows[0].fields) == 1
        and sum(len(row.fields) == 1 for row in rows) >= _MIN_SINGLE_COLUMN_ROWS
    )
    return 1 if is_single_column else field_count


def _find_candidate_delimiters(sample: str) -> list[str]:
    delimiters = [delimiter for delimiter in DELIMITERS if delimiter in sample] or [","]
    if '" "' in sample and _R_HEADER.search(sample, 0, _R_HEADER_SEARCH_CHARACTERS):
        delimiters.append(" ")
    return delimiters


def _find_longest_table(rows: Iterator[Row]) -> list[Row]:
    """Return the longest run of `rows` with equal field counts above 1."""
    content_rows = (
        row for row in rows if not row.is_ruler and not row.first_value.startswith("# ")
    )
    groups = groupby(islice(content_rows, _MAX_COMPARED_ROWS), lambda row: len(row.fields))
    runs = (list(run) for field_count, run in groups if field_count > 1)
    return max(runs, key=len, default=[])


def _score_table(rows: Sequence[Row], dialect: Dialect, max_row_count: int) -> tuple[float, ...]:
    """Return a sort key for the table of `rows` that `dialect` gives; higher is more plausible.

    Decimal commas and lists within fields form tables too, but of fragments and without a header.
    `max_row_count` is the length of the longest table under any dialect.
    """
    if len(rows) <= max_row_count / 2:
        return -1, dialect.delimiter == ","
    has_header = not any(re.match(rf"(?!{YEAR_PATTERN})\d", field) for field in rows[0].fields)
    records = rows[1:][-_SCORED_RECORDS:]
    fraction_sum = sum(row.numeric_count / len(row.fields) for row in records)
    numeric_fraction = fraction_sum / max(len(records), 1)
    return has_header, round(numeric_fraction, 1), len(rows)


def _detect_quoting(
    delimiter: str, lines: Sequence[str], sample: str, quote: str | None
) -> Dialect:
    """Return the dialect with `delimiter` for `lines`, whose concatenation is `sample`."""
    if quote is None:
        quote = "'" if _uses_single_quotes(sample, delimiter) else '"'
    doubled = Dialect(delimiter, quote)
    if not quote or f"\\{quote}" not in sample:
        return doubled
    escaped = replace(doubled, escape="\\")
    return min(doubled, escaped, key=lambda dialect: _count_malformed_rows(dialect, lines))


def _uses_single_quotes(sample: str, delimiter: str) -> bool:
    if "'" not in sample:
        return False
    field_start = rf"(?m)(?:^|{re.escape(delimiter)}) ?"
    field_end = rf"(?= *(?:{re.escape(delimiter)}|\r|$))"
    opened_count = len(re.findall(f"{field_start}'", sample))
    if not opened_count or re.search(f'{field_start}"', sample):
        return False
    closed_count = len(re.findall(rf"{field_start}'(?:''|\\.|[^'\\])*+'{field_end}", sample))
    return closed_count > _MIN_CLOSED_QUOTE_FRACTION * opened_count


def _count_malformed_rows(dialect: Dialect, lines: Sequence[str]) -> int:
    """Count the rows in `lines` with a misplaced quote, or with an unusual field count."""
    reader = dialect.create_reader(lines, strict=True)
    frequencies = Counter[int]()
    row_count = 0
    while reader.line_num < len(lines):
        row_count += 1
        with suppress(csv.Error):
            frequencies[len(next(reader))] += 1
    del frequencies[0]  # Blank lines.
    return row_count - max(frequencies.values(), default=0)
