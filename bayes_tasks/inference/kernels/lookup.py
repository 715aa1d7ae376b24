"""Table lookup for fully observed families, which contribute one entry per row."""

import numpy as np
from numpy.typing import NDArray

from bayes_tasks.core.arrays import Codes, Floats
from bayes_tasks.core.jit import (
    VECTOR_WIDTH,
    add_vector,
    as_int,
    inline_once_function,
    nonallocating_kernel,
)
from bayes_tasks.inference.kernels.flat_network import (
    FlatGraph,
    FlatTables,
    add_moments,
    compute_log_density,
)
from bayes_tasks.inference.kernels.request import COUNTS, EvidenceBlock, KernelOutput, KernelRequest

EntryIndices = NDArray[np.int32]

# The entry indices and sums of this many rows fit in the L1 cache.
_TILE_ROWS = 512
# This index stays negative whatever offset is added to it.
_MISSING_ENTRY = np.int32(-(1 << 30))


def allocate_lookup_buffers(row_count: int, state_count: int) -> tuple[EntryIndices, Floats]:
    """Allocate the `entry_buffer` and `pivot_sums` for a pivot with `state_count` states."""
    tile_rows = min(row_count, _TILE_ROWS)
    padded_state_count = -(-state_count // VECTOR_WIDTH) * VECTOR_WIDTH
    return np.empty(tile_rows, np.int32), np.zeros((tile_rows, padded_state_count))


@nonallocating_kernel
def look_up_observed_families(
    graph: FlatGraph,
    tables: FlatTables,
    request: KernelRequest,
    evidence: EvidenceBlock,
    output: KernelOutput,
    entry_buffer: EntryIndices,
    pivot_sums: Floats,
) -> None:
    """Add to `output` each family's log probability in the rows that observe all its members.

    In COUNTS mode, also add the weights of those rows to the family's counts. Negative entry
    indices are clamped to 0, the padding before the first table, so the loops need no branch.
    """
    row_count, state_count = output.pivot_log_factors.shape
    for start in range(0, row_count, _TILE_ROWS):
        entries = entry_buffer[: row_count - start]
        weights = evidence.weights[start:]
        shared_sums = output.shared_log_factors[start:]
        for family in range(len(graph.cardinalities)):
            if not request.is_needed[family]:
                continue
            _compute_entry_indices(graph, family, evidence.codes, start, entries)
            pivot_stride = request.pivot_strides[family]
            gaussian_index = graph.gaussian_indices[family]
            if gaussian_index >= 0:
                x = evidence.numeric_values[gaussian_index][start:]
                _add_log_densities(
                    tables.values, entries, x, pivot_stride, state_count, pivot_sums, shared_sums
                )
                if request.mode == COUNTS:
                    for row in range(len(entries)):
                        if entries[row] >= 0:
                            add_moments(output.counts, as_int(entries[row]), x[row], weights[row])
            elif pivot_stride:
                _add_pivot_logs(tables.log_values, entries, pivot_stride, state_count, pivot_sums)
            else:
                for row in range(len(entries)):
                    shared_sums[row] += tables.log_values[np.uint32(max(entries[row], 0))]
                if request.mode == COUNTS:
                    for row in range(len(entries)):
                        output.counts[np.uint32(max(entries[row], 0))] += weights[row]
        for state in range(state_count):
            for row in range(len(entries)):
                output.pivot_log_factors[start + row, state] = pivot_sums[row, state]
                pivot_sums[row, state] = 0.0


@inline_once_function
def _compute_entry_indices(
    graph: FlatGraph, family: int, codes: Codes, start: int, entries: EntryIndices
) -> None:
    """Write to `entries` each row's index in the table of `family`; negative if it has none."""
    for row in range(len(entries)):
        entries[row] = graph.table_offsets[family]
    for member in range(graph.member_offsets[family], graph.member_offsets[family + 1]):
        column = codes[graph.members[member]][start:]
        stride = np.int32(graph.strides[member])
        for row in range(len(entries)):
            entry = np.int32(entries[row] + column[row] * stride)
            entries[row] = entry if column[row] >= 0 else _MISSING_ENTRY


@inline_once_function
def _add_log_densities(
    values: Floats,
    entries: EntryIndices,
    x: Floats,
    pivot_stride: int,
    state_count: int,
    pivot_sums: Floats,
    shared_sums: Floats,
) -> None:
    """Add the log densities of `x` to `pivot_sums`, or to `shared_sums` if `pivot_stride` is 0."""
    for row in range(len(entries)):
        if entries[row] < 0:
            continue
        if pivot_stride:
            for state in range(state_count):
                entry = entries[row] + state * pivot_stride
                pivot_sums[row, state] += compute_log_density(values, entry, x[row])
        else:
            shared_sums[row] += compute_log_density(values, as_int(entries[row]), x[row])


@inline_once_function
def _add_pivot_logs(
    log_values: Floats,
    entries: EntryIndices,
    pivot_stride: int,
    state_count: int,
    pivot_sums: Floats,
) -> None:
    """Add to `pivot_sums` each row's log table entry for each state of the pivot."""
    # The overhead of a loop over a few states exceeds its body, so the row loop is the inner one.
    if pivot_stride == 1:
        for state in range(0, state_count, VECTOR_WIDTH):
            for row in range(len(entries)):
                sum_index = row * pivot_sums.shape[1] + state
                add_vector(pivot_sums, sum_index, log_values, max(entries[row] + state, 0))
    else:
        for state in range(state_count):
            for row in range(len(entries)):
                table_index = np.uint64(max(entries[row] + state * pivot_stride, 0))
                pivot_sums[row, state] += log_values[table_index]
