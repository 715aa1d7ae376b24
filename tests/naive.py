"""Brute-force reference implementations, against which the engines are tested."""

import numpy as np

from bayes_tasks.data.dataset import Dataset, Partition
from bayes_tasks.data.variable import Variable
from bayes_tasks.network.bayes_net import BayesNet


def make_random_network(seed, variable_count=6, max_states=3, max_parents=3):
    """Return a discrete network with `variable_count` variables, not in topological order."""
    rng = np.random.default_rng(seed)
    cardinalities = rng.integers(2, max_states + 1, variable_count)
    order = rng.permutation(variable_count)
    parents = [()] * variable_count
    for position, child in enumerate(order):
        parent_count = rng.integers(0, min(position, max_parents) + 1)
        parents[child] = tuple(map(int, rng.choice(order[:position], parent_count, replace=False)))
    variables, tables = [], []
    for index, state_count in enumerate(cardinalities):
        variables.append(Variable(f"x{index}", tuple(f"s{code}" for code in range(state_count))))
        parent_shape = tuple(cardinalities[list(parents[index])])
        tables.append(rng.dirichlet(np.ones(state_count), size=parent_shape))
    return BayesNet(tuple(variables), tuple(parents), tuple(tables))


def compute_joint(network):
    """Return the full joint distribution of `network`, with one axis per variable."""
    operands = []
    for variable, table in enumerate(network.tables):
        operands += [table, [*network.parents[variable], variable]]
    return np.einsum(*operands, list(range(len(network.variables))))


def apply_evidence(full_joint, row):
    """Return `full_joint` with zeros wherever it contradicts the observed codes in `row`."""
    consistent_joint = np.zeros_like(full_joint)
    index = tuple(slice(None) if code < 0 else code for code in row)
    consistent_joint[index] = full_joint[index]
    return consistent_joint


def compute_posterior(full_joint, row, target):
    """Return P(`target` | the observed codes in `row`) by summing `full_joint`."""
    other_axes = tuple(axis for axis in range(full_joint.ndim) if axis != target)
    marginal = apply_evidence(full_joint, row).sum(axis=other_axes)
    return marginal / marginal.sum()


def sample_dataset(network, row_count, seed=0, missing_fraction=0.0):
    """Sample `row_count` rows from the joint of `network`, with `missing_fraction` masked."""
    rng = np.random.default_rng(seed)
    joint = compute_joint(network)
    flat_indices = rng.choice(joint.size, row_count, p=joint.ravel())
    codes = np.array(np.unravel_index(flat_indices, joint.shape), np.int16)
    codes[rng.random(codes.shape) < missing_fraction] = -1
    return Dataset(network.variables, [Partition(codes)])
