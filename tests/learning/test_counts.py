"""The counting engine, against `numpy.add.at` and scikit-learn."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import mutual_info_score

from bayes_tasks.core.errors import InputError
from bayes_tasks.data.dataset import Dataset, Partition
from bayes_tasks.data.variable import Variable
from bayes_tasks.learning.counting import counts, row_blocks
from bayes_tasks.learning.counting.counts import (
    DatasetCounter,
    compute_mutual_information,
    count_families,
)
from bayes_tasks.learning.counting.row_blocks import ScanRequest
from tests.learning.datasets import LazyPartition, make_variables

WEIGHT_GENERATORS = {
    "none": lambda rng, row_count: None,
    "uniform": lambda rng, row_count: np.full(row_count, 0.2),
    "two_values": lambda rng, row_count: rng.choice([1, 0.25], row_count),
    "random": lambda rng, row_count: rng.random(row_count),
}


def make_random_partition(
    seed, cardinalities, row_count=3000, missing_fraction=0.0, weighting="none"
):
    """Return `row_count` random rows; only odd-numbered variables have missing values."""
    rng = np.random.default_rng(seed)
    columns = [
        rng.choice(state_count, row_count, p=rng.dirichlet(np.ones(state_count)))
        for state_count in cardinalities
    ]
    codes = np.array(columns, np.int16)
    is_missing = rng.random(codes.shape) < missing_fraction
    is_missing[::2] = False
    codes[is_missing] = rng.choice([-1, -2], is_missing.sum())
    return Partition(codes, weights=WEIGHT_GENERATORS[weighting](rng, row_count))


def count_with_numpy(partition, cardinalities, family):
    table = np.zeros([cardinalities[variable] for variable in family])
    codes = partition.codes[list(family)]
    is_complete = (codes >= 0).all(axis=0)
    np.add.at(table, tuple(codes[:, is_complete]), partition.row_weights[is_complete])
    return table


@pytest.mark.parametrize("weighting", WEIGHT_GENERATORS)
@pytest.mark.parametrize("missing_fraction", [0, 0.3])
@pytest.mark.parametrize("is_streaming", [False, True])
def test_family_counts_and_scans_match_numpy(
    weighting, missing_fraction, is_streaming, monkeypatch
):
    monkeypatch.setattr(row_blocks, "MAX_BLOCK_ROWS", 2500)
    monkeypatch.setattr(counts, "MAX_RESIDENT_VALUES", 0 if is_streaming else 10**9)
    monkeypatch.setattr(counts, "MAX_BATCH_ENTRIES", 1000)
    cardinalities = [2, 3, 1, 70, 5, *[2, 4, 3] * 9]
    partition = make_random_partition(0, cardinalities, 6000, missing_fraction, weighting)
    row_slices = [slice(0, 0), slice(0, 10), slice(10, 6000)]
    sources = [LazyPartition(partition.take_rows(rows)) for rows in row_slices]
    data = Dataset(make_variables(cardinalities), sources)
    families = [(0,), (1, 0), (2, 4, 1), (3, 6, 9)]
    for family, actual in zip(families, count_families(data, families), strict=True):
        assert_allclose(actual, count_with_numpy(partition, cardinalities, family))

    counter = DatasetCounter(data)
    assert counter.is_streaming == is_streaming
    assert_allclose(counter.count_families([()])[0], partition.row_weights.sum())
    all_variables = np.arange(len(cardinalities))
    requests = [
        ScanRequest(family, candidates)
        for family in families
        for candidates in (all_variables, all_variables[3:5])
    ]
    for (family, candidates), actual in zip(requests, counter.run_scans(requests), strict=True):
        tables = [
            count_with_numpy(partition, cardinalities, (*family, candidate))
            for candidate in candidates
        ]
        expected = np.hstack([table.reshape(-1, table.shape[-1]) for table in tables])
        assert_allclose(actual, expected)


def test_gaussian_counts_are_weighted_moments():
    partition = make_random_partition(1, [3, 2], 200, weighting="random")
    values = np.random.default_rng(1).normal(5, 2, 200)
    values[::7] = np.nan
    codes = np.vstack([partition.codes, np.where(np.isnan(values), -1, 0)]).astype(np.int16)
    variables = (*make_variables([3, 2]), Variable("g"))
    data = Dataset(variables, [Partition(codes, {2: values}, partition.weights)])
    conditional, marginal = count_families(data, [(0, 2), (2,)])
    for state in range(3):
        rows = (codes[0] == state) & ~np.isnan(values)
        expected = [partition.weights[rows] @ values[rows] ** power for power in range(3)]
        assert_allclose(conditional[state], expected)
    assert_allclose(marginal, conditional.sum(axis=0))


def test_empty_dataset_has_zero_counts():
    empty_partition = make_random_partition(0, [2, 3]).take_rows(slice(0, 0))
    for partitions in ([], [empty_partition]):
        data = Dataset(make_variables([2, 3]), partitions)
        assert count_families(data, [(1, 0)])[0].tolist() == [[0, 0]] * 3
        assert not compute_mutual_information(data).any()


def test_oversized_table_is_rejected():
    cardinalities = [1000] * 4
    data = Dataset(make_variables(cardinalities), [make_random_partition(0, cardinalities, 10)])
    with pytest.raises(InputError, match="1,000,000,000,000 entries"):
        count_families(data, [range(4)])


def test_merging_duplicate_rows_preserves_counts():
    cardinalities = [2, 1, 3, 2]
    partition = make_random_partition(4, cardinalities, weighting="random")
    counter = DatasetCounter(Dataset(make_variables(cardinalities), [partition]))
    (actual,) = counter.run_scans([ScanRequest((3, 1), np.array([2]))])
    assert_allclose(actual, count_with_numpy(partition, cardinalities, (3, 2)))


def test_mutual_information_matches_scikit_learn():
    cardinalities = [2, 3, 4, 5]
    partition = make_random_partition(3, cardinalities, 300, missing_fraction=0.2)
    data = Dataset(make_variables(cardinalities), [partition])
    z, x, y, _ = partition.codes
    is_observed = x >= 0
    expected = mutual_info_score(x[is_observed], y[is_observed])
    assert_allclose(compute_mutual_information(data)[1, 2], expected)
    strata = [is_observed & (z == state) for state in range(2)]
    total = sum(rows.sum() * mutual_info_score(x[rows], y[rows]) for rows in strata)
    assert_allclose(compute_mutual_information(data, given=[0])[2, 1], total / is_observed.sum())
