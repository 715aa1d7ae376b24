"""Execution of a component's elimination plan on all rows in which the component occurs.

The forward pass multiplies and sums probabilities in linear space. No factor exceeds 1, so an
underflow is negligible unless the result itself is nearly that small; in that case the pass is
repeated in log space. Either way, it leaves each clique proportional to P(bucket's variable | other
axes, evidence), from which the backward pass computes posteriors, expected counts and samples.
"""

import numpy as np

from bayes_tasks.core.arrays import Floats, Ints
from bayes_tasks.core.jit import inline_function, inline_once_function, nonallocating_kernel
from bayes_tasks.inference.elimination_order import OrderingBuffers, order_by_min_fill
from bayes_tasks.inference.kernels.buckets import (
    MAX_LANE_ENTRIES,
    MAX_LANES,
    list_members,
    plan_buckets,
)
from bayes_tasks.inference.kernels.cliques import (
    EliminationContext,
    add_log_factor,
    align_factor,
    multiply_factor,
    rescale_clique,
    scatter_posterior,
    sum_out_variable,
    sum_out_variable_in_logs,
)
from bayes_tasks.inference.kernels.components import Components
from bayes_tasks.inference.kernels.flat_network import sample_state
from bayes_tasks.inference.kernels.request import COST, COUNTS, DRAW, MARGINALS, MAXIMIZE

_UNDERFLOW_THRESHOLD = 1e-280
_LOG_UNDERFLOW_THRESHOLD = float(np.log(_UNDERFLOW_THRESHOLD))
# Above this many clique entries per variable, a component's own elimination order saves more time
# than it takes to find.
_REORDER_ENTRIES_PER_VARIABLE = 200


@nonallocating_kernel
def eliminate_components(
    context: EliminationContext, buffers: OrderingBuffers, components: Components, deferred: Floats
) -> int:
    """Plan and solve `components`, and return how many exceed the request's `max_entries`.

    Each of those gets one row of `deferred`: its index, the variable to condition on, and its cost.
    """
    graph, plan = context.graph, context.plan
    max_entries = context.request.max_entries
    word_count = components.keys.shape[1] // 2
    deferred_count = 0
    for component in components.solve_order[: components.component_count[0]]:
        variable_set = components.keys[component][:word_count]
        family_set = components.keys[component][word_count:]
        # In the whole network's order, no component costs more than the network's elimination cost.
        bucket_count = list_members(graph.elimination_order, variable_set, plan.order)
        family_count = list_members(graph.elimination_order, family_set, plan.families)
        families = plan.families[:family_count]
        cost = plan_buckets(graph, plan, bucket_count, families, max_entries)
        if cost > _REORDER_ENTRIES_PER_VARIABLE * bucket_count:
            reordered_cost, cutset_variable = order_by_min_fill(
                buffers,
                graph.cardinalities,
                graph.member_offsets,
                graph.members,
                plan.order[:bucket_count],
                families,
            )
            if reordered_cost >= cost:
                list_members(graph.elimination_order, variable_set, plan.order)
            cost = plan_buckets(graph, plan, bucket_count, families, max_entries)
            if cost > max_entries:
                deferred[deferred_count, 0] = component
                deferred[deferred_count, 1] = cutset_variable
                deferred[deferred_count, 2] = reordered_cost
                deferred_count += 1
        if cost <= max_entries:
            start = components.row_offsets[component]
            stop = components.row_offsets[component + 1]
            _solve_component(context, bucket_count, families, components.rows[start:stop], cost)
        for variable in plan.order[:bucket_count]:
            plan.bucket_by_variable[variable] = -1
    return deferred_count


