"""Structural EM, the imputation network, and completed datasets."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bayes_tasks.data.dataset import Dataset, Partition
from bayes_tasks.data.variable import Variable
from bayes_tasks.inference.exact import compute_marginals, compute_row_log_likelihoods
from bayes_tasks.learning.structure.search import SearchSettings
from bayes_tasks.learning.structure.structural_em import (
    ImputeSettings,
    complete_dataset,
    learn_imputation_network,
    run_structural_em,
)
from tests import naive
from tests.learning.datasets import MIXED_NETWORK, LazyPartition, make_dataset, sample_mixed_dataset


def test_completion_preserves_row_weights_and_joint_distribution():
    network = naive.make_random_network(0, variable_count=4)
    data = naive.sample_dataset(network, 20_000, missing_fraction=0.4)
    completed = complete_dataset(network, data).collect()
    counts = np.zeros(network.cardinalities)
    np.add.at(counts, tuple(completed.codes), completed.weights)
    assert completed.codes.min() == 0
    assert set(completed.weights) == {1, 0.25}
    assert_allclose(counts / 20_000, naive.compute_joint(network), atol=0.006)


def test_lazy_partitions_are_completed_identically_on_each_load():
    network = naive.make_random_network(0)
    source = LazyPartition(naive.sample_dataset(network, 50, missing_fraction=0.4).collect())
    first, second = complete_dataset(network, Dataset(network.variables, [source] * 2)).partitions
    assert_array_equal(first.load().codes, first.load().codes)
    assert (first.load().codes != second.load().codes).any()


def test_complete_data_is_returned_unchanged():
    network = naive.make_random_network(0)
    data = naive.sample_dataset(network, 50)
    assert complete_dataset(network, data) is data


@pytest.mark.parametrize("method", ["hill_climb", "tabu", "ges"])
def test_structural_em_improves_tree_towards_true_network(method):
    true_network = naive.make_random_network(1)
    data = naive.sample_dataset(true_network, 8000, missing_fraction=0.25)
    test_rows = naive.sample_dataset(true_network, 8000, 1).collect()
    settings = SearchSettings(method=method)
    tree = run_structural_em(data, settings, ImputeSettings(rounds=0)).network
    learned = run_structural_em(data, settings, ImputeSettings(rounds=3)).network
    true_score, tree_score, learned_score = (
        compute_row_log_likelihoods(network, test_rows).mean()
        for network in (true_network, tree, learned)
    )
    assert max(map(len, tree.parents)) == 1
    assert true_score - learned_score < 0.25 * (true_score - tree_score)


def test_structural_em_respects_forbidden_arcs():
    data = naive.sample_dataset(naive.make_random_network(1), 2000, missing_fraction=0.2)
    parent, child = learn_imputation_network(data, ImputeSettings(rounds=0)).network.dag.edges[0]
    forbidden = [(parent, child), (child, parent)]
    settings = SearchSettings(method="hill_climb", forbidden=forbidden)
    assert set(run_structural_em(data, settings).network.dag.edges).isdisjoint(forbidden)


def test_isolated_missingness_indicator_does_not_change_imputations():
    network = naive.make_random_network(1)
    codes = naive.sample_dataset(network, 2000).collect().codes
    codes[0, codes[4] == 0] = -1
    indicator = Variable("x0_missing", ("present", "missing"))
    extended_rows = Partition(np.vstack([codes, codes[:1] < 0]))
    extended_data = Dataset((*network.variables, indicator), [extended_rows])
    extended = learn_imputation_network(extended_data, isolated={6}).network
    baseline = learn_imputation_network(Dataset(network.variables, [Partition(codes)])).network
    expected = compute_marginals(baseline, Partition(codes), [0])[0]
    assert extended.parents == (*baseline.parents, ())
    # The two EM runs may stop one iteration apart.
    assert_allclose(compute_marginals(extended, extended_rows, [0])[0], expected, atol=0.04)


def test_imputation_network_finds_parents_of_gaussian_variable():
    network = learn_imputation_network(sample_mixed_dataset(3000, 0.3)).network
    assert set(network.parents[2]) == set(MIXED_NETWORK.parents[2])


def test_entirely_missing_column_is_completed():
    data = naive.sample_dataset(naive.make_random_network(1), 300, missing_fraction=0.1)
    data = data.transform_partitions(lambda partition: partition.mask_variables([2]))
    assert not complete_dataset(learn_imputation_network(data).network, data).has_missing_values


def test_max_rows_limits_sample_and_adds_note():
    data = naive.sample_dataset(naive.make_random_network(1), 5000, missing_fraction=0.1)
    fit = learn_imputation_network(data, ImputeSettings(max_rows=500))
    assert 400 < fit.network.counts[0].sum() < 600
    assert "of 5,000 rows" in fit.notes[0]
    assert not learn_imputation_network(data).notes


def test_missing_values_add_no_spurious_arcs_between_independent_variables():
    arc_count = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        codes = np.where(rng.random((6, 1000)) < 0.6, -1, rng.integers(2, size=(6, 1000)))
        fit = run_structural_em(make_dataset([2] * 6, codes), SearchSettings(method="hill_climb"))
        arc_count += len(fit.network.dag.edges)
    # Of 300 pairs, BIC on the 160 rows that observe both would connect 7 by chance.
    assert arc_count <= 7
