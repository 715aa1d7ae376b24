"""Each `structure` and `parameters` setting is applied by the method, or rejected."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from bayes_tasks import BayesClassifier, InputError, learn_structure

RNG = np.random.default_rng(0)
LABELS = RNG.random(200) < 0.3
FEATURES = pd.DataFrame({name: LABELS ^ (RNG.random(200) < 0.2) for name in "ab"})


def test_auto_applies_named_prior_to_class_table():
    model = BayesClassifier(parameters={"prior": "laplace", "prior_size": 50}).fit(FEATURES, LABELS)
    assert model.method_ == "naive_bayes"
    assert_allclose(model.network_.query("class").iloc[1], (LABELS.sum() + 50) / 300)


@pytest.mark.parametrize(
    ("structure", "parameters"),
    [({}, {"method": "bound_collapse"}), ({}, {"restarts": 1}), ({"score": "aic"}, {})],
)
def test_auto_selects_counted_network_for_counting_setting(structure, parameters):
    model = BayesClassifier(structure, parameters=parameters).fit(FEATURES, LABELS)
    assert model.model_.classifier.is_generative


@pytest.mark.parametrize(
    ("structure", "parameters", "message"),
    [
        ({"method": "ensemble"}, {"prior": "laplace"}, "parameters.prior is 'laplace'"),
        ({"method": "discriminative"}, {"prior": "none"}, "parameters.prior is 'none'"),
        ({"method": "discriminative"}, {"method": "gradient"}, "parameters.method"),
        ({"monotone": {"a": "increasing"}}, {"restarts": 2}, "parameters.restarts"),
        ({"method": "discriminative", "score": "aic"}, {}, "does not use structure.score"),
        ({"method": "kdb", "arc_prior": 0.1}, {}, "does not use structure.arc_prior"),
        ({"effort": 2}, {}, "'auto' does not use structure.effort"),
        ({"method": "tabu", "significance": 0.1}, {}, "'tpda', 'from_order'"),
        ({"method": "tan", "networks": 3}, {}, "'averaging'"),
        ({"method": "tan", "resamples": 3}, {}, "structure.arc_confidence"),
        ({"method": "tan", "prior_size": 3}, {}, "parameters.prior_size"),
    ],
)
def test_unsupported_setting_is_rejected(structure, parameters, message):
    with pytest.raises(InputError, match=message):
        BayesClassifier(structure, parameters=parameters).fit(FEATURES, LABELS)


@pytest.mark.parametrize(
    ("method", "settings"),
    [("hill_climb", {"effort": 2}), ("auto", {"significance": 0.1}), ("kdb", {"score": "aic"})],
)
def test_learn_structure_rejects_unsupported_setting(method, settings):
    with pytest.raises(InputError, match=f"does not use structure.{next(iter(settings))}"):
        learn_structure(FEATURES.assign(y=LABELS), method, target="y", **settings)
