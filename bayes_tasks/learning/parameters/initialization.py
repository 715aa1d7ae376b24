"""The initial tables from which EM and gradient ascent start."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from bayes_tasks.core.arrays import Floats
from bayes_tasks.data.dataset import Dataset
from bayes_tasks.data.variable import Variable
from bayes_tasks.learning.counting.counts import count_families
from bayes_tasks.learning.parameters.estimates import (
    Tables,
    estimate_network,
    estimate_table,
    normalize_counts,
    replace_free_tables,
)
from bayes_tasks.learning.parameters.regression import estimate_overall_normal
from bayes_tasks.network.bayes_net import BayesNet
from bayes_tasks.network.dag import Parents
from bayes_tasks.network.moments import compute_row_moments

StartMethod = Literal["available", "uniform", "random"]

# A zero in a user's prior is deliberate, so it is raised only enough to keep all rows possible.
_MIN_PSEUDO_COUNT = 1e-30
# The shape of the gamma distribution of the multiplicative noise.
_NOISE_SHAPE = 2.0


def fill_empty_counts(data: Dataset, parents: Parents, counts: Tables) -> tuple[Tables, list[int]]:
    """Give each family with no complete row in `data` one row of its child's marginal distribution.

    Args:
        counts: The available-case counts for the structure `parents`.

    Returns:
        The filled counts, and the children of hidden variables, which are those that are never
        observed. Children that are themselves hidden leaves are excluded.
    """
    empty_variables = [variable for variable, table in enumerate(counts) if not table.any()]
    if not empty_variables:
        return counts, []
    marginal_counts = count_families(data, [(variable,) for variable in range(len(parents))])
    filled_counts = list(counts)
    for variable in empty_variables:
        marginal = marginal_counts[variable]
        if not marginal.any():
            continue
        if data.cardinalities[variable]:
            row_counts = marginal / marginal.sum()
        else:
            family = (variable, *parents[variable])
            row_counts = _compute_independent_moments(
                [marginal_counts[member] for member in family if not data.cardinalities[member]]
            )
        configuration_count = counts[variable][..., 0].size
        filled_counts[variable] = counts[variable] + row_counts / configuration_count
    hidden = {variable for variable in empty_variables if not marginal_counts[variable].any()}
    hidden_leaves = hidden.difference(*parents)
    children_of_hidden = [
        variable
        for variable in empty_variables
        if variable not in hidden_leaves and not hidden.isdisjoint(parents[variable])
    ]
    return tuple(filled_counts), children_of_hidden


def estimate_initial_network(network: BayesNet, priors: Tables, counts: Tables) -> BayesNet:
    """Return `network` with tables estimated from `priors` and the available-case `counts`.

    No probability is zero, because EM cannot move away from zero.
    """
    positive_priors = tuple(map(_make_prior_positive, network.variables, priors, strict=True))
    return estimate_network(network, positive_priors, counts)


def generate_starts(
    initial: BayesNet,
    symmetric_variables: list[int],
    method: StartMethod,
    restart_count: int,
    seed: int,
) -> Iterator[BayesNet]:
    """Yield the start that `method` selects, and then `restart_count` random starts.

    Args:
        initial: The result of `estimate_initial_network`, which is the `available` start.
        symmetric_variables: The variables whose tables get noise in every start, because EM cannot
            separate hidden states that start equal.
    """
    assert initial.counts
    uniform_tables = list(map(_make_uniform_table, initial.variables, initial.counts, strict=True))
    uniform = replace_free_tables(initial, uniform_tables)
    for run_index in range(restart_count + 1):
        rng = np.random.default_rng([seed, run_index])
        is_random = run_index > 0 or method == "random"
        start = uniform if is_random or method == "uniform" else initial
        tables = list(start.tables)
        for variable in range(len(tables)) if is_random else symmetric_variables:
            tables[variable] = _add_noise(start.variables[variable], tables[variable], rng)
        yield replace_free_tables(start, tables)


def _compute_independent_moments(marginal_moments: list[Floats]) -> Floats:
    """Return the joint moments of one row of independent Gaussians with `marginal_moments`."""
    normals = map(estimate_overall_normal, marginal_moments)
    means, variances = np.array([(mean.item(), variance.item()) for mean, variance in normals]).T
    return compute_row_moments(means, np.diag(variances))


def _make_prior_positive(variable: Variable, prior: Floats) -> Floats:
    if variable.is_gaussian:
        return prior
    has_prior = prior.any(axis=-1, keepdims=True)
    return prior + np.where(has_prior, _MIN_PSEUDO_COUNT, 1 / variable.state_count)


def _make_uniform_table(variable: Variable, counts: Floats) -> Floats:
    """Return a uniform table or, for a Gaussian `variable`, one regression for all `counts`."""
    if not variable.is_gaussian:
        return np.full(counts.shape, 1 / variable.state_count)
    overall_moments = counts.reshape(-1, counts.shape[-1]).sum(axis=0)
    prior = np.broadcast_to(overall_moments, counts.shape)
    return estimate_table(variable, prior, np.zeros(counts.shape))


def _add_noise(variable: Variable, table: Floats, rng: np.random.Generator) -> Floats:
    if variable.is_gaussian:
        intercepts = rng.normal(table[..., :1], np.sqrt(table[..., 1:2]))
        return np.concatenate([intercepts, table[..., 1:]], axis=-1)
    return normalize_counts(table * rng.standard_gamma(_NOISE_SHAPE, table.shape))
