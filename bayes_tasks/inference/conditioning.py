"""Cutset conditioning (Pearl, 1988): exact inference in bounded memory.

A component whose plan exceeds the memory budget is split into *cases*, one for each state of the
variable that contributes most to its cost. A case may decompose into smaller components, each of
which is planned separately and split again if necessary (Darwiche, 2001).
"""

from dataclasses import replace

import numpy as np

from bayes_tasks.core.arrays import Floats, Ints
from bayes_tasks.core.errors import InputError
from bayes_tasks.core.parallel import make_slices
from bayes_tasks.core.progress import report_progress
from bayes_tasks.data.dataset import Partition
from bayes_tasks.inference.engine import DeferredComponent, Query, QueryResult, solve_within_budget
from bayes_tasks.inference.kernels.request import COUNTS, DRAW, LIKELIHOOD, MARGINALS, MAXIMIZE
from bayes_tasks.network.bayes_net import BayesNet

# One row with this many clique entries takes minutes.
MAX_ROW_COST = 1 << 35

_CASES_PER_BATCH = 1024


def solve_with_conditioning(network: BayesNet, partition: Partition, query: Query) -> QueryResult:
    """Solve `query` exactly for every row of `partition`. Impossible rows add no counts.

    Raises:
        InputError: A component costs more than `MAX_ROW_COST`. No conditioning has started then.
    """
    result = solve_within_budget(network, partition, query)
    for component in result.deferred:
        cost = _compute_component_cost(network, partition, query, component)
        if cost > MAX_ROW_COST:
            raise InputError(
                f"Exact inference would process {cost:.2g} table entries for one row; the limit is "
                f"{MAX_ROW_COST:.2g}. Observe more variables, allow more memory, or use the "
                "inference method 'auto' or 'simulation'."
            )
    _solve_deferred_components(network, partition, query, result)
    if query.mode == COUNTS:
        is_possible = result.log_joint[:, 0] > -np.inf
        if partition.row_weights[~is_possible].any():
            # The counts include the other components of the impossible rows, so count again.
            possible_rows = replace(partition, weights=partition.row_weights * is_possible)
            return solve_with_conditioning(network, possible_rows, query)
    return result


def compute_conditioning_costs(network: BayesNet, partition: Partition, query: Query) -> Floats:
    """Return the clique entries that `query` would process in each row, including conditioning."""
    result = solve_within_budget(network, partition, replace(query, dry_run=True))
    for component in result.deferred:
        cost = _compute_component_cost(network, partition, query, component)
        result.costs[component.rows] += cost
    return result.costs


def expand_cases(network: BayesNet, partition: Partition, rows: Ints, variable: int) -> Partition:
    """Return consecutive copies of each of `rows`, one for each state of `variable`."""
    state_count = network.cardinalities[variable]
    cases = partition.take_rows(np.repeat(rows, state_count))
    cases.codes[variable] = np.tile(np.arange(state_count), len(rows))
    return cases


def generate_seed(rng: np.random.Generator) -> int:
    """Return a seed for a nested random computation, drawn from `rng`."""
    return int(rng.integers(1 << 62))


def _compute_component_cost(
    network: BayesNet, partition: Partition, query: Query, component: DeferredComponent
) -> float:
    """Return the cost of solving `component` in one row by conditioning."""
    if component.cost > MAX_ROW_COST:
        return component.cost
    # All cases have the same plan, so the first one gives the cost of each.
    cases = expand_cases(network, partition, component.rows[:1], component.cutset_variable)
    case_query = replace(query, families=component.families)
    case_cost = compute_conditioning_costs(network, cases.take_rows(slice(1)), case_query)[0]
    return float(cases.row_count * (case_cost + len(network.variables)))


def _solve_cases(network: BayesNet, cases: Partition, query: Query) -> QueryResult:
    result = solve_within_budget(network, cases, query)
    _solve_deferred_components(network, cases, query, result)
    return result


def _solve_deferred_components(
    network: BayesNet, partition: Partition, query: Query, result: QueryResult
) -> None:
    """Add the components in `result.deferred` to `result`."""
    for component in result.deferred:
        rows_per_batch = _CASES_PER_BATCH // network.cardinalities[component.cutset_variable] + 1
        for batch in make_slices(len(component.rows), rows_per_batch):
            report_progress("Conditioning on a cutset")
            batch_component = component._replace(rows=component.rows[batch])
            _condition_on_cutset(network, partition, query, batch_component, result)


def _condition_on_cutset(
    network: BayesNet,
    partition: Partition,
    query: Query,
    component: DeferredComponent,
    result: QueryResult,
) -> None:
    """Solve `component` for each state of its cutset variable, and add the mixture to `result`."""
    rows = component.rows
    state_count = network.cardinalities[component.cutset_variable]
    rng = np.random.default_rng([query.seed, rows[0], component.cutset_variable, 1])
    case_query = replace(query, families=component.families, seed=generate_seed(rng))
    cases = expand_cases(network, partition, rows, component.cutset_variable)
    # Counts need the posterior of each case as its weight, so the likelihoods come first.
    first_query = replace(case_query, mode=LIKELIHOOD) if query.mode == COUNTS else case_query
    case_result = _solve_cases(network, cases, first_query)

    log_joints = case_result.log_joint.reshape(len(rows), state_count, -1)
    if query.mode == MAXIMIZE:
        log_totals = log_joints.max(axis=1)
    else:
        log_totals = np.logaddexp.reduce(log_joints, axis=1)
    result.log_joint[rows] += log_totals
    finite_log_totals = np.where(log_totals > -np.inf, log_totals, 0)
    case_posteriors = np.exp(log_joints[..., 0] - finite_log_totals[:, :1])

    if query.mode == COUNTS:
        weighted_cases = replace(cases, weights=cases.row_weights * case_posteriors.ravel())
        result.counts[:] += _solve_cases(network, weighted_cases, case_query).counts
    elif query.mode == MARGINALS:
        queried = list(query.variables)
        widths = [network.cardinalities[variable] for variable in queried]
        columns = np.repeat(component.variables[queried], widths)
        marginals = case_result.marginals[:, columns].reshape(len(rows), state_count, columns.sum())
        mixed_marginals = np.einsum("rs,rsc->rc", case_posteriors, marginals)
        result.marginals[rows[:, None], columns] = mixed_marginals
    elif query.mode in (DRAW, MAXIMIZE):
        scores = log_joints[..., 0]
        if query.mode == DRAW:
            # The Gumbel-max trick: with this noise, the argmax is a sample from the posterior.
            scores = scores + rng.gumbel(size=scores.shape)
        chosen_cases = state_count * np.arange(len(rows)) + scores.argmax(axis=1)
        variables = np.flatnonzero(component.variables)
        result.codes[np.ix_(variables, rows)] = case_result.codes[np.ix_(variables, chosen_cases)]
