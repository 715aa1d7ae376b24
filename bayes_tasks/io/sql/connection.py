"""The interface that each database implements, and the quoting of SQL identifiers."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, Protocol

import pyarrow as pa

from bayes_tasks.io.sql.placeholders import PlaceholderTable

# The key of field metadata that holds the PostgreSQL type of a column that Arrow has as strings.
SQL_TYPE_KEY = b"bayes_tasks.sql_type"


class Connection(Protocol):
    """One transaction, which is rolled back unless it is committed.

    A `table` argument is an unquoted name, with or without a schema.
    """

    def execute(self, statement: str, *parameters: str) -> list[Any]:
        """Run `statement`, with `parameters` bound to `$1`, `$2` and so on, and return its rows."""

    def stream_query(self, query: str) -> Iterator[pa.RecordBatch]:
        """Yield the result of `query` in at least one batch, without modifying the database."""

    def get_column_types(self, table: str) -> dict[str, str]:
        """Return the SQL type of each column of `table`; empty if the table does not exist."""

    def create_table(self, table: str, schema: pa.Schema) -> None:
        """Create `table` with the columns of `schema`, in PostgreSQL of any `SQL_TYPE_KEY`."""

    def create_placeholder(self, placeholder: PlaceholderTable, query: str) -> None:
        """Create `placeholder` with column types under which `query` is valid, if there are any."""

    def append_batches(
        self,
        table: str,
        schema: pa.Schema,
        batches: Iterable[pa.RecordBatch],
        id_columns: Collection[str],
    ) -> None:
        """Insert `batches`, which have `schema`, into the columns of `table` with those names.

        Raises:
            ColumnTypeError: A column would change a value, by `check_conversions`.
        """

    def acquire_write_lock(self) -> None:
        """Wait for other runs that write to the database, and exclude them until the end."""

    def commit(self) -> None:
        """Commit the transaction."""


def quote_identifier(name: str) -> str:
    """Return `name` as a quoted SQL identifier."""
    return '"' + name.replace('"', '""') + '"'


def quote_table_name(table: str) -> str:
    """Quote `table` and its schema, which is the text before the first dot, if any."""
    return ".".join(map(quote_identifier, table.split(".", 1)))


def format_column_list(names: Iterable[str]) -> str:
    """Return `names` quoted and separated by commas."""
    return ", ".join(map(quote_identifier, names))


def format_create_statement(table: str, column_types: Mapping[str, str]) -> str:
    """Return the statement that creates `table` with the SQL type of each column."""
    columns = (f"{quote_identifier(name)} {sql_type}" for name, sql_type in column_types.items())
    return f"CREATE TABLE {quote_table_name(table)} ({', '.join(columns)})"


def remove_schema_name(table: str) -> str:
    """Return `table` without its schema."""
    return table.split(".", 1)[-1]
