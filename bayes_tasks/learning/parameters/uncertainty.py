"""Effective sample sizes of a fitted network's tables, and draws from their posterior.

Expected counts treat imputed values as observed, and so understate the uncertainty. Data
augmentation (Tanner and Wong, 1987) does not: it alternates between drawing the missing values
given the tables and drawing the tables given the completed rows. Each chain here is short and
starts from the uncertainty of the available cases alone, so a chain that has not converged gives
intervals that are too wide rather than too narrow.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from bayes_tasks.core.arrays import Floats
from bayes_tasks.core.errors import InputError
from bayes_tasks.core.parallel import parallel_imap
from bayes_tasks.core.progress import report_progress
from bayes_tasks.data.dataset import Dataset
from bayes_tasks.data.variable import Variable
from bayes_tasks.inference.elimination_order import compute_elimination_cost
from bayes_tasks.inference.exact import sample_missing_values
from bayes_tasks.learning.counting.counts import count_families
from bayes_tasks.learning.parameters.em import LogPosterior
from bayes_tasks.learning.parameters.estimates import (
    Tables,
    add_tables,
    estimate_network,
    list_families,
    normalize_counts,
    replace_free_tables,
)
from bayes_tasks.learning.parameters.origins import shift_dataset, shift_network
from bayes_tasks.learning.parameters.regression import (
    COLLINEARITY_TOLERANCE,
    estimate_overall_normal,
)
from bayes_tasks.network.bayes_net import BayesNet
from bayes_tasks.network.moments import center_moments

_CHAIN_COUNT = 24
_STEPS_PER_CHAIN = 3
# The chains run on a sample, which is smaller where inference needs many table entries per row.
_MIN_SAMPLE_ROWS = 500
_MAX_SAMPLE_ROWS = 4_000
_MAX_ENTRIES_PER_STEP = 5_000_000
# Each parent configuration's information fraction is shrunk towards its table's by this many rows.
_SHRINKAGE_ROWS = 3.0
_JEFFREYS_PSEUDO_COUNT = 0.5
_MIN_CONCENTRATION = 1e-100
_MIN_LOG_RATIO = -60


class _ChainResult(NamedTuple):
    """The posterior means after a chain's last completion of the rows, and their sample sizes."""

    tables: Tables
    sample_sizes: Tables


