"""The exact engine: table lookup for observed families, and bucket elimination for the others."""

from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from bayes_tasks.core.arrays import MISSING, Codes, Floats, Ints, Mask
from bayes_tasks.core.parallel import make_slices, parallel_imap
from bayes_tasks.core.progress import report_progress
from bayes_tasks.data.dataset import Partition
from bayes_tasks.inference.elimination_order import OrderingBuffers
from bayes_tasks.inference.kernels.buckets import allocate_elimination_buffers
from bayes_tasks.inference.kernels.cliques import EliminationContext
from bayes_tasks.inference.kernels.components import allocate_search_buffers, find_components
from bayes_tasks.inference.kernels.elimination import eliminate_components
from bayes_tasks.inference.kernels.flat_network import (
    Adjacency,
    NetworkLayout,
    get_flat_tables,
    get_layout,
)
from bayes_tasks.inference.kernels.lookup import allocate_lookup_buffers, look_up_observed_families
from bayes_tasks.inference.kernels.request import (
    COST,
    COUNTS,
    DRAW,
    MARGINALS,
    MAXIMIZE,
    EvidenceBlock,
    KernelOutput,
    KernelRequest,
)
from bayes_tasks.network.bayes_net import BayesNet

# The clique entries that one thread may hold. With their messages, they take at most 200 MB.
MAX_CLIQUE_ENTRIES = 1 << 24

# Rows times variables in a block. Larger blocks share more plans, but do not fit in the CPU cache.
_TARGET_BLOCK_VALUES = 1_000_000
_MAX_BLOCK_VALUES = 8 * _TARGET_BLOCK_VALUES
# Rows times elimination cost in a block. A smaller block does not repay the overhead of a thread.
_MIN_BLOCK_COST = 2_000_000
_MIN_BLOCK_COUNT = 2
# For a dense network, in which one row can cost more than `_MIN_BLOCK_COST`.
_MIN_DENSE_BLOCK_COUNT = 8


@dataclass(frozen=True)
class Query:
    """The computation to perform on each row.

    Attributes:
        mode: One of the modes in `kernels.request`.
        pivot: With LIKELIHOOD, a variable for each of whose states the likelihood is computed. Its
            value in the rows is ignored.
        variables: With MARGINALS, the discrete variables whose posteriors are computed.
        up_to_scale: Skip the factors that affect neither those posteriors, nor the pivot's, nor
            whether a row is possible. `log_joint` is then correct up to a constant per row.
        families: Use only the factors of these families, which must form whole components.
        dry_run: Only make the plans and compute their costs.
        seed: The random seed for DRAW.
        max_entries: The maximum total size of the cliques of one component.
    """

    mode: int
    pivot: int | None = None
    variables: tuple[int, ...] = ()
    up_to_scale: bool = False
    families: Mask | None = None
    dry_run: bool = False
    seed: int = 0
    max_entries: int = MAX_CLIQUE_ENTRIES


class DeferredComponent(NamedTuple):
    """A component that exceeds `Query.max_entries`, and is omitted from the results of `rows`."""

    rows: Ints
    variables: Mask
    families: Mask
    cost: float  # In clique entries.
    cutset_variable: int  # The variable that contributes most to the cost.


@dataclass(frozen=True)
class QueryResult:
    """The results of a query. Arrays that the mode does not fill are empty.

    Attributes:
        log_joint: log P(pivot state, evidence), shape (rows, states); one column without a pivot.
            With MAXIMIZE, the log probability of the completed row.
        costs: The clique entries of each row's plans.
        marginals: The posteriors of `Query.variables`, concatenated: (rows, their states).
        codes: The completed rows, (variables, rows). DRAW leaves barren variables missing.
        counts: Weighted expected counts, in the layout of the flat tables.
        deferred: The components that these results omit.
    """

    log_joint: Floats
    costs: Floats
    marginals: Floats
    codes: Codes
    counts: Floats
    deferred: list[DeferredComponent] = field(default_factory=list)


