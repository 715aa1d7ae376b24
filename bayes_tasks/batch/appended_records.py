"""Detection of the records of an input that an earlier input has delivered to a database table.

Rows in a table are never replaced, so only the other records are appended. Each append saves a
hash of every record of its input, against which later inputs are compared.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bayes_tasks.batch.prediction_log import BatchSummary
from bayes_tasks.core.arrays import Hashes, Mask
from bayes_tasks.core.errors import InputError
from bayes_tasks.ingestion.data_settings import DataSettings
from bayes_tasks.ingestion.splits import compute_splitmix64, is_in_sorted
from bayes_tasks.io.input_files import InputFile
from bayes_tasks.io.readers import read_batches
from bayes_tasks.io.source_file import SourceFile, parse_hive_partitions
from bayes_tasks.io.sql.connection import remove_schema_name
from bayes_tasks.io.sql.placeholders import mentions_name
from bayes_tasks.io.sql.table_writer import find_receipts
from bayes_tasks.io.sql.urls import is_database, split_table_location
from bayes_tasks.io.writers import TableWriter
from bayes_tasks.parsing.row_hashes import hash_rows
from bayes_tasks.store.cache import compute_digest
from bayes_tasks.store.ledger import FileEntry, LedgerEvent, get_utc_now
from bayes_tasks.store.location import PREDICTIONS_DIRECTORY
from bayes_tasks.store.store import Store

# Without ids, two files of fewer rows may hold equal values by chance.
_MIN_DISTINCTIVE_ROWS = 10
# An input is compared with this many of the latest appends, and as many of its own file name.
_COMPARED_APPEND_COUNT = 5


class AppendHistory:
    """The appends to the table `table_location`, among the events that `is_relevant` selects."""

    def __init__(
        self, store: Store, table_location: str, is_relevant: Callable[[LedgerEvent], bool]
    ) -> None:
        self._store = store
        self._table_location = table_location
        self._load_hashes = lru_cache(2 * _COMPARED_APPEND_COUNT)(partial(_load_hashes, store))
        with store.open_ledger() as ledger:
            entries = [entry for event, entry in ledger.list_scorings() if is_relevant(event)]
        self._entries = _select_appends(entries, table_location)

    def add_entry(self, entry: FileEntry) -> None:
        """Add an append of the current run, which the ledger does not have yet."""
        self._entries.append(entry)

    def find_appended_rows(
        self, input_file: InputFile, record_hashes: Hashes | None, row_count: int, has_ids: bool
    ) -> Mask:
        """Return which of the `row_count` rows of `input_file` are in the table.

        They are the records that it shares with an earlier input, if one of the two contains the
        other. With `has_ids`, a file also shares records with the last content of its own path.

        Args:
            record_hashes: The result of `hash_records`.
        """
        is_appended = np.zeros(row_count, bool)
        if reads_table(input_file.file, self._table_location):
            return is_appended  # The query has compared its rows with the table as it is now.
        namesakes = [entry for entry in self._entries if _has_same_name(entry, input_file)]
        same_path_entries = [entry for entry in namesakes if self._has_path(entry, input_file.path)]
        if any(entry.digest == input_file.digest for entry in same_path_entries):
            return is_appended  # An unchanged input is due only if it is rescored on purpose.
        # A query that returns a record again, among changed ones, is a new snapshot.
        may_overlap = has_ids and not input_file.file.query
        overlapping_entries = same_path_entries[-1:] if may_overlap else []
        latest = slice(-_COMPARED_APPEND_COUNT, None)
        for entry in {*namesakes[latest], *self._entries[latest], *overlapping_entries}:
            summary = BatchSummary.from_entry(entry)
            earlier_hashes = self._load_hashes(summary.record_hashes)
            if record_hashes is None or earlier_hashes is None:
                if entry in namesakes and input_file.has_prefix(entry.size or 0, entry.digest):
                    is_appended[: entry.rows + summary.skipped_rows] = True
                continue
            is_shared = is_in_sorted(earlier_hashes, record_hashes)
            shared_count = np.count_nonzero(is_shared)
            is_nested = shared_count == min(row_count, len(earlier_hashes))
            is_distinctive = has_ids or entry in namesakes or shared_count >= _MIN_DISTINCTIVE_ROWS
            if (is_nested and is_distinctive) or entry in overlapping_entries:
                is_appended |= is_shared
        return is_appended

    def _has_path(self, entry: FileEntry, path: str) -> bool:
        return path in self._store.resolve_recorded_path(entry.path, entry.home)


def has_same_records(entry: FileEntry, input_file: InputFile) -> bool:
    """Return whether `input_file`, which has the digest of `entry`, is a copy of that file."""
    earlier_partitions = parse_hive_partitions(entry.path)
    for name, value in input_file.file.hive.items():
        if earlier_partitions.get(name, value) != value:
            return False
    has_ids = entry.predictions is not None
    return has_ids or entry.rows >= _MIN_DISTINCTIVE_ROWS or _has_same_name(entry, input_file)


def reads_table(file: SourceFile, table_location: str) -> bool:
    """Return whether `file` is a query that names `table_location`, as an anti-join does."""
    _, table = split_table_location(table_location)
    return mentions_name(file.query or "", remove_schema_name(table))


def copy_selected_rows(source: Path, target: Path, is_selected: Mask) -> None:
    """Copy the rows of the Parquet file `source` that are in the mask `is_selected` to `target`."""
    with pq.ParquetFile(source) as file, TableWriter(target, durable=False) as writer:
        start = 0
        for batch in file.iter_batches():
            writer.write(pa.table(batch.filter(is_selected[start : start + len(batch)])))
            start += len(batch)


def hash_records(input_file: InputFile, settings: DataSettings, row_count: int) -> Hashes | None:
    """Return a distinct hash for each of the `row_count` rows of `input_file`, from all columns.

    With `settings.id`, equal rows are told apart by their order among each other. Without it,
    equal rows are common, so a row's position is part of its identity.

    Returns:
        None if the file no longer has those rows, or a column that scoring ignores is unreadable.
    """
    try:
        tables = read_batches(input_file.file, settings)
        batch_hashes = [
            hash_rows(table, table.column_names, settings, exact=True) for table in tables
        ]
    except InputError:
        return None
    row_hashes = np.concatenate(batch_hashes)
    if len(row_hashes) != row_count:
        return None
    ordinals = np.arange(row_count)
    if settings.id:
        order = np.argsort(row_hashes, kind="stable")
        sorted_hashes = row_hashes[order]
        ordinals[order] = np.arange(row_count) - np.searchsorted(sorted_hashes, sorted_hashes)
    return compute_splitmix64(row_hashes, ordinals)


def save_record_hashes(store: Store, record_hashes: Hashes, output: str) -> str:
    """Save the `record_hashes` of the append `output` in the prediction log; return the name."""
    file_name = f"{get_utc_now():%Y-%m-%d}-{compute_digest(output)}.records.parquet"
    buffer = pa.BufferOutputStream()
    pq.write_table(pa.table({"hash": np.sort(record_hashes)}), buffer, use_dictionary=False)
    store.location.write_file(f"{PREDICTIONS_DIRECTORY}/{file_name}", bytes(buffer.getvalue()))
    return file_name


def _load_hashes(store: Store, file_name: str | None) -> Hashes | None:
    """Return the sorted hashes in `file_name`; None if none were saved, or they have expired."""
    content = file_name and store.location.read_file(f"{PREDICTIONS_DIRECTORY}/{file_name}")
    return np.asarray(pq.read_table(pa.BufferReader(content))["hash"]) if content else None


def _select_appends(entries: Sequence[FileEntry], table_location: str) -> list[FileEntry]:
    """Return those of `entries` whose input has rows and went to the table `table_location`.

    The table's receipts identify the appends that were made under an earlier URL of its database.
    """
    _, table = split_table_location(table_location)
    appends = []
    for entry in entries:
        location, _, name = str(entry.output).rpartition("/")
        has_rows = entry.rows or BatchSummary.from_entry(entry).skipped_rows
        if has_rows and is_database(location) and split_table_location(location)[1] == table:
            appends.append((entry, location == table_location, name))
    unconfirmed_names = [name for _, has_same_url, name in appends if not has_same_url]
    receipts = find_receipts(table_location, unconfirmed_names) if unconfirmed_names else {}
    return [entry for entry, has_same_url, name in appends if has_same_url or name in receipts]


def _has_same_name(entry: FileEntry, input_file: InputFile) -> bool:
    return entry.path.rpartition("/")[2] == input_file.path.rpartition("/")[2]
