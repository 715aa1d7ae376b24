"""Binary `Predictions` for tests of evaluation and promotion."""

import numpy as np
from scipy.special import expit

from bayes_tasks.evaluation.predictions import Predictions


def make_binary_predictions(positive_probabilities, labels, **options):
    """Return predictions of the classes "no" and "yes", of which "yes" is positive."""
    probabilities = np.column_stack([1 - positive_probabilities, positive_probabilities])
    return Predictions.from_probabilities(
        probabilities, labels, ("no", "yes"), positive_class="yes", **options
    )


def simulate_predictions(rng, row_count, signal=1.0):
    """Return predictions that are calibrated if `signal` is 1, and less informative below that."""
    scores = rng.normal(0, 1.5, row_count)
    probabilities = expit(scores - 2)
    labels = rng.random(row_count) < expit(signal * scores - 2)
    predicted_classes = (probabilities > 0.3).astype(int)
    return make_binary_predictions(probabilities, labels, predicted_classes=predicted_classes)
