"""The credible intervals of networks that are fitted by counting."""

import numpy as np
import pytest
from scipy.stats import beta

from bayes_tasks.classifiers.generative import GenerativeSpec
from bayes_tasks.data.dataset import Dataset, Partition
from bayes_tasks.data.variable import Variable
from bayes_tasks.inference.exact import compute_target_probabilities
from bayes_tasks.learning.parameters.network_fit import ParameterSettings
from bayes_tasks.network.bayes_net import BayesNet
from bayes_tasks.prediction.decision_rule import ClassifierSettings
from bayes_tasks.prediction.model import Model
from bayes_tasks.prediction.posterior_table import score_partition
from bayes_tasks.preprocessing.schema import Schema
from tests import naive

INTERVAL_SETTINGS = ClassifierSettings(intervals=0.9)
WITH_UNLABELED_ROWS = ParameterSettings(use_unlabelled=True)


def fit_model(data, parents, settings=WITH_UNLABELED_ROWS):
    classifier = GenerativeSpec(method="given", parents=parents).fit(data, 0, settings)
    schema = Schema.from_variables(data.variables, 0)
    return Model(schema, classifier, intervals=classifier.fit_intervals(data, settings))


def make_random_tan(seed):
    """Return a network whose tables all affect the class, for many nearly independent tests."""
    rng = np.random.default_rng(seed)
    parents = ((), (0,), (0, 1), (0, 1), (0, 2))
    variables = tuple(Variable(f"x{index}", ("s0", "s1", "s2", "s3")) for index in range(5))
    tables = tuple(rng.dirichlet(np.full(4, 2), [4] * len(family)) for family in parents)
    return BayesNet(variables, parents, tables)


def measure_coverage(seed, missing_fraction, batch_count, row_count=600):
    """Return the fraction of true probabilities in their intervals, after `batch_count` batches."""
    true_network = make_random_tan(seed)
    first_batch, *later_batches = (
        naive.sample_dataset(
            true_network, row_count // batch_count, [seed, index], missing_fraction
        )
        for index in range(batch_count)
    )
    model = fit_model(first_batch, true_network.parents)
    for batch in later_batches:
        model = model.update(model.schema, batch, 1.0, WITH_UNLABELED_ROWS)
    rows = naive.sample_dataset(true_network, 200, [seed, batch_count], missing_fraction).collect()
    table = score_partition(model, rows, INTERVAL_SETTINGS).columns
    true_probabilities = compute_target_probabilities(true_network, rows, 0).T
    lower = np.array([table[f"lower_s{label}"] for label in range(4)])
    upper = np.array([table[f"upper_s{label}"] for label in range(4)])
    return np.mean((lower <= true_probabilities) & (upper >= true_probabilities))


def test_interval_of_one_table_matches_the_beta_distribution():
    variables = (Variable("y", ("s0", "s1")), Variable("x", ("a", "b")))
    data = Dataset(variables, [Partition(np.array([[0] * 80 + [1] * 20, [0] * 100], np.int16))])
    model = fit_model(data, ((1,), ()), ParameterSettings(prior="laplace"))
    first_row = data.collect().take_rows(slice(1))
    [row] = score_partition(model, first_row, INTERVAL_SETTINGS).columns.to_pylist()
    actual = row["lower_s0"], row["upper_s0"]
    assert actual == pytest.approx(beta.interval(0.9, 81, 21), abs=0.015)


@pytest.mark.parametrize(("missing_fraction", "batch_count"), [(0, 1), (0.3, 1), (0.3, 2)])
@pytest.mark.slow
def test_intervals_have_their_nominal_coverage(missing_fraction, batch_count):
    coverages = [measure_coverage(seed, missing_fraction, batch_count) for seed in range(5)]
    assert 0.85 <= np.mean(coverages) <= 0.95
