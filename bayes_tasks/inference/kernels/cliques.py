"""Arithmetic on one clique, vectorised over lanes."""

from typing import NamedTuple

import numpy as np

from bayes_tasks.core.arrays import Floats, Ints
from bayes_tasks.core.jit import inline_function
from bayes_tasks.inference.kernels.buckets import BucketPlan, Workspace
from bayes_tasks.inference.kernels.flat_network import (
    FlatGraph,
    FlatTables,
    add_moments,
    compute_log_density,
)
from bayes_tasks.inference.kernels.request import EvidenceBlock, KernelOutput, KernelRequest

# An unsigned index avoids Numba's check for negative indices, which would prevent vectorisation.
_unsigned = np.uint64

# A large clique is processed in tiles of at least this many entries, which share `entry_offsets`.
_MIN_TILE_SIZE = 256
# From these lengths on, the lane loop and the message loop are faster as the innermost loop.
_MIN_INNER_LANES = 8
_MIN_INNER_WIDTH = 16


class EliminationContext(NamedTuple):
    """All arrays that the forward and backward passes read and write."""

    graph: FlatGraph
    tables: FlatTables
    request: KernelRequest
    evidence: EvidenceBlock
    output: KernelOutput
    plan: BucketPlan
    workspace: Workspace


@inline_function
def align_factor(
    context: EliminationContext, bucket: int, factor: int, lane_count: int
) -> tuple[int, int]:
    """Compute the index in `factor` of each lane and each entry of the clique of `bucket`.

    The index is `lane_offsets[lane] + tile_offsets[tile] + entry_offsets[entry]` in the workspace.

    Returns:
        The number of tiles, and the number of entries per tile.
    """
    graph, plan, workspace = context.graph, context.plan, context.workspace
    sender = factor - len(graph.cardinalities)
    if sender < 0:
        for lane in range(lane_count):
            pivot_offset = workspace.lane_states[lane] * context.request.pivot_strides[factor]
            workspace.lane_offsets[lane] = graph.table_offsets[factor] + pivot_offset
        for i in range(graph.member_offsets[factor], graph.member_offsets[factor + 1]):
            variable = graph.members[i]
            stride = graph.strides[i]
            if plan.bucket_by_variable[variable] >= 0:
                workspace.strides[variable] = stride
            else:
                for lane in range(lane_count):
                    row = _unsigned(workspace.lane_rows[lane])
                    code = context.evidence.codes[_unsigned(variable), row]
                    workspace.lane_offsets[lane] += code * stride
    else:
        message_offset = plan.clique_offsets[sender] + plan.clique_sizes[sender]
        for lane in range(lane_count):
            workspace.lane_offsets[lane] = message_offset * lane_count + lane
        stride = lane_count
        for i in range(plan.axis_offsets[sender + 1] - 1, plan.axis_offsets[sender], -1):
            workspace.strides[plan.axes[i]] = stride
            stride *= graph.cardinalities[plan.axes[i]]

    workspace.entry_offsets[0] = 0
    workspace.tile_offsets[0] = 0
    tile_count, tile_size = 1, 1
    for i in range(plan.axis_offsets[bucket + 1] - 1, plan.axis_offsets[bucket] - 1, -1):
        variable = plan.axes[i]
        state_count = graph.cardinalities[variable]
        stride = workspace.strides[variable]
        if tile_size < _MIN_TILE_SIZE:
            tile_size = _add_axis(workspace.entry_offsets, tile_size, state_count, stride)
        else:
            tile_count = _add_axis(workspace.tile_offsets, tile_count, state_count, stride)
        workspace.strides[variable] = 0
    return tile_count, tile_size


@inline_function
def _add_axis(offsets: Ints, length: int, state_count: int, stride: int) -> int:
    """Repeat `offsets[:length]` for each state of a new outermost axis; return the new length."""
    for i in range(length, length * state_count):
        offsets[_unsigned(i)] = offsets[_unsigned(i - length)] + stride
    return length * state_count


