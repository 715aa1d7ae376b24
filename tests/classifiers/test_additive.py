"""The additive models and the ensemble's members, each against a naive implementation."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_softmax, softmax
from scipy.stats import multivariate_t

from bayes_tasks.classifiers.additive.backoff import (
    Axis,
    accumulate_marginals,
    compute_entry_indices,
    count_entries,
    get_table_shape,
)
from bayes_tasks.classifiers.additive.binned_data import (
    BinnedData,
    BinnedFold,
    FeatureBinning,
    bin_features,
)
from bayes_tasks.classifiers.additive.boosting import grow_boosting_runs, refit_boosting_runs
from bayes_tasks.classifiers.additive.exponents import fit_exponents
from bayes_tasks.classifiers.additive.smoothed_table import SmoothedTable
from bayes_tasks.classifiers.additive.tables import AdditiveTables
from bayes_tasks.classifiers.ensemble.student_t import StudentTMember
from bayes_tasks.data.dataset import Partition
from bayes_tasks.data.variable import Variable
from bayes_tasks.learning.structure.problem import Deadline
from bayes_tasks.preprocessing.binning import compute_quantile_edges

BIN_COUNTS = np.array([4, 3, 5])
FAMILY = tuple(
    Axis.from_levels(feature, np.arange(bin_count)) for feature, bin_count in enumerate(BIN_COUNTS)
)
ENTRIES = list(product(*map(range, BIN_COUNTS)))


def make_random_data(seed, row_count=90, class_count=3):
    """Return weighted rows in groups of about three, with missing values in every feature."""
    rng = np.random.default_rng(seed)
    bins = rng.integers(0, BIN_COUNTS[:, None], (3, row_count)).astype(np.uint8)
    labels = rng.integers(0, class_count, row_count)
    weights = rng.uniform(0.5, 2, row_count)
    groups = np.sort(rng.integers(0, row_count // 3, row_count))
    return BinnedData(bins, labels, weights, groups, class_count, BIN_COUNTS, np.zeros(3, bool))


def simulate_rule(row_count, class_count):
    """Return rows whose class depends on a threshold in feature 0 and a state set in feature 2."""
    rng = np.random.default_rng(row_count)
    bin_counts = np.array([101, 9, 9])
    bins = rng.integers(1, bin_counts[:, None], (3, row_count)).astype(np.uint8)
    is_high = bins[0] > 37
    is_in_set = np.isin(bins[2], [2, 5, 7])
    labels = (is_high & is_in_set) + (class_count - 2) * (is_high & ~is_in_set)
    is_ordered = np.array([True, False, False])
    return BinnedData(
        bins, labels, np.ones(row_count), np.arange(row_count), class_count, bin_counts, is_ordered
    )


def compute_naive_backoff(data, is_counted, entry, label):
    """Return P(last feature | the others, `label`) at `entry`, from the rows that are counted."""
    *parent_levels, level = entry
    if not level:
        return 1.0
    child_bins = data.bins[-1]
    level_count = BIN_COUNTS[-1] - 1
    prior_weight = 5 * level_count**0.5
    observed_weight = data.weights[child_bins > 0].sum()
    probability = (data.weights[child_bins == level].sum() + 1) / (observed_weight + level_count)
    masks = [is_counted & (data.labels == label) & (child_bins > 0)]
    for parent_bins, parent_level in zip(data.bins, parent_levels, strict=False):
        if parent_level:
            masks.append(masks[-1] & (parent_bins == parent_level))
    for mask in masks:
        count = data.weights[mask & (child_bins == level)].sum()
        probability = (count + prior_weight * probability) / (
            data.weights[mask].sum() + prior_weight
        )
    return probability


def test_level_zero_is_the_marginal_over_its_axis():
    data = make_random_data(0)
    entry_indices = compute_entry_indices(FAMILY, data.bins)
    table = np.bincount(entry_indices, data.weights, count_entries(FAMILY))[:, None]
    accumulate_marginals(table, get_table_shape(FAMILY))
    for actual, entry in zip(table, ENTRIES, strict=True):
        levels = np.array(entry)[:, None]
        matches = ((data.bins == levels) | (levels == 0)).all(axis=0)
        assert_allclose(actual, data.weights[matches].sum())


def test_smoothing_backs_off_along_the_observed_parents():
    data = make_random_data(1)
    all_rows = np.ones(data.row_count, bool)
    expected = [
        [compute_naive_backoff(data, all_rows, entry, label) for label in range(3)]
        for entry in ENTRIES
    ]
    assert_allclose(np.exp(SmoothedTable(FAMILY, data).compute_log_probabilities()), expected)


def test_leave_one_out_equals_counting_without_the_whole_group():
    data = make_random_data(2)
    expected = np.empty((3, 50))
    for label, row in np.ndindex(3, 50):
        other_groups = data.groups != data.groups[row]
        expected[label, row] = compute_naive_backoff(data, other_groups, data.bins[:, row], label)
    actual = np.exp(SmoothedTable(FAMILY, data).compute_leave_one_out_logits(50))
    assert_allclose(actual, expected, rtol=1e-5)


@pytest.mark.parametrize("class_count", [2, 5])
def test_logits_are_the_sum_of_each_rows_table_entries(class_count, tmp_path):
    rng = np.random.default_rng(3)
    bins = make_random_data(3, row_count=5000).bins
    coarse_axis = Axis.from_levels(2, np.array([0, 1, 2, 2, 1]))
    terms = [
        (family, rng.integers(-9, 9, (count_entries(family), class_count)) / 4)
        for family in [(), FAMILY, (coarse_axis, FAMILY[0]), FAMILY]
    ]
    expected = np.zeros((5000, class_count))
    for family, table in terms:
        levels = tuple(np.array(list(axis.levels))[bins[axis.feature]] for axis in family)
        expected += table.reshape(*get_table_shape(family), class_count)[levels]
    AdditiveTables.from_terms(terms).compact().save(tmp_path / "member")
    actual = AdditiveTables.load(tmp_path / "member").compute_logits(bins)
    assert_allclose(actual, expected - expected[:, :1])


@pytest.mark.parametrize("class_count", [2, 3])
def test_boosting_recovers_a_rule_and_refits_to_the_same_tables(class_count):
    fold = BinnedFold(simulate_rule(2000, class_count), simulate_rule(500, class_count))
    intercept = AdditiveTables.from_intercept(fold.train.log_prior)
    adjacency = np.ones((3, 3), bool)
    [tables] = grow_boosting_runs([fold], [intercept], adjacency, 0, Deadline(None))
    probabilities = softmax((intercept + tables).compute_logits(fold.validation.bins), axis=1)
    assert probabilities[np.arange(500), fold.validation.labels].min() > 0.9
    refitted = refit_boosting_runs(fold.train, intercept, [tables.families])
    assert_allclose(refitted.values, tables.values)


@pytest.mark.parametrize("class_count", [2, 3])
def test_boosting_combines_only_adjacent_features(class_count):
    fold = BinnedFold(simulate_rule(2000, class_count), simulate_rule(500, class_count))
    intercept = AdditiveTables.from_intercept(fold.train.log_prior)
    adjacency = np.ones((3, 3), bool)
    adjacency[0, 2] = adjacency[2, 0] = False
    [tables] = grow_boosting_runs([fold], [intercept], adjacency, 0, Deadline(None))
    assert 0 in tables.features
    assert not any({0, 2} <= {axis.feature for axis in family} for family in tables.families)


def test_exponents_match_the_true_weights_and_are_not_negative():
    rng = np.random.default_rng(5)
    logits = rng.normal(size=(3, 4, 20_000))
    true_probabilities = softmax(np.tensordot([1.5, 0.4, -0.1], logits, 1), axis=0)
    labels = (true_probabilities.cumsum(axis=0) < rng.random(20_000)).sum(axis=0)
    actual = fit_exponents(logits, np.zeros((4, 1)), labels, np.ones(20_000), np.ones(3), 1.0)
    assert actual[2] == 0
    assert_allclose(actual, [1.5, 0.4, 0], atol=0.05)


def test_student_t_marginalizes_missing_values_like_scipy():
    rng = np.random.default_rng(6)
    labels = rng.integers(0, 3, 300)
    values = rng.normal(size=(4, 4)) @ rng.normal(labels, 1 + labels, (4, 300))
    codes = np.vstack([np.where(rng.random((4, 300)) < 0.3, -1, 0), labels]).astype(np.int16)
    codes[0] = 0
    partition = Partition(codes, dict(enumerate(values)))
    features = [
        FeatureBinning.from_partition(index, Variable("x"), partition) for index in range(4)
    ]
    data = BinnedData.from_partition(features, partition, 4, 3)
    member = StudentTMember.fit(data, features)
    expected = np.zeros((30, 3))
    for row, label in np.ndindex(30, 3):
        bins = data.bins[member.feature_indices, row]
        point = np.array([member.bin_values[index][bins[index]] for index in range(len(bins))])
        is_observed = bins > 0
        scale = np.linalg.inv(member.precisions[label])[np.ix_(is_observed, is_observed)]
        distribution = multivariate_t(np.array(member.centers[label])[is_observed], scale, df=6)
        expected[row, label] = data.log_prior[label] + distribution.logpdf(point[is_observed])
    actual = member.compute_logits(data.bins)[:30]
    assert_allclose(log_softmax(actual, axis=1), log_softmax(expected, axis=1))


def test_frequent_value_does_not_use_up_the_fine_bins():
    values = np.append(np.zeros(90_000), np.random.default_rng(7).lognormal(size=10_000))
    bin_edges = compute_quantile_edges(values, 255)
    assert 200 < len(bin_edges) <= 254
    assert 0 < bin_edges[0] < np.quantile(values[90_000:], 0.01)


def test_states_unseen_in_training_are_binned_as_missing():
    train = Partition(np.array([[2, 2, 0]], np.int16))
    feature = FeatureBinning.from_partition(0, Variable("x", ("a", "b", "c")), train)
    test = Partition(np.array([[0, 1, 2, 3, -1, -2]], np.int16))
    assert bin_features([feature], test).tolist() == [[2, 0, 1, 0, 0, 0]]