def solve_within_budget(network: BayesNet, partition: Partition, query: Query) -> QueryResult:
    """Solve, in parallel, each component in `partition` that fits within `query.max_entries`."""
    if len(partition.codes) != len(network.variables):
        raise ValueError(
            f"Expected {len(network.variables)} variables, got {len(partition.codes)}."
        )
    layout = get_layout(network)
    row_count = partition.row_count
    request = _make_request(network, query)
    result = _allocate_result(network, query, request, row_count)
    solve_block = partial(_solve_block, network, partition, query, request, result)
    blocks = _split_rows(layout, row_count, len(result.counts))
    for block, (counts, deferred) in zip(blocks, parallel_imap(solve_block, blocks), strict=True):
        result.counts[:] += counts
        result.deferred.extend(deferred)
        if layout.elimination_cost > _MIN_BLOCK_COST and block.stop < row_count:
            report_progress(f"Summing out missing values in a dense network: row {block.stop:,}")
    return result


def copy_row_block(network: BayesNet, partition: Partition, rows: slice) -> tuple[Codes, Floats]:
    """Return validated copies of the codes and Gaussian values of `partition` in `rows`.

    The copies are safe to pass to kernels, which do not check bounds.
    """
    cardinalities = get_layout(network).graph.cardinalities
    codes = np.array(partition.codes[:, rows], np.int16, order="C")
    numeric_values = np.full((len(network.gaussian_variables), codes.shape[1]), np.nan)
    for gaussian_index, variable in enumerate(network.gaussian_variables):
        if variable in partition.numeric_values:
            numeric_values[gaussian_index] = partition.numeric_values[variable][rows]
        is_observed = (codes[variable] >= 0) & np.isfinite(numeric_values[gaussian_index])
        codes[variable] = np.where(is_observed, 0, MISSING)
    is_out_of_range = codes.max(axis=1, initial=0) >= np.maximum(cardinalities, 1)
    if is_out_of_range.any():
        name = network.names[is_out_of_range.argmax()]
        raise ValueError(f"The codes of {name!r} exceed its number of states.")
    codes[cardinalities == 1] = 0
    return codes, numeric_values


def _make_request(network: BayesNet, query: Query) -> KernelRequest:
    layout = get_layout(network)
    cardinalities = layout.graph.cardinalities
    queried = list(query.variables)
    marginal_columns = np.full(len(cardinalities), -1)
    marginal_columns[queried] = np.cumsum(cardinalities[queried]) - cardinalities[queried]
    is_kept = cardinalities > 0 if query.mode in (COUNTS, MAXIMIZE) else marginal_columns >= 0
    pivot_strides = layout.get_strides(query.pivot)
    # This also caches the flat tables before the threads request them.
    has_zeros = get_flat_tables(network).has_zeros
    if query.families is not None:
        is_needed = query.families
    elif query.up_to_scale:
        is_needed = has_zeros | is_kept | (pivot_strides > 0)
    else:
        is_needed = np.ones(len(cardinalities), bool)
    mode = COST if query.dry_run else query.mode
    max_entries = min(query.max_entries, layout.elimination_cost)
    return KernelRequest(mode, max_entries, pivot_strides, marginal_columns, is_kept, is_needed)


def _allocate_result(
    network: BayesNet, query: Query, request: KernelRequest, row_count: int
) -> QueryResult:
    cardinalities = network.cardinalities
    pivot_state_count = 1 if query.pivot is None else cardinalities[query.pivot]
    marginal_width = sum(cardinalities[variable] for variable in query.variables)
    completed_variable_count = len(cardinalities) if query.mode in (DRAW, MAXIMIZE) else 0
    counts_size = get_layout(network).graph.table_offsets[-1] if request.mode == COUNTS else 0
    return QueryResult(
        log_joint=np.zeros((row_count, pivot_state_count)),
        costs=np.zeros(row_count),
        marginals=np.zeros((row_count, marginal_width)),
        codes=np.empty((completed_variable_count, row_count), np.int16),
        counts=np.zeros(counts_size),
    )


