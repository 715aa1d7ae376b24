"""Concatenation of batches into one table, with numeric types inferred for text columns."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from bayes_tasks.parsing.arrow_arrays import decode_dictionary, is_string_type, map_columns
from bayes_tasks.parsing.column_names import match_columns
from bayes_tasks.parsing.money import MONEY_SCALE_KEY
from bayes_tasks.parsing.parsed_column import ParsedColumn, has_na_code
from bayes_tasks.parsing.read_settings import ReadSettings


def concatenate_and_infer_types(
    tables: Sequence[pa.Table], untyped_names: set[str], settings: ReadSettings
) -> pa.Table:
    """Concatenate `tables`, matching columns by name. A column is null where a table lacks it.

    Text is converted to numbers only in the columns `untyped_names`, and in columns whose type
    differs between tables.
    """
    names: list[str] = []
    # For each table, its own name for each column of the result.
    name_maps = []
    for table in tables:
        matches = match_columns(table.column_names, names)
        names += [name for name in table.column_names if name not in matches]
        name_maps.append({matches.get(name, name): name for name in table.column_names})
    sources = list(zip(tables, name_maps, strict=True))

    def concatenate_column(name: str) -> pa.ChunkedArray:
        batches = [(table, name_map[name]) for table, name_map in sources if name in name_map]
        arrays = _convert_to_common_type(batches, settings, is_untyped=name in untyped_names)
        remaining = iter(arrays)
        return pa.chunked_array(
            next(remaining) if name in name_map else pa.nulls(table.num_rows, arrays[0].type)
            for table, name_map in sources
        )

    row_count = sum(table.num_rows for table in tables)
    columns = map_columns(concatenate_column, names, row_count)
    money_metadata = {
        field.name: field.metadata
        for field in tables[0].schema
        if MONEY_SCALE_KEY in (field.metadata or {})
    }
    fields = [
        pa.field(name, column.type, metadata=money_metadata.get(name))
        for name, column in zip(names, columns, strict=True)
    ]
    return pa.Table.from_arrays(columns, schema=pa.schema(fields))


def _convert_to_common_type(
    batches: Sequence[tuple[pa.Table, str]], settings: ReadSettings, is_untyped: bool
) -> list[pa.Array]:
    """Return one array for each table and column name in `batches`, all of the same type."""
    dtypes = [decode_dictionary(table[name][:0]).type for table, name in batches]
    keeps_type = len(set(dtypes)) == 1 and not is_string_type(dtypes[0])
    has_sentinels = bool(settings.missing or settings.missing_in)
    if keeps_type and (pa.types.is_nested(dtypes[0]) or not has_sentinels):
        return [decode_dictionary(table[name]).combine_chunks() for table, name in batches]
    columns = [ParsedColumn.from_table(table, name, settings) for table, name in batches]
    if keeps_type:
        return [
            column.expand_array_to_rows(column.values, column.missing_mask) for column in columns
        ]
    may_be_numeric = is_untyped or not all(map(is_string_type, dtypes))
    if (
        may_be_numeric
        and all(map(_has_only_numbers, columns))
        and any(column.lossless_number_mask.any() for column in columns)
    ):
        dtype = pa.int64() if all(map(_has_only_integers, columns)) else pa.float64()
        return [_to_numeric_array(column, dtype) for column in columns]
    keeps_na = has_na_code(columns)
    return [
        column.expand_array_to_rows(
            column.raw_text, column.unambiguous_missing_mask if keeps_na else column.missing_mask
        )
        for column in columns
    ]


def _has_only_numbers(column: ParsedColumn) -> bool:
    if column.lossless_number_mask.all():
        return True
    others = column.select_values(~column.lossless_number_mask)
    return bool((others.numeric_missing_mask | np.isinf(others.numbers)).all())


def _has_only_integers(column: ParsedColumn) -> bool:
    numbers = column.observed_numbers
    is_exact_integer = (np.abs(numbers) < 2**53) & (numbers == np.floor(numbers))
    return bool((np.isnan(numbers) | is_exact_integer).all())


def _to_numeric_array(column: ParsedColumn, dtype: pa.DataType) -> pa.Array:
    numbers = column.expand_to_rows(column.observed_numbers, np.nan)
    return pa.array(numbers, from_pandas=True).cast(dtype)
