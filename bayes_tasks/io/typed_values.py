"""Columns that hold typed numbers among text, or numbers that no Arrow type represents exactly.

A reader yields a column of one type in that Arrow type. It yields any other as a tagged column,
which records for each value whether it is a typed number. Only the remaining values, which are
text, depend on a decimal separator or give evidence of one.
"""

from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayes_tasks.parsing.arrow_arrays import to_single_array
from bayes_tasks.parsing.numbers import (
    AMBIGUOUS_POINT,
    choose_decimal_separator,
    detect_decimal_separators,
)
from bayes_tasks.parsing.parsed_column import DECIMAL_KEY, ParsingRules
from bayes_tasks.parsing.read_settings import ReadSettings
from bayes_tasks.parsing.text import clean_strings

TAGGED_TYPE = pa.struct([("bayes_tasks_text", pa.string()), ("is_number", pa.bool_())])


def tag_numbers(strings: pa.Array, is_number: pa.Array | Literal[True]) -> pa.Array:
    """Return a tagged column of `strings`, of which those in `is_number` are typed numbers.

    These must be written without digit groups, and with a decimal point if they have a fraction.
    """
    flags = pa.repeat(True, len(strings)) if is_number is True else is_number.fill_null(False)
    return pa.StructArray.from_arrays([strings.cast(pa.string()), flags], fields=list(TAGGED_TYPE))


def remove_tags(column: pa.Array) -> pa.Array:
    """Return the strings of a tagged `column`, and any other column as it is."""
    return column.field(0) if column.type == TAGGED_TYPE else column


def resolve_tagged_columns(table: pa.Table, settings: ReadSettings) -> pa.Table:
    """Return `table` with each tagged column as strings whose decimal separator is fixed.

    Raises:
        InputError: A text value such as `1,234` is ambiguous, given the column's other text.
    """
    for index, field in enumerate(table.schema):
        if field.type == TAGGED_TYPE:
            rules = ParsingRules.from_settings(settings, field.name)
            rules = rules.with_table_metadata(table, field.name)
            strings, decimal = _resolve_column(to_single_array(table.column(index)), rules)
            metadata = (field.metadata or {}) | {DECIMAL_KEY: decimal}
            string_field = pa.field(field.name, pa.string(), metadata=metadata)
            table = table.set_column(index, string_field, strings)
    return table


def format_mixed_column(strings: pa.Array, is_number: pa.Array) -> tuple[pa.Array, str | None]:
    """Return `strings` and their decimal separator, for a caller that has no reading settings.

    The arguments are as in `tag_numbers`. If the text depends on a setting, the separator is None,
    and the typed numbers are written so that they do not: 2.125 as `2.1250`.
    """
    text_values = clean_strings(strings.filter(pc.invert(is_number)))
    if (detect_decimal_separators(text_values) < AMBIGUOUS_POINT).all():
        return _resolve_column(tag_numbers(strings, is_number), ParsingRules())
    padded = pc.replace_substring_regex(strings, r"\.\d{3}$", r"\00")
    return pc.if_else(is_number, padded, strings), None


def _resolve_column(column: pa.Array, rules: ParsingRules) -> tuple[pa.Array, str]:
    """Return the strings of the tagged `column`, and the decimal separator that they all use.

    Text is never changed. The typed numbers get a comma if the text has decimal commas, so that
    the column is consistent wherever it is copied to.
    """
    strings, is_number = column.flatten()
    text_values = clean_strings(strings.filter(pc.invert(is_number)))
    evidence = detect_decimal_separators(text_values)
    if not evidence.any():
        return strings, "."
    decimal = rules.decimal if rules.settled else choose_decimal_separator(evidence, rules.decimal)
    ambiguous_indices = np.flatnonzero(evidence >= AMBIGUOUS_POINT)
    if decimal is None and len(ambiguous_indices):
        raise rules.build_ambiguity_error(text_values[ambiguous_indices[0]].as_py())
    if decimal != ",":
        return strings, "."
    return pc.if_else(is_number, pc.replace_substring(strings, ".", ","), strings), ","
