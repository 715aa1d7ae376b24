"""Detection of a CSV file's `Layout` from its first lines."""

import codecs
import io
import re
from collections.abc import Sequence
from itertools import islice

import numpy as np

from bayes_tasks.core.errors import InputError
from bayes_tasks.io.csv.chunks import build_row_size_error
from bayes_tasks.io.csv.dialect import DELIMITERS, Dialect, detect_dialect, infer_field_count
from bayes_tasks.io.csv.header import find_table_start
from bayes_tasks.io.csv.layout import Layout
from bayes_tasks.io.csv.lines.head import HeadSample
from bayes_tasks.io.csv.other_formats import FORMAT_REMEDY, reject_other_formats
from bayes_tasks.io.csv.record_profile import RecordProfile
from bayes_tasks.io.csv.row import PLACEHOLDER_TOKENS, Row, is_numeric_field
from bayes_tasks.io.encoding import BinaryContentError, UnknownEncodingError, detect_encoding
from bayes_tasks.io.limits import MAX_ROW_BYTES, check_column_count, check_column_names
from bayes_tasks.io.source_file import SourceFile, open_file
from bayes_tasks.parsing import text
from bayes_tasks.parsing.column_names import normalize_column_name
from bayes_tasks.parsing.numbers import choose_decimal_separator, detect_decimal_separators
from bayes_tasks.parsing.read_settings import ReadSettings

_MAX_SAMPLE_LINES = 1000
# Below its titles, the sample has this many lines plus those that hold `_SAMPLE_FIELDS` fields.
_MIN_SAMPLE_LINES = 30
_SAMPLE_FIELDS = 10_000
_WIDTH_CHECK_LINES = 3
_MAX_DICTIONARY_DISTINCT_FRACTION = 0.5
# A single column is rejected if this fraction of its values contains the same punctuation mark.
_MIN_DELIMITED_FRACTION = 0.9


def detect_layout(
    file: SourceFile, settings: ReadSettings, expected_names: Sequence[str] = ()
) -> Layout:
    """Return the layout of `file`, detecting whatever `settings` do not specify.

    A row that contains one of `expected_names` is the header.
    """
    line_offset = settings.skip_lines or 0
    encoding, lines = _read_sample_lines(file, settings)
    # Checked before any line is parsed, which takes memory for every column.
    delimiter_counts = (max(map(line.count, DELIMITERS)) for line in lines[:_WIDTH_CHECK_LINES])
    check_column_count(1 + min(delimiter_counts, default=0), file.path)
    dialect = detect_dialect(lines, settings)
    rows = list(dialect.parse_rows(lines, line_offset))
    if not rows:
        remedy = "Check `skip_lines`." if line_offset else "Export it again, or remove it."
        raise InputError(f"{file.path} is empty. {remedy}")

    known_names = set(map(normalize_column_name, (*settings.named_columns, *expected_names)))
    sample = HeadSample(file.path, settings, rows, infer_field_count(rows), known_names)
    start = find_table_start(sample)
    first_row = rows[start.row_index]
    records = rows[start.first_record_index :]
    header_fields = list(first_row.fields) if start.has_header else []
    if header_fields and records:
        record_line = lines[records[0].line_numbers[0] - line_offset - 1]
        if _has_row_names(first_row, records, sample.field_count, record_line, dialect.delimiter):
            header_fields.insert(0, "")
    column_names, field_count = _resolve_column_names(sample, header_fields, records, dialect)
    if field_count == 1 and not settings.delimiter:
        _check_single_column(file, rows[start.row_index :])

    complete_records = [row.fields for row in records if len(row.fields) == field_count]
    distinct_values = [set(column) for column in zip(*complete_records, strict=True)]
    max_distinct_count = _MAX_DICTIONARY_DISTINCT_FRACTION * len(complete_records)
    column_decimals: dict[int, str] = {}
    decimal: str | None = settings.decimal
    if decimal is None:
        column_decimals, decimal = _detect_decimals(distinct_values, dialect)
    if start.has_header and field_count == sample.field_count and not start.subheaders:
        profile = sample.get_profile_below(start.row_index)
    else:
        profile = RecordProfile.from_rows(records, field_count)
    skip_lines = first_row.line_numbers[0] - 1
    record_offset = skip_lines
    if start.has_header:
        record_offset = rows[start.first_record_index - 1].line_numbers[-1]
    return Layout(
        encoding=encoding,
        dialect=dialect,
        profile=profile,
        skip_lines=skip_lines,
        record_offset=record_offset,
        header=first_row if start.has_header else None,
        skipped_rows=start.preamble | start.subheaders,
        column_names=column_names,
        column_decimals=column_decimals,
        decimal=decimal,
        dictionary_columns=frozenset(
            column
            for column, values in enumerate(distinct_values)
            if len(values) <= max_distinct_count
        ),
    )


def _read_sample_lines(file: SourceFile, settings: ReadSettings) -> tuple[str, list[str]]:
    """Return the encoding of `file`, and its first lines after `settings.skip_lines`."""
    with open_file(file) as stream:
        head_bytes = stream.read(MAX_ROW_BYTES)
    try:
        encoding = settings.encoding or detect_encoding(head_bytes)
    except BinaryContentError as error:
        raise InputError(f"{file.path} {error}. {FORMAT_REMEDY}, or set `encoding`.") from None
    except UnknownEncodingError as error:
        raise InputError(
            f"{file.path} {error}. Set `encoding` (`cp1252` for Excel in Western Europe and the "
            "Americas), or save the file as UTF-8."
        ) from None
    # Invalid bytes are left to the parser, which reports their line.
    head = codecs.decode(head_bytes, encoding, "replace").removeprefix("\ufeff")
    reject_other_formats(file.path, head)
    remaining_lines = islice(io.StringIO(head, newline=""), settings.skip_lines or 0, None)
    lines = list(islice(remaining_lines, _MAX_SAMPLE_LINES))
    if len(head_bytes) == MAX_ROW_BYTES and lines and not next(remaining_lines, None):
        lines.pop()  # It may be incomplete.
        if not lines:
            raise build_row_size_error(file)
    return encoding, lines[: _choose_sample_size(lines)]


