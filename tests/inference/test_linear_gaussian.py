"""Tests of linear Gaussian inference, against one multivariate normal per discrete state."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

from bayes_tasks.core.errors import InputError
from bayes_tasks.inference import exact
from bayes_tasks.inference.methods import InferenceSettings, infer_posteriors
from bayes_tasks.inference.sampling import make_unobserved_rows, sample_network
from bayes_tasks.network.moments import pack_moments
from tests import naive
from tests.inference.networks import add_missing_values, make_network

# Variables 0 to 3 are discrete. Variables 4 to 8 are linear, and variable 9 is a Gaussian leaf.
GAUSSIANS = range(4, 10)
GAUSSIAN_PARENTS = [(0,), (4, 2), (5, 1, 4), (), (7, 6), (3, 0)]
QUERIED_DISCRETE = [0, 1, 2]
QUERIED_GAUSSIANS = [4, 5, 7, 8]
QUERIED = QUERIED_DISCRETE + QUERIED_GAUSSIANS


def make_linear_network(seed):
    """Return a random network with `GAUSSIAN_PARENTS`, and the joint of its discrete variables."""
    rng = np.random.default_rng(seed)
    core = naive.make_random_network(seed, variable_count=4)
    tables = list(core.tables)
    for parents in GAUSSIAN_PARENTS:
        shape = [core.cardinalities[parent] for parent in parents if parent not in GAUSSIANS]
        slope_count = len(parents) - len(shape)
        table = rng.normal(size=(*shape, 2 + slope_count))
        table[..., 1] = rng.uniform(0.5, 2, shape)
        tables.append(table)
    cardinalities = [*core.cardinalities, *[0] * len(GAUSSIANS)]
    network = make_network(cardinalities, [*core.parents, *GAUSSIAN_PARENTS], tables)
    return network, naive.compute_joint(core)


def compute_joint_normal(network, state):
    """Return the mean and covariance of `GAUSSIANS`, given the discrete `state`."""
    intercepts, variances = np.empty((2, len(GAUSSIANS)))
    slopes = np.zeros((len(GAUSSIANS), len(network.variables)))
    for index, variable in enumerate(GAUSSIANS):
        table_row = tuple(state[parent] for parent in network.get_discrete_parents(variable))
        parameters = network.tables[variable][table_row]
        intercepts[index], variances[index] = parameters[:2]
        slopes[index, network.get_gaussian_parents(variable)] = parameters[2:]
    total_effects = np.linalg.inv(np.eye(len(GAUSSIANS)) - slopes[:, GAUSSIANS])
    return total_effects @ intercepts, total_effects * variances @ total_effects.T


def iterate_mixture_components(network, joint, partition, row):
    """Yield (discrete state, weight, mean, covariance) for each posterior component of `row`."""
    is_observed = partition.codes[GAUSSIANS, row] >= 0
    values = np.array([partition.numeric_values[variable][row] for variable in GAUSSIANS])
    observed = values[is_observed]
    for state, weight in np.ndenumerate(naive.apply_evidence(joint, partition.codes[:4, row])):
        if not weight:
            continue
        mean, covariance = compute_joint_normal(network, state)
        observed_covariance = covariance[np.ix_(is_observed, is_observed)]
        if is_observed.any():
            weight *= multivariate_normal(mean[is_observed], observed_covariance).pdf(observed)
        gain = covariance[:, is_observed] @ np.linalg.inv(observed_covariance)
        posterior_mean = mean + gain @ (observed - mean[is_observed])
        yield state, weight, posterior_mean, covariance - gain @ covariance[is_observed]


def make_query_case():
    """Return a network, a row in which `QUERIED` are missing, and their concatenated marginals."""
    network, _ = make_linear_network(0)
    row = sample_network(network, 1).mask_variables(QUERIED)
    return network, row, np.hstack(exact.compute_marginals(network, row, QUERIED))[0]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_all_query_modes_match_enumeration(seed):
    network, joint = make_linear_network(seed)
    partition = add_missing_values(sample_network(network, 25, seed), 0.5, seed)
    log_likelihoods = exact.compute_row_log_likelihoods(network, partition)
    marginals = exact.compute_marginals(network, partition, range(10))
    posteriors = [
        exact.compute_target_probabilities(network, partition, target) for target in range(4)
    ]
    completed, completed_log_probabilities = exact.find_most_probable_completion(network, partition)
    expected_products = np.zeros((network.cardinalities[1], 4, 4))
    for row in range(partition.row_count):
        components = iterate_mixture_components(network, joint, partition, row)
        states, weights, means, covariances = map(np.array, zip(*components, strict=True))
        assert log_likelihoods[row] == pytest.approx(np.log(weights.sum()))
        assert completed_log_probabilities[row] == pytest.approx(np.log(weights.max()))
        assert list(completed.codes[:4, row]) == list(states[weights.argmax()])

        weights /= weights.sum()
        for target in range(4):
            expected = np.bincount(states[:, target], weights, network.cardinalities[target])
            assert_allclose(marginals[target][row], expected, atol=1e-12)
            if partition.codes[target, row] < 0:
                assert np.allclose(posteriors[target][row], expected)
        mean = weights @ means
        variance = weights @ (covariances.diagonal(axis1=1, axis2=2) + (means - mean) ** 2)
        actual = [marginal[row] for marginal in marginals[4:]]
        assert_allclose(actual, np.c_[mean, variance], atol=1e-9)

        # Variable 6 is counted only in rows that observe it or its child.
        if partition.codes[[6, 8], row].max() >= 0:
            members = [2, 1, 0]
            z = np.c_[np.ones(len(means)), means[:, members]]
            products = z[:, :, None] * z[:, None, :]
            products[:, 1:, 1:] += covariances[:, members][:, :, members]
            np.add.at(expected_products, states[:, 1], weights[:, None, None] * products)
    counts = exact.compute_expected_counts(network, partition).counts
    assert_allclose(counts[6], pack_moments(expected_products))


@pytest.mark.slow
def test_sampled_missing_values_match_the_exact_posterior():
    network, row, expected = make_query_case()
    sample_count = 20_000
    samples = exact.sample_missing_values(network, row.take_rows(np.zeros(sample_count, int)))
    actual = []
    for variable in QUERIED_DISCRETE:
        counts = np.bincount(samples.codes[variable], minlength=network.cardinalities[variable])
        actual.extend(counts / sample_count)
    for variable in QUERIED_GAUSSIANS:
        values = samples.numeric_values[variable]
        actual += [values.mean(), values.var()]
    assert_allclose(actual, expected, rtol=0.04, atol=0.03)
    assert samples.codes.min() == 0
    assert (samples.numeric_values[6] == row.numeric_values[6]).all()


@pytest.mark.parametrize("sampler", ["likelihood_weighting", "gibbs"])
@pytest.mark.slow
def test_simulation_matches_the_exact_posterior(sampler):
    network, row, expected = make_query_case()
    settings = InferenceSettings(method="simulation", sampler=sampler, samples=2000)
    actual = infer_posteriors(network, row, QUERIED, settings)
    errors = np.hstack(actual.standard_errors)[0]
    assert (abs(np.hstack(actual.probabilities)[0] - expected) < 4.5 * errors).all()


def test_row_with_too_many_missing_switches_is_simulated_or_rejected():
    # Each of 30 binary variables adds 0 or 1 to a running sum, and only the last sum is observed.
    parents = [*[()] * 30, (0,), *((switch, 29 + switch) for switch in range(1, 30))]
    tables = [*[[0.5, 0.5]] * 30, [[0, 0.25], [1, 0.25]], *[[[0, 0.25, 1], [1, 0.25, 1]]] * 29]
    network = make_network([*[2] * 30, *[0] * 30], parents, tables)
    row = make_unobserved_rows(network)
    row.codes[59] = 0
    row.numeric_values[59][0] = 15.0
    actual = infer_posteriors(network, row, [44], InferenceSettings())
    assert actual.approximate[0]
    tolerance = 4 * actual.standard_errors[0][0, 0]
    assert actual.probabilities[0][0, 0] == pytest.approx(7.5, abs=tolerance)
    with pytest.raises(InputError, match="Observe more of those parents"):
        exact.compute_row_log_likelihoods(network, row)
    row.codes[:25] = 1
    assert not infer_posteriors(network, row, [44], InferenceSettings()).approximate[0]


def test_inference_handles_large_means_and_empty_partitions():
    network = make_network([0, 0], [(), (0,)], [[1e9, 1], [-1e9, 1, 2]])
    row = make_unobserved_rows(network)
    row.codes[1] = 0
    row.numeric_values[1][0] = 1e9 + 5
    assert_allclose(exact.compute_marginals(network, row, [0])[0] - [1e9, 0], [[2, 0.2]], atol=1e-6)
    empty = make_unobserved_rows(network, 0)
    assert exact.compute_marginals(network, empty, [1])[0].shape == (0, 2)
    assert not exact.compute_expected_counts(network, empty).counts[1].any()
    assert exact.sample_missing_values(network, empty).row_count == 0
