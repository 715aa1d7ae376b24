"""A fast path that encodes a few rows of a DataFrame one value at a time.

Arrow's overhead for a column, however short, equals the cost of about fifty scalar lookups. Only
values whose code cannot depend on the other rows take this path; a column with any other value
goes through `Schema.encode`.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayes_tasks.core.arrays import MISSING, UNSEEN
from bayes_tasks.data.dataset import Partition
from bayes_tasks.io.conversion import to_arrow
from bayes_tasks.io.limits import check_column_names
from bayes_tasks.parsing.column_names import match_columns
from bayes_tasks.preprocessing.columns import VariableColumn
from bayes_tasks.preprocessing.schema import Schema

MAX_ROW_ENCODER_ROWS = 16

# To return one value as an object, pandas converts all the categories of its column.
_MAX_CATEGORIES = 1000
_FLOAT32 = np.dtype(np.float32)
# The code of a missing indicator, by the code of its column. It is 0 for every state.
_INDICATOR_CODES: dict[int | None, int] = {UNSEEN: MISSING, MISSING: 1}


class _ScalarColumn(NamedTuple):
    """A column on the fast path, its position in the frame, and the indices of its variables."""

    column: VariableColumn
    position: int
    variable_index: int | None
    indicator_index: int | None


class RowEncoder:
    """An equivalent of `schema.encode` for small frames whose columns are `column_names`.

    Attributes:
        absent_columns: The feature columns that such frames lack.
    """

    def __init__(self, schema: Schema, column_names: Sequence[str]) -> None:
        check_column_names(column_names, "The data", "Rename one.")
        self.schema = schema
        self.column_names = column_names
        self.absent_columns = schema.find_absent_columns(column_names)

        positions = {name: position for position, name in enumerate(column_names)}
        indices: dict[str | None, int] = {name: index for index, name in enumerate(schema.order)}
        frame_names = match_columns(schema.input_columns, column_names)
        self._scalar_columns: list[_ScalarColumn] = []
        for name, frame_name in frame_names.items():
            column = schema.input_columns[name]
            if isinstance(column, VariableColumn) and column.supports_scalar_encoding:
                variable_indices = indices.get(name), indices.get(column.indicator)
                scalar_column = _ScalarColumn(column, positions[frame_name], *variable_indices)
                self._scalar_columns.append(scalar_column)

        # A derived feature may be given directly, under its variable name.
        read_names = {*frame_names.values(), *schema.order}
        if schema.weight_column:
            read_names.update(match_columns([schema.weight_column.name], column_names).values())
        read_positions = {positions[name] for name in read_names if name in positions}
        scalar_positions = {scalar_column.position for scalar_column in self._scalar_columns}
        self._arrow_positions = sorted(read_positions - scalar_positions)

    def encode(self, frame: pd.DataFrame) -> Partition:
        """Return the codes, numbers and weights of the rows of `frame`."""
        row_count = len(frame)
        dtypes = frame.dtypes.tolist()
        for position, dtype in enumerate(dtypes):
            if isinstance(dtype, pd.CategoricalDtype):
                if len(dtype.categories) > _MAX_CATEGORIES:
                    return self.schema.encode(to_arrow(frame))
                dtypes[position] = dtype.categories.dtype

        frame_columns = frame.to_numpy(object).T.tolist()
        numeric_columns = self.schema.numeric_columns
        arrow_positions = self._arrow_positions.copy()
        codes: dict[int, list[Any]] = {}
        numbers: dict[int, list[float]] = {}
        for column, position, variable_index, indicator_index in self._scalar_columns:
            values = _normalize_scalars(frame_columns[position], dtypes[position])
            column_codes = list(map(column.encode_scalar, values))
            if None in column_codes:
                arrow_positions.append(position)
                continue
            if variable_index is not None:
                codes[variable_index] = column_codes
                if variable_index in numeric_columns:
                    numbers[variable_index] = values
            if indicator_index is not None:
                codes[indicator_index] = [_INDICATOR_CODES.get(code, 0) for code in column_codes]

        if arrow_positions:
            partition = self.schema.encode(to_arrow(frame.iloc[:, arrow_positions]))
        else:
            partition = self._create_unobserved_partition(row_count)
        scalar_codes = np.array(list(codes.values()), np.int16)
        partition.codes[list(codes)] = scalar_codes.reshape(-1, row_count)
        scalar_numbers = np.array(list(numbers.values()), np.float64)
        numeric_values = dict(partition.numeric_values)
        numeric_values.update(zip(numbers, scalar_numbers, strict=True))
        return Partition(partition.codes, numeric_values, partition.weights)

    def _create_unobserved_partition(self, row_count: int) -> Partition:
        codes = np.full((len(self.schema.order), row_count), MISSING, np.int16)
        numeric_values = dict.fromkeys(self.schema.numeric_columns, np.full(row_count, np.nan))
        return Partition(codes, numeric_values)


def _normalize_scalars(values: list[Any], dtype: Any) -> list[Any]:
    """Return `values` with None where missing, and NotImplemented where `dtype` needs Arrow."""
    values = [
        None if value is pd.NA or (type(value) is float and value != value) else value
        for value in values
    ]
    if dtype is _FLOAT32:
        return [value if value is None else np.float32(value) for value in values]
    if dtype.kind in ("i", "u", "b") or (dtype.kind == "f" and getattr(dtype, "itemsize", 0) == 8):
        return values
    return [value if value is None or type(value) is str else NotImplemented for value in values]
