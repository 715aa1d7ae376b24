"""Conversion of DataFrames to Arrow tables, and of Arrow types that other code cannot process."""

import json
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
lazy import pandas as pd

from bayes_tasks.core.errors import InputError
from bayes_tasks.io.limits import check_column_names
from bayes_tasks.io.typed_values import format_mixed_column
from bayes_tasks.parsing.arrow_arrays import to_single_array
from bayes_tasks.parsing.parsed_column import DECIMAL_KEY
from bayes_tasks.parsing.text import to_string_array

_FRACTION_TYPES = (float, np.floating, Decimal)
_UUID_BYTES = 16
_UUID_HYPHEN_OFFSETS = [8, 12, 16, 20]


def to_arrow(data: Any) -> pa.Table:
    """Convert `data`, a DataFrame, an Arrow table or a mapping of columns, to an Arrow table.

    A DataFrame's index is dropped, and UUIDs become strings.
    """
    if isinstance(data, pa.Table):
        table = data
    elif hasattr(data, "iloc") and hasattr(data, "columns"):
        table = _convert_frame(data)
    else:
        try:
            table = cast_view_types(pa.table(data))
        except (TypeError, ValueError) as error:
            raise InputError(
                f"The data is a {type(data).__name__} that cannot be converted to a table "
                f"({error}). Pass a DataFrame or an Arrow table; `read_table` reads one from a "
                "file."
            ) from None
    check_column_names(table.column_names, "The data", "Rename one.")
    return format_uuid_columns(table)


def format_uuid_columns(table: pa.Table) -> pa.Table:
    """Return `table` with each UUID column as the hyphenated strings that a CSV file would hold."""
    for index, dtype in enumerate(table.schema.types):
        if isinstance(dtype, pa.UuidType):
            strings = format_uuids(to_single_array(table.column(index)))
            table = table.set_column(index, table.field(index).name, strings)
    return table


def cast_view_types(table: pa.Table) -> pa.Table:
    """Return `table` without the view types that Polars exports, which many kernels lack."""
    fields = [field.with_type(_replace_view_type(field.type)) for field in table.schema]
    return table.cast(pa.schema(fields))


def to_json_strings(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return each value of the nested `column` as JSON text. Nulls stay null."""
    return to_string_array(
        None if value is None else json.dumps(value, default=str) for value in column.to_pylist()
    )


def format_uuids(uuids: pa.Array) -> pa.Array:
    data = b""
    if len(uuids):
        data = bytes(uuids.buffers()[1][_UUID_BYTES * uuids.offset :][: _UUID_BYTES * len(uuids)])
    hex_digits = np.frombuffer(data.hex().encode(), np.uint8).reshape(-1, 2 * _UUID_BYTES)
    strings = np.insert(hex_digits, _UUID_HYPHEN_OFFSETS, ord("-"), axis=1).view("S36").ravel()
    return pa.array(strings, pa.binary(), np.asarray(uuids.is_null())).cast(pa.string())


def _replace_view_type(dtype: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(dtype):
        return pa.dictionary(pa.int32(), _replace_view_type(dtype.value_type), dtype.ordered)
    replacements = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
    return replacements.get(dtype, dtype)


def _convert_frame(frame: Any) -> pa.Table:
    """Convert a pandas `frame`. Its numbers keep their values in a column that also holds text."""
    arrays = []
    fields = []
    for name, series in frame.items():
        array = _convert_series(series)
        decimal = None
        if series.dtype == object and array.type == pa.string() and _has_fractions(series):
            is_number = pa.array([isinstance(value, _FRACTION_TYPES) for value in series])
            array, decimal = format_mixed_column(to_single_array(array), is_number)
        metadata = {DECIMAL_KEY: decimal} if decimal else None
        arrays.append(array)
        fields.append(pa.field(str(name), array.type, metadata=metadata))
    return pa.Table.from_arrays(arrays, schema=pa.schema(fields))


def _has_fractions(series: Any) -> bool:
    """Return whether the object `series` holds a float or a decimal other than NaN."""
    values = series.to_numpy()
    if pd.api.types.infer_dtype(values, skipna=True) == "string":
        return False
    return any(isinstance(value, _FRACTION_TYPES) for value in values[pd.notna(values)])


def _convert_series(series: Any) -> pa.Array | pa.ChunkedArray:
    """Convert a pandas `series`, sharing the buffer of a categorical's codes."""
    if series.dtype.name != "category":
        return _convert_values(series)
    codes = np.ascontiguousarray(series.array.codes)
    validity = None
    if codes.min(initial=0) < 0:
        validity = pa.py_buffer(np.packbits(codes >= 0, bitorder="little"))
    index_type = pa.from_numpy_dtype(codes.dtype)
    indices = pa.Array.from_buffers(index_type, len(codes), [validity, pa.py_buffer(codes)])
    categories = _convert_values(series.dtype.categories)
    if isinstance(categories, pa.ChunkedArray):
        categories = categories.combine_chunks()
    return pa.DictionaryArray.from_arrays(indices, categories, safe=False)


def _convert_values(values: Any) -> pa.Array | pa.ChunkedArray:
    """Convert a pandas Series or Index. Intervals, periods and mixed types become strings."""
    try:
        if not values.dtype.name.startswith(("interval", "period")):
            return pa.array(values, from_pandas=True)
    except pa.ArrowException, TypeError, OverflowError:
        pass  # A mix of numbers and strings is parsed later, as the text of a CSV file is.
    return pa.array(np.asarray(values.astype(str), object), pa.string(), np.asarray(values.isna()))
