"""Tests of the noisy-MAX table, against enumeration of the effects."""

from itertools import product
from math import prod

import numpy as np
import pytest
from numpy.testing import assert_allclose

from bayes_tasks.network.canonical_tables import make_noisy_max_table


@pytest.mark.parametrize("seed", range(6))
def test_noisy_max_equals_the_maximum_of_independent_effects(seed):
    rng = np.random.default_rng(seed)
    degree_count = rng.integers(2, 5)
    cardinalities = rng.integers(2, 4, seed % 4)
    effects = [rng.dirichlet(np.ones(degree_count), state_count) for state_count in cardinalities]
    leak = rng.dirichlet(np.ones(degree_count))
    expected = np.zeros((*cardinalities, degree_count))
    for states in np.ndindex(*cardinalities):
        rows = [leak, *(effect[state] for effect, state in zip(effects, states, strict=True))]
        for degrees in product(range(degree_count), repeat=len(rows)):
            probability = prod(row[degree] for row, degree in zip(rows, degrees, strict=True))
            expected[(*states, max(degrees))] += probability
    assert_allclose(make_noisy_max_table(effects, leak), expected, rtol=1e-12)


def test_noisy_max_preserves_a_tiny_leak():
    table = make_noisy_max_table([np.array([[1, 0], [0.5, 0.5]])], np.array([1, 1e-20]))
    assert_allclose(table[:, 1], [1e-20, 0.5], rtol=1e-12)
