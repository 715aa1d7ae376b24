"""Exactly-once appending of Parquet files to a SQL table.

The transaction that inserts a file's rows also inserts a receipt into `RECEIPTS_TABLE`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from bayes_tasks.core.errors import InputError, format_items
from bayes_tasks.io.conversion import to_json_strings
from bayes_tasks.io.sql.connection import (
    Connection,
    format_column_list,
    quote_table_name,
    remove_schema_name,
)
from bayes_tasks.io.sql.queries import open_connection
from bayes_tasks.io.sql.urls import get_sqlite_path, is_sqlite, split_table_location
from bayes_tasks.io.sql.value_checks import ColumnTypeError
from bayes_tasks.parsing.column_names import match_columns

RECEIPTS_TABLE = "bayes_tasks_deliveries"
SCORED_AT_COLUMN = "scored_at"

_MAX_LISTED_COLUMNS = 20


@dataclass(frozen=True)
class AppendRequest:
    """A Parquet file to append once.

    Attributes:
        name: The idempotency key, unique within the target table.
        receipt: The text to store under `name`.
        id_columns: The columns that identify a record.
        source_schema: The schema of the query that the rows came from, if any. A new table gets
            its SQL types, so that the two can be joined.
    """

    name: str
    parquet_path: Path
    receipt: str
    id_columns: Sequence[str] = ()
    source_schema: pa.Schema | None = None


def append_once(location: str, requests: Sequence[AppendRequest], scored_at: datetime) -> list[str]:
    """Append the `requests` that have no receipt to the table `location`, in one transaction.

    New rows get the timestamp `scored_at`. Return the stored receipt of every request.
    """
    url, table = split_table_location(location)
    receipts_table = _get_receipts_table(table)
    quoted_receipts_table = quote_table_name(receipts_table)
    with open_connection(url, write=True) as connection:
        connection.acquire_write_lock()
        if not connection.get_column_types(receipts_table):
            connection.execute(
                f"CREATE TABLE {quoted_receipts_table} (target TEXT NOT NULL, name TEXT NOT NULL, "
                "receipt TEXT NOT NULL, PRIMARY KEY (target, name))"
            )
        receipts = _select_receipts(connection, table, [request.name for request in requests])
        for request in requests:
            if request.name not in receipts:
                _append_file(connection, location, request, scored_at)
                connection.execute(
                    f"INSERT INTO {quoted_receipts_table} VALUES ($1, $2, $3)",
                    remove_schema_name(table),
                    request.name,
                    request.receipt,
                )
        connection.commit()
    return [receipts.get(request.name, request.receipt) for request in requests]


def find_receipts(location: str, names: Sequence[str]) -> dict[str, str]:
    """Return the receipt of each of `names` that was appended to the table `location`."""
    url, table = split_table_location(location)
    if is_sqlite(url) and not get_sqlite_path(url).exists():
        return {}
    with open_connection(url) as connection:
        connection.acquire_write_lock()  # A killed run's commit may still be in progress.
        if not connection.get_column_types(_get_receipts_table(table)):
            return {}
        return _select_receipts(connection, table, names)


def has_table(location: str) -> bool:
    """Return whether the table `location` exists."""
    url, table = split_table_location(location)
    if is_sqlite(url) and not get_sqlite_path(url).exists():
        return False
    with open_connection(url) as connection:
        return bool(connection.get_column_types(table))


def check_table_access(location: str, column_names: Sequence[str]) -> None:
    """Raise InputError unless rows with `column_names` could be appended to the table `location`.

    The statements that test this insert no row, and their transaction is rolled back.
    """
    url, table = split_table_location(location)
    if is_sqlite(url) and not get_sqlite_path(url).exists():
        return
    with open_connection(url, write=True) as connection:
        connection.acquire_write_lock()
        if column_types := connection.get_column_types(table):
            schema = pa.schema((name, pa.null()) for name in column_names)
            column_names = _match_table_columns(schema, column_types, location).names
        for name, inserted_names in [(table, column_names), (_get_receipts_table(table), ["name"])]:
            if not connection.get_column_types(name):
                connection.create_table(name, pa.schema([("name", pa.string())]))
            elif inserted_names:
                connection.execute(
                    f"INSERT INTO {quote_table_name(name)} ({format_column_list(inserted_names)}) "
                    f"SELECT {', '.join(['NULL'] * len(inserted_names))} WHERE FALSE"
                )


def _select_receipts(connection: Connection, table: str, names: Sequence[str]) -> dict[str, str]:
    receipts_table = quote_table_name(_get_receipts_table(table))
    query = f"SELECT name, receipt FROM {receipts_table} WHERE target = $1 AND name = $2"
    target = remove_schema_name(table)
    return dict(row for name in names for row in connection.execute(query, target, name))


def _get_receipts_table(table: str) -> str:
    """Return the name of the receipts table in the schema of `table`."""
    return table.removesuffix(remove_schema_name(table)) + RECEIPTS_TABLE


def _append_file(
    connection: Connection, location: str, request: AppendRequest, scored_at: datetime
) -> None:
    """Insert the rows of `request`, creating the table `location` if necessary."""
    url, table = split_table_location(location)
    with pq.ParquetFile(request.parquet_path, pre_buffer=False) as file:
        if not file.metadata.num_rows:
            return  # An empty file's types are arbitrary, so they must not define the table.
        fields = [
            pa.field(field.name, _to_portable_type(field.type)) for field in file.schema_arrow
        ]
        timestamp_fields = []
        if not match_columns([SCORED_AT_COLUMN], file.schema_arrow.names):
            timestamp_fields = [pa.field(SCORED_AT_COLUMN, pa.timestamp("us", "UTC"))]
        if not connection.get_column_types(table):
            typed_fields = _copy_sql_types(fields, request.source_schema or pa.schema([]))
            connection.create_table(table, pa.schema(typed_fields + timestamp_fields))
        column_types = connection.get_column_types(table)
        if SCORED_AT_COLUMN in column_types:
            fields += timestamp_fields
        schema = _match_table_columns(pa.schema(fields), column_types, location)
        id_columns = set(match_columns(request.id_columns, schema.names).values())
        try:
            if not is_sqlite(url):
                _reject_nanoseconds(file)
            batches = _iter_batches(file, schema, scored_at)
            connection.append_batches(table, schema, batches, id_columns)
        except ColumnTypeError as error:
            raise InputError(
                f"{url}: the column {error.name!r} of {table!r} has the type "
                f"{column_types[error.name]}, which {error.problem}. No row was appended. Change "
                "that type, to double precision for probabilities or to text for codes, or name "
                "a new table in score.table."
            ) from None


def _copy_sql_types(fields: Sequence[pa.Field], source_schema: pa.Schema) -> list[pa.Field]:
    """Return `fields`, each with the SQL type that its column has in `source_schema`, if any."""
    typed_fields = {field.name: field for field in source_schema if field.metadata}
    source_names = match_columns([field.name for field in fields], typed_fields)
    return [
        field.with_metadata(typed_fields[source_names[field.name]].metadata)
        if field.name in source_names
        else field
        for field in fields
    ]


def _reject_nanoseconds(file: pq.ParquetFile) -> None:
    """Raise `InputError` if `file` has a time that PostgreSQL's microseconds would truncate."""
    for field in file.schema_arrow:
        if pa.types.is_timestamp(field.type) and field.type.unit == "ns":
            for batch in file.iter_batches(columns=[field.name]):
                if pc.max(pc.nanosecond(batch[0])).as_py():
                    raise InputError(
                        f"The column {field.name!r} has times with nanoseconds, which PostgreSQL "
                        "would truncate. Round them to microseconds, or make the column text."
                    )


