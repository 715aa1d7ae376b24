"""A vectorised filter that selects the few rows of a chunk on which the line rules must run."""

import re
from string import ascii_letters, digits, punctuation
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayes_tasks.core.arrays import Ints
from bayes_tasks.io.csv.dialect import PADDING
from bayes_tasks.io.csv.lines.body import is_subtotal_label
from bayes_tasks.io.csv.parsed_chunk import STRING_DICTIONARY, ParsedChunk
from bayes_tasks.io.csv.record_profile import MIN_FREQUENT_COUNT
from bayes_tasks.io.csv.row import PLACEHOLDER_TOKENS, SUMMARY_LABELS
from bayes_tasks.parsing import text
from bayes_tasks.parsing.arrow_arrays import expand_to_rows, factorize_array, to_single_array

_BLANK_FIELD = f"^[{PADDING}]*$".replace("\0", r"\x00")
_NOTE_PREFIXES = r"#\D|--|==|__|SQL>|©|(?i:sources?|notes?):"
# The initials of grand total, note, source or subtotal, and total.
_LABEL_INITIALS = "gnst"
_RE2_ESCAPES = {ord(character): f"\\{character}" for character in punctuation}
_MAX_MATCHED_NAMES = 100
# Arrow compiles a pattern on every call, which costs more than Python's search of a smaller chunk.
_MIN_ARROW_SEARCH_BYTES = 10_000


class FilteredRows(NamedTuple):
    """The indices in a chunk's table of its `blank` rows, and of the `candidates` for the rules."""

    blank: Ints
    candidates: Ints


def filter_rows(chunk: ParsedChunk) -> FilteredRows:
    """Return the rows of `chunk.table` that are blank or may not be records.

    Only the first named column and the first numeric column are searched for unusual fields.
    """
    if not chunk.table.num_rows:
        return FilteredRows(np.empty(0, np.int64), np.empty(0, np.int64))
    profile = chunk.layout.profile
    first_column = min(chunk.layout.column_names)
    unusual_by_column = {
        column: _find_unusual_fields(chunk, column)
        for column in {first_column, *profile.numeric_columns[:1]}
    }
    blank = unusual_by_column[first_column]
    for column in range(profile.field_count):
        if len(blank):
            blank = _select_matching_rows(chunk, column, _BLANK_FIELD, blank)
    unusual = [
        _exclude_common_values(chunk, column, indices)
        for column, indices in unusual_by_column.items()
        if len(indices)
    ]
    multiline = _find_delimited_multiline_rows(chunk)
    if not unusual:
        return FilteredRows(blank, multiline)
    return FilteredRows(blank, np.setdiff1d(np.concatenate([*unusual, multiline]), blank))


def _select_matching_rows(chunk: ParsedChunk, column: int, pattern: str, indices: Ints) -> Ints:
    """Return those of the row `indices` whose field in `column` is empty or matches `pattern`."""
    fields = to_single_array(chunk.table.column(column).take(indices))
    if chunk.raw.is_ascii and len(chunk.raw.content) < _MIN_ARROW_SEARCH_BYTES:
        search = re.compile(pattern, re.ASCII).search
        return indices[[field is None or bool(search(field)) for field in fields.to_pylist()]]
    if fields.type == STRING_DICTIONARY:
        matches = pc.match_substring_regex(fields.dictionary, pattern).take(fields.indices)
    else:
        matches = pc.match_substring_regex(fields, pattern)
    return np.asarray(indices[text.to_mask(matches.fill_null(True))])


