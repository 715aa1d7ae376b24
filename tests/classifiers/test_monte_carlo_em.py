"""EM for the effects of a log-linear model, against the process that generated the rows."""

import logging

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logit
from sklearn.metrics import log_loss, roc_auc_score

from bayes_tasks import BayesClassifier
from tests.flows.project import make_customers
from tests.serverless_flows import train

METHODS = ["scorecard", "discriminative"]


def simulate_proxy(row_count, missing_rate, depends_on_proxy=False):
    """Return features and labels in which `proxy` is independent of the label given `cause`."""
    rng = np.random.default_rng(0)
    cause = rng.random(row_count) < 0.5
    proxy = cause ^ (rng.random(row_count) < 0.15)
    labels = rng.random(row_count) < expit(3 * cause - 2)
    if depends_on_proxy:
        missing_rate = missing_rate + np.where(proxy, 0.15, -0.15)
    features = pd.DataFrame({"cause": cause, "proxy": proxy}).map({False: "no", True: "yes"}.get)
    features["cause"] = features["cause"].mask(rng.random(row_count) < missing_rate)
    return features, labels


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("missing_rate", "depends_on_proxy"), [(0.5, False), (0.35, True)])
@pytest.mark.slow
def test_effects_match_generating_model(method, missing_rate, depends_on_proxy):
    model = BayesClassifier(method).fit(*simulate_proxy(12_000, missing_rate, depends_on_proxy))
    rows = pd.DataFrame({"cause": ["no", "no", "yes", "yes"], "proxy": ["no", "yes"] * 2})
    # Without EM, `proxy` adds about 1. EM converges more slowly if the missing rate depends on it.
    tolerance = 0.4 if depends_on_proxy else 0.3
    assert_allclose(logit(model.predict_proba(rows)[:, 1]), [-2, -2, 1, 1], atol=tolerance)
    trace = model.model_.classifier.objective_trace
    assert trace[-1] > trace[0]


@pytest.mark.parametrize("method", ["scorecard", "ensemble"])
@pytest.mark.slow
def test_em_stops_at_convergence_or_as_the_settings_say(method):
    def fit_classifier(missing_rate, **parameters):
        model = BayesClassifier(method, parameters=parameters)
        return model.fit(*simulate_proxy(500, missing_rate)).model_.classifier

    assert fit_classifier(0).objective_trace == []
    few_missing, many_missing = fit_classifier(0.02), fit_classifier(0.5)
    assert 1 == len(few_missing.objective_trace) < len(many_missing.objective_trace)
    assert f"converged at iteration {len(many_missing.objective_trace)}" in many_missing.notes[-1]
    assert len(fit_classifier(0.02, tol=0, max_iter=3).objective_trace) == 3
    assert "Raise parameters.max_iter" in fit_classifier(0.5, max_iter=1).notes[-1]


@pytest.mark.parametrize("method", METHODS)
def test_feature_tables_are_posterior_means_under_named_prior(method):
    features, labels = simulate_proxy(1000, 0)
    features["proxy"] = features["proxy"].where(~labels | (features.index % 4 > 0), "yes")
    parameters = {"prior": "laplace", "prior_size": 200}
    network = BayesClassifier(method, parameters=parameters).fit(features, labels).network_
    parent, child = next(arc for arc in network.edges if "class" not in arc)
    counts = features.loc[features[parent] == "yes", child].value_counts() + 200
    actual = network.query(child, given={parent: "yes"})["yes"]
    assert actual == pytest.approx(counts["yes"] / counts.sum(), abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", *METHODS])
def test_shuffled_labels_with_many_missing_values_score_at_chance(method):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(4000, 2)) @ rng.normal(size=(2, 5)) + rng.normal(size=(4000, 5))
    labels = rng.permutation(values[:, 0] > 0)
    values[rng.random(values.shape) < 0.5] = np.nan
    model = BayesClassifier(method).fit(values[:1000], labels[:1000])
    risks = model.predict_proba(values[1000:])[:, 1]
    assert log_loss(labels[1000:], risks) < 1.02 * np.log(2)
    assert roc_auc_score(labels[1000:], risks) == pytest.approx(0.5, abs=0.04)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["scorecard"])
@pytest.mark.parametrize("missing_fraction", [0, 0.3])
def test_tasks_log_em_or_that_nothing_is_missing(project, method, missing_fraction, caplog):
    project.write_table("labelled/1.csv", make_customers(400, missing_fraction=missing_fraction))
    project.configure(structure={"method": method})
    with caplog.at_level(logging.INFO):
        training = train(project.config)
    has_missing_values = missing_fraction > 0
    assert ("nothing to impute" in caplog.text) != has_missing_values
    assert ("EM fitted the scorecard model" in caplog.text) == has_missing_values
    assert ("converged at iteration" in caplog.text) == has_missing_values
    assert ("Convergence" in (training.folder / "report.json").read_text()) == has_missing_values


def test_informative_values_that_are_missing_together_are_not_drawn():
    rng = np.random.default_rng(0)
    labels = rng.random(600) < 0.5
    features = pd.DataFrame(rng.normal(size=(600, 6)) + labels[:, None] / 2).add_prefix("x")
    is_skipped = labels & (rng.random(600) < 0.5)
    features.loc[is_skipped, "x1":] = np.nan
    assert (
        BayesClassifier("scorecard").fit(features, labels).model_.classifier.objective_trace == []
    )
