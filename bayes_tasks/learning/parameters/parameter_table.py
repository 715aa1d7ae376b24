"""A table of all parameters of a network, with their credible intervals."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy from scipy.special import betaincinv, chdtri, stdtrit

from bayes_tasks.core.arrays import Floats
from bayes_tasks.core.errors import InputError
from bayes_tasks.core.parallel import parallel_map
from bayes_tasks.data.dataset import Dataset
from bayes_tasks.learning.parameters.uncertainty import (
    compute_coefficient_covariance_root,
    compute_concentration,
    estimate_effective_sample_sizes,
)
from bayes_tasks.network.bayes_net import BayesNet

_NUMERIC_COLUMNS = ("prior", "count", "mean", "lower", "upper")
# An expected count below this means that the state never occurred.
_MIN_OBSERVED_COUNT = 0.5


def build_parameter_table(
    network: BayesNet, data: Dataset | None = None, level: float = 0.9, approximate: bool = False
) -> pa.Table:
    """Return one row per table entry of `network`, with a credible interval at `level`.

    The columns are variable, parent_states, state, prior, count, mean, lower and upper. The states
    of a Gaussian variable are those of `BayesNet.get_column_labels`. Of the numeric columns, a
    table that was not learned has only mean.

    Args:
        data: The data that `network` was fitted on. Its missing values widen the intervals.
        approximate: Passed to `estimate_effective_sample_sizes`.
    """
    if not 0 < level < 1:
        raise InputError(f"The interval's level is {level!r}. Set it to a fraction such as 0.9.")
    sample_sizes = None
    if network.counts is not None:
        sample_sizes = estimate_effective_sample_sizes(network, data, approximate)
    tail_levels = np.array([(1 - level) / 2, (1 + level) / 2])

    def build_variable_rows(variable: int) -> pa.Table:
        table = network.tables[variable]
        if sample_sizes is None or variable in network.fixed_variables:
            values = {"mean": table}
        else:
            values = _summarize_posterior(network, variable, sample_sizes[variable], tail_levels)
        nulls = pa.nulls(table.size, pa.float64())
        columns = {
            name: values[name].ravel() if name in values else nulls for name in _NUMERIC_COLUMNS
        }
        return pa.table(_build_label_columns(network, variable) | columns)

    tables = parallel_map(build_variable_rows, range(len(network.tables)))
    return pa.concat_tables(tables).combine_chunks()


def _summarize_posterior(
    network: BayesNet, variable: int, sample_sizes: Floats, tail_levels: Floats
) -> dict[str, Floats]:
    """Return the numeric columns of `variable` by name, each in the shape of its table."""
    assert network.priors is not None and network.counts is not None
    table = network.tables[variable]
    prior = network.priors[variable]
    counts = network.counts[variable]
    if network.variables[variable].is_gaussian:
        prior = np.broadcast_to(prior[..., :1], table.shape)
        counts = np.broadcast_to(counts[..., :1], table.shape)
        covariance_root = compute_coefficient_covariance_root(network, variable)
        quantiles = _compute_gaussian_quantiles(table, covariance_root, sample_sizes, tail_levels)
    else:
        alphas = compute_concentration(network, variable, sample_sizes)
        if network.empirical_prior:
            # That prior was estimated from the same rows, so including it would count them twice.
            quantiles = _compute_count_quantiles(np.maximum(alphas - prior, 0), tail_levels)
        else:
            quantiles = _compute_beta_quantiles(alphas, tail_levels)
    # The mean of a very skewed posterior can lie outside the equal-tailed interval.
    lower = np.minimum(quantiles[..., 0], table)
    upper = np.maximum(quantiles[..., 1], table)
    return {"prior": prior, "count": counts, "mean": table, "lower": lower, "upper": upper}


def _compute_beta_quantiles(alphas: Floats, tail_levels: Floats) -> Floats:
    """Return the quantiles at `tail_levels` of each marginal of Dirichlet(`alphas`)."""
    betas = np.maximum(alphas.sum(axis=-1, keepdims=True) - alphas, 0)
    # Sparse tables repeat a few (alpha, beta) pairs, and each quantile takes microseconds.
    pairs, pair_indices = np.unique((alphas + 1j * betas).ravel(), return_inverse=True)
    alpha = pairs.real[:, None]
    beta = pairs.imag[:, None]
    quantiles = np.where((alpha > 0) & (beta > 0), betaincinv(alpha, beta, tail_levels), alpha > 0)
    return quantiles[pair_indices].reshape(*alphas.shape, 2)


def _compute_count_quantiles(counts: Floats, tail_levels: Floats) -> Floats:
    """Return the quantiles at `tail_levels` for `counts`, under a uniform prior of one row.

    A state that never occurred may be impossible, so its interval starts at zero.
    """
    quantiles = _compute_beta_quantiles(counts + 1 / counts.shape[-1], tail_levels)
    totals = counts.sum(axis=-1, keepdims=True)
    has_rows = totals > _MIN_OBSERVED_COUNT
    quantiles[(counts < _MIN_OBSERVED_COUNT) & has_rows, 0] = 0
    quantiles[(totals - counts < _MIN_OBSERVED_COUNT) & has_rows, 1] = 1
    return quantiles


def _compute_gaussian_quantiles(
    table: Floats, covariance_root: Floats, sample_sizes: Floats, tail_levels: Floats
) -> Floats:
    """Return the quantiles at `tail_levels` of each parameter of the Gaussian `table`.

    The coefficients follow Student's t, and the variance a scaled inverse chi-squared distribution.
    """
    variance = table[..., 1:2]
    sample_sizes = sample_sizes[..., None]
    degrees_of_freedom = np.maximum(sample_sizes - covariance_root.shape[-1], 1)
    unit_variances = (covariance_root**2).sum(axis=-1)
    standard_errors = np.sqrt(unit_variances * variance / np.maximum(sample_sizes, 1))
    margins = standard_errors[..., None] * stdtrit(degrees_of_freedom, tail_levels)[..., None, :]
    coefficient_quantiles = np.delete(table, 1, axis=-1)[..., None] + margins
    variance_quantiles = variance * degrees_of_freedom / chdtri(degrees_of_freedom, tail_levels)
    return np.insert(coefficient_quantiles, 1, variance_quantiles, axis=-2)


def _build_label_columns(network: BayesNet, variable: int) -> dict[str, pa.Array]:
    """Return the columns variable, parent_states and state for the table of `variable`."""
    table = network.tables[variable]
    *parent_codes, state_codes = np.indices(table.shape).reshape(table.ndim, -1)
    parents = [network.variables[parent] for parent in network.get_discrete_parents(variable)]
    assignments = [
        pa.array([f"{parent.name}={state}" for state in parent.states]).take(codes)
        for parent, codes in zip(parents, parent_codes, strict=True)
    ]
    if assignments:
        parent_states = pc.binary_join_element_wise(*assignments, ", ")
    else:
        parent_states = pa.repeat("", table.size)
    return {
        "variable": pa.repeat(network.names[variable], table.size),
        "parent_states": parent_states,
        "state": pa.array(network.get_column_labels(variable)).take(state_codes),
    }
