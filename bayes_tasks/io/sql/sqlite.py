"""The SQLite connection, through the standard library's driver.

ADBC's driver infers a column's type from its first rows, and keeps only seven digits of the
numbers in a column that also holds text, such as missing values that were imported as ''.
"""

import re
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import pyarrow as pa

from bayes_tasks.core.errors import InputError, format_items
from bayes_tasks.io.sql.connection import (
    format_column_list,
    format_create_statement,
    quote_identifier,
    quote_table_name,
    remove_schema_name,
)
from bayes_tasks.io.sql.placeholders import PlaceholderTable
from bayes_tasks.io.sql.urls import get_sqlite_path
from bayes_tasks.io.sql.value_checks import check_conversions
from bayes_tasks.io.typed_values import TAGGED_TYPE, tag_numbers

_BUSY_TIMEOUT_SECONDS = 60
_BATCH_VALUES = 500_000
_RESULT_TABLE = "bayes_tasks_result"
_PROBE_TABLE = "bayes_tasks_probe"
_TEXT_AFFINITY = re.compile("CHAR|CLOB|TEXT")
_TRANSIENT_ERROR_NAMES = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_IOERR", "SQLITE_FULL")
# From the narrowest type to the widest.
_ARROW_TYPES = {
    "INTEGER": pa.int64(),
    "REAL": pa.float64(),
    "TEXT": pa.string(),
    "BLOB": pa.binary(),
}
_MAX_EXACT_FLOAT_INTEGER = 2**53


@contextmanager
def open_sqlite(url: str, write: bool) -> Iterator[SqliteConnection]:
    """Connect to `url`, creating it if `write` is set, and translate errors within the block."""
    path = get_sqlite_path(url).absolute()
    if write:
        path.parent.mkdir(parents=True, exist_ok=True)
    elif not path.exists():
        raise InputError(f"{path} does not exist. Check the path, and that it is mounted.")
    try:
        # Never read-only, since a reader may have to roll back the journal of a killed writer.
        connection = sqlite3.connect(path, timeout=_BUSY_TIMEOUT_SECONDS, isolation_level=None)
        with closing(connection):
            yield SqliteConnection(connection)
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorname", "").startswith(_TRANSIENT_ERROR_NAMES):
            raise OSError(f"{url}: {error}") from None
        raise InputError(f"{url}: {error}. Check the file, the query and the table.") from None


