"""Exact inference in hybrid networks: the core's results, mixed over linear Gaussian cases."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np

from bayes_tasks.core.arrays import Codes, Floats
from bayes_tasks.core.parallel import make_slices, parallel_imap, parallel_map
from bayes_tasks.data.dataset import Partition
from bayes_tasks.inference.conditioning import expand_cases, generate_seed, solve_with_conditioning
from bayes_tasks.inference.engine import Query, QueryResult
from bayes_tasks.inference.kernels.flat_network import get_layout
from bayes_tasks.inference.kernels.regressions import DENSITY, MOMENTS, POSTERIOR, RegressionBatch
from bayes_tasks.inference.kernels.request import COUNTS, DRAW, LIKELIHOOD, MARGINALS, MAXIMIZE
from bayes_tasks.inference.linear_gaussian import (
    CASE_ENTRIES_PER_BATCH,
    CaseBatch,
    get_core_network,
    get_decomposition,
    iterate_case_batches,
)
from bayes_tasks.network.bayes_net import BayesNet
from bayes_tasks.network.moments import count_moments


class _BatchResult(NamedTuple):
    """The results for one `CaseBatch`. Arrays that the mode does not fill are empty."""

    log_joint: Floats  # (rows, pivot states)
    marginals: Floats  # (rows, columns)
    codes: Codes  # (rows, variables)
    counts: Floats


def solve_query(network: BayesNet, partition: Partition, query: Query) -> QueryResult:
    """Solve `query` exactly for each row of `partition`, also if `network` has linear variables.

    The marginal of a linear variable has two columns: mean and variance. DRAW and MAXIMIZE complete
    only the core. `split_counts_by_table` splits the flat counts.
    """
    if not network.linear_variables:
        return solve_with_conditioning(network, partition, query)
    if not partition.row_count:
        return _solve_empty_partition(network, partition, query)
    if query.pivot is not None and query.pivot in get_decomposition(network).switch_children:
        return _solve_with_switch_pivot(network, partition, query, query.pivot)

    # Factors that are equal for all states of the pivot may still differ between cases.
    solve_batch = partial(_solve_batch, network, replace(query, up_to_scale=False))
    log_joints, marginals, codes = [], [], []
    counts: Floats | float = 0.0
    for batch in parallel_imap(
        solve_batch, iterate_case_batches(network, partition, query.variables)
    ):
        log_joints.append(batch.log_joint)
        marginals.append(batch.marginals)
        codes.append(batch.codes)
        counts = counts + batch.counts
    return QueryResult(
        log_joint=np.concatenate(log_joints),
        costs=np.empty(0),
        marginals=np.concatenate(marginals),
        codes=np.concatenate(codes).T.copy(),
        counts=np.asarray(counts),
    )


def split_counts_by_table(network: BayesNet, flat_counts: Floats) -> tuple[Floats, ...]:
    """Split the `flat_counts` of a `QueryResult` into arrays shaped like `BayesNet.counts`."""
    core = get_core_network(network)
    layout = get_layout(core)
    counts_by_table = list(layout.unflatten_counts(core, flat_counts))
    start = layout.graph.table_offsets[-1]
    for variable in network.linear_variables:
        *switch_shape, width = network.tables[variable].shape
        stop = start + prod(switch_shape) * count_moments(width - 1)
        counts_by_table[variable] = flat_counts[start:stop].reshape(*switch_shape, -1)
        start = stop
    return tuple(counts_by_table)


def compute_linear_mixture(network: BayesNet, unobserved_row: Partition, variable: int) -> Floats:
    """Return the prior of the linear `variable` as rows of (weight, mean, variance)."""
    (cases,) = iterate_case_batches(network, unobserved_row, [variable])
    core_result = solve_with_conditioning(
        get_core_network(network), cases.partition, Query(LIKELIHOOD)
    )
    weights = np.exp(core_result.log_joint[:, 0])
    normals = cases.run_kernel(POSTERIOR)
    index = network.linear_variables.index(variable)
    return np.column_stack([weights, normals.means[:, index], normals.variances[:, index]])


def _solve_empty_partition(network: BayesNet, partition: Partition, query: Query) -> QueryResult:
    core_result = solve_with_conditioning(get_core_network(network), partition, query)
    width = sum(network.cardinalities[variable] or 2 for variable in query.variables)
    moment_count = get_decomposition(network).regressions.moment_offsets[-1]
    counts = np.pad(core_result.counts, (0, moment_count))
    return replace(core_result, marginals=np.empty((0, width)), counts=counts)


def _solve_with_switch_pivot(
    network: BayesNet, partition: Partition, query: Query, pivot: int
) -> QueryResult:
    """Compute the log joint for a `pivot` that is a switch, from one copy of each row per state."""
    case_query = replace(query, pivot=None)

    def solve_rows(rows: slice) -> Floats:
        cases = expand_cases(network, partition, np.arange(rows.start, rows.stop), pivot)
        return solve_query(network, cases, case_query).log_joint.reshape(-1, state_count)

    state_count = network.cardinalities[pivot]
    rows_per_batch = CASE_ENTRIES_PER_BATCH // (state_count * len(network.variables)) + 1
    log_joints = parallel_map(solve_rows, make_slices(partition.row_count, rows_per_batch))
    return QueryResult(
        log_joint=np.vstack(log_joints),
        costs=np.empty(0),
        marginals=np.empty(0),
        codes=np.empty(0, np.int16),
        counts=np.empty(0),
    )


def _solve_batch(network: BayesNet, query: Query, cases: CaseBatch) -> _BatchResult:
    """Solve the core and the linear variables in each of `cases`, and mix the results by row."""
    core = get_core_network(network)
    rng = np.random.default_rng([query.seed, cases.rows.start, 4])
    core_query = replace(
        query,
        mode=LIKELIHOOD if query.mode == COUNTS else query.mode,
        variables=tuple(filter(network.cardinalities.__getitem__, query.variables)),
        seed=generate_seed(rng),
    )
    core_result = solve_with_conditioning(core, cases.partition, core_query)
    has_linear_targets = core_query.variables != query.variables
    normals = cases.run_kernel(POSTERIOR if has_linear_targets else DENSITY)
    case_log_joints = core_result.log_joint + normals.log_densities[:, None]
    case_posteriors = cases.compute_case_posteriors(case_log_joints[:, 0])

    log_joint = cases.compute_log_totals(case_log_joints)
    marginals = np.empty((len(log_joint), 0))
    codes = np.empty((len(log_joint), 0), np.int16)
    counts = np.empty(0)
    if query.mode == COUNTS:
        weights = cases.partition.row_weights * case_posteriors
        weighted_cases = replace(cases.partition, weights=weights)
        core_counts = solve_with_conditioning(core, weighted_cases, query).counts
        counts = np.append(core_counts, cases.run_kernel(MOMENTS, weights).moments)
    elif query.mode == MARGINALS:
        marginals = _mix_marginals(
            network, query.variables, cases, case_posteriors, core_result.marginals, normals
        )
    elif query.mode == DRAW:
        # The Gumbel-max trick: with this noise, the argmax is a sample from the posterior.
        scores = case_log_joints[:, 0] + rng.gumbel(size=len(case_log_joints))
        codes = core_result.codes.T[cases.find_best_cases(scores)]
    elif query.mode == MAXIMIZE:
        best_cases = cases.find_best_cases(case_log_joints[:, 0])
        codes = core_result.codes.T[best_cases]
        log_joint = case_log_joints[best_cases]
    return _BatchResult(log_joint, marginals, codes, counts)


def _mix_marginals(
    network: BayesNet,
    variables: Sequence[int],
    cases: CaseBatch,
    case_posteriors: Floats,
    core_marginals: Floats,
    normals: RegressionBatch,
) -> Floats:
    """Return the marginals of `variables` in each row, as the mixture of those of its `cases`."""
    discrete_marginals = cases.average_cases(case_posteriors, core_marginals)
    columns = [np.empty((len(discrete_marginals), 0))]
    start = 0
    for variable in variables:
        if state_count := network.cardinalities[variable]:
            columns.append(discrete_marginals[:, start : start + state_count])
            start += state_count
        else:
            column = [network.linear_variables.index(variable)]
            case_means = normals.means[:, column]
            means = cases.average_cases(case_posteriors, case_means)
            # The law of total variance.
            squared_deviations = (case_means - means[cases.case_rows]) ** 2
            second_moments = normals.variances[:, column] + squared_deviations
            columns += [means, cases.average_cases(case_posteriors, second_moments)]
    return np.hstack(columns)
