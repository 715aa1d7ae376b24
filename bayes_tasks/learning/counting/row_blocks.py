"""Counting within one block of rows, by a bit scan or by direct accumulation."""

from collections.abc import Sequence
from math import ceil, prod
from typing import NamedTuple

import numpy as np

from bayes_tasks.core.arrays import Floats, Ints, as_read_only
from bayes_tasks.core.parallel import make_slices
from bayes_tasks.data.dataset import Partition
from bayes_tasks.learning.counting.count_kernels import (
    WORD_BITS,
    BitCounts,
    Keys,
    accumulate_counts,
    accumulate_products,
    compute_row_keys,
    pack_rows,
    sum_bits,
    sum_bits_by_difference,
    unpack_sums,
)
from bayes_tasks.network.moments import count_moments, pack_moments

MAX_BLOCK_ROWS = 1 << 17

_MAX_DISTINCT_WEIGHTS = 4
# Above this mean, the bits take more than twice the memory of the codes.
_MAX_BITS_PER_VARIABLE = 32


class ScanRequest(NamedTuple):
    """A request for the joint counts of `family` with each of `candidates`; all are discrete.

    The result has one row per configuration of `family`, whose last variable varies fastest, and
    the concatenated states of `candidates` as columns.
    """

    family: tuple[int, ...]
    candidates: Ints


class RowBlock:
    """Consecutive rows of a partition, few enough for their packed bits to stay in the CPU cache.

    Attributes:
        uniform_weight: The weight that all rows share, or None if their weights differ.
        weights: The weight of each row; empty if there is a `uniform_weight`.
    """

    def __init__(self, partition: Partition, cardinalities: Ints, rows: slice) -> None:
        self.partition = partition
        self.cardinalities = cardinalities
        self.rows = rows
        self.row_count = rows.stop - rows.start
        self.codes = as_read_only(partition.codes)
        weights = np.ones(1) if partition.weights is None else partition.weights[rows]
        is_uniform = weights.min() == weights.max()
        self.uniform_weight = float(weights[0]) if is_uniform else None
        self.weights = as_read_only(
            np.empty(0) if is_uniform else weights.astype(float, copy=False)
        )
        self._packed_rows: _PackedRows | None = None

    def pack_bits(self) -> RowBlock:
        """Prepare bit scans if the weights are uniform and the states are few; return `self`."""
        if self.uniform_weight is not None and self.cardinalities.mean() <= _MAX_BITS_PER_VARIABLE:
            self._packed_rows = _PackedRows(self)
        return self

    def count_family(self, family: Sequence[int]) -> Floats:
        """Return the counts of `family`, in the shape that `get_counts_shape` gives."""
        if not family:
            return np.array(self.partition.row_weights[self.rows].sum(), float)
        *parents, child = family
        if self.cardinalities[child]:
            counts = self.run_scan(ScanRequest(tuple(parents), np.array([child])))
        else:
            counts = self._sum_moments(child, parents)
        return counts.reshape(get_counts_shape(self.cardinalities, family))

    def run_scan(self, request: ScanRequest) -> Floats:
        """Return the counts for `request`, by whichever counting method is faster."""
        family, candidates = request
        keys, configuration_count = self.compute_keys(family)
        packed_rows = self._packed_rows
        if packed_rows and packed_rows.is_faster(configuration_count, len(candidates)):
            return packed_rows.count_states(keys, configuration_count, candidates)
        tables = []
        for variable in candidates:
            table = np.zeros((configuration_count, self.cardinalities[variable]))
            accumulate_counts(keys, self.codes[variable, self.rows], self.weights, table)
            tables.append(table)
        counts = np.hstack(tables)
        return counts if self.uniform_weight in (None, 1.0) else counts * self.uniform_weight

    def compute_keys(self, family: Sequence[int]) -> tuple[Keys, int]:
        """Return each row's configuration of the discrete `family`, and the configuration count."""
        variables = np.array(family, np.int64)
        keys = compute_row_keys(
            self.codes, self.rows.start, self.rows.stop, variables, self.cardinalities
        )
        return keys, prod(self.cardinalities[variables].tolist())

    def build_design_matrix(self, gaussians: Sequence[int]) -> Floats:
        """Return a column of ones and the values of `gaussians`, shape (rows, 1 + gaussians)."""
        columns = [self.partition.numeric_values[variable][self.rows] for variable in gaussians]
        return np.array([np.ones(self.row_count), *columns]).T.copy()

    def sum_products(
        self, keys: Keys, configuration_count: int, left: Floats, right: Floats
    ) -> Floats:
        """Return the weighted sums of the products of the columns of `left` and `right`, by key.

        The shape is (`configuration_count`, columns of `left`, columns of `right`).
        """
        weights = self.weights
        if self.uniform_weight is not None:
            weights = np.full(self.row_count, self.uniform_weight)
        sums = np.zeros((configuration_count, left.shape[1], right.shape[1]))
        accumulate_products(keys, left, right, as_read_only(weights), sums)
        return sums

    def _sum_moments(self, child: int, parents: Sequence[int]) -> Floats:
        """Return the moments of the Gaussian `child` by configuration of its discrete `parents`."""
        discrete_parents = [parent for parent in parents if self.cardinalities[parent]]
        gaussians = [child, *(parent for parent in parents if not self.cardinalities[parent])]
        design = self.build_design_matrix(gaussians)
        keys, configuration_count = self.compute_keys(discrete_parents)
        keys[self.codes[gaussians, self.rows].min(axis=0) < 0] = -1
        return pack_moments(self.sum_products(keys, configuration_count, design, design))


