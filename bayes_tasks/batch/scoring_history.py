"""Queries on the ledger about earlier scorings of input files."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import cached_property
from pathlib import PurePosixPath
from typing import NamedTuple

from bayes_tasks.batch.appended_records import has_same_records
from bayes_tasks.batch.output_registry import is_generated_name
from bayes_tasks.batch.prediction_log import BatchSummary
from bayes_tasks.core.errors import InputError
from bayes_tasks.ingestion.time_axis import parse_duration_days
from bayes_tasks.io.filesystem import location_exists, resolve_location
from bayes_tasks.io.input_files import InputFile
from bayes_tasks.io.sql.urls import is_database
from bayes_tasks.store.ledger import FileEntry, FileRecord, LedgerEvent, get_utc_now
from bayes_tasks.store.store import Store

# The fraction of `score.expect_every` after which input is overdue. It is below 1 because the
# previous run ended slightly less than one period before this run began.
_OVERDUE_FRACTION = 0.9
# The number of consecutive files after which an export is assumed to end with a newline.
_NEWLINE_HISTORY_LENGTH = 3


class EarlierOutput(NamedTuple):
    """An earlier scoring of an input, and the current path of its output."""

    event: LedgerEvent
    path: str


class ScoringHistory:
    """The earlier scorings of `input_files`, according to the ledger of `store`."""

    def __init__(self, store: Store, input_files: Sequence[InputFile]) -> None:
        self._store = store
        self._records_by_digest: dict[str, list[FileRecord]] = defaultdict(list)
        with store.open_ledger() as ledger:
            records = ledger.find_scorings_by_digest(file.digest for file in input_files)
        for record in records:
            self._records_by_digest[record.entry.digest].append(record)

    def find_outputs(self, input_file: InputFile, output_directory: str) -> list[EarlierOutput]:
        """Return the scorings of `input_file` into `output_directory`, oldest first."""
        outputs = []
        for event, entry in self._records_by_digest[input_file.digest]:
            # A table has no file name for each input, so a moved file must not be added again.
            is_same_input = _is_same_input(entry, input_file) or (
                is_database(output_directory) and has_same_records(entry, input_file)
            )
            if is_same_input and self._is_output_in(entry, input_file, output_directory):
                file_name = PurePosixPath(str(entry.output)).name
                outputs.append(EarlierOutput(event, f"{output_directory.rstrip('/')}/{file_name}"))
        return outputs

    def is_delivered_elsewhere(
        self, input_file: InputFile, output: str, has_custom_output: bool
    ) -> bool:
        """Return whether writing `input_file` to `output` only copies an earlier delivery.

        Args:
            has_custom_output: Whether `output` was named for this run alone. The config's own
                output takes precedence over such a one, even if it is written later.
        """
        is_delivered = False
        for event, entry in self._records_by_digest[input_file.digest]:
            summary = BatchSummary.from_entry(entry)
            if event.kind == "trial" or summary.is_copy or not _is_same_input(entry, input_file):
                continue
            if self._has_same_destination(entry, input_file, output):
                return False
            is_delivered |= has_custom_output or not summary.has_custom_output
        return is_delivered

    def is_probably_truncated(self, input_file: InputFile) -> bool:
        """Return whether `input_file` lacks the final newline that its predecessors had."""
        if input_file.ends_with_newline() is not False:
            return False
        entries = self._entries_by_directory[_get_parent(input_file.path)]
        latest_entries = entries[-_NEWLINE_HISTORY_LENGTH:]
        return len(latest_entries) == _NEWLINE_HISTORY_LENGTH and all(
            entry.summary and BatchSummary.from_json(entry.summary).ends_a_line
            for entry in latest_entries
        )

    @cached_property
    def _entries_by_directory(self) -> dict[str, list[FileEntry]]:
        """Every scored file, oldest first, under each current path of its input's directory."""
        entries_by_directory = defaultdict(list)
        with self._store.open_ledger() as ledger:
            records = ledger.list_files("scoring")
        for _, entry in records:
            for path in self._store.resolve_recorded_path(entry.path, entry.home):
                entries_by_directory[_get_parent(path)].append(entry)
        return entries_by_directory

    def _has_same_destination(self, entry: FileEntry, input_file: InputFile, output: str) -> bool:
        """Return whether `entry` went to the directory, table or single file of `output`."""
        if is_generated_name(output) or is_database(output):
            return self._is_output_in(entry, input_file, _get_parent(output))
        paths = self._store.resolve_recorded_path(str(entry.output), entry.home)
        return resolve_location(output) in map(resolve_location, paths)

    def _is_output_in(self, entry: FileEntry, input_file: InputFile, output_directory: str) -> bool:
        """Return whether the output of `entry` went to `output_directory`, allowing for moves."""
        recorded_directory, _, file_name = str(entry.output).rpartition("/")
        if is_database(output_directory):
            # If only the database's URL has changed, its receipts prevent a second append.
            return recorded_directory == output_directory
        if not is_generated_name(file_name):
            return False
        candidates = self._store.resolve_recorded_path(recorded_directory, entry.home)
        if resolve_location(output_directory) in map(resolve_location, candidates):
            return True
        # If the directories were remounted independently of the store, the only evidence is that
        # the input's recorded directory is missing, or that the output is present.
        has_other_path = entry.path != input_file.path and not is_database(entry.path)
        has_moved = has_other_path and not location_exists(_get_parent(entry.path))
        return has_moved or location_exists(f"{output_directory}/{file_name}")


def find_superseded_outputs(store: Store, input_files: Sequence[InputFile]) -> dict[str, str]:
    """Return the last output of each of `input_files` that has only grown since, by input path."""
    with store.open_ledger() as ledger:
        records = ledger.find_scorings_by_path([file.path for file in input_files])
    last_entry_by_path = {
        path: entry
        for _, entry in records
        for path in store.resolve_recorded_path(entry.path, entry.home)
    }
    superseded_outputs = {}
    for input_file in input_files:
        entry = last_entry_by_path.get(input_file.path)
        if entry and entry.rows and entry.size and input_file.has_prefix(entry.size, entry.digest):
            superseded_outputs[input_file.path] = str(entry.output)
    return superseded_outputs


def check_input_freshness(store: Store, source: str, expect_every: str) -> None:
    """Raise `InputError` if no new input from `source` was scored within `expect_every`.

    A file without rows, or with the content of an earlier one, is not new. Trial runs do not count.
    """
    with store.open_ledger() as ledger:
        latest_time = ledger.get_latest_input_time()
    max_age = timedelta(days=parse_duration_days(expect_every) * _OVERDUE_FRACTION)
    if latest_time is None or get_utc_now() - datetime.fromisoformat(latest_time) > max_age:
        interval = f"since {latest_time}" if latest_time else "yet"
        raise InputError(
            f"{source}: no new file has come with rows in it {interval}, and score.expect_every "
            f"is {expect_every}. Check the export that fills the inbox."
        )


def _is_same_input(entry: FileEntry, input_file: InputFile) -> bool:
    """Return whether `entry` has the name of `input_file`, or resolves to the same path."""
    if entry.path.endswith(f"/{input_file.file.name}"):
        return True
    return resolve_location(entry.path) == resolve_location(input_file.path)


def _get_parent(path: str) -> str:
    return path.rpartition("/")[0]
