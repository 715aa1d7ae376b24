"""Ledger transactions in SQLite."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from bayes_tasks.core.errors import InputError
from bayes_tasks.store.ledger import LedgerLostError
from bayes_tasks.store.location import LEDGER_FILE, StoreLocation
from bayes_tasks.store.migrations.ledger_tables import has_current_tables

_BUSY_TIMEOUT_SECONDS = 60
_CORRUPTION_ERRORS = ("SQLITE_NOTADB", "SQLITE_CORRUPT")


class SqliteConnection(sqlite3.Connection):
    """The ledger's `Connection` protocol in SQLite."""

    def list_tables(self) -> set[str]:
        query = "SELECT name FROM sqlite_master WHERE type = 'table'"
        return {name for (name,) in self.execute(query)}


@contextmanager
def open_sqlite_transaction(location: StoreLocation, write: bool) -> Iterator[SqliteConnection]:
    """Yield a transaction on the ledger file at `location`, and commit if the block succeeds."""
    try:
        with closing(_connect_to_ledger(location.root / LEDGER_FILE, write)) as connection:
            connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield connection
            connection.execute("COMMIT")
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorname in _CORRUPTION_ERRORS:
            raise LedgerLostError(location, f"is corrupt ({error})") from None
        if error.sqlite_errorname.startswith("SQLITE_READONLY"):
            raise InputError(
                f"{location.get_path(LEDGER_FILE)} cannot be written ({error}). Give this user "
                "write permission."
            ) from None
        raise


def connect_in_memory() -> SqliteConnection:
    """Return a connection to an empty database that is discarded when it is closed."""
    return _connect_to_database(":memory:")


def is_ledger_file_corrupt(location: StoreLocation) -> bool:
    """Return whether `location` has a ledger file that fails SQLite's integrity check."""
    try:
        with open_sqlite_transaction(location, write=False) as connection:
            return connection.execute("PRAGMA quick_check").fetchall() != [("ok",)]
    except LedgerLostError:
        return True


def _connect_to_ledger(path: Path, write: bool) -> SqliteConnection:
    """Connect to `path`. A reader of a missing or outdated ledger gets a copy in memory."""
    if not path.exists():
        if not write:
            return connect_in_memory()
        path.parent.mkdir(parents=True, exist_ok=True)
        # SQLite would make the file writable only by its owner, whatever the umask allows.
        path.touch()
    connection = _connect_to_database(path)
    try:
        if has_current_tables(connection) or write:
            return connection
        memory_copy = connect_in_memory()
        connection.backup(memory_copy)
    except sqlite3.Error:
        connection.close()
        raise
    connection.close()
    return memory_copy


def _connect_to_database(database: str | Path) -> SqliteConnection:
    return sqlite3.connect(
        database, timeout=_BUSY_TIMEOUT_SECONDS, isolation_level=None, factory=SqliteConnection
    )
