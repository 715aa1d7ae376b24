"""Opening a ledger transaction in SQLite or PostgreSQL, and detection of a lost ledger."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress

from bayes_tasks.core.errors import format_items
from bayes_tasks.prediction.format_version import FORMAT_VERSION
from bayes_tasks.store.checksums import CHECKSUMS_FILE
from bayes_tasks.store.journal import JournalRecord, append_to_journal
from bayes_tasks.store.ledger import Connection, Ledger, LedgerLostError
from bayes_tasks.store.location import LEDGER_FILE, MODELS_DIRECTORY, StoreLocation, StoreMarker
from bayes_tasks.store.migrations.ledger_tables import migrate_ledger
from bayes_tasks.store.sqlite import connect_in_memory, open_sqlite_transaction
lazy from bayes_tasks.store.postgresql import open_postgresql_transaction


@contextmanager
def open_ledger(location: StoreLocation, write: bool) -> Iterator[Ledger]:
    """Yield one transaction on the migrated ledger at `location`.

    Without `write` nothing changes on disk, even if the ledger is outdated or does not exist.

    Raises:
        LedgerLostError: The store has content that the ledger does not account for.
    """
    # Listed before the ledger is read, because a version is claimed there before it is stored.
    version_names = location.list_version_directories()
    marker = location.read_marker()

    def has_content() -> bool:
        return bool(marker or select_complete_versions(location, version_names))

    uses_sqlite = not location.resolve_marker(marker).ledger
    if uses_sqlite and not location.has_file(LEDGER_FILE) and has_content():
        raise LedgerLostError(location, "is missing")
    with _open_transaction(location, marker, write) as ledger:
        if not ledger.connection.list_tables() and has_content():
            raise LedgerLostError(location, "is empty")
        migrate_ledger(ledger, location, version_names)
        known_names = {*ledger.list_versions(), *ledger.list_claims()}
        unknown_names = [name for name in version_names if name not in known_names]
        if lost_names := select_complete_versions(location, unknown_names):
            raise LedgerLostError(location, f"has no record of {format_items(lost_names)}")
        yield ledger


def open_unchecked_ledger(location: StoreLocation, write: bool) -> AbstractContextManager[Ledger]:
    """Return a transaction on the ledger at `location`, without any check or migration."""
    return _open_transaction(location, location.read_marker(), write)


def select_complete_versions(location: StoreLocation, version_names: Iterable[str]) -> list[str]:
    """Return those of `version_names` that have their checksums, which are written last."""
    return [
        name
        for name in version_names
        if location.has_file(f"{MODELS_DIRECTORY}/{name}/{CHECKSUMS_FILE}")
    ]


@contextmanager
def _open_transaction(
    location: StoreLocation, stored_marker: StoreMarker | None, write: bool
) -> Iterator[Ledger]:
    """Yield a transaction. After a commit with `write`, update the marker and the journal."""
    with _open_connection(location, stored_marker, write) as connection:
        ledger = Ledger(connection, location.uri)
        yield ledger
        if not write:
            return
        records = [
            JournalRecord(event, ledger.list_entries(event)) for event in ledger.added_events
        ]
    if stored_marker is None or stored_marker.format < FORMAT_VERSION:
        location.write_marker()
    if records:
        # The transaction has committed, so a failure of its backup must not fail the run.
        with suppress(OSError):
            append_to_journal(location, records)


@contextmanager
def _open_connection(
    location: StoreLocation, stored_marker: StoreMarker | None, write: bool
) -> Iterator[Connection]:
    marker = location.resolve_marker(stored_marker)
    if not marker.ledger:
        with open_sqlite_transaction(location, write) as sqlite_connection:
            yield sqlite_connection
        return
    with open_postgresql_transaction(marker.ledger, str(marker.tables), write) as connection:
        if write or connection.list_tables():
            yield connection
        else:
            # A read-only transaction cannot create the tables.
            with closing(connect_in_memory()) as empty_connection:
                yield empty_connection
