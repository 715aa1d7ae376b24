"""Weighted contingency tables of a dataset, summed over its partitions in a fixed order."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice, product
from math import prod

import numpy as np

from bayes_tasks.core.arrays import Floats, Ints
from bayes_tasks.core.errors import InputError, format_items
from bayes_tasks.core.parallel import parallel_imap, parallel_map
from bayes_tasks.data.dataset import Dataset, Partition
from bayes_tasks.data.information import compute_conditional_information, compute_state_offsets
from bayes_tasks.learning.counting.row_blocks import (
    MAX_BLOCK_ROWS,
    RowBlock,
    ScanRequest,
    get_counts_shape,
    split_by_weight,
    split_into_blocks,
)
from bayes_tasks.network.bayes_net import MAX_TABLE_ENTRIES

# A dataset on disk with more two-byte values than this is read again for every batch of counts.
MAX_RESIDENT_VALUES = 150_000_000
# Scans run in batches of about this many table entries, to bound memory.
MAX_BATCH_ENTRIES = 4_000_000

# With smaller blocks, passing work to threads costs more than it saves.
_MIN_THREADED_ROWS = 50_000
_MAX_SCANS_PER_BATCH = 8
_MAX_JOINT_ENTRIES = 1 << 18
# A float64 takes the memory of four codes.
_CODES_PER_FLOAT = 4

_BlockCounter = Callable[[RowBlock], list[Floats]]


def count_families(data: Dataset, families: Sequence[Sequence[int]]) -> list[Floats]:
    """Return the weighted counts of each of `families` in `data`, with one axis per variable.

    A row with a missing value in a family is excluded from that family's table. If the last
    variable is Gaussian, others may be too, and the last axis holds the moments of all of them.

    Raises:
        InputError: A table would have more than `MAX_TABLE_ENTRIES` entries.
    """
    shapes = [get_counts_shape(data.cardinalities, family) for family in families]
    for family, entry_count in zip(families, map(prod, shapes), strict=True):
        if entry_count > MAX_TABLE_ENTRIES:
            names = format_items(data.names[variable] for variable in family)
            raise InputError(
                f"A table over {names} would have {entry_count:,} entries, and the limit is "
                f"{MAX_TABLE_ENTRIES:,}. Remove a parent or merge states."
            )
    tables = _sum_over_partitions(data, partial(_count_block_families, families))
    return tables or [np.zeros(shape) for shape in shapes]


def compute_mutual_information(data: Dataset, given: Sequence[int] = ()) -> Floats:
    """Return I(X; Y | `given`) in nats for all pairs of variables, shape (variables, variables).

    Each pair uses the rows in which it is observed. The diagonal holds the entropies, and the
    entries of Gaussian variables are 0.
    """
    cardinalities = data.cardinalities
    discrete = np.setdiff1d(np.flatnonzero(cardinalities), given)
    state_offsets = compute_state_offsets(cardinalities[discrete])
    requests = [ScanRequest((*given, variable), discrete) for variable in discrete.tolist()]
    matrix = np.zeros((len(cardinalities), len(cardinalities)))
    for variable, counts in zip(discrete, DatasetCounter(data).run_scans(requests), strict=True):
        counts_by_state = counts.reshape(-1, cardinalities[variable], state_offsets[-1])
        matrix[variable, discrete] = compute_conditional_information(counts_by_state, state_offsets)
    return (matrix + matrix.T) / 2


def count_jointly_observed(partition: Partition) -> Floats:
    """Return the weight of the rows of `partition` that observe each pair of variables."""
    is_observed = (partition.codes >= 0).astype(np.float32)
    weights = partition.row_weights.astype(np.float32)
    return ((is_observed * weights) @ is_observed.T).astype(float)


class DatasetCounter:
    """Counts one dataset repeatedly, as a structure search does, and keeps it in memory if it fits.

    Attributes:
        is_streaming: Whether `data` exceeds `MAX_RESIDENT_VALUES`, so that each batch reads it.
    """

    def __init__(self, data: Dataset) -> None:
        partitions = _load_if_small(data)
        self.is_streaming = partitions is None
        self.data = data if partitions is None else Dataset(data.variables, partitions)
        self._cardinalities = data.cardinalities.tolist()
        blocks = []
        if partitions is not None:
            for partition in _merge_duplicate_rows(self.data) or partitions:
                blocks += split_into_blocks(partition, data.cardinalities)
        self._blocks = parallel_map(RowBlock.pack_bits, blocks)

    def count_families(self, families: Sequence[Sequence[int]]) -> list[Floats]:
        """Return the counts of each of `families`, as the function `count_families` does."""
        tables = self.sum_over_blocks(partial(_count_block_families, families))
        return tables or count_families(self.data, families)

    def run_scans(self, requests: Sequence[ScanRequest]) -> Iterator[Floats]:
        """Yield the counts for each of `requests` in order; `ScanRequest` gives their shape."""
        if not self._blocks:
            for batch in self._split_into_batches(requests, len(requests)):
                scan_partition = partial(_scan_partition, self.data.cardinalities, batch)
                tables = _sum_table_lists(self.data.map_partitions(scan_partition))
                yield from tables or [np.zeros(self._get_shape(request)) for request in batch]
            return
        # Threads count the next batches while the caller uses the results.
        map_lazily = parallel_imap if self._blocks[0].row_count >= _MIN_THREADED_ROWS else map
        batches = self._split_into_batches(requests, _MAX_SCANS_PER_BATCH)
        results = map_lazily(lambda job: _scan_block(*job), product(batches, self._blocks))
        for _ in batches:
            yield from _sum_table_lists(islice(results, len(self._blocks)))

    def sum_over_blocks(self, count_block: _BlockCounter) -> list[Floats]:
        """Return the sums over all blocks of the tables that `count_block` returns for one."""
        if self._blocks:
            return _sum_table_lists(parallel_imap(count_block, self._blocks))
        return _sum_over_partitions(self.data, count_block)

    def _get_shape(self, request: ScanRequest) -> tuple[int, int]:
        configuration_count = prod(self._cardinalities[variable] for variable in request.family)
        return configuration_count, int(self.data.cardinalities[request.candidates].sum())

    def _split_into_batches(
        self, requests: Sequence[ScanRequest], max_requests: int
    ) -> list[list[ScanRequest]]:
        """Group `requests` into batches limited by `max_requests` and `MAX_BATCH_ENTRIES`."""
        batches: list[list[ScanRequest]] = []
        entry_count = 0
        for request in requests:
            if not batches or len(batches[-1]) == max_requests or entry_count > MAX_BATCH_ENTRIES:
                batches.append([])
                entry_count = 0
            batches[-1].append(request)
            entry_count += prod(self._get_shape(request))
        return batches


def _load_if_small(data: Dataset) -> list[Partition] | None:
    """Load the partitions of `data` and concatenate small ones; return None if it is too large."""
    groups: list[list[Partition]] = []
    loaded_value_count = 0
    partitions = parallel_imap(lambda source: source.load(), data.partitions)
    for source, partition in zip(data.partitions, partitions, strict=True):
        if source is not partition:
            float_count = len(partition.numeric_values) * partition.row_count
            loaded_value_count += partition.codes.size + _CODES_PER_FLOAT * float_count
        if loaded_value_count > MAX_RESIDENT_VALUES:
            return None
        group_row_count = sum(member.row_count for member in groups[-1]) if groups else 0
        if groups and max(partition.row_count, group_row_count) < MAX_BLOCK_ROWS // 2:
            groups[-1].append(partition)
        else:
            groups.append([partition])
    return [
        partition for group in groups for partition in split_by_weight(Partition.concatenate(group))
    ]


def _merge_duplicate_rows(data: Dataset) -> list[Partition] | None:
    """Return `data` as one weighted row per distinct row, or None if that would count no faster."""
    cardinalities = data.cardinalities
    joint_entry_count = prod(cardinalities.tolist())
    if not 0 < joint_entry_count <= min(2 * data.row_count, _MAX_JOINT_ENTRIES):
        return None
    if data.has_missing_values:
        return None
    non_constant = np.flatnonzero(cardinalities > 1)
    joint = count_families(data, [non_constant.tolist()])[0]
    distinct_count = np.count_nonzero(joint)
    # Weighted rows take one pass per variable, whereas a bit scan takes one pass for all.
    if distinct_count * len(cardinalities) > 2 * data.row_count:
        return None
    codes = np.zeros((len(cardinalities), distinct_count), np.int16)
    codes[non_constant] = np.argwhere(joint).T
    return [Partition(codes, weights=joint[joint != 0])]


def _sum_over_partitions(data: Dataset, count_block: _BlockCounter) -> list[Floats]:
    count_partition = partial(_count_partition, data.cardinalities, count_block)
    return _sum_table_lists(data.map_partitions(count_partition))


def _count_partition(
    cardinalities: Ints, count_block: _BlockCounter, partition: Partition
) -> list[Floats]:
    return _sum_table_lists(parallel_imap(count_block, split_into_blocks(partition, cardinalities)))


def _scan_partition(
    cardinalities: Ints, requests: Sequence[ScanRequest], partition: Partition
) -> list[Floats]:
    return _sum_table_lists(
        _scan_block(requests, block.pack_bits())
        for subset in split_by_weight(partition)
        for block in split_into_blocks(subset, cardinalities)
    )


def _scan_block(requests: Sequence[ScanRequest], block: RowBlock) -> list[Floats]:
    return [block.run_scan(request) for request in requests]


def _count_block_families(families: Sequence[Sequence[int]], block: RowBlock) -> list[Floats]:
    return [block.count_family(family) for family in families]


def _sum_table_lists(table_lists: Iterable[list[Floats]]) -> list[Floats]:
    """Sum `table_lists` elementwise, in order and in place into the first one.

    A partition without rows gives an empty list, which is skipped.
    """
    totals: list[Floats] = []
    for tables in table_lists:
        if not totals:
            totals = tables
        elif tables:
            for total, table in zip(totals, tables, strict=True):
                total += table
    return totals