def _find_unusual_fields(chunk: ParsedChunk, column: int) -> Ints:
    """Return the rows whose `column` is empty, a column name, a label, or text among numbers."""
    header = chunk.layout.header
    numeric_columns = chunk.layout.profile.numeric_columns
    names = header.values[:_MAX_MATCHED_NAMES] if header else []
    if column in numeric_columns:
        label_initials = ascii_letters
    else:
        # If there is a numeric column, its filter finds a header that starts with another name.
        leading_names = names[:1] if numeric_columns else names
        label_initials = _LABEL_INITIALS + "".join(name[0] for name in leading_names)
    record_initials = set(ascii_letters + digits)
    record_initials -= set(label_initials.lower() + label_initials.upper())
    if column < len(names):
        record_initials.discard(names[column][0])
    indices = _filter_by_initial(chunk, column, record_initials)
    if not len(indices):
        return indices
    name_pattern = "|".join(name.translate(_RE2_ESCAPES) for name in names) or "#"
    patterns = [
        f'^[\\s\ufeff"]*({_NOTE_PREFIXES}|({SUMMARY_LABELS}|(?i:{name_pattern}))[\\s"]*$)',
        _BLANK_FIELD,
    ]
    if column in numeric_columns:
        letter_class = "A-Za-z" if chunk.raw.is_ascii else r"\pL"
        patterns += [r"^\D*$", rf"^\s*(#|[{letter_class}].* )"]
    return _select_matching_rows(chunk, column, "|".join(patterns), indices)


def _filter_by_initial(chunk: ParsedChunk, column: int, record_initials: set[str]) -> Ints:
    """Return the rows whose `column` does not start with `record_initials`, or ends in "otal".

    This is far faster than any regular expression.
    """
    fields = to_single_array(chunk.table.column(column))
    values = fields.dictionary if fields.type == STRING_DICTIONARY else fields
    if not len(values) or not values.buffers()[2]:
        return np.arange(len(fields))
    _, offset_buffer, data_buffer = values.buffers()
    is_unusual_byte = np.ones(256, bool)
    is_unusual_byte[list(map(ord, record_initials))] = False
    offsets = np.frombuffer(offset_buffer, np.int32, len(values) + 1, 4 * values.offset)
    initials = np.frombuffer(data_buffer, np.uint8).take(offsets[:-1], mode="clip")
    is_unusual = is_unusual_byte.take(initials) | (offsets[1:] == offsets[:-1])
    if b"otal" in text.get_data_bytes(values):  # As in a spreadsheet's "North Total".
        is_unusual |= text.to_mask(pc.ends_with(values, "otal"))
    if fields.type == STRING_DICTIONARY:
        _, dictionary_indices = factorize_array(fields)
        is_unusual = expand_to_rows(is_unusual, dictionary_indices, True)
    return np.flatnonzero(is_unusual)


def _exclude_common_values(chunk: ParsedChunk, column: int, indices: Ints) -> Ints:
    """Return the row `indices` whose `column` is neither missing nor frequent in the profile."""
    profile = chunk.layout.profile
    names = chunk.layout.header.fields if chunk.layout.header else ()
    frequent_values = (
        value
        for value, count in profile.value_counts[column].items()
        if count >= MIN_FREQUENT_COUNT
        and value not in names
        and not value.startswith("#")
        and not is_subtotal_label(value, profile)
    )
    fields = to_single_array(chunk.table.column(column).take(indices))
    fields = text.clean_strings(fields.cast(pa.string()))
    is_missing = text.is_in(pc.utf8_lower(fields), [None, *PLACEHOLDER_TOKENS])
    is_common = is_missing | text.is_in(fields, frequent_values)
    may_be_ruler = text.to_mask(pc.starts_with(fields, "--"))
    return np.asarray(indices[~is_common | may_be_ruler])


def _find_delimited_multiline_rows(chunk: ParsedChunk) -> Ints:
    """Return the rows that span lines and whose fields contain a whole record's delimiters."""
    if not len(chunk.raw.line_break_rows):
        return np.empty(0, np.int64)
    indices = np.flatnonzero(np.isin(chunk.row_numbers, chunk.raw.line_break_rows))
    delimiter_counts = np.zeros(len(indices), np.int64)
    for fields in chunk.table.take(indices).itercolumns():
        counts = pc.count_substring(fields.cast("string"), chunk.layout.dialect.delimiter)
        delimiter_counts += np.asarray(counts.fill_null(0))
    return indices[delimiter_counts >= chunk.layout.profile.field_count - 1]