@inline_function
def multiply_factor(
    workspace: Workspace,
    source: Floats,
    tile_offset: int,
    tile: Floats,
    tile_size: int,
    lane_count: int,
    is_first: bool,
) -> None:
    """Multiply `tile` by the aligned factor in `source`, or overwrite it if `is_first`."""
    # The longer loop is the inner one.
    if lane_count > tile_size or lane_count >= _MIN_INNER_LANES:
        for entry in range(tile_size):
            entry_offset = workspace.entry_offsets[entry] + tile_offset
            for lane in range(lane_count):
                i = _unsigned(entry * lane_count + lane)
                value = source[_unsigned(workspace.lane_offsets[lane] + entry_offset)]
                tile[i] = value * (1.0 if is_first else tile[i])
    else:
        for lane in range(lane_count):
            lane_offset = workspace.lane_offsets[lane] + tile_offset
            for entry in range(tile_size):
                i = _unsigned(entry * lane_count + lane)
                value = source[_unsigned(lane_offset + workspace.entry_offsets[entry])]
                tile[i] = value * (1.0 if is_first else tile[i])


@inline_function
def add_log_factor(
    context: EliminationContext,
    factor: int,
    tile_offset: int,
    tile: Floats,
    tile_size: int,
    lane_count: int,
) -> None:
    """Add the log of the aligned `factor` to `tile`, as `multiply_factor` does in linear space."""
    workspace = context.workspace
    is_table = factor < len(context.graph.cardinalities)
    source = context.tables.log_values if is_table else workspace.values
    gaussian_index = context.graph.gaussian_indices[factor] if is_table else -1
    for lane in range(lane_count):
        for entry in range(tile_size):
            i = _unsigned(entry * lane_count + lane)
            index = workspace.lane_offsets[lane] + tile_offset + workspace.entry_offsets[entry]
            if gaussian_index < 0:
                tile[i] += source[_unsigned(index)]
            else:
                x = context.evidence.numeric_values[gaussian_index, workspace.lane_rows[lane]]
                tile[i] += compute_log_density(context.tables.values, index, x)


@inline_function
def scatter_posterior(
    context: EliminationContext,
    factor: int,
    tile_offset: int,
    tile: Floats,
    tile_size: int,
    lane_count: int,
) -> None:
    """Add the posterior in `tile` to the aligned `factor`: to a message, or to a table's counts."""
    workspace = context.workspace
    is_table = factor < len(context.graph.cardinalities)
    sums = context.output.counts if is_table else workspace.values
    gaussian_index = context.graph.gaussian_indices[factor] if is_table else -1
    for lane in range(lane_count):
        lane_offset = workspace.lane_offsets[lane] + tile_offset
        for entry in range(tile_size):
            index = lane_offset + workspace.entry_offsets[entry]
            weight = tile[_unsigned(entry * lane_count + lane)]
            if gaussian_index < 0:
                sums[_unsigned(index)] += weight
            else:
                x = context.evidence.numeric_values[gaussian_index, workspace.lane_rows[lane]]
                add_moments(sums, index, x, weight)


# In the next three functions, `clique` is a flattened (state_count + 1, width) array: one row for
# each state of the bucket's variable, then one row for the message.


@inline_function
def sum_out_variable(clique: Floats, state_count: int, width: int) -> None:
    """Write the sum of the first `state_count` rows of `clique` to its message row."""
    message = clique[state_count * width :]
    if width >= _MIN_INNER_WIDTH:
        for i in range(width):
            message[i] = 0.0
        for state in range(state_count):
            for i in range(width):
                message[i] += clique[_unsigned(state * width + i)]
        return
    for i in range(width):
        total = 0.0
        for state in range(state_count):
            total += clique[_unsigned(state * width + i)]
        message[i] = total


@inline_function
def sum_out_variable_in_logs(clique: Floats, state_count: int, width: int, maximize: bool) -> None:
    """Write the log-sum-exp of the rows of `clique`, or their maximum, to its message row.

    Unless `maximize` is set, the rows are converted to linear space, up to a factor per column.
    """
    for i in range(width):
        log_message = -np.inf
        for state in range(state_count):
            log_message = max(log_message, clique[state * width + i])
        if not maximize:
            total = 0.0
            for state in range(state_count):
                index = state * width + i
                scaled = np.exp(clique[index] - log_message) if log_message > -np.inf else 0.0
                clique[index] = scaled
                total += scaled
            log_message += np.log(total)
        clique[state_count * width + i] = log_message


@inline_function
def rescale_clique(clique: Floats, state_count: int, width: int) -> None:
    """Scale each column of `clique` so that it sums to the value in its message row."""
    for i in range(width):
        total = 0.0
        for state in range(state_count):
            total += clique[_unsigned(state * width + i)]
        ratio = clique[_unsigned(state_count * width + i)] / total if total > 0 else 0.0
        for state in range(state_count):
            clique[_unsigned(state * width + i)] *= ratio
