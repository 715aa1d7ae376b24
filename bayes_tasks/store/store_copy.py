"""Copying a store to a new location, such as a bucket with a ledger in PostgreSQL."""

from bayes_tasks.core.errors import InputError
from bayes_tasks.store.ledger_connection import open_unchecked_ledger
from bayes_tasks.store.location import PREDICTIONS_DIRECTORY
from bayes_tasks.store.migrations.ledger_tables import migrate_tables
from bayes_tasks.store.store import Store
from bayes_tasks.store.version_sync import upload_version


def copy_store(source: Store, target: Store) -> str:
    """Copy the versions, predictions and ledger of `source` to `target`, and return a summary.

    The ledger is copied last and in one transaction, so an interrupted copy can be repeated.
    """
    if not source.exists:
        raise InputError(f"{source.uri} is not a store. Check the path.")
    exists_error = InputError(f"{target.uri} is already a store. Copy to a new location.")
    if target.exists:
        raise exists_error
    with (
        source.acquire_lock("training"),
        source.acquire_lock("scoring"),
        target.acquire_lock("training"),
    ):
        with open_unchecked_ledger(target.location, write=False) as target_ledger:
            if target_ledger.connection.list_tables():
                raise exists_error
        version_count = _copy_versions(source, target)
        _copy_predictions(source, target)
        event_count = _copy_ledger(source, target)
    return f"Copied {version_count:,} versions and {event_count:,} events to {target.uri}."


def _copy_versions(source: Store, target: Store) -> int:
    """Copy each version in the format in which it is stored, and return their count."""
    # A version whose directory was deleted on purpose keeps only its events in the ledger.
    stored_names = source.location.list_version_directories()
    versions = [version for version in source.list_versions() if version.name in stored_names]
    for version in versions:
        version.verify_checksums()
        upload_version(target.location, version.directory)
    return len(versions)


def _copy_predictions(source: Store, target: Store) -> None:
    for file_name in source.location.list_directory(PREDICTIONS_DIRECTORY):
        relative_path = f"{PREDICTIONS_DIRECTORY}/{file_name}"
        if content := source.location.read_file(relative_path):
            target.location.write_file(relative_path, content)


def _copy_ledger(source: Store, target: Store) -> int:
    """Copy every table of the ledger, and return the number of events."""
    with (
        source.open_ledger() as source_ledger,
        open_unchecked_ledger(target.location, write=True) as target_ledger,
    ):
        migrate_tables(target_ledger, target.location, version_names=[])
        target_ledger.copy_from(source_ledger)
        return len(target_ledger.added_events)
