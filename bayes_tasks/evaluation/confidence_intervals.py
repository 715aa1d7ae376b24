"""Metrics of `Predictions` with 95% confidence intervals, which treat rows as independent."""

from math import exp, hypot, log, sqrt

import numpy as np

from bayes_tasks.core.arrays import Floats, Mask
from bayes_tasks.core.stored_model import StoredModel
from bayes_tasks.evaluation.predictions import Predictions, compute_effective_row_count
from bayes_tasks.evaluation.ranking import MAX_DISTINCT_SCORES, Ranking

Z_95 = 1.96
_AUC_GRID = np.linspace(0, 1, 2001)


class Estimate(StoredModel):
    """A metric's `value` and its 95% confidence interval, from `low` to `high`."""

    value: float
    low: float
    high: float


def estimate_observed_rate(predictions: Predictions) -> Estimate:
    """Estimate the fraction of `predictions` whose label is the positive class."""
    return _estimate_fraction(predictions, predictions.labels == predictions.positive_index)


def estimate_flagged_rate(predictions: Predictions) -> Estimate:
    """Estimate the fraction of `predictions` that were assigned the positive class."""
    is_flagged = predictions.predicted_classes == predictions.positive_index
    return _estimate_fraction(predictions, is_flagged)


def estimate_flagged_rate_among(predictions: Predictions, is_positive: bool) -> Estimate | None:
    """Estimate the true- or, unless `is_positive`, the false-positive rate; None without rows."""
    rows = predictions.select_rows(
        (predictions.labels == predictions.positive_index) == is_positive
    )
    return estimate_flagged_rate(rows) if rows.row_count else None


def estimate_ratio(rate: Estimate, reference: Estimate) -> Estimate | None:
    """Estimate the ratio of two independent rates; None if `reference` is zero.

    The interval combines theirs on the log scale (Zou and Donner, 2008).
    """
    if not (reference.value and reference.low):
        return None
    if not (rate.value and rate.low):
        return Estimate(value=0, low=0, high=rate.high / reference.value)
    ratio = rate.value / reference.value
    below = hypot(log(rate.value / rate.low), log(reference.high / reference.value))
    above = hypot(log(rate.high / rate.value), log(reference.value / reference.low))
    return Estimate(value=ratio, low=ratio * exp(-below), high=ratio * exp(above))


def estimate_accuracy(predictions: Predictions) -> Estimate:
    """Estimate the accuracy of `predictions`; an abstention counts as the most probable class."""
    return _estimate_fraction(predictions, predictions.fill_abstentions() == predictions.labels)


def estimate_log_loss(predictions: Predictions) -> Estimate:
    """Estimate the log loss of `predictions`, with a normal interval."""
    losses = predictions.compute_row_losses()
    mean = predictions.compute_mean(losses)
    variance = predictions.compute_mean((losses - mean) ** 2)
    degrees_of_freedom = max(compute_effective_row_count(predictions.weights) - 1, 1)
    margin = Z_95 * sqrt(variance / degrees_of_freedom)
    return Estimate(value=mean, low=max(mean - margin, 0), high=mean + margin)


def estimate_auc(predictions: Predictions) -> Estimate | None:
    """Estimate the one-vs-rest mean AUC of `predictions`; None if all labels are of one class.

    The interval is a score interval, as wide as that of the rarest class.
    """
    weights = predictions.weights
    masks = {label: predictions.labels == label for label in np.unique(predictions.labels)}
    if len(masks) < 2:
        return None
    rankings = (
        Ranking.from_scores(predictions.probabilities[:, label], mask, weights, MAX_DISTINCT_SCORES)
        for label, mask in masks.items()
    )
    auc = float(np.mean([ranking.compute_auc() for ranking in rankings]))
    is_rarest = min(masks.values(), key=np.count_nonzero)
    variances = compute_auc_variance(
        _AUC_GRID,
        compute_effective_row_count(weights[is_rarest]),
        compute_effective_row_count(weights[~is_rarest]),
    )
    plausible = _AUC_GRID[(_AUC_GRID - auc) ** 2 <= Z_95**2 * variances]
    return Estimate(value=auc, low=plausible.min(initial=auc), high=plausible.max(initial=auc))


def compute_auc_variance(
    auc: Floats | float, positive_count: float, negative_count: float
) -> Floats | float:
    """Return the sampling variance of `auc` on `positive_count` and `negative_count` rows.

    The formula is Hanley and McNeil's (1982), in Newcombe's (2006) form, which is symmetric in the
    two counts.
    """
    correlation_sum = (1 - auc) / (2 - auc) + auc / (1 + auc)
    mean_count = (positive_count + negative_count) / 2
    inflation = 1 + (mean_count - 1) * correlation_sum
    return auc * (1 - auc) * inflation / (positive_count * negative_count)


def _estimate_fraction(predictions: Predictions, mask: Mask) -> Estimate:
    """Estimate the mean of `mask` with Wilson's interval, which suits rare classes and few rows."""
    fraction = predictions.compute_mean(mask)
    row_count = compute_effective_row_count(predictions.weights)
    center = fraction + Z_95**2 / (2 * row_count)
    scale = 1 + Z_95**2 / row_count
    margin = Z_95 * sqrt(fraction * (1 - fraction) / row_count + (Z_95 / (2 * row_count)) ** 2)
    low = (center - margin) / scale
    high = (center + margin) / scale
    return Estimate(value=fraction, low=max(low, 0), high=min(high, 1))
