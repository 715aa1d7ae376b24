"""Replacing the tables and arcs of a network, and measuring the strength of its arcs."""

from dataclasses import replace
from math import prod

import numpy as np

from bayes_tasks.core.arrays import Floats
from bayes_tasks.core.errors import InputError
from bayes_tasks.data.information import compute_code_length
from bayes_tasks.inference.prior_marginals import compute_prior_joint
from bayes_tasks.learning.parameters.network_fit import validate_structure
from bayes_tasks.learning.parameters.prior_network import compute_conditional_table
from bayes_tasks.network.bayes_net import MAX_TABLE_ENTRIES, BayesNet
from bayes_tasks.network.dag import Parents, find_ancestors, sort_topologically


def replace_table(network: BayesNet, variable: int, table: Floats) -> BayesNet:
    """Return `network` with `table` as the table of `variable`.

    In a learned network, `variable` becomes fixed and the other tables keep their counts.
    """
    tables = (*network.tables[:variable], table, *network.tables[variable + 1 :])
    fixed_variables = network.fixed_variables
    if network.counts:
        fixed_variables |= {variable}
    return replace(network, tables=tables, fixed_variables=fixed_variables)


def replace_parents(network: BayesNet, parents: Parents) -> BayesNet:
    """Return the network with the structure `parents` that is closest to `network`.

    Each table is P(variable | its new parents) under `network`. The result has no counts.
    """
    validate_structure(network.variables, parents)
    tables = tuple(
        _project_table(network, child, parent_set) for child, parent_set in enumerate(parents)
    )
    return BayesNet(network.variables, parents, tables)


def reweight_states(network: BayesNet, variable: int, ratios: Floats | None) -> BayesNet:
    """Return `network` with its joint multiplied by the `ratios` of the states of `variable`.

    The distribution of the other variables given `variable` is unchanged. The ratios are absorbed
    into the tables of `variable` and its ancestors, children first, which adds arcs among
    ancestors that become dependent. With `ratios` of None, `network` is returned.
    """
    if ratios is None:
        return network
    order = sort_topologically(network.parents)
    parents = list(network.parents)
    new_tables = {}
    likelihood = ratios
    scope: tuple[int, ...] = (variable,)
    while scope:
        child = max(scope, key=order.index)
        family = (*parents[child], child)
        parents[child] += tuple(member for member in scope if member not in family)
        new_family = (*parents[child], child)
        if prod(network.cardinalities[member] for member in new_family) > MAX_TABLE_ENTRIES:
            raise InputError(
                f"Other priors for {network.names[variable]!r} would give {network.names[child]!r} "
                f"a table of over {MAX_TABLE_ENTRIES:,} entries. Remove classifier.class_priors, "
                "or use a structure in which the target has no parents."
            )
        table_axes = [new_family.index(member) for member in family]
        scope_axes = [new_family.index(member) for member in scope]
        all_axes = list(range(len(new_family)))
        weights = np.einsum(network.tables[child], table_axes, likelihood, scope_axes, all_axes)
        likelihood = weights.sum(axis=-1)
        # Parent states of likelihood 0 cannot occur, so their rows may hold any distribution.
        weights[likelihood == 0] = 1
        new_tables[child] = weights / weights.sum(axis=-1, keepdims=True)
        scope = parents[child]
    if tuple(parents) != network.parents:  # The counts do not have the shapes of the new tables.
        network = replace(network, parents=tuple(parents), priors=None, counts=None)
    for child, table in new_tables.items():
        network = replace_table(network, child, table)
    return network


def compute_arc_strengths(network: BayesNet) -> dict[tuple[int, int], float]:
    """Return the bits per row that `network` loses without each of its (parent, child) arcs.

    That is their mutual information given the child's other parents.
    """
    strengths = {}
    for child, parents in enumerate(network.parents):
        if not parents:
            continue
        entropy = _compute_conditional_entropy(network, child, parents)
        for parent in parents:
            other_parents = tuple(other for other in parents if other != parent)
            increase = _compute_conditional_entropy(network, child, other_parents) - entropy
            strengths[parent, child] = max(increase, 0) / np.log(2)
    return strengths


def _project_table(network: BayesNet, child: int, parents: tuple[int, ...]) -> Floats:
    """Return P(`child` | `parents`) under `network`."""
    old_parents = network.parents[child]
    added_parents = parents[len(old_parents) :]
    keeps_old_parents = parents[: len(old_parents)] == old_parents
    if not keeps_old_parents or child in find_ancestors(network.parents, added_parents):
        return _infer_table(network, child, parents)
    # An added parent that is not a descendant changes nothing, even in impossible configurations.
    table = network.tables[child]
    for parent in added_parents:
        if network.cardinalities[parent]:
            table = np.repeat(table[..., None, :], network.cardinalities[parent], axis=-2)
        else:
            table = np.insert(table, table.shape[-1], 0.0, axis=-1)
    return table


def _compute_conditional_entropy(network: BayesNet, child: int, parents: tuple[int, ...]) -> float:
    """Return H(`child` | `parents`) in nats.

    For a Gaussian `child`, it is the entropy of the linear regression's residual, up to a constant.
    """
    if network.cardinalities[child]:
        return float(compute_code_length(compute_prior_joint(network, (*parents, child))).sum())
    variances = _infer_table(network, child, parents)[..., 1]
    discrete_parents = [parent for parent in parents if network.cardinalities[parent]]
    return float((compute_prior_joint(network, discrete_parents) * np.log(variances)).sum() / 2)


def _infer_table(network: BayesNet, child: int, parents: tuple[int, ...]) -> Floats:
    family = [network.variables[index] for index in (*parents, child)]
    return compute_conditional_table(network, family)