def _choose_sample_size(lines: Sequence[str]) -> int:
    """Return how many of `lines` to analyse: the titles, and fewer records the wider they are."""
    if not lines:
        return 0
    probes = lines[len(lines) // 2], lines[-1]
    delimiter_count, delimiter = max(
        (probe.count(delimiter), delimiter) for probe in probes for delimiter in DELIMITERS
    )
    title_count = next(
        index for index, line in enumerate(lines) if line.count(delimiter) >= delimiter_count / 2
    )
    return title_count + _MIN_SAMPLE_LINES + _SAMPLE_FIELDS // (delimiter_count + 1)


def _has_row_names(
    header: Row, records: Sequence[Row], field_count: int, record_line: str, delimiter: str
) -> bool:
    """Return whether `header` has no field for a first column of row names, as R writes tables.

    `record_line` is the unparsed first line of `records`.
    """
    complete = [row.fields for row in records if len(row.fields) == field_count]
    if len(header.fields) != field_count - 1 or not any(fields[-1] for fields in complete):
        return False
    # With commas as delimiters, an extra unquoted number may come from a decimal comma instead.
    is_plausible = (
        record_line.startswith('"') or delimiter in "\t " or not is_numeric_field(complete[0][0])
    )
    min_record_count = 2 if delimiter == "," else 1
    is_unique = len({fields[0] for fields in complete}) == len(complete)
    return is_plausible and is_unique and len(complete) >= min_record_count


def _resolve_column_names(
    sample: HeadSample, header_fields: Sequence[str], records: Sequence[Row], dialect: Dialect
) -> tuple[dict[int, str], int]:
    """Return the column names by field index, and the field count with any unnamed padding."""
    settings = sample.settings
    field_count = sample.field_count
    if not any(len(row.fields) == field_count for row in records):
        field_count = len(header_fields or settings.columns) or field_count
    check_column_count(max(field_count, len(header_fields)), sample.path)
    complete = [row.fields for row in records if len(row.fields) == field_count]

    def has_values(column: int) -> bool:
        return column < field_count and any(fields[column] for fields in complete)

    # A detected header takes precedence over `columns`, since its order may differ.
    configured_names = settings.columns if settings.header or not header_fields else []
    names = list(configured_names or header_fields or [""] * field_count)
    while names and not names[-1] and not has_values(len(names) - 1):
        names.pop()
    if field_count < len(names) or any(map(has_values, range(len(names), field_count))):
        if configured_names:
            raise InputError(
                f"{sample.path} has {field_count} columns, but `columns` names {len(names)}. "
                "Correct it."
            )
        field_count = len(header_fields)  # The parser reports the first row that does not fit.
    # The tables of MySQL and Markdown start and end each line with a pipe.
    has_border = (
        dialect.delimiter == "|" and len(names) < field_count and not (names[0] or has_values(0))
    )
    first_column = 1 if has_border else 0
    column_names = {
        column: names[column] or f"column_{column + 1}"
        for column in range(first_column, len(names))
    }
    remedy = "Rename one, or give all names in `columns`."
    check_column_names(list(column_names.values()), sample.path, remedy)
    return column_names, field_count


def _check_single_column(file: SourceFile, rows: Sequence[Row]) -> None:
    """Raise an `InputError` if a character in the first of `rows` seems to delimit nearly all."""
    values = [row.first_value for row in rows if not row.starts_like_note and not row.is_ruler]
    if len(values) < 2:
        return
    for character in dict.fromkeys(re.findall(r"[^\w.'\"()/+-]", values[0])):
        if sum(character in value for value in values) >= _MIN_DELIMITED_FRACTION * len(values):
            raise InputError(
                f"{file.path}: from line {rows[0].line_numbers[0]:,} on it would be one column, "
                f"but its lines seem to be delimited by {character!r}. Set `delimiter` to that, or "
                "to ',' if it is one column. Fixed-width columns must be saved as CSV."
            )


def _detect_decimals(
    distinct_values: Sequence[set[str]], dialect: Dialect
) -> tuple[dict[int, str], str | None]:
    """Return the decimal separators that columns determine, and the one for the whole file.

    `distinct_values` has one set per column. The file's separator is None unless all purely
    numeric columns agree on one.
    """
    file_separators = set()
    if dialect.delimiter == ",":
        # Programs that write decimal commas use another delimiter.
        file_separators.add(".")
        if not any("," in "".join(values) for values in distinct_values):
            return {}, "."
    candidates = [
        [value for value in values if "," in value or "." in value] for values in distinct_values
    ]
    all_candidates = [value for values in candidates for value in values]
    if not all_candidates:
        return {}, None
    all_evidence = detect_decimal_separators(
        text.clean_strings(text.to_string_array(all_candidates))
    )
    column_ends = np.cumsum([len(values) for values in candidates])
    column_decimals = {}
    for column, evidence in enumerate(np.split(all_evidence, column_ends[:-1])):
        separator = choose_decimal_separator(evidence, None) if evidence.any() else None
        if separator:
            column_decimals[column] = separator
            observed = (v for v in distinct_values[column] if v.lower() not in PLACEHOLDER_TOKENS)
            if evidence.all() and all(map(is_numeric_field, observed)):
                file_separators.add(separator)
    return column_decimals, file_separators.pop() if len(file_separators) == 1 else None
