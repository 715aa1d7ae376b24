"""Parameter estimation by counting, EM and gradient ascent."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from bayes_tasks.core.errors import InputError
from bayes_tasks.core.progress import subscribe_to_progress
from bayes_tasks.data.dataset import Dataset, Partition
from bayes_tasks.data.variable import Variable
from bayes_tasks.inference.exact import compute_row_log_likelihoods
from bayes_tasks.inference.sampling import sample_network
from bayes_tasks.learning.parameters.network_fit import ParameterSettings, fit_network
from bayes_tasks.network.bayes_net import BayesNet
from tests import naive
from tests.learning.datasets import (
    MIXED_NETWORK,
    make_dataset,
    make_variables,
    sample_mixed_dataset,
)

# A binary root, and five children that each equal it with probability 0.9.
NOISY_COPIES = BayesNet(
    make_variables([2] * 6),
    ((), *[(0,)] * 5),
    (np.array([0.3, 0.7]), *[np.array([[0.9, 0.1], [0.1, 0.9]])] * 5),
)


def fit_tables(data, parents, **settings):
    return fit_network(data, parents, ParameterSettings(**settings))


def assert_same_tables(actual, expected, atol=1e-9):
    for actual_table, expected_table in zip(actual.tables, expected.tables, strict=True):
        assert_allclose(actual_table, expected_table, atol=atol)


@pytest.mark.parametrize("seed", range(4))
def test_em_iteration_matches_enumeration(seed):
    network = naive.make_random_network(seed, variable_count=5)
    data = naive.sample_dataset(network, 40, seed, missing_fraction=0.4)
    before = fit_tables(data, network.parents, prior="laplace", max_iter=2, tol=0)
    after = fit_tables(data, network.parents, prior="laplace", max_iter=3, tol=0)
    joint = naive.compute_joint(before.network)
    row_joints = [naive.apply_evidence(joint, row) for row in data.collect().codes.T]
    expected_counts = sum(row_joint / row_joint.sum() for row_joint in row_joints)
    for child, table in enumerate(after.network.tables):
        counts = np.einsum(expected_counts, range(5), [*network.parents[child], child]) + 1
        assert_allclose(table, counts / counts.sum(axis=-1, keepdims=True))
    log_prior = sum(np.log(table).sum() for table in before.network.tables)
    log_likelihood = sum(np.log(row_joint.sum()) for row_joint in row_joints)
    assert_allclose(after.trace[-1], log_likelihood + log_prior)


@pytest.mark.parametrize("prior", ["adaptive", "none", "laplace", "bdeu", "m_estimate"])
@pytest.mark.parametrize("start", ["available", "uniform", "random"])
def test_em_objective_never_decreases(prior, start):
    cases = [
        (naive.sample_dataset(network, 60, missing_fraction=0.4), network.parents)
        for network in map(naive.make_random_network, range(3))
    ]
    cases.append((sample_mixed_dataset(200, 0.3), MIXED_NETWORK.parents))
    for data, parents in cases:
        trace = fit_tables(data, parents, prior=prior, start=start, max_iter=15, tol=0).trace
        assert len(trace) == 15
        assert np.diff(trace).min() > -1e-9
        assert trace[-1] > trace[0]


@pytest.mark.parametrize("method", ["em", "gradient"])
def test_fit_recovers_tables_with_30_percent_missing(method):
    expected = naive.make_random_network(2, max_parents=2)
    data = naive.sample_dataset(expected, 60_000, missing_fraction=0.3)
    fit = fit_tables(data, expected.parents, method=method)
    assert fit.converged
    assert_same_tables(fit.network, expected, atol=0.04)


def test_em_is_unbiased_when_missingness_depends_on_another_column():
    codes = sample_network(MIXED_NETWORK, 20_000, 0).codes[:2].copy()
    codes[0, (codes[1] == 1) & (np.arange(20_000) % 5 > 0)] = -1
    assert (codes[0] == 0).sum() / (codes[0] >= 0).sum() > 0.5
    network = fit_tables(make_dataset((2, 2), codes), ((), (0,))).network
    assert_allclose(network.tables[0], [0.4, 0.6], atol=0.015)


def test_em_recovers_gaussian_tables_with_missing_values():
    fit = fit_tables(sample_mixed_dataset(40_000, 0.3), MIXED_NETWORK.parents)
    assert_same_tables(fit.network, MIXED_NETWORK, atol=0.15)


@pytest.mark.parametrize("prior", ["none", "adaptive"])
def test_constant_single_row_and_empty_groups_have_positive_variance(prior):
    variables = (Variable("group", ("constant", "single", "empty", "varied")), Variable("size"))
    codes = np.array([[0, 0, 0, 1, 3, 3], [0] * 6], np.int16)
    partition = Partition(codes, {1: np.array([5.0, 5, 5, 7, 1, 2])})
    network = fit_tables(Dataset(variables, [partition]), ((), (0,)), prior=prior).network
    assert_allclose(network.tables[1][:, 0], [5, 7, 25 / 6, 1.5])
    assert (network.tables[1][:, 1] > 0).all()
    assert np.isfinite(compute_row_log_likelihoods(network, partition)).all()


@pytest.mark.parametrize("prior", ["none", "laplace"])
def test_gradient_ascent_and_em_reach_same_optimum(prior):
    network = naive.make_random_network(5, max_parents=2)
    settings = {"prior": prior, "start": "uniform", "tol": 1e-13, "max_iter": 300}
    for data, parents in [
        (naive.sample_dataset(network, 2000, missing_fraction=0.2), network.parents),
        (sample_mixed_dataset(2000, 0.2), MIXED_NETWORK.parents),
    ]:
        em_fit = fit_tables(data, parents, method="em", **settings)
        gradient_fit = fit_tables(data, parents, method="gradient", **settings)
        assert np.diff(gradient_fit.trace).min() > -1e-9
        assert_allclose(gradient_fit.trace[-1], em_fit.trace[-1], atol=1e-4)
        assert_same_tables(gradient_fit.network, em_fit.network, atol=2e-3)


def test_complete_data_needs_one_iteration():
    network = naive.make_random_network(0)
    fit = fit_tables(naive.sample_dataset(network, 500), network.parents, tol=0)
    assert len(fit.trace) == 1
    assert fit.converged


def test_partitioned_duplicate_rows_equal_weighted_rows():
    network = naive.make_random_network(1)
    partition = naive.sample_dataset(network, 300, missing_fraction=0.3).collect()
    chunks = [partition.take_rows(rows) for rows in (slice(0, 0), slice(0, 100), slice(100, 300))]
    duplicated_data = Dataset(network.variables, [*chunks, partition])
    weighted_data = Dataset(network.variables, [replace(partition, weights=np.full(300, 2.0))])
    duplicated, weighted = (
        fit_tables(data, network.parents, prior="bdeu", max_iter=5, tol=0).network
        for data in (duplicated_data, weighted_data)
    )
    assert_same_tables(duplicated, weighted)
    assert_allclose([counts.sum() for counts in duplicated.counts], 600)


@pytest.mark.parametrize("start", ["available", "uniform"])
def test_em_recovers_hidden_parent_from_its_children(start):
    data = naive.sample_dataset(NOISY_COPIES, 5000)
    data = data.transform_partitions(lambda partition: partition.mask_variables([0]))
    network = fit_tables(data, NOISY_COPIES.parents, start=start).network
    assert_allclose(np.sort(network.tables[0]), [0.3, 0.7], atol=0.03)
    assert_allclose(network.tables[1].max(axis=1), 0.9, atol=0.03)


def test_em_recovers_tables_from_mostly_unlabeled_rows():
    partition = sample_network(NOISY_COPIES, 5000, 0)
    partition.codes[0, 20:] = -1
    fit = fit_network(Dataset(NOISY_COPIES.variables, [partition]), NOISY_COPIES.parents)
    assert_same_tables(fit.network, NOISY_COPIES, atol=0.03)


def test_hidden_leaf_keeps_uniform_table():
    data = sample_mixed_dataset(100, 0).select_variables([0, 1])
    data = data.transform_partitions(lambda partition: partition.mask_variables([1]))
    assert_allclose(fit_tables(data, ((), (0,))).network.tables[1], 0.5)


def test_restarts_are_seeded_and_keep_best_objective():
    network = naive.make_random_network(3)
    data = naive.sample_dataset(network, 100, missing_fraction=0.6)

    def get_final_objective(restarts, seed):
        settings = {"start": "random", "max_iter": 2, "restarts": restarts, "seed": seed}
        return fit_tables(data, network.parents, **settings).trace[-1]

    best_objective = get_final_objective(restarts=8, seed=0)
    assert best_objective > get_final_objective(restarts=0, seed=0)
    assert best_objective == get_final_objective(restarts=8, seed=0)
    assert best_objective != get_final_objective(restarts=8, seed=1)


def test_em_iterations_report_progress():
    network = naive.make_random_network(0)
    data = naive.sample_dataset(network, 50, missing_fraction=0.3)
    fractions = []
    with subscribe_to_progress(lambda message, fraction: fractions.append(fraction)):
        fit_tables(data, network.parents, max_iter=4, tol=0)
    assert fractions == [0.25, 0.5, 0.75, 1]


def test_oversized_table_error_names_variable():
    data = make_dataset([1000] * 5, np.zeros((5, 1)))
    with pytest.raises(InputError, match=r"'x4'.*fewer parents"):
        fit_tables(data, ((), (), (), (), (0, 1, 2, 3)))


def test_gaussian_parent_of_discrete_variable_is_rejected():
    with pytest.raises(InputError, match="'size' cannot be a parent of 'group'"):
        fit_tables(sample_mixed_dataset(5, 0), ((2,), (), ()))
