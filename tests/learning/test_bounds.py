"""Probability bounds, Bound and Collapse, and the robust classifier, against enumeration."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose

from bayes_tasks.classifiers.robust import RobustClassifier
from bayes_tasks.data.dataset import Dataset, Partition
from bayes_tasks.learning.parameters.bounds import (
    compute_probability_bounds,
    count_with_missing_state,
)
from bayes_tasks.learning.parameters.network_fit import ParameterSettings, fit_network
from tests import naive
from tests.learning.datasets import make_dataset

BOUND_COLLAPSE = ParameterSettings(method="bound_collapse", prior="laplace")


def make_incomplete_codes(seed, cardinalities, row_count=8, missing_count=5):
    rng = np.random.default_rng(seed)
    codes = rng.integers(0, np.array(cardinalities)[:, None], (len(cardinalities), row_count))
    codes.flat[rng.choice(codes.size, missing_count, replace=False)] = -1
    return codes


def enumerate_completions(cardinalities, codes):
    """Yield a copy of `codes` for every assignment of states to its missing values."""
    variables, rows = np.nonzero(codes < 0)
    for states in product(*(range(cardinalities[variable]) for variable in variables)):
        completed = codes.copy()
        completed[variables, rows] = states
        yield completed


def estimate_laplace_table(cardinalities, codes):
    counts = np.ones(cardinalities)
    np.add.at(counts, tuple(codes), 1)
    return counts / counts.sum(axis=-1, keepdims=True)


def compute_naive_bayes_posterior(cardinalities, codes, row):
    """Return P(variable 0 | `row`) under naive Bayes, fitted to `codes` with Laplace smoothing."""
    joint = estimate_laplace_table(cardinalities[:1], codes[:1])
    for feature in range(1, len(row)):
        if row[feature] >= 0:
            shape = (cardinalities[0], cardinalities[feature])
            joint = joint * estimate_laplace_table(shape, codes[[0, feature]])[:, row[feature]]
    return joint / joint.sum()


def assert_within_bounds(values, lower, upper):
    assert ((lower - 1e-12 <= values) & (values <= upper + 1e-12)).all()


@pytest.mark.parametrize("cardinalities", [(3,), (2, 3), (3, 2), (2, 2, 3)])
@pytest.mark.parametrize("seed", range(5))
def test_bounds_equal_extremes_over_all_completions(cardinalities, seed):
    codes = make_incomplete_codes(seed, cardinalities)
    tables = [
        estimate_laplace_table(cardinalities, completed)
        for completed in enumerate_completions(cardinalities, codes)
    ]
    data = make_dataset(cardinalities, codes)
    (counts,) = count_with_missing_state(data, [range(len(cardinalities))])
    lower, upper = compute_probability_bounds(counts, 1.0)
    assert_allclose(lower, np.min(tables, axis=0))
    assert_allclose(upper, np.max(tables, axis=0))
    roots = tuple(range(len(cardinalities) - 1))
    parents = (*(() for _ in roots), roots)
    collapsed = fit_network(data, parents, BOUND_COLLAPSE).network.tables[-1]
    assert_within_bounds(collapsed, lower, upper)


def test_collapse_weights_extremes_by_complete_case_estimates():
    data = make_dataset((2, 2), [[0, 0, 0, 0, -1, -1], [0, 0, 1, -1, 0, 0]])
    # Given x0 = 0, Beta(3, 2) can gain three rows on the first state or one on the second.
    expected = 3 / 5 * 6 / 8 + 2 / 5 * 3 / 6
    network = fit_network(data, ((), (0,)), BOUND_COLLAPSE).network
    assert_allclose(network.tables[1][0], [expected, 1 - expected])


@pytest.mark.parametrize("prior", ["none", "adaptive"])
def test_collapse_equals_complete_case_estimate_when_only_child_is_missing(prior):
    network = naive.make_random_network(4, variable_count=3)
    leaf = next(index for index, name in enumerate(network.names) if not network.dag.children(name))
    codes = naive.sample_dataset(network, 400).collect().codes
    codes[leaf, ::3] = -1
    settings = ParameterSettings(method="bound_collapse", prior=prior)
    actual, expected = (
        fit_network(Dataset(network.variables, [partition]), network.parents, settings).network
        for partition in (Partition(codes), Partition(codes).take_rows(codes[leaf] >= 0))
    )
    assert_allclose(actual.tables[leaf], expected.tables[leaf])


@pytest.mark.parametrize("seed", range(6))
def test_robust_bounds_contain_posterior_of_every_completion(seed):
    cardinalities = (3, 2, 3)
    rows = np.array([[-1, 0, 2], [1, 1, -1], [0, -2, 0]], np.int16)
    codes = make_incomplete_codes(seed, cardinalities, row_count=12, missing_count=4)
    classifier = RobustClassifier.fit(make_dataset(cardinalities, codes), 0)
    lower, upper = classifier.compute_bounds(Partition(rows.T.copy()))
    for completed in enumerate_completions(cardinalities, codes):
        posteriors = [compute_naive_bayes_posterior(cardinalities, completed, row) for row in rows]
        assert_within_bounds(np.array(posteriors), lower, upper)


@pytest.mark.parametrize("seed", range(6))
def test_robust_bounds_are_tight_when_every_row_is_labeled(seed):
    cardinalities = (3, 2, 3)
    row = np.array([-1, 1, 2], np.int16)
    feature_codes = make_incomplete_codes(seed, cardinalities[1:], row_count=12)
    codes = np.vstack([np.arange(12) % 3, feature_codes])
    posteriors = [
        compute_naive_bayes_posterior(cardinalities, completed, row)
        for completed in enumerate_completions(cardinalities, codes)
    ]
    classifier = RobustClassifier.fit(make_dataset(cardinalities, codes), 0)
    lower, upper = classifier.compute_bounds(Partition(row[:, None]))
    assert_allclose(lower[0], np.min(posteriors, axis=0))
    assert_allclose(upper[0], np.max(posteriors, axis=0))


def test_robust_classifier_abstains_when_missing_values_could_change_prediction():
    labels = [0] * 6 + [1] * 6
    rows = Partition(np.array([[-1, -1], [0, 1]], np.int16))
    mostly_observed = make_dataset((2, 2), [labels, [0, 0, 0, 0, 0, -1, 1, 1, 1, 1, 1, -1]])
    mostly_missing = make_dataset((2, 2), [labels, [0, 0, -1, -1, -1, -1, 1, 1, -1, -1, -1, -1]])
    assert RobustClassifier.fit(mostly_observed, 0).predict(rows).tolist() == [0, 1]
    assert RobustClassifier.fit(mostly_missing, 0).predict(rows).tolist() == [-1, -1]


def test_loaded_robust_classifier_updates_with_new_state(tmp_path):
    old_codes = make_incomplete_codes(0, (2, 2))
    new_codes = make_incomplete_codes(1, (2, 3))
    RobustClassifier.fit(make_dataset((2, 2), old_codes), 0).save(tmp_path)
    updated = RobustClassifier.load(tmp_path).update(make_dataset((2, 3), new_codes))
    all_data = make_dataset((2, 3), np.hstack([old_codes, new_codes]))
    expected = RobustClassifier.fit(all_data, 0).compute_bounds(all_data.collect())
    assert_allclose(updated.compute_bounds(all_data.collect()), expected)
