"""Correct the overconfidence of a counted network, for the estimates of its metrics only.

A network that counts correlated columns as separate evidence has probabilities too near 0 and 1.
The correction raises each class's likelihood ratio to one `exponent`.
"""

import numpy as np
lazy from scipy.optimize import minimize_scalar

from bayes_tasks.core.arrays import Floats
from bayes_tasks.core.softmax import log_softmax
from bayes_tasks.data.dataset import Partition
from bayes_tasks.prediction.model import Model

# The 99th percentile of chi-squared with one degree of freedom.
_MIN_LIKELIHOOD_RATIO_STATISTIC = 6.63
_EXPONENT_BOUNDS = (0.01, 3.0)
_MIN_PROBABILITY = 1e-300


def fit_calibration_exponent(model: Model, test_rows: Partition) -> float:
    """Return the exponent that fits `test_rows` best; 1 unless it is significantly better.

    Other classifiers are fitted to be calibrated, so for them it is always 1.
    """
    if not model.classifier.is_generative:
        return 1.0
    probabilities = model.classifier.predict_proba(test_rows)
    labels = test_rows.codes[model.classifier.target]
    rows = np.flatnonzero((labels >= 0) & ~np.isnan(probabilities[:, 0]))
    weights = test_rows.row_weights[rows]
    if not weights.any():
        return 1.0
    # These add up to Kish's effective sample size.
    weights = weights * weights.sum() / (weights @ weights)

    def compute_loss(exponent: float) -> float:
        logs = _compute_log_probabilities(probabilities[rows], model.class_priors, exponent)
        return float(-weights @ logs[np.arange(len(rows)), labels[rows]])

    best = minimize_scalar(compute_loss, bounds=_EXPONENT_BOUNDS)
    is_significant = 2 * (compute_loss(1) - best.fun) > _MIN_LIKELIHOOD_RATIO_STATISTIC
    return float(best.x) if is_significant else 1.0


def recalibrate_probabilities(model: Model, probabilities: Floats) -> Floats:
    """Return the classifier's `probabilities` under the exponent in the baseline of `model`."""
    if model.baseline is None or model.baseline.calibration_exponent == 1:
        return probabilities
    exponent = model.baseline.calibration_exponent
    return np.exp(_compute_log_probabilities(probabilities, model.class_priors, exponent))


def _compute_log_probabilities(probabilities: Floats, priors: Floats, exponent: float) -> Floats:
    log_priors = np.log(np.maximum(priors, _MIN_PROBABILITY))
    log_ratios = np.log(np.maximum(probabilities, _MIN_PROBABILITY)) - log_priors
    return log_softmax(log_priors + exponent * log_ratios)
