"""A named pandas `RangeIndex`, which Parquet and Feather files hold as metadata, not a column."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bayes_tasks.parsing.column_names import match_columns


class RangeIndex(NamedTuple):
    """The `name` of an index, and its `values` for all rows of a file."""

    name: str
    values: range


def find_range_index(schema: pa.Schema, count_rows: Callable[[], int]) -> RangeIndex | None:
    """Return the named `RangeIndex` in the metadata of `schema`; None if there is none.

    As in pandas, it is ignored unless its length is the result of `count_rows`, since a subset of
    a table keeps the table's metadata. It is also ignored if a column has its name.
    """
    with suppress(KeyError, TypeError, ValueError):  # The metadata is absent or malformed.
        (entry,) = schema.pandas_metadata["index_columns"]
        if entry["kind"] == "range" and entry["name"] is not None:
            name = str(entry["name"])
            values = range(entry["start"], entry["stop"], entry["step"])
            if not match_columns([name], schema.names) and len(values) == count_rows():
                return RangeIndex(name, values)
    return None


def append_range_index[Rows: (pa.Table, pa.RecordBatch)](
    rows: Rows, index: RangeIndex | None, first_row: int
) -> Rows:
    """Return `rows`, which start at `first_row` of their file, with any `index` as a column."""
    if index is None:
        return rows
    row_indices = np.arange(first_row, first_row + rows.num_rows)
    values = index.values.start + index.values.step * row_indices
    return rows.append_column(index.name, pa.array(values))
