"""Networks and datasets that several test modules of the learning package share."""

from dataclasses import dataclass

import numpy as np

from bayes_tasks.data.dataset import Dataset, Partition
from bayes_tasks.data.variable import Variable
from bayes_tasks.inference.sampling import sample_network
from bayes_tasks.network.bayes_net import BayesNet

# Two discrete variables, and a Gaussian child of both.
MIXED_NETWORK = BayesNet(
    (Variable("group", ("a", "b")), Variable("flag", ("off", "on")), Variable("size")),
    ((), (0,), (0, 1)),
    (
        np.array([0.4, 0.6]),
        np.array([[0.8, 0.2], [0.3, 0.7]]),
        np.array([[[0, 1], [3, 4]], [[6, 2], [-4, 1.0]]]),
    ),
)


@dataclass
class LazyPartition:
    """A `PartitionSource` that the code under test treats as a partition on disk."""

    partition: Partition

    def load(self):
        return self.partition


def make_variables(cardinalities):
    """Return discrete variables x0, x1... with these `cardinalities`."""
    return tuple(
        Variable(f"x{index}", tuple(map(str, range(state_count))))
        for index, state_count in enumerate(cardinalities)
    )


def make_dataset(cardinalities, codes):
    """Return a dataset of discrete variables from `codes`, shape (variables, rows)."""
    return Dataset(make_variables(cardinalities), [Partition(np.array(codes, np.int16))])


def sample_mixed_dataset(row_count, missing_fraction):
    """Return `row_count` rows of `MIXED_NETWORK`, with `missing_fraction` of the values missing."""
    partition = sample_network(MIXED_NETWORK, row_count, 0)
    is_missing = np.random.default_rng(1).random(partition.codes.shape) < missing_fraction
    codes = np.where(is_missing, -1, partition.codes).astype(np.int16)
    numeric_values = {2: np.where(is_missing[2], np.nan, partition.numeric_values[2])}
    return Dataset(MIXED_NETWORK.variables, [Partition(codes, numeric_values)])
