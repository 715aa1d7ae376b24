"""Exact inference on batches of rows with any pattern of missing values."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bayes_tasks.core.arrays import MISSING, Codes, Floats, Ints
from bayes_tasks.core.errors import InputError
from bayes_tasks.core.softmax import softmax
from bayes_tasks.data.dataset import Partition
from bayes_tasks.data.variable import Variable
from bayes_tasks.inference.conditioning import compute_conditioning_costs
from bayes_tasks.inference.elimination_order import (
    CASE_COST_PER_VARIABLE,
    compute_elimination_cost,
)
from bayes_tasks.inference.engine import MAX_CLIQUE_ENTRIES, Query
from bayes_tasks.inference.hybrid import solve_query, split_counts_by_table
from bayes_tasks.inference.kernels.flat_network import get_layout
from bayes_tasks.inference.kernels.request import COUNTS, DRAW, LIKELIHOOD, MARGINALS, MAXIMIZE
from bayes_tasks.inference.linear_gaussian import MAX_CASE_ENTRIES, count_cases, get_core_network
from bayes_tasks.inference.missing_states import add_missing_states, redistribute_missing_counts
from bayes_tasks.inference.sampling import sample_forward
from bayes_tasks.network.bayes_net import BayesNet

# Up to this elimination cost per variable, components are small whichever values are missing.
_MAX_SPARSE_COST_PER_VARIABLE = 100


class Posterior(NamedTuple):
    """P(target | evidence), shape (rows, states), and log P(evidence), shape (rows,).

    A row with impossible evidence has NaN `probabilities` and a `log_evidence` of -inf.
    """

    probabilities: Floats
    log_evidence: Floats


@dataclass(frozen=True)
class ExpectedStatistics:
    """The result of an E-step. The statistics of several partitions can be added.

    Attributes:
        counts: Expected counts, shaped like `BayesNet.counts`. Those of a Gaussian variable cover
            only the rows that observe it or one of its descendants.
        log_likelihood: The weighted sum over the rows. Impossible rows add to neither attribute.
    """

    counts: tuple[Floats, ...]
    log_likelihood: float

    def __add__(self, other: ExpectedStatistics) -> ExpectedStatistics:
        counts = tuple(map(np.add, self.counts, other.counts, strict=True))
        return ExpectedStatistics(counts, self.log_likelihood + other.log_likelihood)


def compute_posterior(
    network: BayesNet, partition: Partition, target: int, max_entries: int = MAX_CLIQUE_ENTRIES
) -> Posterior:
    """Return the posterior of `target` in each row of `partition`, given the other variables.

    `max_entries` limits the clique entries that one thread holds in memory.
    """
    query = Query(LIKELIHOOD, max_entries=max_entries)
    probabilities = _compute_log_joint(network, partition, target, query)
    log_evidence = softmax(probabilities)
    return Posterior(probabilities, log_evidence)


def compute_target_probabilities(network: BayesNet, partition: Partition, target: int) -> Floats:
    """Return P(`target` | other variables) for each row of `partition`, shape (rows, states).

    This is faster than `compute_posterior`, because it skips evidence that cannot affect `target`.
    """
    query = Query(LIKELIHOOD, up_to_scale=True)
    probabilities = _compute_log_joint(network, partition, target, query)
    softmax(probabilities)
    return probabilities


def compute_class_log_joint(network: BayesNet, partition: Partition, target: int) -> Floats:
    """Return log P(`target` = state, other variables) for each row, shape (rows, states)."""
    return _compute_log_joint(network, partition, target, Query(LIKELIHOOD))


def compute_row_log_likelihoods(
    network: BayesNet, partition: Partition, max_entries: int = MAX_CLIQUE_ENTRIES
) -> Floats:
    """Return log P(observed values) for each row of `partition`; a density for Gaussian values."""
    if not network.linear_variables:
        hub = get_layout(network).hub_variable
        if _is_hub_variable(network, hub) and (partition.codes[hub] < 0).all():
            return compute_posterior(network, partition, hub, max_entries).log_evidence
    query = Query(LIKELIHOOD, max_entries=max_entries)
    return solve_query(network, partition, query).log_joint[:, 0]


def compute_marginals(
    network: BayesNet,
    partition: Partition,
    variables: Sequence[int],
    max_entries: int = MAX_CLIQUE_ENTRIES,
) -> list[Floats]:
    """Return the posterior of each of `variables`, given all observed values, including its own.

    The shape is (rows, states) for a discrete variable, and (rows, 2) for the mean and variance of
    a Gaussian variable. Impossible rows are NaN.
    """
    distinct = tuple(dict.fromkeys(variables))
    core = get_core_network(network)
    if gaussian_leaves := [variable for variable in distinct if not core.cardinalities[variable]]:
        return _compute_marginals_with_gaussian_leaves(
            network, partition, variables, gaussian_leaves, max_entries
        )
    query = Query(MARGINALS, variables=distinct, up_to_scale=True, max_entries=max_entries)
    result = solve_query(network, partition, query)
    result.marginals[result.log_joint[:, 0] == -np.inf] = np.nan
    widths = [network.cardinalities[variable] or 2 for variable in distinct]
    marginals = np.split(result.marginals, np.cumsum(widths), axis=1)
    return [marginals[distinct.index(variable)] for variable in variables]


def compute_expected_counts(network: BayesNet, partition: Partition) -> ExpectedStatistics:
    """Run the E-step: sum each family's posterior over the weighted rows of `partition`."""
    extended_network, extended_partition = add_missing_states(network, partition)
    result = solve_query(extended_network, extended_partition, Query(COUNTS))
    extended_counts = split_counts_by_table(extended_network, result.counts)
    counts = redistribute_missing_counts(network, extended_counts)
    log_likelihoods = np.nan_to_num(result.log_joint[:, 0], neginf=0)
    return ExpectedStatistics(counts, float((log_likelihoods * partition.row_weights).sum()))


