"""The ledger's tables. A new ledger is created by the steps that migrate an old one.

Format 3 has the same tables as format 2.
"""

import uuid
from collections.abc import Sequence
from contextlib import suppress

from bayes_tasks.core.errors import InputError
from bayes_tasks.store.ledger import Connection, Ledger
from bayes_tasks.store.location import MODELS_DIRECTORY, StoreLocation
from bayes_tasks.store.versions import Version

_FORMAT_1_STATEMENTS = (
    """CREATE TABLE events (
        id INTEGER PRIMARY KEY, time TEXT NOT NULL, kind TEXT NOT NULL,
        version TEXT, run TEXT, why TEXT NOT NULL
    )""",
    """CREATE TABLE inputs (
        event INTEGER NOT NULL REFERENCES events, path TEXT NOT NULL, digest TEXT NOT NULL,
        rows BIGINT NOT NULL, output TEXT
    )""",
    "CREATE INDEX inputs_by_event ON inputs (event)",
)
_FORMAT_2_STATEMENTS = (
    "ALTER TABLE inputs ADD COLUMN size BIGINT",
    "ALTER TABLE inputs ADD COLUMN home TEXT",
    "ALTER TABLE inputs ADD COLUMN predictions TEXT",
    "ALTER TABLE inputs ADD COLUMN summary TEXT",
    "ALTER TABLE inputs ADD COLUMN place INTEGER",
    "CREATE INDEX events_by_kind ON events (kind, id)",
    "CREATE TABLE claims (name TEXT PRIMARY KEY)",
    "CREATE TABLE store (identity TEXT NOT NULL)",
    "CREATE TABLE runs (id INTEGER PRIMARY KEY, flow TEXT NOT NULL, summary TEXT NOT NULL)",
    """CREATE TABLE outcomes (
        day TEXT NOT NULL, version TEXT NOT NULL, figures TEXT NOT NULL, PRIMARY KEY (day, version)
    )""",
)


def has_current_tables(connection: Connection) -> bool:
    """Return whether the ledger behind `connection` needs no migration."""
    return "store" in connection.list_tables()


def migrate_ledger(ledger: Ledger, location: StoreLocation, version_names: Sequence[str]) -> None:
    """Create or migrate the tables of `ledger`, and account for unregistered versions.

    Args:
        version_names: The version directories at `location`, oldest first.
    """
    if has_current_tables(ledger.connection):
        return
    migrate_tables(ledger, location, version_names)
    if registered_names := ledger.list_versions():
        # Format 1 has no claims, so the directory of a killed run would look like a lost entry.
        ledger.add_claims(set(version_names) - set(registered_names))


def migrate_tables(ledger: Ledger, location: StoreLocation, version_names: Sequence[str]) -> None:
    """Create the tables of `ledger`, or migrate them if they have an earlier format."""
    if has_current_tables(ledger.connection):
        return
    if not ledger.connection.list_tables():
        for statement in _FORMAT_1_STATEMENTS:
            ledger.execute_sql(statement)
    for statement in _FORMAT_2_STATEMENTS:
        ledger.execute_sql(statement)
    ledger.execute_sql("INSERT INTO store VALUES (?)", uuid.uuid4().hex)
    if events := ledger.list_events():
        # `rowid` is specific to SQLite, the only database that ever held format 1.
        original_uri = _read_original_uri(location, version_names)
        ledger.execute_sql("UPDATE inputs SET place = rowid, home = ?", original_uri)
        # Format 1 has no journal, so its events are written to it with this transaction.
        ledger.added_events.extend(events)


def _read_original_uri(location: StoreLocation, version_names: Sequence[str]) -> str | None:
    """Return the store's URI when its newest version was trained; None if that is unknown."""
    if version_names:
        with suppress(InputError):
            newest_version = Version(location.root / MODELS_DIRECTORY / version_names[-1])
            return newest_version.config.get("store")
    return None
