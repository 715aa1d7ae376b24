"""Helpers for Arrow arrays, chiefly factorisation, which lets rules run once per distinct value."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bayes_tasks.core.arrays import as_read_only
from bayes_tasks.core.jit import kernel
from bayes_tasks.core.parallel import parallel_map

# One entry per row: an index into the distinct values, or -1 for a null.
DictionaryIndices = NDArray[np.signedinteger[Any]]

# Integers that span less than this range are factorised by subtraction instead of hashing.
_MAX_DENSE_RANGE = 1024
_MIN_PARALLEL_ROWS = 50_000


def map_columns[Item, Result](
    function: Callable[[Item], Result], columns: Sequence[Item], row_count: int
) -> list[Result]:
    """Apply `function` to each of `columns`, on threads if `row_count` justifies their overhead."""
    if row_count < _MIN_PARALLEL_ROWS:
        return [function(column) for column in columns]
    return parallel_map(function, columns)


def to_single_array(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return `column` as one contiguous array, with an extension type replaced by its storage."""
    if isinstance(column, pa.ChunkedArray):
        is_dictionary = pa.types.is_dictionary(column.type)
        if is_dictionary and any(chunk.dictionary.null_count for chunk in column.chunks):
            column = decode_dictionary(column)  # Arrow cannot unify dictionaries that hold a null.
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if isinstance(column, pa.ExtensionArray):
        return column.storage
    return column


def decode_dictionary(column: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Return the values of `column` without dictionary encoding."""
    if pa.types.is_dictionary(column.type):
        return column.cast(column.type.value_type)
    return column


def is_number_type(dtype: pa.DataType) -> bool:
    """Return whether `dtype` is an integer or floating-point type."""
    return bool(pa.types.is_integer(dtype) or pa.types.is_floating(dtype))


def is_string_type(dtype: pa.DataType) -> bool:
    """Return whether `dtype` is one of Arrow's three string types."""
    return dtype in (pa.string(), pa.large_string(), pa.string_view())


def factorize_array(array: pa.Array) -> tuple[pa.Array, DictionaryIndices]:
    """Return the distinct values of `array`, possibly with unused ones, and each row's index."""
    if pa.types.is_boolean(array.type):
        return pa.array([False, True]), _to_numpy_indices(array.cast(pa.int8()))
    if pa.types.is_integer(array.type) and array.null_count < len(array):
        minimum, maximum = (bound.as_py() for bound in pc.min_max(array).values())
        is_dense = maximum - minimum < min(_MAX_DENSE_RANGE, len(array))
        if is_dense and max(-minimum, maximum) < 2**31:
            offsets = pc.subtract(array.cast(pa.int32()), pa.scalar(minimum, pa.int32()))
            return pa.array(np.arange(minimum, maximum + 1), array.type), _to_numpy_indices(offsets)
    if not pa.types.is_dictionary(array.type):
        array = array.dictionary_encode()
    return array.dictionary, _to_numpy_indices(array.indices)


def expand_to_rows(
    per_value: NDArray[Any],
    indices: DictionaryIndices,
    null_value: float,
    out: NDArray[Any] | None = None,
) -> NDArray[Any]:
    """Return `per_value[indices]`, with `null_value` where the index is -1, in `out` if given."""
    lookup_table = np.empty(len(per_value) + 1, per_value.dtype)
    lookup_table[0] = null_value
    lookup_table[1:] = per_value
    per_row = np.empty(len(indices), lookup_table.dtype) if out is None else out
    _gather_values(lookup_table, indices, per_row)
    return per_row


def _to_numpy_indices(indices: pa.Array) -> DictionaryIndices:
    """Return `indices` as a read-only NumPy array with -1 for each null."""
    if indices.type not in (pa.int8(), pa.int32()):
        indices = indices.cast(pa.int32())
    if indices.null_count == len(indices):
        return as_read_only(np.full(len(indices), -1, np.int32))
    validity_buffer, data_buffer = indices.buffers()
    rows = slice(indices.offset, indices.offset + len(indices))
    result = np.frombuffer(data_buffer, str(indices.type), rows.stop)[rows]
    if indices.null_count:
        validity_bytes = np.frombuffer(validity_buffer, np.uint8)
        is_valid = np.unpackbits(validity_bytes, count=rows.stop, bitorder="little")
        # 0 where valid and -1, all bits set, where null: several times faster than `fill_null`.
        result = result | (is_valid[rows].view(np.int8) - np.int8(1))
    return as_read_only(result)


@kernel
def _gather_values(
    lookup_table: NDArray[Any], indices: DictionaryIndices, per_row: NDArray[Any]
) -> None:
    for row in range(indices.size):
        per_row[row] = lookup_table[np.uint64(indices[row] + 1)]
