"""Credible intervals, effective sample sizes and posterior draws of a network's tables."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from bayes_tasks.data.dataset import Dataset, Partition
from bayes_tasks.data.variable import Variable
from bayes_tasks.learning.parameters.network_fit import ParameterSettings, fit_network
from bayes_tasks.learning.parameters.parameter_table import build_parameter_table
from bayes_tasks.learning.parameters.uncertainty import (
    draw_posterior_network,
    estimate_effective_sample_sizes,
)
from tests import naive
from tests.learning.datasets import MIXED_NETWORK, make_dataset, sample_mixed_dataset

LAPLACE = ParameterSettings(prior="laplace")


def compute_coverage(true_network, table):
    """Return whether each interval in `table` contains the parameter of `true_network`."""
    values = np.concatenate([array.ravel() for array in true_network.tables])
    return list((table["lower"].to_numpy() <= values) & (values <= table["upper"].to_numpy()))


@pytest.mark.parametrize(
    ("prior", "missing_fraction"), [("laplace", 0), ("adaptive", 0), ("adaptive", 0.3)]
)
@pytest.mark.slow
def test_90_percent_intervals_have_nominal_coverage(prior, missing_fraction):
    adjusted_coverage = []
    unadjusted_coverage = []
    for seed in range(14):
        true_network = naive.make_random_network(seed)
        data = naive.sample_dataset(true_network, 1000, seed + 100, missing_fraction)
        network = fit_network(data, true_network.parents, ParameterSettings(prior=prior)).network
        adjusted_coverage += compute_coverage(true_network, build_parameter_table(network, data))
        unadjusted_coverage += compute_coverage(true_network, build_parameter_table(network))
    assert 0.85 <= np.mean(adjusted_coverage) <= 0.95
    assert (np.mean(unadjusted_coverage) < 0.8) == (missing_fraction > 0)


def test_complete_data_gives_labeled_beta_quantiles():
    variables = (Variable("sky", ("sun", "cloud")), Variable("rain", ("no", "yes")))
    data = Dataset(variables, [Partition(np.array([[0, 1, 1, 1], [0, 1, 1, 0]], np.int16))])
    network = fit_network(data, ((), (0,)), LAPLACE).network
    last_row = build_parameter_table(network, data).to_pylist()[-1]
    lower, upper = stats.beta(3, 2).interval(0.9)
    labels = {"variable": "rain", "parent_states": "sky=cloud", "state": "yes"}
    values = {"prior": 1, "count": 2, "mean": 0.6, "lower": lower, "upper": upper}
    assert last_row == pytest.approx(labels | values)


def test_effective_size_of_mostly_missing_leaf_equals_observed_rows_when_subsampled():
    codes = np.random.default_rng(0).integers(0, 2, (2, 50_000))
    codes[1, np.arange(50_000) % 20 > 0] = -1
    data = make_dataset((2, 2), codes)
    network = fit_network(data, ((), (0,)), LAPLACE).network
    root_size, leaf_sizes = estimate_effective_sample_sizes(network, data)
    assert_allclose(root_size, 50_002)
    assert_allclose(leaf_sizes.sum(), 2500, rtol=0.15)


def test_approximate_effective_size_counts_rows_that_observe_whole_family():
    codes = np.random.default_rng(0).integers(0, 2, (2, 1000))
    codes[0, :200] = -1
    codes[1, 100:400] = -1
    data = make_dataset((2, 2), codes)
    network = fit_network(data, ((), (0,)), LAPLACE).network
    root_size, leaf_sizes = estimate_effective_sample_sizes(network, data, approximate=True)
    assert_allclose([root_size, leaf_sizes.sum()], [800 + 2, 600 + 4])


def test_gaussian_intervals_match_t_and_chi_squared_distributions():
    values = np.array([4.0, 5, 7, 8, 11])
    data = Dataset((Variable("size"),), [Partition(np.zeros((1, 5), np.int16), {0: values})])
    network = fit_network(data, ((),), ParameterSettings(prior="none")).network
    mean, variance = build_parameter_table(network, data).to_pylist()
    assert_allclose([mean["lower"], mean["upper"]], stats.t(4, 7, stats.sem(values)).interval(0.9))
    assert_allclose([variance["upper"], variance["lower"]], 30 / stats.chi2(4).ppf([0.05, 0.95]))


@pytest.mark.slow
def test_missing_values_widen_posterior_draws_of_discrete_and_gaussian_tables():
    data = sample_mixed_dataset(2000, 0.4)
    network = fit_network(data, MIXED_NETWORK.parents, LAPLACE).network

    def draw_networks(sample_sizes):
        rngs = map(np.random.default_rng, range(300))
        return [draw_posterior_network(network, sample_sizes, rng) for rng in rngs]

    adjusted_draws = draw_networks(estimate_effective_sample_sizes(network, data))
    unadjusted_draws = draw_networks(estimate_effective_sample_sizes(network))
    for variable, table in enumerate(network.tables):
        adjusted = np.array([draw.tables[variable] for draw in adjusted_draws])
        unadjusted = np.array([draw.tables[variable] for draw in unadjusted_draws])
        assert_allclose(adjusted.mean(axis=0), table, rtol=0.1, atol=0.05)
        assert adjusted.std(axis=0).sum() > 1.02 * unadjusted.std(axis=0).sum()


@pytest.mark.parametrize("prior", ["none", "adaptive"])
def test_interval_of_unobserved_state_starts_at_zero_and_is_wide(prior):
    data = make_dataset((2,), np.zeros((1, 5)))
    network = fit_network(data, ((),), ParameterSettings(prior=prior)).network
    unobserved_row = build_parameter_table(network, data).to_pylist()[1]
    assert unobserved_row["lower"] == 0
    assert unobserved_row["upper"] > 0.2


def test_network_without_counts_has_only_means():
    table = build_parameter_table(MIXED_NETWORK)
    assert table["mean"][:2].to_pylist() == [0.4, 0.6]
    assert table["count"].null_count == table["lower"].null_count == table.num_rows
