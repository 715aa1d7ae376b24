"""Paired differences of metrics, against scikit-learn and a bootstrap."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import accuracy_score, log_loss, roc_auc_score

from bayes_tasks.evaluation.paired_metrics import compare_metrics, count_decision_changes
from bayes_tasks.evaluation.ranking import Ranking
from tests.evaluation.simulated_predictions import make_binary_predictions


@pytest.fixture(scope="module")
def pair():
    """Two weighted predictions with ties, of 300 groups whose three rows are equal."""
    rng = np.random.default_rng(0)
    scores = rng.normal(0, 1.5, 300)
    labels = (rng.random(300) < expit(scores)).repeat(3)
    options = {"weights": rng.uniform(0.5, 2, 900), "groups": np.arange(300).repeat(3)}
    return [
        make_binary_predictions(
            expit((scores + rng.normal(0, noise, 300)).round(1)).repeat(3), labels, **options
        )
        for noise in (1, 0.3)
    ]


def test_metrics_match_scikit_learn(pair):
    metrics = compare_metrics(*pair)
    for name, predictions in zip(("old", "new"), pair, strict=True):
        labels, options = predictions.labels, {"sample_weight": predictions.weights}
        assert {key: getattr(metric, name) for key, metric in metrics.items()} == pytest.approx(
            {
                "log_loss": log_loss(labels, predictions.probabilities, **options),
                "auc": roc_auc_score(labels, predictions.probabilities[:, 1], **options),
                "accuracy": accuracy_score(labels, predictions.predicted_classes, **options),
            }
        )


def test_intervals_match_a_bootstrap_of_the_groups(pair):
    def measure(predictions, weights):
        ranking = Ranking.from_scores(
            predictions.probabilities[:, 1], predictions.labels == 1, weights, 1000
        )
        weighted = replace(predictions, weights=weights)
        accuracy = weighted.compute_mean(weighted.predicted_classes == weighted.labels)
        return np.array([weighted.compute_log_loss(), ranking.compute_auc(), accuracy])

    old, new = pair
    counts = np.random.default_rng(1).poisson(1, (400, 300)).repeat(3, axis=1)
    differences = [measure(new, row) - measure(old, row) for row in counts * new.weights]
    estimates = [metric.difference for metric in compare_metrics(old, new).values()]
    margins = [estimate.high - estimate.value for estimate in estimates]
    assert margins == pytest.approx(1.96 * np.std(differences, axis=0), rel=0.1)


def test_decision_changes_are_counted_in_each_direction():
    labels, weights = np.zeros(4), np.array([1.0, 1, 3, 5])
    old = make_binary_predictions(np.array([0.1, 0.2, 0.9, 0.9]), labels, weights=weights)
    new = make_binary_predictions(np.array([0.8, 0.7, 0.1, 0.6]), labels, weights=weights)
    changes = [tuple(dict(change).values()) for change in count_decision_changes(old, new)]
    assert changes == [("yes", "no", 1, 0.3), ("no", "yes", 2, 0.2)]
