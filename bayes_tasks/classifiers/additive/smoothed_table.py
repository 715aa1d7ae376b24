"""P(feature | parents, class) with back-off smoothing, and its leave-one-out estimate.

With counts n over the first j parents, P_j(x | c) = (n(x, c) + m P_{j-1}(x | c)) / (n(c) + m). The
recursion starts from P(x). A family lists the parents first and the child feature last.
"""

import numpy as np
from numpy.typing import NDArray

from bayes_tasks.classifiers.additive.backoff import (
    EntryIndices,
    Family,
    accumulate_marginals,
    compute_backoff_means,
    compute_entry_indices,
    count_entries,
    get_table_shape,
)
from bayes_tasks.classifiers.additive.binned_data import BinnedData
from bayes_tasks.core.arrays import Floats, Ints
from bayes_tasks.core.jit import inline_function, kernel

# The prior weight m is this factor times the square root of the child's number of levels.
_PRIOR_WEIGHT_FACTOR = 5.0


class SmoothedTable:
    """The class counts of one family, and the conditional probabilities estimated from them."""

    def __init__(self, family: Family, data: BinnedData) -> None:
        self.family = family
        self._data = data
        self._shape = get_table_shape(family)
        self._entry_indices = compute_entry_indices(family, data.bins)

        child_size = family[-1].size
        class_count = data.class_count
        flat_indices = self._entry_indices * class_count + data.labels
        flat_size = count_entries(family) * class_count
        counts = np.bincount(flat_indices, data.weights, flat_size).astype(float)
        counts_by_level = counts.reshape(-1, child_size, class_count)
        counts_by_level[:, 0] = 0  # A row in which the child is missing says nothing about it.
        self._counts = counts.reshape(-1, class_count)
        accumulate_marginals(self._counts, self._shape)

        child_counts = counts_by_level[0, 1:].sum(axis=1) + 1
        self._child_marginal = np.append(1, child_counts / child_counts.sum())
        self._prior_weight = _PRIOR_WEIGHT_FACTOR * (child_size - 1) ** 0.5

    def compute_log_probabilities(self) -> Floats:
        """Return the log table, shape (entry_count, class_count); 0 where the child is missing."""
        child_size = self._shape[-1]
        class_count = self._data.class_count
        counts = self._counts.reshape(-1, child_size * class_count)
        totals = np.tile(counts[:, :class_count], child_size)
        prior_weights = np.full(child_size * class_count, self._prior_weight)
        root_means = self._child_marginal.repeat(class_count)
        table = compute_backoff_means(counts, totals, self._shape[:-1], prior_weights, root_means)
        return np.log(table).reshape(-1, class_count)

    def compute_leave_one_out_logits(self, max_rows: int) -> NDArray[np.float32]:
        """Return the log probabilities of the first `max_rows` rows, shape (classes, rows).

        Each row's estimate excludes all rows of its group.
        """
        data = self._data
        probabilities = np.ones((data.class_count, min(max_rows, data.row_count)), np.float32)
        _predict_leave_group_out(
            self._counts.copy(),
            self._shape,
            self._child_marginal,
            self._prior_weight,
            self._entry_indices,
            data.labels,
            data.weights,
            data.groups,
            probabilities,
        )
        return np.log(probabilities, out=probabilities)


@kernel
def _predict_leave_group_out(
    counts: Floats,
    shape: Ints,
    child_marginal: Floats,
    prior_weight: float,
    entry_indices: EntryIndices,
    labels: Ints,
    weights: Floats,
    groups: Ints,
    probabilities: NDArray[np.float32],
) -> None:
    """Fill `probabilities`: subtract each group from `counts`, predict its rows, add it back."""
    class_count, row_count = probabilities.shape
    marginal_entries = np.zeros(1 << len(shape), np.int64)
    start = 0
    while start < row_count:
        stop = start + 1
        while stop < len(groups) and groups[stop] == groups[start]:
            stop += 1
        for row in range(start, stop):
            _add_row(
                counts, shape, entry_indices[row], labels[row], -weights[row], marginal_entries
            )
        for row in range(start, min(stop, row_count)):
            entry = entry_indices[row]
            level = entry % shape[-1]
            marginal_count = _find_marginal_entries(entry, shape, len(counts), marginal_entries)
            for class_index in range(class_count):
                probability = child_marginal[level]
                position = 0
                while position < marginal_count:
                    marginal_entry = marginal_entries[position]
                    count = counts[marginal_entry + level, class_index]
                    total = counts[marginal_entry, class_index]
                    probability = (count + prior_weight * probability) / (total + prior_weight)
                    position = 2 * position + 1
                probabilities[class_index, row] = probability
        for row in range(start, stop):
            _add_row(counts, shape, entry_indices[row], labels[row], weights[row], marginal_entries)
        start = stop


@inline_function
def _add_row(
    counts: Floats, shape: Ints, entry: int, label: int, weight: float, buffer: Ints
) -> None:
    """Add one row to `counts`, which already has its marginals; `buffer` is overwritten."""
    for position in range(_find_marginal_entries(entry, shape, len(counts), buffer)):
        counts[buffer[position], label] += weight
        counts[buffer[position] + entry % shape[-1], label] += weight


@inline_function
def _find_marginal_entries(entry: int, shape: Ints, stride: int, marginal_entries: Ints) -> int:
    """Write the totals that `entry` adds to into `marginal_entries`, and return their number.

    There is one for each subset of the observed parents, and none if the child is missing.
    Positions 0, 1, 3, 7, ... hold the back-off sequence. `stride` is the table's entry count.
    """
    if entry % shape[-1] == 0:
        return 0
    marginal_count = 1
    remainder = np.int64(entry)
    for axis in range(len(shape) - 1):
        stride //= shape[axis]
        offset = remainder - remainder % stride
        if offset:
            for position in range(marginal_count):
                marginal_entries[marginal_count + position] = marginal_entries[position] + offset
            marginal_count *= 2
            remainder -= offset
    return marginal_count