def sample_missing_values(network: BayesNet, partition: Partition, seed: int = 0) -> Partition:
    """Return `partition` with each row's missing values sampled from their joint posterior.

    An impossible row has no posterior, so its missing values are sampled forward from their tables.
    """
    incomplete_rows = np.flatnonzero(partition.codes.min(axis=0) < 0)
    if 2 * len(incomplete_rows) < partition.row_count:
        completed = sample_missing_values(network, partition.take_rows(incomplete_rows), seed)
        return _replace_rows(partition, incomplete_rows, completed)
    result = solve_query(network, partition, Query(DRAW, seed=seed))
    is_impossible = result.log_joint[:, 0] == -np.inf
    result.codes[:, is_impossible] = partition.codes[:, is_impossible]
    completed_core = _replace_core_codes(network, partition, result.codes)
    completed, _ = sample_forward(network, completed_core, seed)
    return completed


def find_most_probable_completion(
    network: BayesNet, partition: Partition
) -> tuple[Partition, Floats]:
    """Find the most probable explanation (MPE) of each row of `partition`.

    Returns:
        The rows with their missing discrete values filled in, and their log probabilities.
    """
    result = solve_query(network, partition, Query(MAXIMIZE))
    return _replace_core_codes(network, partition, result.codes), result.log_joint[:, 0]


def compute_row_costs(
    network: BayesNet, partition: Partition, variables: Sequence[int] = ()
) -> Floats:
    """Return the clique entries that exact posteriors of `variables` would take in each row."""
    discrete_variables = []
    for variable in variables:
        if network.cardinalities[variable]:
            discrete_variables.append(variable)
        else:
            discrete_variables += network.get_discrete_parents(variable)
    query = Query(MARGINALS, variables=tuple(dict.fromkeys(discrete_variables)))
    if not network.linear_variables:
        return compute_conditioning_costs(network, partition, query)
    variable_count = len(network.variables)
    case_counts = count_cases(network, partition, variables)
    core_costs = compute_conditioning_costs(get_core_network(network), partition, query)
    costs = case_counts * (core_costs + CASE_COST_PER_VARIABLE * variable_count)
    return np.where(case_counts * variable_count > MAX_CASE_ENTRIES, np.inf, costs)


def compute_worst_case_cost(network: BayesNet) -> int:
    """Return the elimination cost of `network`. It is cached if there are no linear variables."""
    if network.linear_variables:
        return compute_elimination_cost(network.cardinalities, network.parents)
    return get_layout(network).elimination_cost


def append_leaf_variables(
    network: BayesNet,
    partition: Partition,
    leaves: Sequence[tuple[tuple[int, ...], Floats]],
    code: int,
) -> tuple[BayesNet, Partition]:
    """Append one variable for each (parents, table) in `leaves`, with `code` in every row."""
    leaf_variables = [Variable("", tuple(map(str, range(table.shape[-1])))) for _, table in leaves]
    extended_network = BayesNet(
        (*network.variables, *leaf_variables),
        (*network.parents, *(parents for parents, _ in leaves)),
        (*network.tables, *(table for _, table in leaves)),
    )
    leaf_codes = np.full((len(leaves), partition.row_count), code, np.int16)
    return extended_network, replace(partition, codes=np.concatenate([partition.codes, leaf_codes]))


