"""Estimating tables from counts, and the likelihood of counts under tables.

A discrete variable's counts have the shape of its table. A Gaussian variable's counts have moments
on the last axis. Priors are pseudo-counts in the same shapes, so the two can be added.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bayes_tasks.core.arrays import Floats
from bayes_tasks.core.errors import InputError, format_items
from bayes_tasks.data.variable import Variable
from bayes_tasks.learning.parameters.regression import estimate_gaussian_table
from bayes_tasks.network.bayes_net import BayesNet
from bayes_tasks.network.dag import Parents
from bayes_tasks.network.moments import compute_residual_products

# One array per variable of a network.
Tables = tuple[Floats, ...]


def estimate_network(network: BayesNet, priors: Tables, counts: Tables) -> BayesNet:
    """Return `network` with `priors` and `counts`, and their posterior means as its free tables."""
    tables = list(map(estimate_table, network.variables, priors, counts, strict=True))
    return replace(replace_free_tables(network, tables), priors=priors, counts=counts)


def replace_free_tables(network: BayesNet, tables: Sequence[Floats]) -> BayesNet:
    """Return `network` with `tables`, except that its fixed variables keep their tables."""
    merged_tables = tuple(
        network.tables[variable] if variable in network.fixed_variables else table
        for variable, table in enumerate(tables)
    )
    return replace(network, tables=merged_tables)


def estimate_table(variable: Variable, prior: Floats, counts: Floats) -> Floats:
    """Return the posterior mean table of `variable`, given `prior` and `counts`.

    For a discrete variable it is (a + n) / Σ(a + n) in each parent configuration, and uniform where
    that is 0 / 0. A Gaussian variable without a prior gets the unbiased variance.
    """
    if variable.is_gaussian:
        return estimate_gaussian_table(prior + counts, unbiased=not prior.any())
    return normalize_counts(prior + counts)


def normalize_counts(counts: Floats) -> Floats:
    """Scale the last axis of `counts` to sum to one; it becomes uniform where its sum is zero."""
    totals = np.einsum("...s->...", counts)[..., None]
    if (totals > 0).all():
        return counts / totals
    uniform = np.full(counts.shape, 1 / counts.shape[-1])
    return np.divide(counts, totals, out=uniform, where=totals > 0)


def add_tables(first: Sequence[Floats], second: Sequence[Floats]) -> Tables:
    """Return the sum of each array in `first` and the corresponding one in `second`."""
    return tuple(left + right for left, right in zip(first, second, strict=True))


def compute_counts_log_likelihood(counts: Tables, network: BayesNet) -> float:
    """Return the log-likelihood under `network` of complete rows with these (pseudo-)`counts`."""
    total = 0.0
    for variable, family_counts, table in zip(
        network.variables, counts, network.tables, strict=True
    ):
        if variable.is_gaussian:
            variance = table[..., 1]
            residual_squares = compute_residual_products(family_counts, table)[0]
            log_normalizers = family_counts[..., 0] * np.log(2 * np.pi * variance)
            total -= (log_normalizers + residual_squares / variance).sum() / 2
        else:
            # The lower bound keeps 0 log 0 at zero.
            total += (family_counts * np.log(np.maximum(table, np.finfo(float).tiny))).sum()
    return float(total)


def list_families(parents: Parents) -> list[tuple[int, ...]]:
    """Return (*parents, child) for each variable: the order of the axes of its table."""
    return [(*parent_set, child) for child, parent_set in enumerate(parents)]


def expand_states(
    network: BayesNet,
    arrays: Sequence[Floats],
    variables: Sequence[Variable],
    fill: Tables | None = None,
) -> Tables:
    """Reindex `arrays`, shaped like the counts of `network`, for `variables` with more states.

    The entries of the new states come from `fill`, or are zero if it is None.
    """
    state_indices = list(map(_map_states, network.variables, variables, strict=True))
    expanded_arrays = []
    for child, family in enumerate(list_families(network.parents)):
        axes = [member for member in family if network.cardinalities[member]]
        if fill is None:
            state_counts = [variables[member].state_count for member in axes]
            expanded = np.zeros([*state_counts, *arrays[child].shape[len(axes) :]])
        else:
            expanded = fill[child].copy()
        expanded[np.ix_(*(state_indices[member] for member in axes))] = arrays[child]
        expanded_arrays.append(expanded)
    return tuple(expanded_arrays)


def _map_states(old: Variable, new: Variable) -> list[int]:
    """Return the index in `new` of each state of `old`."""
    if old.is_gaussian != new.is_gaussian or not set(old.states) <= set(new.states):
        raise InputError(
            f"{old.name!r} has the states {format_items(old.states) or 'of a Gaussian'} in the "
            "network, but the schema of the new rows lacks some of them. Encode the rows with the "
            "network's schema."
        )
    return [new.code_by_state[state] for state in old.states]