def _split_rows(layout: NetworkLayout, row_count: int, counts_size: int) -> list[slice]:
    """Split `row_count` rows into a few blocks for the threads, or more if they would be large."""
    variable_count = len(layout.axis_orders)
    # Each block allocates its own counts, which should not cost much more than its rows.
    values_per_block = min(max(counts_size, _TARGET_BLOCK_VALUES), _MAX_BLOCK_VALUES)
    block_count = -(-row_count * variable_count // values_per_block)
    is_dense = layout.elimination_cost > _MIN_BLOCK_COST
    min_block_count = _MIN_DENSE_BLOCK_COUNT if is_dense else _MIN_BLOCK_COUNT
    block_count = max(block_count + block_count % 2, min_block_count)
    min_block_rows = _MIN_BLOCK_COST // (layout.elimination_cost + variable_count)
    block_rows = max(-(-row_count // block_count), min_block_rows)
    # An odd length keeps the columns of a block from mapping to the same cache lines.
    return make_slices(row_count, block_rows | 1)


def _solve_block(
    network: BayesNet,
    partition: Partition,
    query: Query,
    request: KernelRequest,
    result: QueryResult,
    rows: slice,
) -> tuple[Floats, list[DeferredComponent]]:
    """Write `rows` of `result`, and return the counts and the deferred components of those rows."""
    layout = get_layout(network)
    tables = get_flat_tables(network)
    evidence = _make_evidence_block(network, partition, query, rows)
    output = KernelOutput(
        pivot_log_factors=result.log_joint[rows],
        shared_log_factors=np.zeros(len(evidence.weights)),
        costs=result.costs[rows],
        marginals=result.marginals[rows],
        counts=np.zeros(len(result.counts)),
    )
    if request.mode != COST:
        lookup_buffers = allocate_lookup_buffers(*output.pivot_log_factors.shape)
        look_up_observed_families(layout.graph, tables, request, evidence, output, *lookup_buffers)
    deferred = []
    if evidence.codes.min() < 0:
        buffers = allocate_elimination_buffers(len(network.variables), request.max_entries)
        context = EliminationContext(layout.graph, tables, request, evidence, output, *buffers)
        deferred = _eliminate_missing_values(context, layout.adjacency, rows.start)
    if output.shared_log_factors.any():
        output.pivot_log_factors[:] += output.shared_log_factors[:, None]
    if request.mode == MARGINALS:
        _write_observed_marginals(evidence.codes, request.marginal_columns, output.marginals)
    if len(result.codes):
        result.codes[:, rows] = evidence.codes
    return output.counts, deferred


def _make_evidence_block(
    network: BayesNet, partition: Partition, query: Query, rows: slice
) -> EvidenceBlock:
    codes, numeric_values = copy_row_block(network, partition, rows)
    if query.pivot is not None:
        codes[query.pivot] = 0
    weights = np.ones(codes.shape[1])
    if partition.weights is not None:
        weights[:] = partition.weights[rows]
    uniforms = np.empty((0, 0))
    if query.mode == DRAW:
        uniforms = np.random.default_rng([query.seed, rows.start]).random(codes.shape)
    return EvidenceBlock(codes, numeric_values, weights, uniforms)


def _eliminate_missing_values(
    context: EliminationContext, adjacency: Adjacency, first_row: int
) -> list[DeferredComponent]:
    """Solve the components of the block that starts at `first_row`; return the deferred ones."""
    codes = context.evidence.codes
    variable_count, row_count = codes.shape
    missing_count = int(np.count_nonzero(codes < 0))
    search_buffers, components = allocate_search_buffers(variable_count, row_count, missing_count)
    log_factors = context.output.shared_log_factors
    find_components(adjacency, context.request, codes, log_factors, search_buffers, components)

    deferred_rows = np.empty((components.component_count[0], 3))
    ordering_buffers = OrderingBuffers.allocate(variable_count)
    deferred_count = eliminate_components(context, ordering_buffers, components, deferred_rows)
    deferred = []
    for index, cutset_variable, cost in sorted(deferred_rows[:deferred_count].tolist()):
        component = int(index)
        start, stop = components.row_offsets[component : component + 2]
        rows = first_row + components.rows[start:stop]
        key_bits = np.unpackbits(components.keys[component].view(np.uint8), bitorder="little")
        variables, families = (bits[adjacency.ranks] > 0 for bits in np.split(key_bits, 2))
        deferred.append(DeferredComponent(rows, variables, families, cost, int(cutset_variable)))
    return deferred


def _write_observed_marginals(codes: Codes, marginal_columns: Ints, marginals: Floats) -> None:
    """Set the probability of each observed state of a queried variable to 1 in `marginals`."""
    for variable in np.flatnonzero(marginal_columns >= 0):
        rows = np.flatnonzero(codes[variable] >= 0)
        marginals[rows, marginal_columns[variable] + codes[variable, rows]] = 1.0
