"""Row selection: which rows are used, with what weight, and in which split."""

import logging
from collections.abc import Sequence

import numpy as np
from pydantic import Field

from bayes_tasks.core.arrays import Floats, Hashes, Mask
from bayes_tasks.core.errors import InputError
from bayes_tasks.core.settings import Settings
from bayes_tasks.ingestion.data_settings import DataSettings
from bayes_tasks.ingestion.deduplication import (
    EMPTY_ROW_HASHES,
    deduplicate_rows,
    keep_latest_labels,
    keep_newest_snapshot,
)
from bayes_tasks.ingestion.ingested_data import IngestedData, IngestSummary
from bayes_tasks.ingestion.outlying_times import find_latest_regular_time
from bayes_tasks.ingestion.row_index import RowIndex
from bayes_tasks.ingestion.splits import (
    LABELED_SPLITS,
    DataSplit,
    SplitCodes,
    find_latest_period_start,
    is_in_sorted,
    split_by_hash,
)
from bayes_tasks.ingestion.time_axis import Duration, TimeAxis

# With fewer labelled rows, holding some out costs the model more than the metrics are worth.
MIN_ROWS_TO_SPLIT = 50
_MAX_LISTED_ROWS = 5

_logger = logging.getLogger(__name__)


class RecencySettings(Settings):
    """How rows are limited and weighted by their age in `data.time`."""

    window: Duration | None = Field(None, description="Train only on this latest period.")
    half_life: Duration | None = Field(None, description="The age at which a row's weight is 0.5.")

    def compute_decay(self, time_axis: TimeAxis | None, ages: Floats) -> Floats:
        """Return the weight at each of `ages`, in the units of `time_axis`; 1 without decay."""
        if self.half_life is None or time_axis is None:
            return np.ones_like(ages)
        return 0.5 ** (np.maximum(ages, 0) / time_axis.convert_duration(self.half_life))


class SplitOptions(Settings):
    """A run's departures from the default choice of test rows.

    Attributes:
        fresh_after: The latest time that the champion was trained on.
        fold: `(k, n)` to test on fold `k` of `n`.
    """

    fresh_after: float | None = None
    fold: tuple[int, int] | None = None


def select_rows(
    row_index: RowIndex,
    settings: DataSettings,
    recency: RecencySettings,
    split_options: SplitOptions,
    previous: IngestedData | None,
    digests: Sequence[str] = (),
) -> tuple[Hashes, float]:
    """Assign every row of `row_index` to a split, in place.

    Args:
        previous: The data that a model has been trained on, if these rows only add to it.
        digests: The digest of each file, by which `previous` recognises it even if it has moved.

    Returns:
        Each row's group hash, and the latest time that is used; infinity without `data.time`.
    """
    cutoff_time = np.inf
    if row_index.times is not None:
        _exclude_outlying_times(row_index, previous)
        if settings.mode == "snapshot":
            keep_newest_snapshot(row_index)
        previous_cutoff = previous.summary.until if previous else None
        cutoff_time = _apply_time_limits(row_index, settings, recency, previous_cutoff)
        if previous:
            _exclude_previous_rows(row_index, previous.summary, digests)
    if settings.mode == "latest":
        keep_latest_labels(row_index)
    previous_hashes = EMPTY_ROW_HASHES
    if previous:
        previous_hashes = previous.row_log.read_hashes(row_index.group_hashes)
    group_hashes = deduplicate_rows(row_index, settings, previous_hashes)

    if settings.target:
        _assign_splits(row_index, group_hashes, settings, split_options)
    if previous and row_index.times is None:
        # The model has been trained on these groups, so their new rows cannot test it.
        is_seen = is_in_sorted(np.sort(previous_hashes.group_hashes), group_hashes)
        row_index.splits[is_seen & (row_index.splits == DataSplit.TEST)] = DataSplit.TRAINING
    if not previous and not (row_index.splits == DataSplit.TRAINING).any():
        notes = " ".join(row_index.notes)
        raise InputError(
            f"{settings.source}: no labelled rows remain to learn from. {notes} "
            "Check data.target, data.label_delay and retrain.window."
        )
    return group_hashes, cutoff_time


def _exclude_outlying_times(row_index: RowIndex, previous: IngestedData | None) -> None:
    """Exclude and name the rows that are dated far after the others, and those of `previous`.

    They would define the latest time. They count once other rows have reached their time.
    """
    times, time_axis = row_index.times, row_index.time_axis
    assert times is not None and time_axis is not None
    all_times = times
    if previous:
        all_times = np.concatenate([previous.row_log.read_times(LABELED_SPLITS), times])
    latest_time = find_latest_regular_time(all_times, time_axis.is_date)
    is_outlier = times > latest_time
    descriptions = []
    for row in np.flatnonzero(is_outlier)[:_MAX_LISTED_ROWS]:
        file_index = np.searchsorted(row_index.file_starts, row, "right") - 1
        row_number = row - row_index.file_starts[file_index] + 1
        file_name = row_index.files[file_index].name
        descriptions.append(
            f"row {row_number:,} of {file_name} ({time_axis.format_time(times[row])})"
        )
    if descriptions:
        reason = (
            f"whose {time_axis.column!r} is far after all others, which end at "
            f"{time_axis.format_time(latest_time)}, and may be mistyped: {', '.join(descriptions)}"
        )
        row_index.exclude_rows(is_outlier, reason)
        _logger.warning("%s", row_index.notes[-1])


