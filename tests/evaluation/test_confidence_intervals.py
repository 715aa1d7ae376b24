"""Confidence intervals, against SciPy and scikit-learn and by their coverage."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.metrics import log_loss, roc_auc_score

from bayes_tasks.evaluation.confidence_intervals import (
    estimate_auc,
    estimate_flagged_rate,
    estimate_log_loss,
    estimate_observed_rate,
)
from tests.evaluation.simulated_predictions import simulate_predictions


@pytest.mark.parametrize("row_count", [3, 40, 2000])
def test_rate_intervals_match_scipys_wilson_interval(row_count):
    predictions = simulate_predictions(np.random.default_rng(row_count), row_count)
    for actual, positive_count in [
        (estimate_observed_rate(predictions), predictions.labels.sum()),
        (estimate_flagged_rate(predictions), predictions.predicted_classes.sum()),
    ]:
        expected = binomtest(positive_count, row_count).proportion_ci(method="wilson")
        assert (actual.low, actual.high) == pytest.approx(expected, abs=1e-4)


def test_estimates_use_weights_and_ignore_their_scale():
    rng = np.random.default_rng(0)
    predictions = simulate_predictions(rng, 300)
    weights = rng.random(300)
    weighted = replace(predictions, weights=weights)
    rescaled = replace(predictions, weights=1000 * weights)
    scores = predictions.probabilities[:, 1]
    expected_auc = roc_auc_score(predictions.labels, scores, sample_weight=weights)
    expected_loss = log_loss(predictions.labels, scores, sample_weight=weights)
    assert estimate_auc(weighted).value == pytest.approx(expected_auc)
    assert estimate_log_loss(weighted).value == pytest.approx(expected_loss)
    assert estimate_observed_rate(weighted).low == pytest.approx(
        estimate_observed_rate(rescaled).low
    )


@pytest.mark.parametrize("estimate_metric", [estimate_auc, estimate_log_loss])
def test_interval_has_95_percent_coverage(estimate_metric):
    rng = np.random.default_rng(1)
    population_value = estimate_metric(simulate_predictions(rng, 200_000)).value
    estimates = [estimate_metric(simulate_predictions(rng, 200)) for _ in range(400)]
    coverage = np.mean(
        [estimate.low <= population_value <= estimate.high for estimate in estimates]
    )
    assert 0.92 <= coverage <= 0.99
