"""Validation of the record tables and probability tables that are passed to a `Network`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from bayes_tasks.core.arrays import UNSEEN
from bayes_tasks.core.errors import InputError, format_items
from bayes_tasks.parsing.column_names import match_columns
from bayes_tasks.preprocessing.columns import CategoricalColumn
from bayes_tasks.preprocessing.schema import Schema
lazy from bayes_tasks.io.conversion import to_arrow

_MAX_CHECKED_ROWS = 1000
# In a string column, this many distinct numbers may just be new codes.
_MAX_NUMERIC_CODES = 2


def validate_input_table(schema: Schema, data: Any) -> pa.Table:
    """Return `data` as an Arrow table, or raise InputError if `schema` cannot encode it."""
    table = to_arrow(data)
    matches = match_columns(schema.input_columns, table.column_names)
    if not matches:
        raise InputError(
            f"None of the columns {format_items(table.column_names)} is a variable of the network. "
            f"Name them after its variables: {format_items(schema.order)}."
        )
    for schema_name, table_name in matches.items():
        column = schema.input_columns[schema_name]
        # Only a network that was not learned from data can lack its bin edges.
        is_learned = column.missing_rate is not None
        if isinstance(column, CategoricalColumn) and not is_learned and len(column.states) > 1:
            _reject_numbers_without_bins(column, table, table_name)
    return table


def _reject_numbers_without_bins(column: CategoricalColumn, table: pa.Table, name: str) -> None:
    """Raise InputError if `table[name]` holds numbers that `column` would all treat as unseen."""
    if any(str(value) in column.states for value in table[name][:_MAX_CHECKED_ROWS]):
        return
    if any(state.lstrip("-").replace(".", "", 1).isdigit() for state in column.states):
        return
    parsed = column.get_values(table.select([name])[:_MAX_CHECKED_ROWS], name)
    codes = column.match_states(parsed)
    is_unseen = codes == UNSEEN
    if (codes >= 0).any() or not is_unseen.any():
        return
    number_count = np.count_nonzero(~np.isnan(parsed.observed_numbers[is_unseen]))
    max_number_count = 0 if parsed.is_numeric else _MAX_NUMERIC_CODES
    if pa.types.is_temporal(parsed.values.type) or number_count > max_number_count:
        raise InputError(
            f"The column {name!r} holds numbers or dates, but the network has only the states "
            f"{format_items(column.states)} and no bin edges for them. Give it `cuts` in "
            "from_tables, or put states in the column."
        )


def align_probability_table(table: Any, template: pd.DataFrame) -> Any:
    """Return a labelled `table` as an array in the row and column order of `template`.

    A `table` without labels is returned unchanged.
    """
    if isinstance(table, Mapping | pd.Series):
        table = pd.DataFrame([dict(table)])
    if not isinstance(table, pd.DataFrame):
        return table
    for axis, (expected, actual) in enumerate(zip(template.axes, table.axes, strict=True)):
        is_parentless_axis = axis == 0 and expected.names == [None]
        if is_parentless_axis or isinstance(actual, pd.RangeIndex):
            continue
        if actual.nlevels > 1 and set(actual.names) == set(expected.names):
            actual = actual.reorder_levels(expected.names)
        if len(actual) != len(expected) or set(actual) != set(expected):
            raise InputError(
                f"its table is labelled {format_items(actual)}. Label it {format_items(expected)}."
            )
        table = table.take(actual.get_indexer(expected), axis=axis)
    return table.to_numpy()
