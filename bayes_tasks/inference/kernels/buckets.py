"""Symbolic planning of bucket elimination (Dechter, 1999) for one component.

Bucket `b` multiplies the factors whose earliest variable is the `b`-th into a *clique*, sums that
variable out, and passes the result, its *message*, to a later bucket.
"""

from typing import NamedTuple

import numpy as np

from bayes_tasks.core.arrays import Floats, Ints
from bayes_tasks.core.jit import inline_function
from bayes_tasks.inference.kernels.bitsets import find_lowest_member
from bayes_tasks.inference.kernels.flat_network import FlatGraph

MAX_LANES = 128
# Lanes are added until their cliques have this many entries in total, which fit in the L2 cache.
MAX_LANE_ENTRIES = 1 << 16


class BucketPlan(NamedTuple):
    """An elimination plan, which is overwritten for each component.

    Factor `f` is the table of family `f` if `f` < variable count. Otherwise it is the message of
    bucket `f` - variable count.
    """

    order: Ints  # By bucket: the variable that it eliminates.
    families: Ints  # The families that contain a variable of the component.
    bucket_by_variable: Ints  # -1 for a variable outside the component.
    axis_offsets: Ints
    axes: Ints  # By clique: the bucket's variable, then the variables of its message.
    clique_sizes: Ints  # By bucket, in entries.
    clique_offsets: Ints  # By bucket: the clique's start in the workspace. Its message follows it.
    first_factor: Ints  # By bucket: the head of a linked list of factors, which ends with -1.
    next_factor: Ints  # By factor.
    needs_backward_pass: Ints  # By bucket: 0 or 1.
    last_bucket: Ints  # By variable: the last bucket that added it as an axis.


class Workspace(NamedTuple):
    """Numeric buffers. A *lane* is one row with one state of the pivot; lanes are the last axis."""

    values: Floats  # The cliques and messages.
    lane_rows: Ints
    lane_states: Ints
    lane_offsets: Ints  # By lane: its start in the current factor.
    strides: Ints  # By variable: its stride in the current factor, or 0.
    tile_offsets: Ints  # By tile of the clique: its offset in the factor from the lane's start.
    entry_offsets: Ints  # By entry of a tile: its offset in the factor from the tile's start.


def allocate_elimination_buffers(
    variable_count: int, max_entries: int
) -> tuple[BucketPlan, Workspace]:
    """Allocate buffers for any component whose cliques have at most `max_entries` entries.

    The large buffers are uninitialised, so only the pages that are written consume memory.
    """
    # Planning stops at the first clique over `max_entries`, so the others have few axes.
    max_axis_count = variable_count * (max_entries.bit_length() + 1)
    plan = BucketPlan(
        order=np.zeros(variable_count, np.int64),
        families=np.zeros(variable_count, np.int64),
        bucket_by_variable=np.full(variable_count, -1, np.int64),
        axis_offsets=np.zeros(variable_count + 1, np.int64),
        axes=np.empty(max_axis_count, np.int64),
        clique_sizes=np.zeros(variable_count, np.int64),
        clique_offsets=np.zeros(variable_count + 1, np.int64),
        first_factor=np.zeros(variable_count, np.int64),
        next_factor=np.zeros(2 * variable_count, np.int64),
        needs_backward_pass=np.zeros(variable_count, np.int64),
        last_bucket=np.zeros(variable_count, np.int64),
    )
    workspace = Workspace(
        values=np.empty(max(max_entries * 3 // 2, MAX_LANE_ENTRIES)),
        lane_rows=np.zeros(MAX_LANES, np.int64),
        lane_states=np.zeros(MAX_LANES, np.int64),
        lane_offsets=np.zeros(MAX_LANES, np.int64),
        strides=np.zeros(variable_count, np.int64),
        tile_offsets=np.empty(max_entries, np.int64),
        entry_offsets=np.empty(max_entries, np.int64),
    )
    return plan, workspace


@inline_function
def list_members(order: Ints, rank_set: Ints, members: Ints) -> int:
    """Write `order[rank]` to `members` for each rank in the bitset `rank_set`; return the count."""
    member_count = 0
    for word_index, bits in enumerate(rank_set):
        while bits:
            members[member_count] = order[find_lowest_member(word_index, bits)]
            member_count += 1
            bits &= bits - 1
    return member_count


@inline_function
def plan_buckets(
    graph: FlatGraph, plan: BucketPlan, bucket_count: int, families: Ints, max_entries: int
) -> float:
    """Fill `plan` for the elimination of `plan.order[:bucket_count]` from `families`.

    Returns:
        The total number of clique entries, or infinity if it exceeds `max_entries`.
    """
    root_bucket = bucket_count - 1
    for bucket in range(bucket_count):
        variable = plan.order[bucket]
        plan.bucket_by_variable[variable] = bucket
        plan.last_bucket[variable] = -1
        plan.first_factor[bucket] = -1
    for family in families:
        start = graph.member_offsets[family]
        stop = graph.member_offsets[family + 1]
        _assign_factor(plan, family, graph.members, start, stop, root_bucket)

    total_size = 0.0
    for bucket in range(bucket_count):
        clique_size = _collect_clique_axes(graph, plan, bucket)
        total_size += clique_size
        if total_size > max_entries:
            return np.inf
        plan.clique_sizes[bucket] = int(clique_size)
        message_size = int(clique_size / graph.cardinalities[plan.order[bucket]])
        message_offset = plan.clique_offsets[bucket] + int(clique_size)
        plan.clique_offsets[bucket + 1] = message_offset + message_size
        if bucket < root_bucket:
            message = len(graph.cardinalities) + bucket
            start = plan.axis_offsets[bucket] + 1
            stop = plan.axis_offsets[bucket + 1]
            _assign_factor(plan, message, plan.axes, start, stop, root_bucket)
    return total_size


@inline_function
def _assign_factor(
    plan: BucketPlan, factor: int, variables: Ints, start: int, stop: int, root_bucket: int
) -> None:
    """Add `factor` to the earliest bucket of `variables[start:stop]`, or else to `root_bucket`."""
    earliest = root_bucket
    for i in range(start, stop):
        bucket = plan.bucket_by_variable[variables[i]]
        earliest = min(earliest, bucket) if bucket >= 0 else earliest
    plan.next_factor[factor] = plan.first_factor[earliest]
    plan.first_factor[earliest] = factor


@inline_function
def _collect_clique_axes(graph: FlatGraph, plan: BucketPlan, bucket: int) -> float:
    """Store the unobserved variables of the factors in `bucket` as its axes; return its size."""
    bucket_variable = plan.order[bucket]
    axis_stop = plan.axis_offsets[bucket] + 1
    plan.axes[axis_stop - 1] = bucket_variable
    plan.last_bucket[bucket_variable] = bucket
    clique_size = float(graph.cardinalities[bucket_variable])
    factor = plan.first_factor[bucket]
    while factor >= 0:
        sender = factor - len(graph.cardinalities)
        if sender < 0:
            scope = graph.members[graph.member_offsets[factor] : graph.member_offsets[factor + 1]]
        else:
            scope = plan.axes[plan.axis_offsets[sender] + 1 : plan.axis_offsets[sender + 1]]
        for variable in scope:
            if plan.bucket_by_variable[variable] >= 0 and plan.last_bucket[variable] != bucket:
                plan.axes[axis_stop] = variable
                plan.last_bucket[variable] = bucket
                axis_stop += 1
                clique_size *= graph.cardinalities[variable]
        factor = plan.next_factor[factor]
    plan.axis_offsets[bucket + 1] = axis_stop
    return clique_size
