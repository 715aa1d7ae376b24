"""Ledger transactions and store locks in PostgreSQL."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

from bayes_tasks.core.extras import import_optional_dependency
from bayes_tasks.io.sql.connection import quote_identifier
from bayes_tasks.io.sql.postgresql import build_connection_string, translate_driver_error

_LOCK_STATEMENT = "SELECT pg_advisory_xact_lock(hashtextextended(?, 0))"
_TRY_LOCK_STATEMENT = "SELECT pg_try_advisory_xact_lock(hashtextextended(?, 0))"
_LOCK_POLL_SECONDS = 0.25
# A lock is held, or waited for, as long as a run takes, so there are no timeouts. The keepalives
# free a lock two minutes after its holder has become unreachable.
_LOCK_SESSION_SETTINGS = {
    "statement_timeout": "0",
    "lock_timeout": "0",
    "transaction_timeout": "0",
    "idle_in_transaction_session_timeout": "0",
    "tcp_keepalives_idle": "60",
    "tcp_keepalives_interval": "10",
    "tcp_keepalives_count": "6",
}

# The connections through which this process holds store locks.
_lock_connections: list[PostgresqlTransaction] = []


class PostgresqlTransaction:
    """The ledger's `Connection` protocol over a psycopg connection.

    Attributes:
        schema_name: The schema that holds the ledger's tables.
    """

    def __init__(self, driver_connection: Any, schema_name: str) -> None:
        self._driver_connection = driver_connection
        self.schema_name = schema_name

    def execute(self, statement: str, parameters: Sequence[object] = (), /) -> Any:
        """Execute `statement`, whose placeholders are `?` as in SQLite, and return a cursor."""
        # An error message may quote any byte of a file, and PostgreSQL's text cannot hold NUL.
        parameters = [
            value.replace("\0", "\ufffd") if isinstance(value, str) else value
            for value in parameters
        ]
        cursor = self._driver_connection.execute(statement.replace("?", "%s"), parameters or None)
        return cursor if cursor.description else _EmptyCursor()

    def list_tables(self) -> set[str]:
        query = "SELECT tablename FROM pg_tables WHERE schemaname = ?"
        return {name for (name,) in self.execute(query, [self.schema_name])}


class _EmptyCursor:
    """The cursor of a statement without a result, for which psycopg's `fetchall` would raise."""

    def fetchall(self) -> list[Any]:
        return []


@contextmanager
def open_postgresql_transaction(
    url: str, schema_name: str, write: bool
) -> Iterator[PostgresqlTransaction]:
    """Yield a transaction on the schema `schema_name` at `url`, and commit if the block succeeds.

    As in SQLite, writers are serialized and a reader sees one snapshot.
    """
    isolation_level = "READ COMMITTED" if write else "REPEATABLE READ READ ONLY"
    with _begin_transaction(url, schema_name, isolation_level) as connection:
        if write:
            connection.execute(_LOCK_STATEMENT, [schema_name])
            schema_query = "SELECT 1 FROM pg_namespace WHERE nspname = ?"
            if not connection.execute(schema_query, [schema_name]).fetchall():
                connection.execute(f"CREATE SCHEMA {quote_identifier(schema_name)}")
        connection.execute(f"SET LOCAL search_path TO {quote_identifier(schema_name)}")
        yield connection
        if write:
            _verify_locks_are_held(url, schema_name)
        connection.execute("COMMIT")


@contextmanager
def acquire_advisory_lock(
    url: str, schema_name: str, lock_name: str, on_wait: Callable[[], None]
) -> Iterator[None]:
    """Hold the advisory lock `lock_name` in the block. Call `on_wait` first if it is taken.

    The lock belongs to an open transaction, so it also holds behind a connection pool. That
    transaction keeps no snapshot, which would block VACUUM and CREATE INDEX CONCURRENTLY.
    """
    with _begin_transaction(url, schema_name, "READ COMMITTED") as connection:
        for name, value in _LOCK_SESSION_SETTINGS.items():
            # Selecting from pg_settings skips the settings that an older server lacks.
            statement = "SELECT set_config(name, ?, true) FROM pg_settings WHERE name = ?"
            connection.execute(statement, [value, name])
        lock_key = f"{schema_name}/{lock_name}"
        if not _try_acquire_lock(connection, lock_key):
            on_wait()
            # A statement that blocked on the lock would keep its snapshot while it waits.
            while not _try_acquire_lock(connection, lock_key):
                time.sleep(_LOCK_POLL_SECONDS)
        _lock_connections.append(connection)
        try:
            yield
        finally:
            _lock_connections.remove(connection)


def _try_acquire_lock(connection: PostgresqlTransaction, lock_key: str) -> bool:
    """Take the advisory lock `lock_key` if it is free, and return whether it was."""
    [(is_acquired,)] = connection.execute(_TRY_LOCK_STATEMENT, [lock_key]).fetchall()
    # The portal of a statement with parameters keeps its snapshot until the next statement.
    connection.execute("SELECT 1")
    return bool(is_acquired)


def _verify_locks_are_held(url: str, schema_name: str) -> None:
    """Raise `ConnectionError` if a lock's connection is lost, since another run may hold it."""
    try:
        for connection in list(_lock_connections):
            if connection.schema_name == schema_name:
                connection.execute("SELECT 1")
    except import_optional_dependency("psycopg", "sql", url).Error:
        raise ConnectionError(
            f"{url}: this run has lost its connection, and with it the store's lock. Run it again."
        ) from None


@contextmanager
def _begin_transaction(
    url: str, schema_name: str, isolation_level: str
) -> Iterator[PostgresqlTransaction]:
    psycopg = import_optional_dependency("psycopg", "sql", f"The ledger in {url}")
    options = {"autocommit": True, "prepare_threshold": None, "client_encoding": "UTF8"}
    try:
        with closing(psycopg.connect(build_connection_string(url), **options)) as connection:
            connection.execute(f"BEGIN ISOLATION LEVEL {isolation_level}")
            yield PostgresqlTransaction(connection, schema_name)
    except psycopg.Error as error:
        raise translate_driver_error(url, error) from None
