"""The training, validation and test splits, and the hash operations that assign rows to them."""

from collections.abc import Sequence
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from bayes_tasks.core.arrays import Floats, Hashes, Mask, as_read_only
from bayes_tasks.core.jit import kernel
from bayes_tasks.ingestion.spill_buffer import iter_block_slices
from bayes_tasks.parsing.row_hashes import mix_hashes

SplitCodes = NDArray[np.int8]
RowIndices = NDArray[np.uint32]

_ROWS_PER_SHARD = 1 << 21
_MAX_SHARDS = 256
_SPARE_SLOTS = 1000
_MAX_PERIODS = 200
# Fewer periods would give unbalanced folds, and unreliable standard errors.
_MIN_PERIODS = 20
# Larger groups are kept together instead of periods.
_MAX_MEAN_GROUP_ROWS = 1.5
# SplitMix64's increment: 2**64 divided by the golden ratio.
_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)


class DataSplit(IntEnum):
    """The use of a row. The names and the values are stored."""

    LEFT_OUT = -1
    TRAINING = 0
    VALIDATION = 1
    TEST = 2
    UNLABELLED = 3
    # An unlabelled row of a held-out group, on which only the final model may be trained.
    UNLABELLED_HELD_OUT = 4


LABELED_SPLITS = (DataSplit.TRAINING, DataSplit.VALIDATION, DataSplit.TEST)
HELD_OUT_SPLITS = (DataSplit.VALIDATION, DataSplit.TEST)


def is_in_splits(codes: SplitCodes, splits: Sequence[DataSplit]) -> Mask:
    """Return which of `codes` are one of `splits`."""
    return np.logical_or.reduce([codes == split.value for split in splits])


def is_in_sorted(sorted_keys: Hashes, keys: Hashes) -> Mask:
    """Return which of `keys` occur in `sorted_keys`."""
    if not len(sorted_keys):
        return np.zeros(keys.shape, bool)
    return sorted_keys[np.searchsorted(sorted_keys, keys) % len(sorted_keys)] == keys


def compute_splitmix64(seeds: Hashes, steps: np.ndarray | int) -> Hashes:
    """Return output number `steps`, from 0, of SplitMix64 for each of `seeds`.

    The generator is that of Steele, Lea and Flood (2014).
    """
    states = np.broadcast_to(steps, seeds.shape).astype(np.uint64)
    states += np.uint64(1)
    states *= _GOLDEN_GAMMA
    states += seeds
    return mix_hashes(states, 0)


def split_by_hash(
    group_hashes: Hashes, test_fraction: float, validation_fraction: float, seed: int, fold: int
) -> SplitCodes:
    """Return a split for each row that depends only on its group, and so survives retraining.

    Args:
        fold: The index of the test fold, for cross-validation; otherwise 0.
    """
    splits = np.empty(len(group_hashes), np.int8)
    for block in iter_block_slices(group_hashes):
        uniforms = compute_splitmix64(group_hashes[block], seed) / 2.0**64
        uniforms = (uniforms - fold * test_fraction) % 1
        is_test = uniforms < test_fraction
        is_held_out = uniforms < test_fraction + validation_fraction
        # The sum is 0 for TRAINING, 1 for VALIDATION and 2 for TEST.
        splits[block] = is_test.astype(np.int8) + is_held_out
    return splits


def find_latest_period_start(times: Floats, row_count: float) -> float | None:
    """Return the start of the latest period of about `row_count` rows; None if `times` are equal.

    Rows with equal times stay together, and at least one row precedes the period.
    """
    distinct_times, counts = np.unique(times, return_counts=True)
    if len(distinct_times) < 2:
        return None
    remaining_counts = np.cumsum(counts[::-1])[::-1]
    return float(distinct_times[1 + np.abs(remaining_counts[1:] - row_count).argmin()])


def assign_periods(times: Floats, is_labeled: Mask, group_hashes: Hashes | None) -> Hashes | None:
    """Return each row's index among short consecutive periods with equally many labelled rows.

    Rows of one time, such as the bookings of one party, share causes that later rows do not have.
    Folds that split them would reward a model that memorizes them.

    Returns:
        None if there are too few distinct `times`, or if groups have several rows each.
    """
    row_count = np.count_nonzero(is_labeled)
    if row_count < _MIN_PERIODS:
        return None
    if group_hashes is not None:
        group_count = len(np.unique(group_hashes[is_labeled]))
        if row_count > _MAX_MEAN_GROUP_ROWS * group_count:
            return None
    fractions = np.arange(_MAX_PERIODS) / _MAX_PERIODS
    starts = np.unique(np.quantile(times[is_labeled], fractions, method="lower"))
    if len(starts) < _MIN_PERIODS:
        return None
    return np.searchsorted(starts, times, "right").astype(np.uint64)


def find_first_occurrences(keys: Hashes) -> tuple[RowIndices, RowIndices]:
    """Return for each of `keys` the index of its first occurrence, and how many precede it."""
    first_rows = np.empty(len(keys), np.uint32)
    occurrences = np.empty(len(keys), np.uint32)
    # One pass for each shard of the keys keeps the hash table small. It is at most 2/3 full.
    shard_count = min(_MAX_SHARDS, 1 << (len(keys) // _ROWS_PER_SHARD).bit_length())
    slot_count = 1 << (3 * len(keys) // shard_count // 2 + _SPARE_SLOTS).bit_length()
    for shard in range(shard_count):
        slot_keys = np.empty(slot_count, np.uint64)
        slot_rows = np.zeros(slot_count, np.uint32)
        for block in iter_block_slices(keys):
            _link_occurrences(
                as_read_only(keys[block]),
                block.start,
                shard,
                shard_count,
                slot_keys,
                slot_rows,
                first_rows,
                occurrences,
            )
    return first_rows, occurrences


@kernel
def _link_occurrences(
    keys: Hashes,
    start_row: int,
    shard: int,
    shard_count: int,
    slot_keys: Hashes,
    slot_rows: RowIndices,
    first_rows: RowIndices,
    occurrences: RowIndices,
) -> None:
    """Fill `first_rows` and `occurrences`, from `start_row` on, for the `keys` in `shard`.

    `slot_keys` and `slot_rows` are a hash table with linear probing, from each key to its latest
    row plus 1. A row of 0 marks an empty slot.
    """
    slot_mask = slot_keys.size - 1
    for index in range(keys.size):
        key = keys[index]
        row = start_row + index
        mixed = np.int64(key * _GOLDEN_GAMMA >> np.uint64(24))
        if (mixed >> 32) & (shard_count - 1) == shard:
            slot = mixed & slot_mask
            while slot_rows[slot] and slot_keys[slot] != key:
                slot = (slot + 1) & slot_mask
            previous_row = np.int64(slot_rows[slot]) - 1
            first_rows[row] = row if previous_row < 0 else first_rows[previous_row]
            occurrences[row] = 0 if previous_row < 0 else occurrences[previous_row] + 1
            slot_keys[slot] = key
            slot_rows[slot] = row + 1
