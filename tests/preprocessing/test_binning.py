"""Bin edges and buckets, against textbook implementations."""

import math
from collections import Counter
from functools import reduce
from operator import add

import numpy as np
import pytest

from bayes_tasks.preprocessing import binning


def compute_entropy(labels):
    probabilities = [count / len(labels) for count in Counter(labels).values()]
    return -sum(probability * math.log2(probability) for probability in probabilities)


def find_reference_mdl_edges(pairs):
    """Return the first value of each later bin for sorted (value, class) `pairs`.

    This is the recursion of Fayyad and Irani (1993).
    """
    labels = [label for _, label in pairs]
    row_count = len(pairs)
    splits = [index for index in range(1, row_count) if pairs[index][0] != pairs[index - 1][0]]
    if not splits:
        return []

    def compute_conditional_entropy(split):
        sides = labels[:split], labels[split:]
        return sum(len(side) * compute_entropy(side) for side in sides) / row_count

    best = min(splits, key=lambda split: round(compute_conditional_entropy(split), 11))
    total, left, right = (
        len(set(subset)) * compute_entropy(subset)
        for subset in (labels, labels[:best], labels[best:])
    )
    delta = math.log2(3 ** len(set(labels)) - 2) - (total - left - right)
    gain = compute_entropy(labels) - compute_conditional_entropy(best)
    if gain <= (math.log2(row_count - 1) + delta) / row_count:
        return []
    left_edges = find_reference_mdl_edges(pairs[:best])
    return [*left_edges, pairs[best][0], *find_reference_mdl_edges(pairs[best:])]


@pytest.mark.parametrize("seed", range(10))
def test_mdl_splits_match_reference_recursion(seed):
    rng = np.random.default_rng(seed)
    values = rng.integers(0, 40, 300)
    labels = (values + rng.normal(0, 1 + seed / 2, 300)) // 9 % 3
    distinct_values, value_indices = np.unique(values, return_inverse=True)
    counts = np.zeros((len(distinct_values), 3))
    np.add.at(counts, (value_indices, labels.astype(int)), 1)

    expected = find_reference_mdl_edges(sorted(zip(values, labels, strict=True)))

    assert expected
    assert list(distinct_values[binning.find_mdl_splits(counts, 100)]) == expected
    assert len(binning.find_mdl_splits(counts, 2)) == 1


def test_quantile_splits_divide_the_weight_that_remains_after_a_tie():
    assert binning.find_quantile_splits(np.ones(12), 4) == [3, 6, 9]
    assert binning.find_quantile_splits(np.array([900.0, *[1] * 9]), 4) == [1, 4, 7]
    assert binning.find_quantile_splits(np.array([1.0, 900]), 4) == [1]


@pytest.mark.parametrize("edge_count", [0, 1, 7, 8, 500])
def test_assign_bins_matches_searchsorted(edge_count):
    rng = np.random.default_rng(edge_count)
    edges = np.sort(rng.normal(size=edge_count))
    numbers = np.concatenate([rng.normal(size=2000), edges, [-np.inf, np.inf]])
    expected = [*np.searchsorted(edges, numbers, "right"), -1]
    np.testing.assert_array_equal(binning.assign_bins(np.append(numbers, np.nan), edges), expected)


@pytest.mark.parametrize("mean", [0, 40.7, -1e9])
def test_buckets_do_not_depend_on_batches(mean):
    numbers = mean + np.random.default_rng(0).normal(0, 0.01, 30_000)

    def build_buckets(batch):
        return binning.Buckets.from_sorted_ranges(np.sort(batch), np.sort(batch))

    expected = build_buckets(numbers)
    actual = reduce(add, map(build_buckets, np.array_split(numbers, 17)))

    np.testing.assert_equal(vars(actual), vars(expected))
    assert binning.MAX_BUCKETS / 4 < len(expected) <= binning.MAX_BUCKETS
    assert np.bincount(expected.find_indices(numbers)).max() < 0.01 * len(numbers)


@pytest.mark.parametrize(
    ("lower", "upper", "expected"),
    [(89, 90, 90), (85, 97, 90), (0.1234, 0.1291, 0.126), (-3, 4, 0), (1, 1 + 2**-52, 1 + 2**-52)],
)
def test_bin_edge_is_rounded_within_its_interval(lower, upper, expected):
    assert binning.round_bin_edge(float(lower), float(upper)) == expected
