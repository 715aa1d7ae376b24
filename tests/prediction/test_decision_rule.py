"""Decision rules: thresholds, costs, maximum likelihood and changed class priors."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bayes_tasks.core.errors import InputError
from bayes_tasks.data.variable import Variable
from bayes_tasks.prediction.decision_rule import ClassifierSettings, DecisionRule
from bayes_tasks.preprocessing.schema import Schema
from bayes_tasks.preprocessing.schema_settings import SchemaSettings

CLASSES = ("low", "mid", "high")
TRAINING_PRIORS = np.array([0.7, 0.2, 0.1])
LIKELIHOODS = np.random.default_rng(0).random((300, 3))


def compute_posteriors(priors):
    """Apply Bayes' rule to `LIKELIHOODS` and `priors`."""
    return LIKELIHOODS * priors / (LIKELIHOODS @ priors)[:, None]


def build_rule(positive_class=None, **settings):
    schema_settings = SchemaSettings(positive=positive_class)
    schema = Schema.from_variables([Variable("risk", CLASSES)], 0, schema_settings)
    return DecisionRule.from_settings(ClassifierSettings.parse(settings), schema, TRAINING_PRIORS)


def test_default_rule_predicts_the_most_probable_class():
    posteriors = np.array([[0.2, 0.5, 0.3], [0.4, 0.4, 0.2]])
    assert build_rule().predict_classes(posteriors).tolist() == [1, 0]


@pytest.mark.parametrize("class_priors", [None, {"high": 0.5}])
def test_maximum_likelihood_ignores_the_priors(class_priors):
    rule = build_rule(decision="maximum_likelihood", class_priors=class_priors)
    posteriors = rule.adjust_probabilities(compute_posteriors(TRAINING_PRIORS))
    assert_array_equal(rule.predict_classes(posteriors), LIKELIHOODS.argmax(axis=1))


def test_cost_rule_minimizes_the_expected_cost():
    costs = {"high": {"low": 20, "mid": 5}, "low": {"low": -1}}

    def compute_expected_cost(posterior, predicted):
        return sum(
            probability * costs.get(actual, {}).get(predicted, actual != predicted)
            for probability, actual in zip(posterior, CLASSES, strict=True)
        )

    posteriors = compute_posteriors(TRAINING_PRIORS)
    expected = [
        min(CLASSES, key=lambda predicted: compute_expected_cost(posterior, predicted))
        for posterior in posteriors
    ]
    actual = [CLASSES[index] for index in build_rule(costs=costs).predict_classes(posteriors)]
    assert actual == expected
    assert set(expected) == set(CLASSES)


def test_below_the_threshold_the_most_probable_other_class_is_predicted():
    posteriors = np.array([[0.7, 0.1, 0.2], [0.1, 0.75, 0.15], [0.1, 0.2, 0.7]])
    assert build_rule("high", threshold=0.2).predict_classes(posteriors).tolist() == [2, 1, 2]
    assert build_rule(threshold={"HIGH": 0.9}).predict_classes(posteriors).tolist() == [0, 1, 1]


@pytest.mark.parametrize(
    ("class_priors", "expected_priors"),
    [
        ({"low": 0.2, "mid": 0.3, "high": 0.5}, [0.2, 0.3, 0.5]),
        ({"high": 0.55}, [0.35, 0.1, 0.55]),
        (dict.fromkeys(CLASSES, 0.33), [1 / 3] * 3),
    ],
)
def test_adjusted_probabilities_match_bayes_rule_with_the_new_priors(class_priors, expected_priors):
    rule = build_rule(class_priors=class_priors)
    actual = rule.adjust_probabilities(compute_posteriors(TRAINING_PRIORS))
    assert_allclose(actual, compute_posteriors(np.array(expected_priors)))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"threshold": 0.3}, "Set data.positive"),
        ({"threshold": {"hihg": 0.3}}, "Did you mean 'high'"),
        ({"threshold": 30}, "threshold.*less than 1"),
        ({"threshold": {"low": 0.3, "mid": 0.2}}, "takes one class"),
        ({"threshold": 0.3, "costs": {}}, "Keep one of them"),
        ({"costs": {"low": {"none": 2}}}, "classifier.costs: 'risk' has no class 'none'"),
        ({"class_priors": {"low": 0.6, "mid": 0.6}}, "add up to 1.2"),
        ({"class_priors": dict.fromkeys(CLASSES, 0.2)}, "add up to 0.6"),
    ],
)
def test_invalid_settings_are_rejected(settings, message):
    with pytest.raises(InputError, match=message):
        build_rule(**settings)
