"""Restoration of a lost or corrupt ledger from the journal and the version directories."""

from collections.abc import Sequence

from bayes_tasks.core.errors import InputError, format_items
from bayes_tasks.store.journal import read_journal
from bayes_tasks.store.ledger import Ledger, get_utc_now
from bayes_tasks.store.ledger_connection import open_unchecked_ledger, select_complete_versions
from bayes_tasks.store.location import LEDGER_FILE, StoreLocation
from bayes_tasks.store.migrations.ledger_tables import migrate_tables
from bayes_tasks.store.sqlite import is_ledger_file_corrupt


def rebuild_ledger(location: StoreLocation) -> list[str]:
    """Add the missing events and versions to the ledger at `location`; return what was done."""
    version_names = select_complete_versions(location, location.list_version_directories())
    if not version_names and location.read_marker() is None:
        raise InputError(
            f"{location.uri} is not a store, so there is nothing to rebuild. Check the path."
        )
    messages = []
    # PostgreSQL is responsible for the integrity of its own files.
    if is_ledger_file_corrupt(location):
        backup_name = f"{LEDGER_FILE}.damaged-{get_utc_now():%Y%m%d-%H%M%S}"
        (location.root / LEDGER_FILE).rename(location.root / backup_name)
        messages.append(f"Kept the corrupt ledger as {backup_name}.")
    with open_unchecked_ledger(location, write=True) as ledger:
        migrate_tables(ledger, location, version_names)
        if event_count := _replay_journal(ledger, location):
            messages.append(f"Restored {event_count:,} events from the journal.")
        if added_names := _register_unknown_versions(ledger, version_names):
            messages.append(
                f"Registered {format_items(added_names)} from their directories. "
                "Their promotions are lost, and the files that they scored will be scored again."
            )
        if messages:
            ledger.record_event("rebuild", ledger.get_current_version(), " ".join(messages))
    location.write_marker()
    return messages or ["The ledger was complete; nothing was restored."]


def _replay_journal(ledger: Ledger, location: StoreLocation) -> int:
    """Insert the journal's events that `ledger` lacks, and return their count."""
    ledger.execute_sql("DELETE FROM inputs WHERE event NOT IN (SELECT id FROM events)")
    known_ids = {event.id for event in ledger.list_events()}
    records = [record for record in read_journal(location) if record.event.id not in known_ids]
    for event, entries in records:
        ledger.insert_event(event, entries)
    return len(records)


def _register_unknown_versions(ledger: Ledger, version_names: Sequence[str]) -> list[str]:
    """Record a training for each of `version_names` that `ledger` lacks, and return those names."""
    known_names = {*ledger.list_versions(), *ledger.list_claims()}
    unknown_names = [name for name in version_names if name not in known_names]
    for name in unknown_names:
        ledger.record_event("training", name, "Found by `rebuild`.")
    return unknown_names