@inline_once_function
def _solve_component(
    context: EliminationContext, bucket_count: int, families: Ints, rows: Ints, cost: float
) -> None:
    """Run the current plan on `rows`, in batches of lanes."""
    min_log_product = 0.0
    has_pivot = False
    for family in families:
        min_log_product += context.tables.min_log_values[family]
        has_pivot |= context.request.pivot_strides[family] > 0
    state_count = context.output.pivot_log_factors.shape[1] if has_pivot else 1
    entries_per_lane = context.plan.clique_offsets[bucket_count]
    max_lanes = max(1, min(MAX_LANES, MAX_LANE_ENTRIES // entries_per_lane))
    lane_count = 0
    for row in rows:
        context.output.costs[row] += cost
        if context.request.mode == COST:
            continue
        for state in range(state_count):
            context.workspace.lane_rows[lane_count] = row
            context.workspace.lane_states[lane_count] = state
            lane_count += 1
            if lane_count == max_lanes or (row == rows[-1] and state == state_count - 1):
                _solve_lanes(context, bucket_count, lane_count, min_log_product, has_pivot)
                lane_count = 0


@inline_once_function
def _solve_lanes(
    context: EliminationContext,
    bucket_count: int,
    lane_count: int,
    min_log_product: float,
    has_pivot: bool,
) -> None:
    """Run both passes on the first `lane_count` lanes, and add the results to the output.

    `min_log_product` is the log of the smallest positive product of the component's tables.
    """
    workspace = context.workspace
    mode = context.request.mode
    totals = workspace.values[(context.plan.clique_offsets[bucket_count] - 1) * lane_count :]
    use_logs = mode == MAXIMIZE or min_log_product == -np.inf
    # The retry in log space is a loop, so that the forward pass is inlined only once.
    while True:
        _run_forward_pass(context, bucket_count, lane_count, use_logs)
        if use_logs or min_log_product > _LOG_UNDERFLOW_THRESHOLD:
            break
        for lane in range(lane_count):
            use_logs |= totals[lane] < _UNDERFLOW_THRESHOLD
        if not use_logs:
            break
    for lane in range(lane_count):
        row = workspace.lane_rows[lane]
        log_total = totals[lane] if use_logs else np.log(totals[lane])
        if has_pivot:
            context.output.pivot_log_factors[row, workspace.lane_states[lane]] += log_total
        else:
            context.output.shared_log_factors[row] += log_total
        # The backward pass starts from the total mass of the posterior.
        totals[lane] = context.evidence.weights[row] if mode == COUNTS else 1.0
    if mode in (COUNTS, MARGINALS):
        _run_backward_pass(context, bucket_count, lane_count)
    elif mode in (DRAW, MAXIMIZE):
        _choose_states(context, bucket_count, lane_count)


@inline_once_function
def _run_forward_pass(
    context: EliminationContext, bucket_count: int, lane_count: int, use_logs: bool
) -> None:
    """Compute the clique and the message of each bucket, in log space if `use_logs` is set."""
    graph, plan, workspace = context.graph, context.plan, context.workspace
    is_counting = context.request.mode == COUNTS
    for bucket in range(bucket_count):
        variable = plan.order[bucket]
        clique_size = plan.clique_sizes[bucket]
        clique = workspace.values[plan.clique_offsets[bucket] * lane_count :]
        if use_logs:
            clique[: clique_size * lane_count] = 0.0
        is_queried = context.request.marginal_columns[variable] >= 0
        plan.needs_backward_pass[bucket] = is_counting or is_queried
        first_factor = plan.first_factor[bucket]
        factor = first_factor
        while factor >= 0:
            sender = factor - len(graph.cardinalities)
            tile_count, tile_size = align_factor(context, bucket, factor, lane_count)
            source = context.tables.values if sender < 0 else workspace.values
            is_first = factor == first_factor
            for tile_index in range(tile_count):
                tile = clique[tile_index * tile_size * lane_count :]
                tile_offset = workspace.tile_offsets[tile_index]
                if use_logs:
                    add_log_factor(context, factor, tile_offset, tile, tile_size, lane_count)
                else:
                    multiply_factor(
                        workspace, source, tile_offset, tile, tile_size, lane_count, is_first
                    )
            if sender >= 0:
                plan.needs_backward_pass[bucket] |= plan.needs_backward_pass[sender]
            factor = plan.next_factor[factor]
        message_size = plan.clique_offsets[bucket + 1] - plan.clique_offsets[bucket] - clique_size
        state_count = graph.cardinalities[variable]
        width = message_size * lane_count
        if use_logs:
            sum_out_variable_in_logs(clique, state_count, width, context.request.mode == MAXIMIZE)
        else:
            sum_out_variable(clique, state_count, width)


@inline_once_function
def _run_backward_pass(context: EliminationContext, bucket_count: int, lane_count: int) -> None:
    """Replace each clique and each message with the posterior of its variables."""
    graph, plan, workspace = context.graph, context.plan, context.workspace
    for bucket in range(bucket_count - 1, -1, -1):
        if not plan.needs_backward_pass[bucket]:
            continue
        variable = plan.order[bucket]
        clique_size = plan.clique_sizes[bucket]
        clique = workspace.values[plan.clique_offsets[bucket] * lane_count :]
        message_size = plan.clique_offsets[bucket + 1] - plan.clique_offsets[bucket] - clique_size
        rescale_clique(clique, graph.cardinalities[variable], message_size * lane_count)

        first_column = context.request.marginal_columns[variable]
        if first_column >= 0:
            for lane in range(lane_count):
                marginal = context.output.marginals[workspace.lane_rows[lane]][first_column:]
                for state in range(graph.cardinalities[variable]):
                    for entry in range(state * message_size, (state + 1) * message_size):
                        marginal[state] += clique[entry * lane_count + lane]

        factor = plan.first_factor[bucket]
        while factor >= 0:
            sender = factor - len(graph.cardinalities)
            if sender < 0:
                needs_posterior = context.request.mode == COUNTS
            else:
                needs_posterior = plan.needs_backward_pass[sender] != 0
            if needs_posterior:
                if sender >= 0:
                    start = plan.clique_offsets[sender] + plan.clique_sizes[sender]
                    stop = plan.clique_offsets[sender + 1]
                    workspace.values[start * lane_count : stop * lane_count] = 0.0
                tile_count, tile_size = align_factor(context, bucket, factor, lane_count)
                for tile_index in range(tile_count):
                    tile = clique[tile_index * tile_size * lane_count :]
                    tile_offset = workspace.tile_offsets[tile_index]
                    scatter_posterior(context, factor, tile_offset, tile, tile_size, lane_count)
            factor = plan.next_factor[factor]


@inline_function
def _choose_states(context: EliminationContext, bucket_count: int, lane_count: int) -> None:
    """Sample or maximise each variable, given the variables that were eliminated after it."""
    plan = context.plan
    values = context.workspace.values
    cardinalities = context.graph.cardinalities
    codes = context.evidence.codes
    for bucket in range(bucket_count - 1, -1, -1):
        variable = plan.order[bucket]
        state_count = cardinalities[variable]
        stride = plan.clique_sizes[bucket] // state_count * lane_count
        message_axes = plan.axes[plan.axis_offsets[bucket] + 1 : plan.axis_offsets[bucket + 1]]
        for lane in range(lane_count):
            row = context.workspace.lane_rows[lane]
            entry = 0
            for axis in message_axes:
                entry = entry * cardinalities[axis] + codes[axis, row]
            start = (plan.clique_offsets[bucket] + entry) * lane_count + lane
            if context.request.mode == DRAW:
                uniform = context.evidence.uniforms[variable, row]
                codes[variable, row] = sample_state(values, start, state_count, stride, uniform)
            else:
                best_state = 0
                for state in range(state_count):
                    if values[start + state * stride] > values[start + best_state * stride]:
                        best_state = state
                codes[variable, row] = best_state
