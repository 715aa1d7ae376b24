"""Estimate a batch's metrics without labels, by taking its probabilities to be calibrated.

Each row counts towards every class in proportion to its probability. The estimates therefore follow
a change of the population, but not a change in how the outcome depends on the columns.
"""

from math import sqrt

import numpy as np

from bayes_tasks.core.arrays import Floats, Ints
from bayes_tasks.core.stored_model import StoredModel

# The AUC is computed from histograms of the log odds. Ties within so narrow a bin lower it by less
# than 0.005.
_BIN_WIDTH = 0.125
_MAX_LOG_ODDS = 16
_BIN_COUNT = int(2 * _MAX_LOG_ODDS / _BIN_WIDTH) + 1
_MIN_PROBABILITY = 1e-15

# The expected weights of a class's positive and negative rows, by bin.
type Histogram = dict[int, tuple[float, float]]


class MetricEstimate(StoredModel):
    """A metric's `value`, with the `standard_error` that the randomness of outcomes causes."""

    value: float
    standard_error: float


class ExpectedOutcomes(StoredModel):
    """Weighted sums over rows, of what their outcomes are expected to be. They merge with `+`.

    Attributes:
        weight: The sum of the row weights; likewise `squared_weight`.
        totals: For log loss and accuracy, the sum of the expected values.
        variances: The variance of each of those sums.
        histograms: By class index; only one of two classes has one.
    """

    weight: float = 0
    squared_weight: float = 0
    totals: dict[str, float] = {}
    variances: dict[str, float] = {}
    histograms: dict[int, Histogram] = {}

    @classmethod
    def from_probabilities(
        cls,
        probabilities: Floats,
        calibrated: Floats,
        decided_classes: Ints,
        weights: Floats,
        scale: float,
    ) -> ExpectedOutcomes:
        """Return the sums for `probabilities`, shape (row_count, class_count), without NaN.

        Args:
            calibrated: The probabilities with which the outcomes occur.
            scale: The number of rows that each of these stands for.
        """
        losses = -np.log(np.maximum(probabilities, _MIN_PROBABILITY))
        expected_losses = np.einsum("ij,ij->i", calibrated, losses)
        squared_losses = np.einsum("ij,ij,ij->i", calibrated, losses, losses)
        confidences = calibrated[np.arange(len(weights)), decided_classes]
        scaled_weights = scale * weights
        squared_weights = scaled_weights * weights
        class_count = probabilities.shape[1]
        return cls(
            weight=scaled_weights.sum(),
            squared_weight=squared_weights.sum(),
            totals={
                "log_loss": scaled_weights @ expected_losses,
                "accuracy": scaled_weights @ confidences,
            },
            variances={
                "log_loss": squared_weights @ (squared_losses - expected_losses**2),
                "accuracy": squared_weights @ (confidences * (1 - confidences)),
            },
            histograms={
                index: _build_histogram(
                    probabilities[:, index], calibrated[:, index], scaled_weights
                )
                for index in range(class_count if class_count > 2 else 1)
            },
        )

    def estimate_metrics(self) -> dict[str, MetricEstimate]:
        """Return the estimates of `auc`, `log_loss` and `accuracy`, as far as they are defined."""
        if not self.weight:
            return {}
        estimates = {}
        rows_per_weight = self.weight / self.squared_weight
        aucs = [_estimate_auc(histogram, rows_per_weight) for histogram in self.histograms.values()]
        if defined_aucs := [auc for auc in aucs if auc]:
            errors = [auc.standard_error for auc in defined_aucs]
            estimates["auc"] = MetricEstimate(
                value=np.mean([auc.value for auc in defined_aucs]),
                standard_error=np.linalg.norm(errors) / len(errors),
            )
        for name, total in self.totals.items():
            standard_error = sqrt(max(self.variances[name], 0)) / self.weight
            estimates[name] = MetricEstimate(
                value=total / self.weight, standard_error=standard_error
            )
        return estimates

    def __add__(self, other: ExpectedOutcomes) -> ExpectedOutcomes:
        if not (self.weight and other.weight):
            return self if self.weight else other
        return ExpectedOutcomes(
            weight=self.weight + other.weight,
            squared_weight=self.squared_weight + other.squared_weight,
            totals={name: total + other.totals[name] for name, total in self.totals.items()},
            variances={
                name: variance + other.variances[name] for name, variance in self.variances.items()
            },
            histograms={
                index: _add_histograms(histogram, other.histograms[index])
                for index, histogram in self.histograms.items()
            },
        )


def _build_histogram(probabilities: Floats, calibrated: Floats, weights: Floats) -> Histogram:
    clipped = probabilities.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
    log_odds = np.log(clipped / (1 - clipped)).clip(-_MAX_LOG_ODDS, _MAX_LOG_ODDS)
    bins = ((log_odds + _MAX_LOG_ODDS) / _BIN_WIDTH).astype(np.int64)
    totals = np.bincount(bins, weights, _BIN_COUNT)
    positives = np.bincount(bins, weights * calibrated, _BIN_COUNT)
    used_bins = np.flatnonzero(totals)
    pairs = zip(
        positives[used_bins].tolist(), (totals - positives)[used_bins].tolist(), strict=True
    )
    return dict(zip(used_bins.tolist(), pairs, strict=True))


def _add_histograms(first: Histogram, second: Histogram) -> Histogram:
    merged = dict(first)
    for index, (positive_weight, negative_weight) in second.items():
        earlier_positive, earlier_negative = merged.get(index, (0, 0))
        merged[index] = (earlier_positive + positive_weight, earlier_negative + negative_weight)
    return merged


def _estimate_auc(histogram: Histogram, rows_per_weight: float) -> MetricEstimate | None:
    """Return the AUC of `histogram`, with the variance of DeLong et al. (1988).

    The result is None if less than one positive or one negative row is expected.
    """
    counts = np.array([histogram[index] for index in sorted(histogram)]) * rows_per_weight
    positive_count, negative_count = counts.sum(axis=0)
    if min(positive_count, negative_count) < 1:
        return None
    positives, negatives = (counts / counts.sum(axis=0)).T
    negatives_below = negatives.cumsum() - negatives / 2
    positives_above = 1 - positives.cumsum() + positives / 2
    auc = positives @ negatives_below
    variance = positives @ (negatives_below - auc) ** 2 / positive_count
    variance += negatives @ (positives_above - auc) ** 2 / negative_count
    return MetricEstimate(value=auc, standard_error=sqrt(max(variance, 0)))
