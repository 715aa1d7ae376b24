"""Contributions to the log odds of one of three classes, against known effects."""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logit

from bayes_tasks import BayesClassifier
from bayes_tasks.data.dataset import Partition
from bayes_tasks.prediction.decision_rule import ClassifierSettings, DecisionRule
from bayes_tasks.prediction.explanations.contributions import compute_contributions
from bayes_tasks.prediction.explanations.effect_summary import summarize_effects
from bayes_tasks.prediction.model import Model
from tests import naive
from tests.inference.networks import make_network

INCOME_MARGINAL = np.array([0.2, 0.5, 0.3])
INCOME_EFFECTS = np.array([-1.0, 0.5, 1.5])


def make_fraud_model(is_correlated=False):
    """Return a model whose class 0 depends only on x0, while x1 and x2 separate classes 1 and 2."""
    p_repaid = expit(INCOME_EFFECTS)[:, None, None]
    p_fraud = expit(np.array([-4.0, 4.0])[:, None] + np.linspace(-5, 5, 12))
    classes = np.broadcast_arrays(
        p_repaid, (1 - p_repaid) * p_fraud, (1 - p_repaid) * (1 - p_fraud)
    )
    x2_table = np.random.default_rng(0).dirichlet(np.ones(12), 2)
    parents = [(), (), (1,) if is_correlated else (), (0, 1, 2)]
    tables = [INCOME_MARGINAL, [0.9, 0.1], x2_table if is_correlated else x2_table[0]]
    network = make_network([3, 2, 12, 3], parents, [*tables, np.stack(classes, axis=-1)])
    return Model.from_network(network, "x3")


def enumerate_rows(*state_ranges):
    """Return a row for each combination of `state_ranges`, with a missing class appended."""
    return Partition(np.array(list(product(*state_ranges, [-1])), np.int16).T.copy())


def explain_class(model, rows, class_index, rule):
    return compute_contributions(model, rows, rule, np.full(rows.row_count, class_index))


@pytest.mark.parametrize("is_correlated", [False, True])
def test_columns_that_only_separate_other_classes_contribute_nothing(is_correlated):
    rows = enumerate_rows(range(3), range(-1, 2), range(-1, 12))
    base, columns = explain_class(make_fraud_model(is_correlated), rows, 0, DecisionRule())
    mean_effect = INCOME_MARGINAL @ INCOME_EFFECTS
    assert_allclose(columns[1:], 0, atol=1e-9)
    assert_allclose(columns[0], INCOME_EFFECTS[rows.codes[0]] - mean_effect, atol=1e-9)
    assert_allclose(base, mean_effect)


def test_report_shows_no_effect_or_interaction_that_only_separates_other_classes():
    model = make_fraud_model()
    summary = summarize_effects(model, naive.sample_dataset(model.classifier.network, 300, 0))
    assert summary.classes[0] == "0"
    largest_effects = {
        column.name: max(abs(level.effects[0] or 0) for level in column.curves[0].levels)
        for column in summary.columns
    }
    assert [name for name, effect in largest_effects.items() if effect > 1e-9] == ["x0"]
    assert sorted(largest_effects) == ["x0", "x1", "x2"]
    assert summary.interactions == []


@pytest.mark.parametrize("class_index", range(3))
def test_contributions_match_shapley_values_under_class_priors(class_index):
    network = make_network([4, 12, 3], [(), (), (0, 1)], rng=np.random.default_rng(0))
    model = Model.from_network(network, "x2")
    rule = model.build_decision_rule(ClassifierSettings(class_priors={"1": 0.7}))
    log_odds = logit(rule.adjust_probabilities(network.tables[2])[..., class_index])
    first_means, second_means = log_odds @ network.tables[1], network.tables[0] @ log_odds
    mean = network.tables[0] @ first_means
    expected = (first_means[:, None] - mean + log_odds - second_means) / 2

    base, columns = explain_class(model, enumerate_rows(range(4), range(12)), class_index, rule)
    assert_allclose(base + columns.sum(axis=0), log_odds.ravel())
    assert_allclose(base, mean, atol=0.1)
    assert np.abs(columns[0] - expected.ravel()).mean() < 0.15 * np.abs(expected).mean()


def test_code_contributes_as_much_as_it_changes_the_log_odds():
    """The code gets a score for each class. They must not be changed one at a time."""
    rng = np.random.default_rng(0)
    income, merchants = rng.normal(size=6000).round(2), rng.integers(400, size=6000)
    is_fraud = rng.random(6000) < np.where(merchants % 2, 0.98, 0.02)
    is_repaid = rng.random(6000) < expit(0.5 + income)
    labels = np.where(is_repaid, "repaid", np.where(is_fraud, "fraud", "default"))
    features = pd.DataFrame({"income": income, "merchant": [f"M{code}" for code in merchants]})
    classifier = BayesClassifier("naive_bayes").fit(features, labels)
    assert len(classifier.model_.variables_by_column["merchant"]) > 1

    log_odds = logit(classifier.predict_proba(features.assign(income=0.0))[:, 2])
    contributions = classifier.explain(features, of="repaid")
    assert_allclose(contributions["merchant"].std(), log_odds.std(), rtol=0.15)
    assert np.corrcoef(contributions["merchant"], log_odds)[0, 1] > 0.9
    assert_allclose(classifier.explain(features[7:8], of="repaid"), contributions[7:8], atol=1e-9)


def test_report_ranks_columns_by_their_strength_for_the_positive_class():
    model = make_fraud_model()
    model = replace(model, schema=model.schema.model_copy(update={"positive": "0"}))
    summary = summarize_effects(model, naive.sample_dataset(model.classifier.network, 300, 0))
    first, *others = summary.columns
    assert first.name == "x0"
    assert_allclose([column.strength for column in others], [0, 0], atol=1e-9)
