"""Tests of exact inference in discrete networks, against enumeration of the full joint."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bayes_tasks.data.dataset import Partition
from bayes_tasks.inference import exact
from bayes_tasks.inference.prior_marginals import compute_family_marginals, compute_prior_marginals
from bayes_tasks.inference.sampling import make_unobserved_rows, sample_network
from tests import naive
from tests.inference.networks import (
    add_missing_values,
    add_zero_entries,
    make_network,
    make_random_case,
    marginalize_joint,
)


def assert_counts_match_joint(network, counts, weighted_joint, atol=0):
    """Assert that `counts` holds the marginal of `weighted_joint` on each family of `network`."""
    for child, actual in enumerate(counts):
        expected = marginalize_joint(weighted_joint, [*network.parents[child], child])
        assert_allclose(actual, expected, atol=atol)


@pytest.mark.parametrize("seed", range(20))
def test_posteriors_match_enumeration(seed):
    network, partition, _ = make_random_case(seed)
    full_joint = naive.compute_joint(network)
    for target in range(len(network.variables)):
        rows = partition.mask_variables([target]).codes.T
        joints = np.array(
            [marginalize_joint(naive.apply_evidence(full_joint, row), [target]) for row in rows]
        )
        posterior = exact.compute_posterior(network, partition, target)
        assert_allclose(posterior.probabilities, joints / joints.sum(axis=1, keepdims=True))
        assert_allclose(np.exp(posterior.log_evidence), joints.sum(axis=1))
        assert_allclose(np.exp(exact.compute_class_log_joint(network, partition, target)), joints)
        probabilities = exact.compute_target_probabilities(network, partition, target)
        assert_allclose(probabilities, posterior.probabilities)


@pytest.mark.parametrize("seed", range(20))
def test_likelihoods_and_marginals_match_enumeration(seed):
    network, partition, joints = make_random_case(seed)
    log_likelihoods = exact.compute_row_log_likelihoods(network, partition)
    assert_allclose(np.exp(log_likelihoods), [joint.sum() for joint in joints])
    for variables in (range(len(network.variables)), [2, 0, 2]):
        marginals = exact.compute_marginals(network, partition, variables)
        for variable, actual in zip(variables, marginals, strict=True):
            expected = [marginalize_joint(joint, [variable]) / joint.sum() for joint in joints]
            assert_allclose(actual, expected)


@pytest.mark.parametrize("last_parents", [(2, 0), (3, 1, 2), (0, 3), ()])
def test_family_marginals_match_enumeration_in_chordal_and_nonchordal_graphs(last_parents):
    parents = [(), (0,), (1, 0), (2, 1), last_parents]
    network = make_network([2, 3, 4, 2, 3], parents, rng=np.random.default_rng(0))
    marginals = compute_family_marginals(network)
    assert_counts_match_joint(network, marginals, naive.compute_joint(network))


@pytest.mark.parametrize("seed", range(20))
def test_expected_counts_match_enumeration(seed):
    network, partition, joints = make_random_case(seed)
    weights = np.random.default_rng(seed).random(partition.row_count)
    statistics = exact.compute_expected_counts(network, replace(partition, weights=weights))
    weighted_joint = sum(
        weight * joint / joint.sum() for weight, joint in zip(weights, joints, strict=True)
    )
    assert_counts_match_joint(network, statistics.counts, weighted_joint)
    expected_log_likelihood = weights @ np.log([joint.sum() for joint in joints])
    assert statistics.log_likelihood == pytest.approx(expected_log_likelihood)


@pytest.mark.parametrize("seed", range(10))
def test_most_probable_completion_is_the_argmax_of_the_joint(seed):
    network, partition, joints = make_random_case(seed)
    completed, log_probabilities = exact.find_most_probable_completion(network, partition)
    assert_allclose(np.exp(log_probabilities), [joint.max() for joint in joints])
    expected_rows = [np.unravel_index(joint.argmax(), joint.shape) for joint in joints]
    assert_array_equal(completed.codes.T, expected_rows)


@pytest.mark.parametrize("seed", [1, 5, 10, 11])
def test_sampled_missing_values_follow_the_joint_posterior(seed):
    network, partition, joints = make_random_case(seed)
    sample_count = 40_000
    copies = partition.take_rows(np.zeros(sample_count, int))
    samples = exact.sample_missing_values(network, copies, seed)
    actual = np.zeros_like(joints[0])
    np.add.at(actual, tuple(samples.codes), 1)
    expected = joints[0] / joints[0].sum() * sample_count
    assert not actual[expected == 0].any()
    assert np.all(np.abs(actual - expected) <= 5 * np.sqrt(expected) + 2)


def test_prior_marginals_match_enumeration():
    network = naive.make_random_network(7)
    for variable, actual in enumerate(compute_prior_marginals(network)):
        assert_allclose(actual, marginalize_joint(naive.compute_joint(network), [variable]))


def test_statistics_are_additive_over_partitions():
    network, partition, _ = make_random_case(4)
    expected = exact.compute_expected_counts(network, partition)
    first = exact.compute_expected_counts(network, partition.take_rows(slice(25)))
    second = exact.compute_expected_counts(network, partition.take_rows(slice(25, None)))
    actual = first + second
    for actual_counts, expected_counts in zip(actual.counts, expected.counts, strict=True):
        assert_allclose(actual_counts, expected_counts)
    assert actual.log_likelihood == pytest.approx(expected.log_likelihood)


@pytest.mark.parametrize("seed", range(10))
def test_impossible_rows_are_flagged_without_affecting_other_rows(seed):
    positive_network, partition, _ = make_random_case(seed)
    network = add_zero_entries(positive_network, seed)
    joints = [naive.apply_evidence(naive.compute_joint(network), row) for row in partition.codes.T]
    is_possible = np.array([joint.sum() > 0 for joint in joints])
    assert 0 < is_possible.sum() < partition.row_count
    assert_array_equal(exact.compute_row_log_likelihoods(network, partition) > -np.inf, is_possible)
    (marginal,) = exact.compute_marginals(network, partition, [1])
    assert_array_equal(np.isnan(marginal).all(axis=1), ~is_possible)

    probabilities, log_evidence = exact.compute_posterior(network, partition, 0)
    assert_array_equal(np.isnan(probabilities[:, 0]), log_evidence == -np.inf)
    assert_allclose(exact.compute_target_probabilities(network, partition, 0), probabilities)

    counts = exact.compute_expected_counts(network, partition).counts
    weighted_joint = sum(joint / joint.sum() for joint in joints if joint.any())
    assert_counts_match_joint(network, counts, weighted_joint, atol=1e-12)

    samples = exact.sample_missing_values(network, partition, seed)
    is_observed = partition.codes >= 0
    assert samples.codes.min() >= 0
    assert_array_equal(samples.codes[is_observed], partition.codes[is_observed])
    assert_array_equal(exact.compute_row_log_likelihoods(network, samples) > -np.inf, is_possible)


def test_evidence_on_two_thousand_variables_does_not_underflow():
    # The likelihood ratio of either half of the evidence exceeds the range of a float. Together,
    # the two halves nearly cancel.
    table = np.array([[0.9, 0.1], [0.1, 0.9]])
    parents = [(), (0,), *[(1,)] * 2000]
    network = make_network([2] * 2002, parents, [[0.5, 0.5], np.eye(2), *[table] * 2000])
    partition = Partition(np.array([-1, -1, *[0] * 1001, *[1] * 999], np.int16)[:, None])
    expected_posterior = [81 / 82, 1 / 82]
    expected_log_evidence = 999 * np.log(0.09) + np.log(0.41)
    for target in (0, 1):
        actual = exact.compute_posterior(network, partition, target)
        assert_allclose(actual.probabilities[0], expected_posterior)
        assert_allclose(actual.log_evidence, expected_log_evidence)
    assert_allclose(exact.compute_row_log_likelihoods(network, partition), expected_log_evidence)
    assert_allclose(exact.compute_expected_counts(network, partition).counts[0], expected_posterior)


@pytest.mark.parametrize("length", [64, 100, 400])
def test_chain_likelihood_matches_the_forward_algorithm(length):
    transitions = np.random.default_rng(length).dirichlet(np.ones(3), (length - 1, 3))
    parents = [(), *zip(range(length - 1))]
    network = make_network([3] * length, parents, [np.ones(3) / 3, *transitions])
    partition = add_missing_values(sample_network(network, 20), 0.9)
    log_likelihoods = exact.compute_row_log_likelihoods(network, partition)
    for row, actual in zip(partition.codes.T, log_likelihoods, strict=True):
        message = np.ones(3) / 3
        for code, transition in zip(row, [np.eye(3), *transitions], strict=True):
            message = message @ transition * (1 if code < 0 else np.eye(3)[code])
        assert actual == pytest.approx(np.log(message.sum()))


def test_posterior_matches_enumeration_with_high_cardinalities():
    parents = [(), (0,), (1, 0), (0, 2)]
    network = make_network([12, 40, 30, 5], parents, rng=np.random.default_rng(0))
    partition = add_missing_values(sample_network(network, 50), 0.3).mask_variables([0])
    full_joint = naive.compute_joint(network)
    expected = [naive.compute_posterior(full_joint, row, 0) for row in partition.codes.T]
    assert_allclose(exact.compute_posterior(network, partition, 0).probabilities, expected)
    assert_allclose(exact.compute_marginals(network, partition, [0])[0], expected)


def test_inference_handles_single_states_isolated_variables_and_empty_partitions():
    network = make_network([1, 2, 3], [(), (0,), ()], [[1], [[0.3, 0.7]], [0.2, 0.3, 0.5]])
    partition = make_unobserved_rows(network, 2)
    assert_allclose(exact.compute_posterior(network, partition, 1).probabilities, [[0.3, 0.7]] * 2)
    assert_allclose(exact.compute_posterior(network, partition, 0).probabilities, [[1]] * 2)
    assert_allclose(exact.compute_expected_counts(network, partition).counts[2], [0.4, 0.6, 1])
    empty = make_unobserved_rows(network, 0)
    assert exact.compute_posterior(network, empty, 2).probabilities.shape == (0, 3)
    assert exact.compute_expected_counts(network, empty).log_likelihood == 0
    assert exact.sample_missing_values(network, empty).row_count == 0


def test_results_are_bitwise_independent_of_batch_and_thread_count(monkeypatch):
    network = naive.make_random_network(0, variable_count=30)
    partition = add_missing_values(sample_network(network, 80_000), 0.2)
    expected_log_joint = exact.compute_class_log_joint(network, partition, 3)
    rows = np.arange(79_999, 0, -777)
    actual_log_joint = exact.compute_class_log_joint(network, partition.take_rows(rows), 3)
    assert_array_equal(actual_log_joint, expected_log_joint[rows])

    expected_counts = exact.compute_expected_counts(network, partition).counts
    monkeypatch.setattr("bayes_tasks.core.parallel.THREAD_COUNT", 1)
    actual_counts = exact.compute_expected_counts(network, partition).counts
    for actual, expected in zip(actual_counts, expected_counts, strict=True):
        assert_array_equal(actual, expected)


def test_out_of_range_codes_are_rejected():
    network, partition, _ = make_random_case(0)
    partition.codes[2, 5] = 9
    with pytest.raises(ValueError, match="x2"):
        exact.compute_row_log_likelihoods(network, partition)


@pytest.mark.parametrize("seed", range(3))
def test_multi_tile_cliques_match_enumeration(seed):
    rng = np.random.default_rng(seed)
    parents = [
        tuple(map(int, rng.choice(child, min(child, 3), replace=False))) for child in range(8)
    ]
    network = make_network([5, 6, 4, 7, 5, 3, 6, 4], parents, rng=rng)
    partition = add_missing_values(sample_network(network, 6, seed), 0.85, seed)
    assert exact.compute_row_costs(network, partition, range(8)).max() > 3000
    full_joint = naive.compute_joint(network)
    joints = [naive.apply_evidence(full_joint, row) for row in partition.codes.T]
    posteriors = [joint / joint.sum() for joint in joints]

    counts = exact.compute_expected_counts(network, partition).counts
    assert_counts_match_joint(network, counts, sum(posteriors))
    for variable in range(8):
        expected = [marginalize_joint(posterior, [variable]) for posterior in posteriors]
        assert_allclose(exact.compute_marginals(network, partition, [variable])[0], expected)
    _, log_probabilities = exact.find_most_probable_completion(network, partition)
    assert_allclose(np.exp(log_probabilities), [joint.max() for joint in joints])


def test_sampling_preserves_observed_values_and_does_not_mutate_its_input():
    network = naive.make_random_network(0)
    partition = add_missing_values(sample_network(network, 200), 0.02)
    original = partition.codes.copy()
    completed = exact.sample_missing_values(network, partition).codes
    assert completed.min() == 0 > original.min()
    assert_array_equal(partition.codes, original)
    assert_array_equal(completed[original >= 0], original[original >= 0])
