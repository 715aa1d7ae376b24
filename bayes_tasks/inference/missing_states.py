"""Expected counts without inference for the missing values of *leaves* (childless variables).

A missing leaf carries no information about the other variables of its row. It is therefore encoded
as an extra state with likelihood 1, whose counts are redistributed according to the leaf's table.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bayes_tasks.core.arrays import Floats
from bayes_tasks.data.dataset import Partition
from bayes_tasks.data.variable import Variable
from bayes_tasks.network.bayes_net import MAX_STATES, BayesNet


def add_missing_states(network: BayesNet, partition: Partition) -> tuple[BayesNet, Partition]:
    """Return `network` with an extra state per leaf, and `partition` with it for missing leaves."""
    non_leaves = set().union(*network.parents)
    variables = list(network.variables)
    tables = list(network.tables)
    codes = partition.codes.copy()
    for leaf, state_count in enumerate(network.cardinalities):
        if leaf in non_leaves or not 1 < state_count < MAX_STATES:
            continue
        variables[leaf] = Variable(network.names[leaf], (*variables[leaf].states, ""))
        likelihoods = np.ones((*tables[leaf].shape[:-1], 1))
        tables[leaf] = np.concatenate([tables[leaf], likelihoods], axis=-1)
        # Viewed as unsigned, a negative code is larger than any state, so clipping recodes it.
        unsigned_codes = codes[leaf].view(np.uint16)
        np.minimum(unsigned_codes, state_count, out=unsigned_codes)
    extended_network = BayesNet(tuple(variables), network.parents, tuple(tables))
    return extended_network, replace(partition, codes=codes)


def redistribute_missing_counts(
    network: BayesNet, extended_counts: Sequence[Floats]
) -> tuple[Floats, ...]:
    """Return the counts of `network`, given the `extended_counts` that include missing states."""
    counts_by_table = []
    for state_count, table, counts in zip(
        network.cardinalities, network.tables, extended_counts, strict=True
    ):
        if 0 < state_count < counts.shape[-1]:
            counts = counts[..., :-1] + counts[..., -1:] * table
        counts_by_table.append(counts)
    return tuple(counts_by_table)
