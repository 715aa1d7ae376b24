"""Factories of networks and rows for the inference tests."""

from dataclasses import replace

import numpy as np

from bayes_tasks.data.variable import Variable
from bayes_tasks.network.bayes_net import BayesNet
from tests import naive


def make_network(cardinalities, parents, tables=None, rng=None):
    """Return a network with `tables`, or random ones from `rng`. Cardinality 0 means Gaussian."""
    if tables is None:
        shapes = [[cardinalities[parent] for parent in child_parents] for child_parents in parents]
        tables = map(rng.dirichlet, map(np.ones, cardinalities), shapes, strict=True)
    variables = tuple(
        Variable(f"x{index}", tuple(map(str, range(state_count))))
        for index, state_count in enumerate(cardinalities)
    )
    return BayesNet(variables, tuple(parents), tuple(np.array(table, float) for table in tables))


def make_grid_network(side, seed=0):
    """Return a `side` by `side` lattice of binary variables, whose treewidth is at least `side`."""
    parents = []
    for variable in range(side * side):
        row, column = divmod(variable, side)
        left = (variable - 1,) if column else ()
        above = (variable - side,) if row else ()
        parents.append(left + above)
    return make_network([2] * side**2, parents, rng=np.random.default_rng(seed))


def add_zero_entries(network, seed):
    """Return `network` with the least likely state of about 70% of the table rows set to 0."""
    rng = np.random.default_rng(seed)
    tables = []
    for table in network.tables:
        is_least_likely = table == table.min(axis=-1, keepdims=True)
        is_zeroed = is_least_likely & (rng.random(table.shape) < 0.7)
        sparse_table = np.where(is_zeroed, 0, table)
        tables.append(sparse_table / sparse_table.sum(axis=-1, keepdims=True))
    return replace(network, tables=tuple(tables))


def add_missing_values(partition, fraction, seed=0):
    """Return `partition` with a random `fraction` of its values missing."""
    is_missing = np.random.default_rng(seed).random(partition.codes.shape) < fraction
    return replace(partition, codes=np.where(is_missing, np.int16(-1), partition.codes))


def make_random_case(seed, row_count=60):
    """Return a random network, `row_count` incomplete rows, and the joint under each row."""
    network = naive.make_random_network(seed, variable_count=4 + seed % 5, max_states=4)
    missing_fraction = [0.1, 0.4, 0.8][seed % 3]
    partition = naive.sample_dataset(network, row_count, seed, missing_fraction).collect()
    full_joint = naive.compute_joint(network)
    return network, partition, [naive.apply_evidence(full_joint, row) for row in partition.codes.T]


def marginalize_joint(joint, axes):
    """Sum `joint` over all but `axes`, which the result has in the given order."""
    return np.einsum(joint, range(joint.ndim), list(axes))
