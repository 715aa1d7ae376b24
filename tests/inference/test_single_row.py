"""Tests of the pooled single-row engine, against enumeration."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

from bayes_tasks.inference import single_row
from bayes_tasks.inference.single_row import compute_single_row_posterior
from tests import naive
from tests.inference.networks import add_zero_entries, marginalize_joint


@pytest.mark.parametrize("seed", range(10))
def test_concurrent_queries_match_enumeration(seed):
    network = add_zero_entries(naive.make_random_network(seed), seed)
    full_joint = naive.compute_joint(network)
    rng = np.random.default_rng(seed)
    rows = rng.integers(0, network.cardinalities, (40, len(network.variables)))
    rows[rng.random(rows.shape) < 0.5] = -1

    def check_row(row_index):
        row = rows[row_index]
        target = row_index % len(network.variables)
        row[target] = -1
        evidence = {variable: code for variable, code in enumerate(row) if code >= 0}
        actual = compute_single_row_posterior(network, evidence, target)
        joint = marginalize_joint(naive.apply_evidence(full_joint, row), [target])
        if joint.any():
            assert_allclose(actual, joint / joint.sum())
        else:
            assert actual is None

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check_row, range(len(rows))))


@pytest.mark.slow
def test_query_over_the_budget_returns_none_and_does_not_leak_the_network(monkeypatch):
    monkeypatch.setattr(single_row, "MAX_CLIQUE_ENTRIES", 1)
    network = naive.make_random_network(0)
    assert compute_single_row_posterior(network, {}, 0) is None
    reference = weakref.ref(network)
    del network
    gc.collect()
    assert reference() is None
