"""Tables with a marginal level on each axis, for missing values and back-off smoothing.

A table has one axis for each feature of its family. Level 0 of an axis means "any value": that
slice is the table that the same rows give when the feature is ignored. A missing value therefore
costs one lookup like any other value, and every entry has a coarser entry to back off to. Tables
are stored flat, in C order, with shape (entry_count, column_count).
"""

from itertools import groupby
from math import prod
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, PlainSerializer

from bayes_tasks.classifiers.additive.binned_data import Bins
from bayes_tasks.core.arrays import Floats, Ints
from bayes_tasks.core.jit import kernel

EntryIndices = NDArray[np.uint32]
RunLengths = list[tuple[int, int]]


def _encode_run_lengths(levels: bytes) -> RunLengths:
    return [(level, len(list(run))) for level, run in groupby(levels)]


def _decode_run_lengths(runs: RunLengths | bytes) -> bytes:
    if isinstance(runs, bytes):
        return runs
    return b"".join(bytes([level]) * length for level, length in runs)


# Serialized to JSON as (level, number of consecutive bins) pairs.
Levels = Annotated[
    bytes, BeforeValidator(_decode_run_lengths), PlainSerializer(_encode_run_lengths)
]


class Axis(NamedTuple):
    """A coarsened feature: fine bin `b` has level `levels[b]`, from 0 to `size - 1`."""

    feature: int
    size: int
    levels: Levels

    @classmethod
    def from_levels(cls, feature: int, levels: NDArray) -> Axis:
        """Return the axis of `feature` that maps each fine bin `b` to `levels[b]`."""
        return cls(int(feature), int(levels.max()) + 1, levels.astype(np.uint8).tobytes())

    @property
    def level_by_bin(self) -> Bins:
        return np.frombuffer(self.levels, np.uint8)


Family = tuple[Axis, ...]


def get_table_shape(family: Family) -> Ints:
    """Return the number of levels on each axis of `family`."""
    return np.array([axis.size for axis in family], np.int64)


def count_entries(family: Family) -> int:
    """Return the number of entries in the table of `family`."""
    return prod(axis.size for axis in family)


def compute_entry_indices(family: Family, bins: Bins) -> EntryIndices:
    """Return each row's flat index into the table of `family`; `bins` is (features, rows)."""
    entry_indices = np.zeros(bins.shape[1], np.uint32)
    for axis in family:
        append_axis(entry_indices, axis.size, axis.level_by_bin, bins[axis.feature])
    return entry_indices


@kernel
def append_axis(entry_indices: EntryIndices, size: int, levels: Bins, bins: Bins) -> None:
    """Extend `entry_indices` in place by a last axis of `size` levels, looked up from `bins`."""
    for row in range(len(entry_indices)):
        entry_indices[row] = entry_indices[row] * size + levels[bins[row]]


@kernel
def accumulate_marginals(table: Floats, shape: Ints) -> None:
    """Add all levels of each axis of `table` to its level 0, in place.

    On entry, level 0 holds only the rows in which that feature is missing.
    """
    flat_table = table.reshape(-1)
    stride = len(flat_table)
    for size in shape:
        block_size = stride
        stride = stride // size
        for start in range(0, len(flat_table), block_size):
            marginal = flat_table[start : start + stride]
            for level in range(1, size):
                level_slice = flat_table[start + level * stride : start + (level + 1) * stride]
                for entry in range(stride):
                    marginal[entry] += level_slice[entry]


@kernel
def compute_backoff_means(
    sums: Floats, weights: Floats, shape: Ints, prior_weights: Floats, root_means: Floats
) -> Floats:
    """Return each entry's mean, shrunk towards the entry that ignores its last observed axis.

    mean = (sum + m * coarser mean) / (weight + m), with m = `prior_weights[column]`. The entry that
    ignores every axis is shrunk towards `root_means`. The result has the shape of `sums`.
    """
    entry_count, column_count = sums.shape
    means = np.empty((entry_count, column_count))
    for column in range(column_count):
        shrunk_sum = sums[0, column] + prior_weights[column] * root_means[column]
        means[0, column] = shrunk_sum / (weights[0, column] + prior_weights[column])
    stride = entry_count
    for size in shape:
        block_size = stride
        stride = stride // size
        for coarser_entry in range(0, entry_count, block_size):
            for entry in range(coarser_entry + stride, coarser_entry + block_size, stride):
                for column in range(column_count):
                    prior_weight = prior_weights[column]
                    shrunk_sum = sums[entry, column] + prior_weight * means[coarser_entry, column]
                    means[entry, column] = shrunk_sum / (weights[entry, column] + prior_weight)
    return means