def estimate_effective_sample_sizes(
    network: BayesNet, data: Dataset | None = None, approximate: bool = False
) -> Tables:
    """Return the effective row count, prior included, of each parent configuration of each table.

    Args:
        network: A network that has priors and counts.
        data: The data that `network` was fitted on. If None, its counts are taken as observed.
        approximate: Run no chains, and count only the rows that observe a table's whole family.
    """
    if network.priors is None or network.counts is None:
        raise InputError("This network was not learned, so it has no counts. Fit it to data first.")
    prior_sizes = _sum_by_configuration(network, network.priors)
    data_sizes = _sum_by_configuration(network, network.counts)
    if data is None or not data.has_missing_values:
        return add_tables(prior_sizes, data_sizes)
    if approximate:
        available_sizes = _count_available_rows(network, data)
        effective_sizes = [
            sizes * available.sum() / sizes.sum()
            for available, sizes in zip(available_sizes, data_sizes, strict=True)
        ]
        return add_tables(prior_sizes, effective_sizes)
    row_cost = compute_elimination_cost(network.cardinalities, network.parents)
    max_rows = min(max(_MAX_ENTRIES_PER_STEP // row_cost, _MIN_SAMPLE_ROWS), _MAX_SAMPLE_ROWS)
    sample = shift_dataset(Dataset(data.variables, [data.collect(max_rows)]), network.origins)
    shifted_network = shift_network(network, network.origins)
    fractions = _estimate_information_fractions(shifted_network, network.priors, sample)
    effective_sizes = list(map(np.multiply, fractions, data_sizes, strict=True))
    return add_tables(prior_sizes, effective_sizes)


def draw_posterior_network(
    network: BayesNet, sample_sizes: Sequence[Floats], rng: np.random.Generator
) -> BayesNet:
    """Return `network` with its free tables drawn from their posterior.

    `sample_sizes` is as `estimate_effective_sample_sizes` returns it.
    """
    tables = []
    for variable, sizes in enumerate(sample_sizes):
        if network.variables[variable].is_gaussian:
            tables.append(_draw_gaussian_table(network, variable, sizes, rng))
        else:
            tables.append(_draw_dirichlet(compute_concentration(network, variable, sizes), rng))
    return replace_free_tables(network, tables)


def compute_coefficient_covariance_root(network: BayesNet, variable: int) -> Floats:
    """Return R such that the coefficients of the Gaussian `variable` have covariance R R' σ² / n.

    The shape is (*parent states, k, k), where k counts the intercept and the slopes.
    """
    assert network.priors is not None and network.counts is not None
    moments = network.priors[variable] + network.counts[variable]
    weight, means, scatter = center_moments(moments)
    overall_variances = estimate_overall_normal(moments).covariance.diagonal()[1:]
    covariance = scatter[..., 1:, 1:] / np.maximum(weight, 1)[..., None, None]
    # The overall variances substitute where a configuration has too few rows to estimate any.
    ridge = np.where(weight[..., None, None] > 1, COLLINEARITY_TOLERANCE, 1)
    covariance += ridge * np.diag(overall_variances)
    scales = np.sqrt(overall_variances)
    eigenvalues, eigenvectors = np.linalg.eigh(covariance / np.outer(scales, scales))
    deviations = np.sqrt(np.maximum(eigenvalues, COLLINEARITY_TOLERANCE))
    slope_root = eigenvectors / deviations[..., None, :] / scales[:, None]
    origins = [
        network.origins.get(network.names[parent], 0.0)
        for parent in network.get_gaussian_parents(variable)
    ]
    root = np.zeros(scatter.shape)
    root[..., 0, 0] = 1
    root[..., 1:, 1:] = slope_root
    root[..., 0, 1:] = -np.einsum("...i,...ij->...j", means[..., 1:] + origins, slope_root)
    return root


def compute_concentration(network: BayesNet, variable: int, sample_sizes: Floats) -> Floats:
    """Return the Dirichlet parameters of the table of `variable`, given its `sample_sizes`.

    A parent configuration without a prior gets Jeffreys' prior, so that a zero is not certain.
    """
    assert network.priors is not None
    has_prior = network.priors[variable].any(axis=-1, keepdims=True)
    pseudo_counts = np.where(has_prior, 0.0, _JEFFREYS_PSEUDO_COUNT)
    return network.tables[variable] * sample_sizes[..., None] + pseudo_counts


def _draw_dirichlet(alphas: Floats, rng: np.random.Generator) -> Floats:
    """Draw from Dirichlet(`alphas`) along the last axis."""
    # Gamma(a) is Gamma(a + 1) U^(1/a). In logarithms, a tiny a cannot underflow a whole row.
    log_draws = np.log(rng.standard_gamma(alphas + 1))
    log_draws -= rng.standard_exponential(alphas.shape) / np.maximum(alphas, _MIN_CONCENTRATION)
    log_ratios = log_draws - log_draws.max(axis=-1, keepdims=True)
    return normalize_counts(np.exp(np.maximum(log_ratios, _MIN_LOG_RATIO)))


def _draw_gaussian_table(
    network: BayesNet, variable: int, sample_sizes: Floats, rng: np.random.Generator
) -> Floats:
    """Draw the variance of `variable` from its posterior, and then the coefficients given it."""
    table = network.tables[variable]
    root = compute_coefficient_covariance_root(network, variable)
    degrees_of_freedom = np.maximum(sample_sizes - root.shape[-1], 1)
    variance = table[..., 1] * degrees_of_freedom / rng.chisquare(degrees_of_freedom)
    noise = np.einsum("...ij,...j->...i", root, rng.normal(size=root.shape[:-1]))
    noise_scale = np.sqrt(variance / degrees_of_freedom)[..., None]
    coefficients = np.delete(table, 1, axis=-1) + noise * noise_scale
    return np.insert(coefficients, 1, variance, axis=-1)


def _estimate_information_fractions(
    network: BayesNet, priors: Tables, sample: Dataset
) -> list[Floats]:
    """Return the effective over the expected row count in `sample`, by parent configuration."""
    prior_sizes = _sum_by_configuration(network, priors)
    available_sizes = _count_available_rows(network, sample)
    objective = LogPosterior.from_dataset(sample, network.parents, priors)
    _, expected_counts = objective.run_e_step(network)
    expected_sizes = _sum_by_configuration(network, expected_counts)

    run_chain = partial(_run_chain, network, objective, add_tables(prior_sizes, available_sizes))
    results = []
    for result in parallel_imap(run_chain, np.random.default_rng(0).spawn(_CHAIN_COUNT)):
        results.append(result)
        report_progress(
            "Estimating the uncertainty due to missing values", len(results) / _CHAIN_COUNT
        )

    fractions = []
    for index, variable in enumerate(network.variables):
        tables = np.stack([result.tables[index] for result in results])
        chain_sizes = np.stack([result.sample_sizes[index] for result in results])
        if variable.is_gaussian:
            # The regressions are compared at the parents' means, where the slopes do not matter.
            parent_means = center_moments(priors[index] + expected_counts[index])[1][..., 1:]
            tables[..., 0] += (tables[..., 2:] * parent_means).sum(axis=-1)
        sizes = _compute_equivalent_sizes(variable, tables, chain_sizes)
        sizes = np.minimum(sizes, chain_sizes.mean(axis=0)) - prior_sizes[index]
        sizes = np.maximum(sizes, available_sizes[index])
        table_fraction = sizes.sum() / (expected_sizes[index].sum() or np.inf)
        shrunk_sizes = sizes + _SHRINKAGE_ROWS * table_fraction
        fractions.append(np.minimum(shrunk_sizes / (expected_sizes[index] + _SHRINKAGE_ROWS), 1))
    return fractions


def _run_chain(
    network: BayesNet, objective: LogPosterior, sample_sizes: Tables, rng: np.random.Generator
) -> _ChainResult:
    """Run data augmentation from the posterior that `network` has at `sample_sizes`."""
    incomplete = objective.incomplete_data.collect()
    families = list_families(network.parents)
    leaves = sorted(set(range(len(network.parents))).difference(*network.parents))
    for _ in range(_STEPS_PER_CHAIN):
        drawn_network = draw_posterior_network(network, sample_sizes, rng)
        completed = sample_missing_values(drawn_network, incomplete, int(rng.integers(2**31)))
        # A drawn leaf carries no information about any table, and would only add noise.
        completed.codes[leaves] = incomplete.codes[leaves]
        drawn_counts = count_families(Dataset(network.variables, [completed]), families)
        counts = add_tables(objective.constant_counts, drawn_counts)
        network = estimate_network(network, objective.priors, counts)
        sample_sizes = _sum_by_configuration(network, add_tables(objective.priors, counts))
    return _ChainResult(network.tables, sample_sizes)


def _compute_equivalent_sizes(variable: Variable, tables: Floats, chain_sizes: Floats) -> Floats:
    """Return the number of complete rows that would give the posterior variance of the chains.

    By Rubin's rule, that variance is the mean variance within the chains plus the variance between
    them. The first axis of `tables` and `chain_sizes` is the chain.
    """
    if variable.is_gaussian:
        means = tables[..., :1]
        row_variances = tables[..., 1]
    else:
        means = tables
        row_variances = (tables * (1 - tables)).sum(axis=-1)
    between = means.var(axis=0, ddof=1).sum(axis=-1)
    within = (row_variances / (chain_sizes + 1)).mean(axis=0)
    row_variance = row_variances.mean(axis=0) + (0 if variable.is_gaussian else between)
    variance = within + between
    ratio = np.divide(
        row_variance, variance, out=np.full(variance.shape, np.inf), where=variance > 0
    )
    return ratio - 1


def _count_available_rows(network: BayesNet, data: Dataset) -> Tables:
    """Return the weight of the rows of `data` that observe each family, by parent configuration."""
    return _sum_by_configuration(network, count_families(data, list_families(network.parents)))


def _sum_by_configuration(network: BayesNet, counts: Sequence[Floats]) -> Tables:
    """Return the row weight that `counts` holds in each parent configuration of each table."""
    return tuple(
        table[..., 0] if variable.is_gaussian else table.sum(axis=-1)
        for variable, table in zip(network.variables, counts, strict=True)
    )
