"""Opening a connection for a database URL, and reading the result of a query."""

from collections.abc import Iterator
from contextlib import AbstractContextManager

import pyarrow as pa

from bayes_tasks.io.sql.connection import Connection
from bayes_tasks.io.sql.placeholders import PlaceholderTable
from bayes_tasks.io.sql.postgresql import open_postgresql
from bayes_tasks.io.sql.sqlite import open_sqlite
from bayes_tasks.io.sql.urls import is_sqlite


def open_connection(url: str, write: bool = False) -> AbstractContextManager[Connection]:
    """Connect to `url`. With `write`, a SQLite file that does not exist is created.

    Transient errors are raised as `OSError`, and all others as `InputError`.
    """
    return open_sqlite(url, write) if is_sqlite(url) else open_postgresql(url)


def read_query(
    url: str, query: str, placeholder: PlaceholderTable | None = None
) -> Iterator[pa.RecordBatch]:
    """Yield the result of `query` in at least one batch, without modifying the database `url`.

    If the database lacks the table `placeholder`, the query sees an empty one.
    """
    with open_connection(url) as connection:
        if placeholder and not connection.get_column_types(placeholder.name):
            connection.create_placeholder(placeholder, query)
        yield from connection.stream_query(query)
