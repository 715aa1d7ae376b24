"""Conversion of the Arrow types in which ADBC returns PostgreSQL's values."""

import logging
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from bayes_tasks.core.errors import InputError
from bayes_tasks.io.conversion import format_uuids
from bayes_tasks.io.sql.connection import SQL_TYPE_KEY
from bayes_tasks.io.typed_values import tag_numbers
from bayes_tasks.parsing.money import MONEY_SCALE_KEY

# The types that are read as strings, but that PostgreSQL would not find equal to those as `text`.
_NON_TEXT_STRING_TYPES = ("uuid", "numeric", "bpchar")

_DRIVER_TYPE_KEY = b"POSTGRESQL:type"
# PostgreSQL stores `infinity` and `-infinity` as the extreme integers, which the driver shifts to
# Arrow's epoch with an overflow. Both land before the first finite date, 24 November 4714 BC.
_MIN_FINITE_DAYS = -2_440_588
_MICROSECONDS_PER_DAY = 86_400_000_000

_logger = logging.getLogger(__name__)


@dataclass
class ResultConverter:
    """A converter for the batches of one query's result.

    Attributes:
        money_scale: The number of fractional digits of `money` in the session's locale.
        infinite_columns: The columns in which an infinite date has been found so far.
    """

    money_scale: int
    infinite_columns: set[str] = field(default_factory=set)

    def convert_batch(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Return `batch` without extension types. Reject intervals and the types of extensions."""
        fields = []
        columns = []
        for result_field, column in zip(batch.schema, batch.columns, strict=True):
            sql_type = _get_sql_type(result_field)
            column = self._convert_array(column, result_field, result_field.name)
            if sql_type == "numeric":
                column = tag_numbers(column, True)
            metadata = None
            if sql_type == "money":
                metadata = {MONEY_SCALE_KEY: str(self.money_scale)}
            elif sql_type in _NON_TEXT_STRING_TYPES:
                metadata = {SQL_TYPE_KEY: sql_type}
            fields.append(pa.field(result_field.name, column.type, metadata=metadata))
            columns.append(column)
        return pa.record_batch(columns, schema=pa.schema(fields))

    def _convert_array(self, array: pa.Array, array_field: pa.Field, name: str) -> pa.Array:
        """Convert `array`, which is the column `name` or is nested in it."""
        dtype = array.type
        if pa.types.is_list(dtype):
            values = self._convert_array(array.values, dtype.value_field, name)
            return pa.ListArray.from_arrays(array.offsets, values, mask=array.is_null())
        if pa.types.is_struct(dtype):
            children = [
                self._convert_array(array.field(child.name), child, name) for child in dtype
            ]
            return pa.StructArray.from_arrays(children, dtype.names, mask=array.is_null())
        if pa.types.is_date(dtype) or pa.types.is_timestamp(dtype):
            return self._replace_infinities(array, name)
        sql_type = _get_sql_type(array_field)
        if sql_type == "money":
            return pc.divide(array.cast(pa.float64(), safe=False), 10.0**self.money_scale)
        if dtype == pa.uuid():
            return format_uuids(array)
        if isinstance(array, pa.ExtensionArray):
            array = array.storage.cast(pa.string()) if sql_type == "citext" else array.storage
        # The driver returns a type that it does not know as bytes.
        if pa.types.is_interval(dtype) or (array.type == pa.binary() and sql_type != "bytea"):
            raise InputError(
                f"The query's column {name!r} has the type {sql_type}, which is not supported. "
                "Cast it to text or a number, or remove it from the query."
            )
        return array

    def _replace_infinities(self, times: pa.Array, name: str) -> pa.Array:
        """Return the dates or timestamps `times` with null for infinity, which Arrow lacks."""
        if pa.types.is_date(times.type):
            is_infinite = pc.less(times.view(pa.int32()), _MIN_FINITE_DAYS)
        else:
            is_infinite = pc.less(times.view(pa.int64()), _MIN_FINITE_DAYS * _MICROSECONDS_PER_DAY)
        if not is_infinite.true_count:
            return times
        if name not in self.infinite_columns:
            self.infinite_columns.add(name)
            _logger.warning("The query's column %r has infinite dates, read as missing.", name)
        return pc.if_else(is_infinite, None, times)


def _get_sql_type(result_field: pa.Field) -> str:
    return str((result_field.metadata or {}).get(_DRIVER_TYPE_KEY, b"unknown").decode())