class _PackedRows:
    """A block's rows as bit vectors with one bit per state, so that one pass counts all candidates.

    A variable without missing values has no bit for its first state, which is counted by
    subtraction.
    """

    def __init__(self, block: RowBlock) -> None:
        self._cardinalities = block.cardinalities
        self._weight = float(block.uniform_weight or 0)
        is_complete = block.codes[:, block.rows].min(axis=1) >= 0
        self._first_states = is_complete.astype(np.int64)
        bit_counts = np.maximum(block.cardinalities - self._first_states, 0)
        self._bit_offsets = np.append(0, np.cumsum(bit_counts))
        self._first_states[block.cardinalities == 0] = 1
        self._word_count = ceil(self._bit_offsets[-1] / WORD_BITS)
        self._bits = np.empty((block.row_count, self._word_count), np.uint64)
        pack_rows(block.codes, block.rows.start, self._first_states, self._bit_offsets, self._bits)
        sums = self._allocate_sums(1)
        sum_bits(np.zeros(block.row_count, np.int32), self._bits, -1, sums)
        self._totals = sums[1]

    def is_faster(self, configuration_count: int, candidate_count: int) -> bool:
        """Return whether a bit scan is faster than accumulating `candidate_count` columns."""
        # Per row, adding one word of bits costs about as much as accumulating one column.
        flush_cost = configuration_count * WORD_BITS / len(self._bits)
        return 1 + self._word_count * (0.5 + flush_cost) < candidate_count

    def count_states(self, keys: Keys, configuration_count: int, candidates: Ints) -> Floats:
        """Return the counts of the states of `candidates` by key, as `ScanRequest` describes."""
        sums = self._allocate_sums(configuration_count)
        sum_bits_by_difference(keys, self._bits, self._totals, sums)
        counts = np.zeros((configuration_count, self._cardinalities[candidates].sum()))
        unpack_sums(sums, self._first_states, self._bit_offsets, candidates, self._weight, counts)
        return counts

    def _allocate_sums(self, configuration_count: int) -> BitCounts:
        return np.zeros((configuration_count + 1, self._word_count * WORD_BITS + 1), np.int32)


def get_counts_shape(cardinalities: Ints, family: Sequence[int]) -> list[int]:
    """Return the shape of the counts of `family`.

    There is one axis per discrete variable, and a last axis of moments if any is Gaussian.
    """
    shape = [int(cardinalities[variable]) for variable in family if cardinalities[variable]]
    gaussian_count = len(family) - len(shape)
    return [*shape, count_moments(gaussian_count)] if gaussian_count else shape


def split_into_blocks(partition: Partition, cardinalities: Ints) -> list[RowBlock]:
    """Split `partition` into blocks of nearly equal length, at most `MAX_BLOCK_ROWS` each."""
    if not partition.row_count:
        return []
    block_count = ceil(partition.row_count / MAX_BLOCK_ROWS)
    block_slices = make_slices(partition.row_count, ceil(partition.row_count / block_count))
    return [RowBlock(partition, cardinalities, rows) for rows in block_slices]


def split_by_weight(partition: Partition) -> list[Partition]:
    """Split `partition` by row weight if it has few distinct weights: bit scans need just one."""
    if partition.weights is None:
        return [partition]
    distinct_weights = np.unique(partition.weights)
    if not 1 < len(distinct_weights) <= _MAX_DISTINCT_WEIGHTS:
        return [partition]
    return [partition.take_rows(partition.weights == weight) for weight in distinct_weights]