class SqliteConnection:
    """The `Connection` protocol over a `sqlite3` connection."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def execute(self, statement: str, *parameters: str) -> list[Any]:
        named_parameters = {str(number): value for number, value in enumerate(parameters, 1)}
        return self._connection.execute(statement, named_parameters).fetchall()

    def stream_query(self, query: str) -> Iterator[pa.RecordBatch]:
        # Any value may have any type, so the whole result is materialised and scanned first. Only
        # a SELECT can follow AS, so the query cannot modify the database.
        self.execute(f"CREATE TEMP TABLE {_RESULT_TABLE} AS {query}")
        names = list(self.get_column_types(_RESULT_TABLE))
        _check_unique_names(names)
        sql_types = {name: self._find_common_type(name) for name in names}
        expressions = []
        fields = []
        for name, sql_type in sql_types.items():
            column = quote_identifier(name)
            expressions.append(f"CAST({column} AS {sql_type})" if sql_type else column)
            fields.append((name, _ARROW_TYPES[sql_type] if sql_type else TAGGED_TYPE))
        schema = pa.schema(fields)
        cursor = self._connection.execute(
            f"SELECT {', '.join(expressions)} FROM {_RESULT_TABLE} ORDER BY _rowid_"
        )
        yield pa.RecordBatch.from_pylist([], schema)
        while rows := cursor.fetchmany(_BATCH_VALUES // len(names)):
            columns = [
                _tag_mixed_values(values) if dtype == TAGGED_TYPE else values
                for dtype, values in zip(schema.types, zip(*rows, strict=True), strict=True)
            ]
            yield pa.record_batch(columns, schema)

    def get_column_types(self, table: str) -> dict[str, str]:
        query = "SELECT name, type FROM pragma_table_info($1)"
        return dict(self.execute(query, remove_schema_name(table)))

    def create_table(self, table: str, schema: pa.Schema) -> None:
        column_types = {field.name: _to_sqlite_type(field.type) for field in schema}
        self.execute(format_create_statement(table, column_types))

    def create_placeholder(self, placeholder: PlaceholderTable, query: str) -> None:
        self.execute("BEGIN")
        column_types = next(placeholder.iter_column_types(query))
        self.execute(format_create_statement(placeholder.name, column_types))

    def append_batches(
        self,
        table: str,
        schema: pa.Schema,
        batches: Iterable[pa.RecordBatch],
        id_columns: Collection[str],
    ) -> None:
        placeholders = ", ".join("?" * len(schema))
        statement = (
            f"INSERT INTO {quote_table_name(table)} ({format_column_list(schema.names)}) "
            f"VALUES ({placeholders})"
        )
        declared_types = self._get_converting_types(table)
        for batch in batches:
            columns = []
            for name, column in zip(schema.names, batch.columns, strict=True):
                value_type = _to_sqlite_type(column.type)
                declared_type = declared_types.get(name, value_type)
                if value_type == "REAL" and _TEXT_AFFINITY.search(declared_type):
                    value_type = "TEXT"  # SQLite's own conversion may keep only 15 digits.
                column = column.cast(_ARROW_TYPES[value_type])
                if declared_type != value_type:
                    conversions = self._find_conversions(column, declared_type)
                    check_conversions(name, conversions, name in id_columns)
                columns.append(column.to_pylist())
            self._connection.executemany(statement, zip(*columns, strict=True))

    def acquire_write_lock(self) -> None:
        self.execute("BEGIN IMMEDIATE")

    def commit(self) -> None:
        self.execute("COMMIT")

    def _get_converting_types(self, table: str) -> dict[str, str]:
        """Return the declared type of each column of `table` that converts some values."""
        declared_types = {
            name: sql_type.upper() for name, sql_type in self.get_column_types(table).items()
        }
        untyped = {"", "BLOB"}
        if "ANY" in declared_types.values():
            query = "SELECT 1 FROM pragma_table_list($1) WHERE strict"
            if self.execute(query, remove_schema_name(table)):
                untyped.add("ANY")
        return {name: dtype for name, dtype in declared_types.items() if dtype not in untyped}

    def _find_conversions(self, values: pa.Array, declared_type: str) -> list[Any]:
        """Return each of `values` that a column of `declared_type` converts, with the result."""
        self.execute(
            f"CREATE TEMP TABLE {_PROBE_TABLE} (original, stored {quote_identifier(declared_type)})"
        )
        rows = ((value, value) for value in values.unique().to_pylist())
        self._connection.executemany(f"INSERT INTO {_PROBE_TABLE} VALUES (?, ?)", rows)
        conversions = self.execute(
            f"SELECT * FROM {_PROBE_TABLE} WHERE typeof(original) <> typeof(stored)"
        )
        self.execute(f"DROP TABLE {_PROBE_TABLE}")
        return conversions

    def _find_common_type(self, name: str) -> str | None:
        """Return the type that holds every value of the result's column `name`.

        The result is None for numbers among text, and for integers that a float would round.
        """
        column = quote_identifier(name)
        query = f"SELECT DISTINCT upper(typeof({column})) FROM {_RESULT_TABLE}"
        present = {sql_type for (sql_type,) in self.execute(query)} - {"NULL"}
        widest_type = next((dtype for dtype in reversed(_ARROW_TYPES) if dtype in present), "TEXT")
        if len(present) <= 1 or widest_type == "BLOB":
            return widest_type
        large_integer_query = (
            f"SELECT 1 FROM {_RESULT_TABLE} WHERE typeof({column}) = 'integer' AND {column} "
            f"NOT BETWEEN -{_MAX_EXACT_FLOAT_INTEGER} AND {_MAX_EXACT_FLOAT_INTEGER} LIMIT 1"
        )
        return None if widest_type == "TEXT" or self.execute(large_integer_query) else "REAL"


def _tag_mixed_values(values: Sequence[float | str | None]) -> pa.Array:
    """Return a tagged column of `values`, in which a float keeps all its digits."""
    strings = pa.array([None if value is None else str(value) for value in values], pa.string())
    return tag_numbers(strings, pa.array([isinstance(value, int | float) for value in values]))


def _check_unique_names(names: list[str]) -> None:
    """Raise an `InputError` if `names` has a duplicate, which SQLite has renamed to `name:1`."""
    renamed = filter(None, (re.fullmatch(r"(.*):\d+", name) for name in names))
    if duplicates := [match[1] for match in renamed if match[1] in names]:
        raise InputError(
            f"The query has more than one column called {format_items(duplicates)}. Rename one "
            "with AS."
        )


def _to_sqlite_type(dtype: pa.DataType) -> str:
    if pa.types.is_integer(dtype) or pa.types.is_boolean(dtype):
        return "INTEGER"
    if pa.types.is_floating(dtype):
        return "REAL"
    return "BLOB" if dtype == pa.binary() else "TEXT"