def _exclude_previous_rows(
    row_index: RowIndex, previous: IngestSummary, digests: Sequence[str]
) -> None:
    """Exclude the rows already used of the files that are read again for their pending rows."""
    assert row_index.times is not None and previous.until is not None
    pending_digests = {file.digest for file in previous.files if file.pending}
    is_reread = row_index.expand_file_mask([digest in pending_digests for digest in digests])
    is_used = is_reread & (row_index.times <= previous.until)
    row_index.exclude_rows(is_used, "that were counted before")


def _apply_time_limits(
    row_index: RowIndex,
    settings: DataSettings,
    recency: RecencySettings,
    previous_cutoff: float | None,
) -> float:
    """Exclude the rows within `label_delay` or before `window`, and return the cutoff time."""
    times, time_axis = row_index.times, row_index.time_axis
    assert times is not None and time_axis is not None
    cutoff_time = float(times[row_index.is_kept].max(initial=-np.inf))
    if settings.label_delay:
        cutoff_time -= time_axis.convert_duration(settings.label_delay)
    if previous_cutoff is not None:
        cutoff_time = max(cutoff_time, previous_cutoff)
    reason = f"after {time_axis.format_time(cutoff_time)}: too recent to have an outcome"
    row_index.exclude_rows(times > cutoff_time, reason)
    if recency.window:
        window_start = cutoff_time - time_axis.convert_duration(recency.window)
        reason = f"up to {time_axis.format_time(window_start)}: before the window"
        row_index.exclude_rows(times <= window_start, reason)
    return cutoff_time


def _assign_splits(
    row_index: RowIndex, group_hashes: Hashes, settings: DataSettings, options: SplitOptions
) -> None:
    """Set `row_index.splits` for the kept rows, by time if there is one and else by group."""
    is_usable = row_index.is_kept & row_index.is_labeled
    if unlabeled_count := np.count_nonzero(row_index.is_kept & ~row_index.is_labeled):
        row_index.notes.append(f"{unlabeled_count:,} rows have no label.")
    fold_index, fold_count = options.fold or (0, 0)
    test_fraction = 1 / fold_count if fold_count else settings.test_share
    splits = split_by_hash(
        group_hashes, test_fraction, settings.validation_share, settings.seed, fold_index
    )
    if row_index.times is not None and is_usable.any():
        _split_by_time(row_index, is_usable, splits, settings, options.fresh_after)

    has_training_rows = (is_usable & (splits == DataSplit.TRAINING)).any()
    if np.count_nonzero(is_usable) < MIN_ROWS_TO_SPLIT or not has_training_rows:
        splits[:] = DataSplit.TRAINING
        row_index.notes.append("There are too few records to hold any out, so nothing is measured.")
    splits[~is_usable] = np.where(
        splits[~is_usable] == DataSplit.TRAINING,
        DataSplit.UNLABELLED,
        DataSplit.UNLABELLED_HELD_OUT,
    )
    row_index.splits = np.where(row_index.is_kept, splits, row_index.splits)


def _split_by_time(
    row_index: RowIndex,
    is_usable: Mask,
    splits: SplitCodes,
    settings: DataSettings,
    fresh_after: float | None,
) -> None:
    """Overwrite the hashed `splits` with consecutive periods, as far as distinct times allow."""
    assert row_index.times is not None and row_index.time_axis is not None
    times = row_index.times[is_usable]
    test_count = settings.test_share * len(times)
    if fresh_after is not None:
        new_count = int(np.count_nonzero(times > fresh_after))
        # A challenger must train on some of the new rows to show that they improve it.
        if new_count >= 2 * MIN_ROWS_TO_SPLIT:
            test_count = min(test_count, new_count / 2)
    test_start = find_latest_period_start(times, test_count) if test_count else np.inf
    if test_start is None:
        row_index.notes.append("All rows have the same time, so the test rows are a random sample.")
        return

    validation_count = settings.validation_share * len(times)
    validation_start = find_latest_period_start(times[times < test_start], validation_count)
    if validation_count and validation_start is not None:
        splits[:] = DataSplit.TRAINING
        splits[row_index.times >= validation_start] = DataSplit.VALIDATION
    splits[splits == DataSplit.TEST] = DataSplit.TRAINING
    splits[row_index.times >= test_start] = DataSplit.TEST
    if test_count:
        start_text = row_index.time_axis.format_time(test_start)
        row_index.notes.append(f"The test rows are those from {start_text} on.")
