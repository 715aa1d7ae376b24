"""Consistency between the ledger and a database that posteriors are appended to.

The two cannot share a transaction. The database commits first, with a receipt that holds the whole
ledger entry. A run that dies in between leaves a claim, by which the next run finds the receipt.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from bayes_tasks.batch.prediction_log import describe_scored_rows
from bayes_tasks.core.stored_model import StoredModel
from bayes_tasks.io.sql.table_writer import AppendRequest, append_once, find_receipts
from bayes_tasks.store.ledger import EventKind, FileEntry, get_utc_now
from bayes_tasks.store.store import Store


class Receipt(StoredModel):
    """The ledger's event and file entry for one append, as stored in the output database."""

    time: str
    kind: EventKind
    version: str
    run: str | None
    entry: FileEntry


class PendingAppend(NamedTuple):
    """The rows at `table_path`, their ledger `entry`, and the schema of their query, if any."""

    table_path: Path
    entry: FileEntry
    source_schema: pa.Schema | None


def append_to_table(
    store: Store,
    appends: Sequence[PendingAppend],
    id_columns: Sequence[str],
    kind: EventKind,
    version: str,
    run_id: str | None,
) -> None:
    """Add the rows of `appends` to a database table, then record their entries.

    The output of each entry is the table's location, a slash and the name of the append.
    """
    time = get_utc_now().replace(microsecond=0)
    requests = []
    for table_path, entry, source_schema in appends:
        table_location, _, append_name = str(entry.output).rpartition("/")
        receipt = Receipt(
            time=time.isoformat(), kind=kind, version=version, run=run_id, entry=entry
        )
        requests.append(
            AppendRequest(
                append_name, table_path, receipt.model_dump_json(), id_columns, source_schema
            )
        )
    _record_receipts(store, table_location, append_once(table_location, requests, time))


def recover_receipts(store: Store, table_location: str) -> None:
    """Record the appends to `table_location` that a killed run committed but did not record."""
    with store.open_ledger() as ledger:
        claims = [claim.rpartition("/") for claim in sorted(ledger.list_claims())]
    if append_names := [name for location, _, name in claims if location == table_location]:
        receipts = find_receipts(table_location, append_names)
        _record_receipts(store, table_location, list(receipts.values()))


def _record_receipts(store: Store, table_location: str, documents: Sequence[str]) -> None:
    """Record the receipts in the JSON `documents`, except those that the ledger already has."""
    receipts = map(Receipt.model_validate_json, documents)
    get_event_key = attrgetter("time", "kind", "version", "run")
    with store.open_ledger(write=True) as ledger:
        for (time, kind, version, run_id), event_receipts in groupby(receipts, get_event_key):
            entries = [_relocate_entry(receipt.entry, table_location) for receipt in event_receipts]
            recorded_outputs = ledger.find_recorded_outputs(str(entry.output) for entry in entries)
            if new_entries := [entry for entry in entries if entry.output not in recorded_outputs]:
                reason = describe_scored_rows(new_entries)
                ledger.record_event(kind, version, reason, run_id, new_entries, time)


def _relocate_entry(entry: FileEntry, table_location: str) -> FileEntry:
    """Return `entry` with its output under `table_location`, in case the URL has changed."""
    append_name = str(entry.output).rpartition("/")[2]
    return replace(entry, output=f"{table_location}/{append_name}")