def _match_table_columns(
    schema: pa.Schema, column_types: dict[str, str], location: str
) -> pa.Schema:
    """Return `schema` under the names in `column_types`, checking that the table has them all."""
    url, table = split_table_location(location)
    names = match_columns(schema.names, column_types)
    if absent_names := [name for name in schema.names if name not in names]:
        raise InputError(
            f"{url}: the table {table!r} lacks the columns "
            f"{format_items(absent_names, _MAX_LISTED_COLUMNS)}, and is never altered. Add them, "
            "or name a new table in score.table."
        )
    return pa.schema((names[field.name], field.type) for field in schema)


def _iter_batches(
    file: pq.ParquetFile, schema: pa.Schema, scored_at: datetime
) -> Iterator[pa.RecordBatch]:
    """Yield the rows of `file` cast to `schema`, with `scored_at` if that has an extra column."""
    for batch in file.iter_batches():
        columns = [
            to_json_strings(column) if pa.types.is_nested(column.type) else column
            for column in batch.columns
        ]
        if len(schema) > len(columns):
            columns.append(pa.repeat(scored_at, len(batch)))
        yield pa.record_batch(columns, schema.names).cast(schema)


def _to_portable_type(dtype: pa.DataType) -> pa.DataType:
    """Widen `dtype` to one of a few types that every database has and that rarely vary by file."""
    if pa.types.is_integer(dtype) and dtype != pa.uint64():
        return pa.int64()
    if pa.types.is_floating(dtype):
        return pa.float64()
    if pa.types.is_timestamp(dtype):
        return pa.timestamp(dtype.unit, dtype.tz and "UTC")
    return dtype if dtype in (pa.bool_(), pa.date32(), pa.binary()) else pa.string()
