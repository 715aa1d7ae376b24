"""Exact marginal and joint distributions of a network without evidence."""

from collections.abc import Sequence

import numpy as np

from bayes_tasks.core.arrays import Floats, marginalize_table
from bayes_tasks.inference.elimination_order import MAX_ELIMINATION_COST
from bayes_tasks.inference.exact import (
    append_leaf_variables,
    compute_expected_counts,
    compute_marginals,
    compute_worst_case_cost,
)
from bayes_tasks.inference.hybrid import compute_linear_mixture
from bayes_tasks.inference.linear_gaussian import count_cases
from bayes_tasks.inference.sampling import make_unobserved_rows
from bayes_tasks.network.bayes_net import BayesNet
from bayes_tasks.network.dag import find_ancestors, sort_topologically


def compute_prior_marginals(network: BayesNet) -> list[Floats]:
    """Return each variable's marginal without evidence: shape (states,), or (mean, variance)."""
    variables = range(len(network.variables))
    if compute_worst_case_cost(network) <= MAX_ELIMINATION_COST:
        marginals = compute_marginals(network, make_unobserved_rows(network), variables)
    else:
        # One variable involves only its ancestors, which is far cheaper in a dense network.
        marginals = [
            compute_marginals(network, make_unobserved_rows(network), [variable])[0]
            for variable in variables
        ]
    return [marginal[0] for marginal in marginals]


def compute_family_marginals(network: BayesNet) -> tuple[Floats, ...]:
    """Return the joint distribution of each family of a discrete `network`, shaped like its table.

    If all parents of a variable lie in the family of one of them, as in the networks of the
    classifiers, its joint follows from that family's. The kernels then need not be compiled.
    """
    joints: dict[int, Floats] = {}
    for child in sort_topologically(network.parents):
        parents = network.parents[child]
        if not parents:
            joints[child] = network.tables[child]
            continue
        for parent in parents:
            family = [*network.parents[parent], parent]
            if set(family).issuperset(parents):
                parent_joint = marginalize_table(joints[parent], family, parents)
                joints[child] = parent_joint[..., None] * network.tables[child]
                break
        else:
            return compute_expected_counts(network, make_unobserved_rows(network)).counts
    return tuple(joints[variable] for variable in range(len(joints)))


def compute_gaussian_mixture(network: BayesNet, variable: int, max_components: int) -> Floats:
    """Return the prior of the Gaussian `variable` as rows of (weight, mean, variance).

    The result is one row of NaN for a linear variable with more than `max_components` components.
    """
    if variable in network.linear_variables:
        unobserved_row = make_unobserved_rows(network)
        if count_cases(network, unobserved_row, [variable])[0] > max_components:
            return np.full((1, 3), np.nan)
        return compute_linear_mixture(network, unobserved_row, variable)
    weights = compute_prior_joint(network, network.parents[variable]).ravel()
    return np.column_stack([weights, network.tables[variable].reshape(-1, 2)])


def compute_prior_joint(network: BayesNet, variables: Sequence[int]) -> Floats:
    """Return the joint distribution of the discrete `variables`, with one axis for each.

    It equals the expected counts of an added child of `variables` whose table is uniform.
    """
    if not variables:
        return np.ones(())
    # Only the ancestors affect the joint, and in a large network they are few.
    ancestors = sorted(find_ancestors(network.parents, variables))
    new_indices = {variable: index for index, variable in enumerate(ancestors)}

    def renumber_variables(old_indices: Sequence[int]) -> tuple[int, ...]:
        return tuple(new_indices[variable] for variable in old_indices)

    pruned = BayesNet(
        tuple(network.variables[ancestor] for ancestor in ancestors),
        tuple(renumber_variables(network.parents[ancestor]) for ancestor in ancestors),
        tuple(network.tables[ancestor] for ancestor in ancestors),
    )
    shape = [network.cardinalities[variable] for variable in variables]
    uniform_child = (renumber_variables(variables), np.full([*shape, 2], 0.5))
    extended, row = append_leaf_variables(pruned, make_unobserved_rows(pruned), [uniform_child], 0)
    return compute_expected_counts(extended, row).counts[-1][..., 0]