def _replace_core_codes(network: BayesNet, partition: Partition, codes: Codes) -> Partition:
    """Return `partition` with `codes`, except for the linear variables, which keep their codes."""
    codes[network.linear_variables] = partition.codes[network.linear_variables]
    return replace(partition, codes=codes)


def _replace_rows(partition: Partition, rows: Ints, replacement: Partition) -> Partition:
    codes = partition.codes.copy()
    codes[:, rows] = replacement.codes
    numeric_values = {}
    for variable, values in partition.numeric_values.items():
        numeric_values[variable] = values.copy()
        numeric_values[variable][rows] = replacement.numeric_values[variable]
    return replace(partition, codes=codes, numeric_values=numeric_values)


def _is_hub_variable(network: BayesNet, variable: int) -> bool:
    """Return whether `variable` has so many children that observing it decomposes `network`."""
    child_offsets = get_layout(network).adjacency.child_offsets
    child_count = child_offsets[variable + 1] - child_offsets[variable]
    return bool(2 * child_count >= len(network.variables))


def _compute_log_joint(
    network: BayesNet, partition: Partition, target: int, query: Query
) -> Floats:
    """Return the log joint of each state of `target` with each row, by the cheaper of two modes."""
    if not network.cardinalities[target]:
        raise InputError(f"{network.names[target]!r} is Gaussian. Choose a target that has states.")
    max_sparse_cost = _MAX_SPARSE_COST_PER_VARIABLE * len(network.variables)
    if (
        network.linear_variables
        or get_layout(network).elimination_cost <= max_sparse_cost
        or _is_hub_variable(network, target)
    ):
        return solve_query(network, partition, replace(query, pivot=target)).log_joint
    # Here one forward and one backward pass are cheaper than a forward pass for each state.
    marginal_query = replace(query, mode=MARGINALS, variables=(target,))
    result = solve_query(network, partition.mask_variables([target]), marginal_query)
    with np.errstate(divide="ignore"):
        return np.log(result.marginals) + result.log_joint


def _compute_marginals_with_gaussian_leaves(
    network: BayesNet,
    partition: Partition,
    variables: Sequence[int],
    gaussian_leaves: list[int],
    max_entries: int,
) -> list[Floats]:
    """Return the marginals of `variables`, using a discrete proxy for each of `gaussian_leaves`.

    The first two moments of a Gaussian leaf are linear in its parents' posterior. So is the
    posterior of a proxy with the same parents whose table holds those moments, scaled to [0, 1/2].
    """
    proxies: list[tuple[tuple[int, ...], Floats]] = []
    proxy_indices = {}
    scales = {}
    for leaf in gaussian_leaves:
        means, variances = np.moveaxis(network.tables[leaf], -1, 0)
        shifted_means = means - means.min()
        moments = np.stack([shifted_means, shifted_means**2 + variances], axis=-1)
        scales[leaf] = 2 * np.sqrt(moments[..., 1].max()) ** np.array([1, 2])
        scaled_moments = moments / scales[leaf]
        remainder = 1 - scaled_moments.sum(axis=-1, keepdims=True)
        proxy_indices[leaf] = len(network.variables) + len(proxies)
        proxies.append((network.parents[leaf], np.concatenate([scaled_moments, remainder], -1)))

    extended, extended_rows = append_leaf_variables(network, partition, proxies, MISSING)
    queried = [proxy_indices.get(variable, variable) for variable in variables]
    marginals = compute_marginals(extended, extended_rows, queried, max_entries)
    for position, variable in enumerate(variables):
        if variable not in proxy_indices:
            continue
        shifted_mean, second_moment = (marginals[position][:, :2] * scales[variable]).T
        mean = shifted_mean + network.tables[variable][..., 0].min()
        marginal = np.stack([mean, second_moment - shifted_mean**2], axis=1)
        is_observed = (partition.codes[variable] >= 0) & ~np.isnan(shifted_mean)
        if is_observed.any():
            marginal[is_observed, 0] = partition.numeric_values[variable][is_observed]
            marginal[is_observed, 1] = 0.0
        marginals[position] = marginal
    return marginals
