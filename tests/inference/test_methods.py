"""Tests of conditioning and simulation against clustering, and of the cost estimates."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bayes_tasks.core.errors import InputError
from bayes_tasks.core.jit import VECTOR_WIDTH
from bayes_tasks.data.dataset import Partition
from bayes_tasks.inference import exact
from bayes_tasks.inference.conditioning import solve_with_conditioning
from bayes_tasks.inference.elimination_order import compute_elimination_cost
from bayes_tasks.inference.engine import Query, solve_within_budget
from bayes_tasks.inference.kernels.elimination import eliminate_components
from bayes_tasks.inference.kernels.request import COUNTS, DRAW, LIKELIHOOD, MAXIMIZE
from bayes_tasks.inference.methods import InferenceSettings, infer_posteriors, is_always_exact
from bayes_tasks.inference.sampling import make_unobserved_rows, sample_network
from tests import naive
from tests.inference.networks import (
    add_missing_values,
    add_zero_entries,
    make_grid_network,
    make_network,
    make_random_case,
    marginalize_joint,
)


def make_simulation_settings(sampler, sample_count):
    return InferenceSettings(method="simulation", sampler=sampler, samples=sample_count)


def compute_rmse(actual, expected):
    return np.sqrt(np.mean((actual - expected) ** 2))


@pytest.mark.parametrize("seed", [1, 2, 4, 5, 8])
@pytest.mark.parametrize("max_entries", [1, 12])
def test_conditioning_matches_clustering(seed, max_entries):
    network, partition, _ = make_random_case(seed, row_count=8)
    if seed % 2:
        network = add_zero_entries(network, seed)
    query = Query(COUNTS, max_entries=max_entries)
    assert solve_within_budget(network, make_unobserved_rows(network), query).deferred

    conditioning = InferenceSettings(method="conditioning", memory_cells=max_entries)
    clustering = InferenceSettings(method="clustering")
    for targets in ([1], [0, 3], []):
        actual = infer_posteriors(network, partition, targets, conditioning)
        expected = infer_posteriors(network, partition, targets, clustering)
        assert_allclose(actual.log_evidence, expected.log_evidence, atol=1e-12)
        for pair in zip(actual.probabilities, expected.probabilities, strict=True):
            assert_allclose(*pair)
        assert not actual.approximate.any()
    for mode in (COUNTS, MAXIMIZE):
        actual = solve_with_conditioning(network, partition, Query(mode, max_entries=max_entries))
        expected = solve_with_conditioning(network, partition, Query(mode, max_entries=9999))
        assert_allclose(actual.counts[VECTOR_WIDTH:], expected.counts[VECTOR_WIDTH:], atol=1e-12)
        assert_allclose(actual.log_joint, expected.log_joint, atol=1e-12)
        is_possible = expected.log_joint[:, 0] > -np.inf
        assert_array_equal(actual.codes[:, is_possible], expected.codes[:, is_possible])


def test_all_query_modes_share_one_kernel_signature():
    network, partition, _ = make_random_case(2)
    weights = np.ones(partition.row_count, np.float32)
    strided = Partition(partition.codes[:, ::2], weights=weights[::2])
    for mode in (LIKELIHOOD, COUNTS, DRAW, MAXIMIZE):
        solve_with_conditioning(network, strided, Query(mode, max_entries=4))
    settings = InferenceSettings(method="conditioning", memory_cells=4)
    infer_posteriors(network, strided, [0, 1], settings)
    assert len(eliminate_components.signatures) == 1


def test_samples_under_conditioning_follow_the_posterior():
    network = make_grid_network(3)
    row = make_unobserved_rows(network)
    row.codes[8] = 1
    sample_count = 8000
    copies = row.take_rows(np.zeros(sample_count, int))
    samples = solve_with_conditioning(network, copies, Query(DRAW, max_entries=20)).codes
    actual = np.zeros((2, 2, 2))
    np.add.at(actual, tuple(samples[[0, 4, 7]]), 1 / sample_count)
    joint = naive.apply_evidence(naive.compute_joint(network), row.codes[:, 0])
    assert_allclose(actual, marginalize_joint(joint, [0, 4, 7]) / joint.sum(), atol=0.02)


def test_conditioning_on_a_long_chain_is_not_exponential():
    network = make_network([2] * 64, [(), *zip(range(63))], rng=np.random.default_rng(0))
    row = make_unobserved_rows(network)
    row.codes[63] = 0
    actual = solve_with_conditioning(network, row, Query(LIKELIHOOD, max_entries=40)).log_joint
    assert_allclose(actual[:, 0], exact.compute_row_log_likelihoods(network, row))


@pytest.mark.parametrize("sampler", ["forward", "likelihood_weighting", "gibbs"])
@pytest.mark.slow
def test_standard_errors_are_calibrated_and_halve_with_four_times_the_samples(sampler):
    network = make_grid_network(3, seed=4)
    rows = make_unobserved_rows(network, 150)
    rows.codes[[2, 8]] = 0
    expected = exact.compute_posterior(network, rows, 4)
    errors = []
    for sample_count in (500, 2000):
        settings = make_simulation_settings(sampler, sample_count)
        actual = infer_posteriors(network, rows, [4], settings)
        assert actual.approximate.all()
        errors.append(compute_rmse(actual.probabilities[0], expected.probabilities))
        assert errors[-1] == pytest.approx(actual.standard_errors[0].mean(), rel=0.2)
        log_evidence_error = compute_rmse(actual.log_evidence, expected.log_evidence)
        assert log_evidence_error == pytest.approx(actual.log_evidence_error.mean(), rel=0.2)
    assert errors[0] / errors[1] == pytest.approx(2, rel=0.25)


def test_gibbs_sampling_mixes_across_a_deterministic_table():
    tables = [[0.5, 0.5], np.eye(2), [[0.9, 0.1], [0.2, 0.8]]]
    network = make_network([2] * 3, [(), (0,), (1,)], tables)
    row = Partition(np.int16([[-1], [-1], [0]]))
    actual = infer_posteriors(network, row, [0], make_simulation_settings("gibbs", 5000))
    assert_allclose(actual.probabilities[0], [[9 / 11, 2 / 11]], atol=0.03)


@pytest.mark.slow
def test_degenerate_weights_give_large_errors_and_auto_switches_to_gibbs():
    network = make_grid_network(12)
    row = add_missing_values(sample_network(network, 1), 0.4)
    expected = exact.compute_posterior(network, row, 70).probabilities
    weighting_settings = make_simulation_settings("likelihood_weighting", 2000)
    weighting = infer_posteriors(network, row, [70], weighting_settings)
    auto = infer_posteriors(network, row, [70], make_simulation_settings("auto", 2000))
    assert auto.standard_errors[0].max() < 0.03 < weighting.standard_errors[0].max()
    assert_allclose(auto.probabilities[0], expected, atol=0.06)


def test_log_evidence_is_nan_without_a_consistent_sample():
    network = make_network([2, 2], [(), ()], [[0.5, 0.5], [1 - 1e-9, 1e-9]])
    row = Partition(np.int16([[-1], [1]]))
    actual = infer_posteriors(network, row, [0], make_simulation_settings("forward", 100))
    assert np.isnan(actual.probabilities[0]).all()
    assert np.isnan(actual.log_evidence).all()


def test_auto_simulates_only_intractable_rows():
    network = make_grid_network(36)
    settings = InferenceSettings(samples=500)
    tractable_rows = add_missing_values(sample_network(network, 3), 0.2)
    intractable_row = make_unobserved_rows(network)
    intractable_row.codes[-1] = 0
    rows = Partition.concatenate([tractable_rows, intractable_row])
    actual = infer_posteriors(network, rows, [0], settings)
    assert not is_always_exact(network, settings)
    assert_array_equal(actual.approximate, [False, False, False, True])
    assert_array_equal(actual.standard_errors[0][:, 0] > 0, actual.approximate)
    expected = exact.compute_target_probabilities(network, tractable_rows, 0)
    assert_allclose(actual.probabilities[0][:3], expected)
    for method in ("clustering", "conditioning"):
        with pytest.raises(InputError, match="table entries for one row"):
            infer_posteriors(network, intractable_row, [0], InferenceSettings(method=method))


def test_elimination_cost_bounds_every_row_cost():
    for network in (make_grid_network(8), naive.make_random_network(0, variable_count=40)):
        samples = sample_network(network, 30)
        partitions = [add_missing_values(samples, fraction) for fraction in (0.2, 0.9, 1)]
        rows = Partition.concatenate(partitions)
        costs = exact.compute_row_costs(network, rows, range(len(network.variables)))
        elimination_cost = compute_elimination_cost(network.cardinalities, network.parents)
        assert 0 < costs[:30].max() < costs.max() <= elimination_cost


def test_elimination_cost_of_a_tan_classifier_is_its_table_size():
    parents = ((), (0,), *((0, variable) for variable in range(1, 999)))
    assert compute_elimination_cost((10,) * 1000, parents) == 998 * 1000 + 100 + 10


def test_samples_follow_the_joint_and_are_determined_by_the_seed():
    network = add_zero_entries(naive.make_random_network(3, variable_count=4), 0)
    sample_count = 50_000
    codes = sample_network(network, sample_count, seed=1).codes
    expected = naive.compute_joint(network) * sample_count
    actual = np.zeros_like(expected)
    np.add.at(actual, tuple(codes), 1)
    assert not actual[expected == 0].any()
    assert np.all(abs(actual - expected) <= 5 * np.sqrt(expected) + 2)
    assert_array_equal(sample_network(network, sample_count, seed=1).codes, codes)
    assert (sample_network(network, sample_count, seed=2).codes != codes).any()
