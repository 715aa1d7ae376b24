"""Read the time of each row, by which drift is measured against comparable training rows."""

import numpy as np
import pyarrow as pa

from bayes_tasks.core.arrays import Floats
from bayes_tasks.parsing.column_names import match_columns
from bayes_tasks.preprocessing.columns import DateColumn
from bayes_tasks.preprocessing.feature_extraction.feature_reader import DerivedFeatureReader
from bayes_tasks.preprocessing.schema import Schema

# A date column with more missing values than this does not date the rows.
_MAX_MISSING_RATE = 0.05


def select_time_column(schema: Schema) -> DateColumn | None:
    """Return the column `data.time` of `schema`, or else its most complete date column, or None.

    The result has a `date_format` unless its times are plain numbers.
    """
    for column in schema.columns:
        if column.role == "time":
            if isinstance(column, DateColumn):
                return column
            return DateColumn(name=column.name, role="time", rules=column.rules)
    date_columns = [
        column
        for column in schema.columns
        if isinstance(column, DateColumn)
        and column.date_format
        and (column.missing_rate or 0) <= _MAX_MISSING_RATE
    ]
    return min(
        date_columns, key=lambda column: (column.missing_rate or 0, column.name), default=None
    )


def read_row_times(schema: Schema, table: pa.Table) -> Floats | None:
    """Return each row's local days since 1970, or its plain number; NaN if it has no time.

    The result is None if `schema` has no time column.
    """
    column = select_time_column(schema)
    if column is None:
        return None
    reader = DerivedFeatureReader(table, match_columns([column.name], table.column_names))
    times = reader.get_times(column)
    return np.where(np.isfinite(times), times, np.nan)
