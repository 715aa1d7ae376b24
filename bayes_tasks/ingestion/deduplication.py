"""Deduplication of files and rows, so that no record is counted twice."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from bayes_tasks.core.arrays import Hashes, Ints, Mask
from bayes_tasks.core.errors import InputError
from bayes_tasks.ingestion.data_settings import DataSettings
from bayes_tasks.ingestion.row_index import RowIndex
from bayes_tasks.ingestion.snapshots import (
    find_newest_snapshot,
    get_snapshot_name,
    validate_name_order,
)
from bayes_tasks.ingestion.spill_buffer import SpillBuffer, iter_block_slices
from bayes_tasks.ingestion.splits import (
    RowIndices,
    compute_splitmix64,
    find_first_occurrences,
    is_in_sorted,
)
from bayes_tasks.io.input_files import InputFile

_MODE_REMEDY = (
    "Set data.mode to 'snapshot' if each file replaces the ones before it, to 'latest' if later "
    "rows correct earlier ones, or to 'append' if each adds records"
)
_SNAPSHOT_REMEDY = "They were taken for parts of one snapshot. Put each snapshot's date in its name"
# A file is a re-export of earlier records if this fraction of every class recurs.
_MIN_RECURRING_FRACTION = 0.9
# Without ids, a file may have this many more repeated rows than chance explains.
_OVERLAP_STANDARD_ERRORS = 5
_OVERLAP_TOLERANCE_FRACTION = 0.02


@dataclass(frozen=True)
class RowHashes:
    """Hashes with an entry for each of some rows. `RowIndex` documents them."""

    content_hashes: Hashes
    group_hashes: Hashes
    excluded_hashes: Hashes
    label_hashes: Hashes


_NO_HASHES = np.empty(0, np.uint64)
EMPTY_ROW_HASHES = RowHashes(_NO_HASHES, _NO_HASHES, _NO_HASHES, _NO_HASHES)


def deduplicate_files(
    inputs: Sequence[InputFile], settings: DataSettings
) -> tuple[list[InputFile], list[str]]:
    """Return `inputs` without copies and older snapshots, and notes on what was left out."""
    if settings.mode == "latest":
        if not settings.time:
            names = [get_snapshot_name(input_file.file.name) for input_file in inputs]
            validate_name_order(list(dict.fromkeys(names)))
        # A copy of an earlier file is kept, because it overrides the files in between.
        return list(inputs), []

    notes = []
    is_snapshot = settings.mode == "snapshot"
    snapshot_by_path = {
        input_file.path: get_snapshot_name(input_file.file.name) if is_snapshot else ""
        for input_file in inputs
    }
    if is_snapshot and not settings.time and len(inputs) > 1:
        newest = find_newest_snapshot(list(snapshot_by_path.values()))
        inputs = [file for file in inputs if snapshot_by_path[file.path] == newest]
        notes.append(f"Used the last snapshot by name, {_describe_snapshot(newest, len(inputs))}.")

    originals: dict[tuple[str, str, str], InputFile] = {}
    file_counts = Counter(snapshot_by_path.values())
    for input_file in inputs:
        # Equal bytes in different Hive partitions or multi-file snapshots are different records.
        snapshot = snapshot_by_path[input_file.path]
        scope = snapshot if file_counts[snapshot] > 1 else ""
        key = input_file.digest, str(input_file.file.hive), scope
        original = originals.setdefault(key, input_file)
        if original is input_file:
            continue
        if not (settings.mode or settings.group):
            raise InputError(
                f"{input_file.path} is a copy of {original.file.name}, so its records would count "
                f"twice. Remove it. Or: {_MODE_REMEDY}."
            )
        notes.append(f"Left out {input_file.file.name}, a copy of {original.file.name}.")
    return list(originals.values()), notes


def keep_newest_snapshot(row_index: RowIndex) -> None:
    """Exclude from `row_index` every snapshot but the one that has the latest time."""
    assert row_index.times is not None
    file_times = row_index.split_by_file(np.where(row_index.is_kept, row_index.times, -np.inf))
    latest_times = np.array([times.max(initial=-np.inf) for times in file_times])
    snapshots = np.array([get_snapshot_name(file.name) for file in row_index.files])
    newest = find_newest_snapshot(snapshots[latest_times == latest_times.max()].tolist())
    description = _describe_snapshot(newest, int(np.count_nonzero(snapshots == newest)))
    is_older = row_index.expand_file_mask(snapshots != newest)
    row_index.exclude_rows(is_older, f"of snapshots older than {description}")


def keep_latest_labels(row_index: RowIndex) -> None:
    """Keep one row of each id in `row_index`: the last labelled one by time, then input order."""
    id_hashes = row_index.id_hashes
    assert id_hashes is not None
    rows = np.flatnonzero(row_index.is_kept & (id_hashes != 0))
    sort_keys: list[np.ndarray] = [row_index.is_labeled[rows], id_hashes[rows]]
    if row_index.times is not None:
        sort_keys.insert(0, row_index.times[rows])
    rows = rows[np.lexsort(sort_keys)]
    has_successor = id_hashes[rows[:-1]] == id_hashes[rows[1:]]
    is_superseded = np.zeros(len(id_hashes), bool)
    is_superseded[rows[:-1][has_successor]] = True
    row_index.exclude_rows(is_superseded, "whose id has a later row")


def deduplicate_rows(row_index: RowIndex, settings: DataSettings, previous: RowHashes) -> Hashes:
    """Reject or exclude the duplicate rows of `row_index`, and return every row's group hash.

    Args:
        previous: The rows that a model has been trained on. They count as an earlier file.
    """
    rows = _KeptRows(row_index, previous)
    if row_index.group_hashes is None:
        return _assign_singleton_groups(rows, settings)
    _exclude_duplicate_records(rows, row_index.group_hashes, settings)
    return row_index.group_hashes


class _KeptRows:
    """The concatenation of `previous` and the kept rows of `row_index`.

    Attributes:
        file_starts: The position in it of each file's first row, then its length.
    """

    def __init__(self, row_index: RowIndex, previous: RowHashes) -> None:
        self.row_index = row_index
        self.previous = previous
        self.previous_count = len(previous.group_hashes)
        self.is_kept = row_index.is_kept
        kept_counts = row_index.count_by_file(self.is_kept)
        self.file_starts: Ints = self.previous_count + np.cumsum([0, *kept_counts])

    def concatenate_hashes(self, previous_hashes: Hashes, hashes: Hashes) -> Hashes:
        """Return `previous_hashes` and the kept entries of `hashes`, without needless copies."""
        if not self.is_kept.all():
            hashes = hashes[self.is_kept]
        return np.concatenate([previous_hashes, hashes]) if len(previous_hashes) else hashes

    def find_earlier_matches(self, first_rows: RowIndices) -> list[Mask]:
        """Return for each file a mask of the rows whose entry in `first_rows` precedes the file."""
        return [first_rows[start:stop] < start for start, stop in pairwise(self.file_starts)]


def _describe_snapshot(name: str, file_count: int) -> str:
    return f"{name or 'the only one'} ({file_count} parts)" if file_count > 1 else name


def _assign_singleton_groups(rows: _KeptRows, settings: DataSettings) -> Hashes:
    """Return a group for each row without ids: the hash of its values and occurrence number."""
    content_hashes = rows.row_index.content_hashes
    first_rows, occurrences = find_first_occurrences(
        rows.concatenate_hashes(rows.previous.content_hashes, content_hashes)
    )
    if not settings.mode:
        _reject_overlapping_files(rows, first_rows, occurrences)
    del first_rows  # It is a third of the peak memory on many millions of rows.
    row_occurrences = np.zeros(len(content_hashes), np.uint32)
    row_occurrences[rows.is_kept] = occurrences[rows.previous_count :]
    group_hashes = SpillBuffer(rows.row_index.spill_directory)
    for block in iter_block_slices(content_hashes):
        group_hashes.append(compute_splitmix64(content_hashes[block], row_occurrences[block]))
    return group_hashes.to_array()


def _exclude_duplicate_records(
    rows: _KeptRows, group_hashes: Hashes, settings: DataSettings
) -> None:
    """Exclude the rows that have an id or a group and repeat an earlier row."""
    row_index, previous = rows.row_index, rows.previous
    # The files of one snapshot have different ids. If they do not, they are several snapshots.
    is_one_snapshot = settings.mode == "snapshot" and not settings.time
    needs_unique_ids = (settings.mode is None or is_one_snapshot) and not settings.group
    if needs_unique_ids and (len(row_index.files) > 1 or rows.previous_count):
        ids = rows.concatenate_hashes(previous.group_hashes, group_hashes)
        _reject_repeated_ids(rows, ids, settings)
        del ids

    content_hashes = rows.concatenate_hashes(previous.content_hashes, row_index.content_hashes)
    if row_index.excluded_hashes is None:
        first_rows, occurrences = find_first_occurrences(content_hashes)
        duplicate_masks = rows.find_earlier_matches(first_rows)
    else:
        hashes = RowHashes(
            content_hashes,
            rows.concatenate_hashes(previous.group_hashes, group_hashes),
            rows.concatenate_hashes(previous.excluded_hashes, row_index.excluded_hashes),
            rows.concatenate_hashes(previous.label_hashes, row_index.label_hashes),
        )
        first_rows, occurrences = find_first_occurrences(
            compute_splitmix64(content_hashes, hashes.excluded_hashes)
        )
        exact_masks = rows.find_earlier_matches(first_rows)
        duplicate_masks = list(_include_reexported_rows(rows, exact_masks, hashes, settings))

    is_duplicate = np.zeros(len(group_hashes), bool)
    is_duplicate[rows.is_kept] = np.concatenate(duplicate_masks)
    # Within one file, only an id shows that two equal rows are one record.
    if settings.id:
        is_duplicate[rows.is_kept] |= occurrences[rows.previous_count :] > 0
    has_id = group_hashes != row_index.content_hashes
    row_index.exclude_rows(is_duplicate & has_id, "that repeat an earlier record")


def _include_reexported_rows(
    rows: _KeptRows, exact_masks: Sequence[Mask], hashes: RowHashes, settings: DataSettings
) -> Iterator[Mask]:
    """Yield each file's duplicates: `exact_masks`, and near matches if the file is a re-export.

    A near match differs from a row of an earlier file only in excluded columns. It is a new record
    if such a column is a visit number, and a duplicate if it is the export date. Visits match
    earlier ones only by chance, so those of a rare class seldom do.
    """
    first_rows, _ = find_first_occurrences(hashes.content_hashes)
    near_masks = rows.find_earlier_matches(first_rows)
    has_record_id = settings.group and set(settings.id) - set(settings.group)
    content_identifies_record = bool(settings.time or has_record_id)
    file_ranges = pairwise(rows.file_starts)
    for is_exact, is_near, (start, stop) in zip(exact_masks, near_masks, file_ranges, strict=True):
        earlier_rows = slice(0, start)
        file_rows = slice(start, stop)
        is_reexport = (is_near & ~is_exact).any() and (
            content_identifies_record
            or _are_rows_contained(hashes, file_rows, earlier_rows)
            or _are_rows_contained(hashes, earlier_rows, file_rows)
        )
        yield is_near if is_reexport else is_exact


def _are_rows_contained(hashes: RowHashes, rows: slice, other_rows: slice) -> bool:
    """Return whether nearly all `rows` of each class are in `other_rows`, among shared groups."""
    is_shared = is_in_sorted(np.sort(hashes.group_hashes[other_rows]), hashes.group_hashes[rows])
    other_contents = np.sort(hashes.content_hashes[other_rows])
    is_contained = is_in_sorted(other_contents, hashes.content_hashes[rows][is_shared])
    _, class_indices = np.unique(hashes.label_hashes[rows][is_shared], return_inverse=True)
    contained_counts = np.bincount(class_indices, is_contained)
    return bool((contained_counts >= _MIN_RECURRING_FRACTION * np.bincount(class_indices)).all())


def _reject_repeated_ids(rows: _KeptRows, id_hashes: Hashes, settings: DataSettings) -> None:
    """Raise InputError if a file has one of `id_hashes` that an earlier file has too."""
    files = rows.row_index.files
    first_rows, _ = find_first_occurrences(id_hashes)
    for file_index, is_repeated in enumerate(rows.find_earlier_matches(first_rows)):
        if not is_repeated.any():
            continue
        original_row = first_rows[rows.file_starts[file_index] + is_repeated.argmax()]
        original_index = np.searchsorted(rows.file_starts, original_row, "right") - 1
        original = files[original_index].name if original_index >= 0 else "the files counted before"
        remedy = _SNAPSHOT_REMEDY if settings.mode else _MODE_REMEDY
        raise InputError(
            f"{files[file_index].path}: {is_repeated.sum():,} rows have ids that earlier "
            f"files have too, such as {original}. {remedy}, or set data.group if a "
            "customer has several records."
        )


def _reject_overlapping_files(
    rows: _KeptRows, first_rows: RowIndices, occurrences: RowIndices
) -> None:
    """Raise InputError if a file without ids repeats more earlier rows than chance explains.

    The probability that a new row differs from all earlier ones is about the fraction of earlier
    rows that occur only once (Good, 1953).
    """
    singleton_count = 0
    previous_start = 0
    repeated_masks = rows.find_earlier_matches(first_rows)
    file_starts = rows.file_starts[:-1]
    for file, start, is_repeated in zip(
        rows.row_index.files, file_starts, repeated_masks, strict=True
    ):
        # A first occurrence adds a singleton, and a second occurrence removes it.
        added = occurrences[previous_start:start]
        singleton_count += int(np.count_nonzero(added == 0) - np.count_nonzero(added == 1))
        previous_start = start
        if not start:
            continue
        row_count = len(is_repeated)
        expected_count = row_count * (1 - singleton_count / start)
        standard_error = np.sqrt((1 + expected_count) * (1 + row_count / start))
        max_count = expected_count + _OVERLAP_STANDARD_ERRORS * standard_error
        if is_repeated.sum() > max_count + _OVERLAP_TOLERANCE_FRACTION * row_count:
            raise InputError(
                f"{file.path}: {is_repeated.sum():,} of its {row_count:,} rows are in earlier "
                f"files too, so they would count twice. {_MODE_REMEDY}."
            )
