"""Tests of inference with Gaussian leaves, against enumeration with SciPy's densities."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

from bayes_tasks.inference import exact
from bayes_tasks.inference.methods import InferenceSettings, infer_posteriors
from bayes_tasks.inference.sampling import make_unobserved_rows, sample_network
from tests import naive
from tests.inference.networks import add_missing_values, make_network, marginalize_joint

LEAF_PARENTS = [(2, 0), (1,)]


def make_hybrid_case(seed):
    """Return a network with Gaussian leaves 4 and 5, rows, and each row's discrete joint.

    Each joint is multiplied by the densities of the row's observed leaves.
    """
    rng = np.random.default_rng(seed)
    core = naive.make_random_network(seed, variable_count=4)
    leaf_tables = []
    for parents in LEAF_PARENTS:
        shape = [core.cardinalities[parent] for parent in parents]
        leaf_tables.append(np.stack([rng.normal(50, 3, shape), rng.uniform(1, 4, shape)], axis=-1))
    network = make_network(
        [*core.cardinalities, 0, 0], [*core.parents, *LEAF_PARENTS], [*core.tables, *leaf_tables]
    )
    partition = add_missing_values(sample_network(network, 40, seed), 0.5, seed)
    joints = []
    for row, codes in enumerate(partition.codes.T):
        operands = [naive.apply_evidence(naive.compute_joint(core), codes[:4]), range(4)]
        for leaf in (4, 5):
            if codes[leaf] >= 0:
                means, variances = np.moveaxis(network.tables[leaf], -1, 0)
                densities = norm.pdf(partition.numeric_values[leaf][row], means, variances**0.5)
                operands += [densities, network.parents[leaf]]
        joints.append(np.einsum(*operands, range(4)))
    return network, partition, joints


@pytest.mark.parametrize("seed", range(5))
def test_likelihoods_posteriors_and_moments_match_enumeration(seed):
    network, partition, joints = make_hybrid_case(seed)
    log_likelihoods = exact.compute_row_log_likelihoods(network, partition)
    assert_allclose(np.exp(log_likelihoods), [joint.sum() for joint in joints])
    for target in range(4):
        rows = np.flatnonzero(partition.codes[target] < 0)
        expected = [marginalize_joint(joints[row], [target]) / joints[row].sum() for row in rows]
        posterior = exact.compute_posterior(network, partition, target)
        assert_allclose(posterior.probabilities[rows], expected)

    means, variances = np.moveaxis(network.tables[4], -1, 0)
    for row, actual in enumerate(exact.compute_marginals(network, partition, [0, 4])[1]):
        if partition.codes[4, row] >= 0:
            assert_allclose(actual, [partition.numeric_values[4][row], 0])
        else:
            weights = marginalize_joint(joints[row], network.parents[4]) / joints[row].sum()
            mean = (weights * means).sum()
            variance = (weights * (variances + (means - mean) ** 2)).sum()
            assert_allclose(actual, [mean, variance])


@pytest.mark.parametrize("seed", range(5))
def test_expected_counts_are_weighted_moments(seed):
    network, partition, joints = make_hybrid_case(seed)
    expected = 0
    for row in np.flatnonzero(partition.codes[4] >= 0):
        weights = marginalize_joint(joints[row], network.parents[4]) / joints[row].sum()
        expected += weights[..., None] * partition.numeric_values[4][row] ** np.arange(3)
    assert_allclose(exact.compute_expected_counts(network, partition).counts[4], expected)


def test_samples_and_simulation_match_the_exact_moments():
    network, partition, _ = make_hybrid_case(1)
    row = partition.take_rows(slice(1)).mask_variables([0, 4])
    mean, variance = exact.compute_marginals(network, row, [4])[0][0]
    sample_count = 40_000
    copies = row.take_rows(np.zeros(sample_count, int))
    samples = exact.sample_missing_values(network, copies).numeric_values[4]
    assert samples.mean() == pytest.approx(mean, abs=4 * (variance / sample_count) ** 0.5)
    assert samples.var() == pytest.approx(variance, rel=0.05)
    actual = infer_posteriors(network, row, [4], InferenceSettings(method="simulation"))
    assert np.all(abs(actual.probabilities[0] - [mean, variance]) < 4 * actual.standard_errors[0])


def test_conflicting_outliers_do_not_underflow():
    normals = [[0, 1], [100, 1]]
    network = make_network([2, 0, 0], [(), (0,), (0,)], [[0.25, 0.75], normals, normals])
    row = make_unobserved_rows(network)
    row.codes[1:] = 0
    row.numeric_values[1][0] = -50
    row.numeric_values[2][0] = 150
    assert_allclose(exact.compute_posterior(network, row, 0).probabilities, [[0.25, 0.75]])
    assert_allclose(exact.compute_marginals(network, row, [0])[0], [[0.25, 0.75]])
