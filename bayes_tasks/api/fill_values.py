"""Merging of imputed values into the input table, whose data types are preserved."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayes_tasks.api.date_fills import convert_date_fills
from bayes_tasks.core.arrays import Floats
from bayes_tasks.core.errors import InputError
from bayes_tasks.parsing.arrow_arrays import (
    decode_dictionary,
    is_number_type,
    is_string_type,
    to_single_array,
)
from bayes_tasks.parsing.column_names import match_columns
from bayes_tasks.parsing.parsed_column import ORIGIN_KEY, TICKS_PER_SECOND
from bayes_tasks.preprocessing.columns import NumericColumn, VariableColumn


class ColumnFills(NamedTuple):
    """The imputed values of one column.

    Attributes:
        column: The column's entry in the schema.
        values: One value per row; null where the input value is kept.
        confidence: The probability of each value or, for a Gaussian column, its standard
            deviation; NaN where `values` is null. None omits the confidence column.
    """

    column: VariableColumn
    values: pa.Array
    confidence: Floats | None


def merge_fills(table: pa.Table, column_fills: Sequence[ColumnFills]) -> pa.Table:
    """Return `table` with `column_fills` applied, followed by their confidence columns.

    A column that `table` lacks is appended.
    """
    input_names = match_columns([fills.column.name for fills in column_fills], table.column_names)
    arrays = dict(zip(table.column_names, table.columns, strict=True))
    confidence_arrays = {}
    for column, values, confidence in column_fills:
        name = input_names.get(column.name, column.name)
        if name in arrays:
            original = _get_input_values(column, table, name)
            if isinstance(column, NumericColumn) and column.is_date:
                values = convert_date_fills(column, original, values)
            arrays[name] = _coalesce_fills(original, values)
        else:
            arrays[name] = values
        if confidence is not None:
            suffix = "sd" if column.data_type == "gaussian" else "probability"
            confidence_arrays[f"{name}_fill_{suffix}"] = pa.array(confidence, from_pandas=True)
    if conflicts := arrays.keys() & confidence_arrays.keys():
        raise InputError(
            f"The column {min(conflicts)!r} has the name of a confidence column that imputation "
            "adds. Rename or drop it."
        )
    return pa.table(arrays | confidence_arrays)


def _get_input_values(column: VariableColumn, table: pa.Table, name: str) -> pa.Array:
    """Return `table[name]`. Numbers that a file holds as text are parsed, if all of them can be."""
    values = to_single_array(table[name])
    value_type = pa.type_for_alias(column.value_type)
    is_from_file = ORIGIN_KEY in (table.schema.metadata or {})
    has_unparsed_values = isinstance(column, NumericColumn) and column.unparsed_count > 0
    if not is_from_file or not is_number_type(value_type) or has_unparsed_values:
        return values
    if not is_string_type(decode_dictionary(values[:0]).type):
        return values
    parsed = column.get_values(table, name)
    with suppress(pa.ArrowInvalid):
        if (parsed.numeric_missing_mask | ~np.isnan(parsed.observed_numbers)).all():
            numbers = parsed.expand_to_rows(parsed.observed_numbers, np.nan)
            return pa.array(numbers, from_pandas=True).cast(value_type)
    return values


def _coalesce_fills(original: pa.Array, fills: pa.Array) -> pa.Array:
    """Return `fills` where it is not null and `original` elsewhere, in the type of `original`."""
    if fills.null_count == len(fills):
        return original
    if pa.types.is_null(decode_dictionary(original[:0]).type):
        return fills
    if pa.types.is_dictionary(original.type):
        return _coalesce_dictionary_fills(original, fills)
    if pa.types.is_duration(original.type):
        ticks = pc.multiply(fills.cast(pa.float64()), TICKS_PER_SECOND[original.type.unit])
        fills = pc.round(ticks).cast(pa.int64(), safe=False)
    elif pa.types.is_floating(fills.type) and pa.types.is_integer(original.type):
        fills = pc.round(fills)
    elif pa.types.is_floating(fills.type) and pa.types.is_decimal(original.type):
        fills = pc.round(fills, original.type.scale)
    try:
        return pc.coalesce(fills.cast(original.type), original)
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:
        # For example, the state "many" in an integer column, or any string in an all-NaN column.
        return pc.coalesce(fills.cast(pa.string()), original.cast(pa.string()))


def _coalesce_dictionary_fills(original: pa.DictionaryArray, fills: pa.Array) -> pa.Array:
    """Apply `fills` to `original`, appending any new values to its dictionary."""
    merged = _coalesce_fills(decode_dictionary(original), fills)
    all_values = pa.concat_arrays([original.dictionary.cast(merged.type), merged])
    dictionary = all_values.unique().drop_null()
    indices = pc.index_in(merged, dictionary)
    if len(dictionary) == len(original.dictionary):
        indices = indices.cast(original.type.index_type)
    return pa.DictionaryArray.from_arrays(indices, dictionary, ordered=original.type.ordered)
