"""Detect live metrics that are worse than those measured on the held-out rows in training."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import sqrt

import numpy as np
lazy from scipy.special import entr

from bayes_tasks.core.arrays import Floats, Ints, Mask
from bayes_tasks.core.stored_model import StoredModel
from bayes_tasks.evaluation.confidence_intervals import compute_auc_variance, estimate_auc
from bayes_tasks.evaluation.predictions import Predictions, compute_effective_row_count

# As with drift, a degradation must be both statistically significant and large enough to matter.
MIN_STANDARD_ERRORS = 3
MIN_RELATIVE_LOG_LOSS_INCREASE = 0.1
MIN_AUC_DECREASE = 0.03
MIN_LIVE_ROWS = 50
# A mean within this fraction of its anticipated value is calibrated, however many rows there are.
_MAX_CALIBRATION_ERROR = 0.05


class MetricComparison(StoredModel):
    """One metric on live rows and on held-out rows.

    Attributes:
        promised: The value on the held-out rows in training, under the delivered class priors.
        falls_short: Whether `live` is worse by a significant and material amount.
    """

    live: float
    promised: float
    falls_short: bool


class DegradationCheck(StoredModel):
    """The comparisons for `rows` live rows, by metric name."""

    rows: int
    metrics: dict[str, MetricComparison]

    @property
    def is_broken(self) -> bool:
        """Whether any metric has degraded."""
        return any(metric.falls_short for metric in self.metrics.values())


@dataclass(frozen=True)
class LiveVersion:
    """One version's labelled live predictions, and its metrics on the held-out rows.

    `classifier.class_priors` may be set long after training, so held-out metrics never include it.

    Attributes:
        delivered: The predictions as they were written.
        unadjusted: The same rows with `classifier.class_priors` undone in both the probabilities
            and the row weights. Only these are comparable with `holdout_metrics`.
        holdout_metrics: Empty if the version has no held-out evaluation.
    """

    delivered: Predictions
    unadjusted: Predictions
    holdout_metrics: Mapping[str, float]
    holdout_row_count: float

    def select_rows(self, rows: Mask | Ints) -> LiveVersion:
        """Return a copy with only the live `rows`, a mask or an array of indices."""
        return replace(
            self,
            delivered=self.delivered.select_rows(rows),
            unadjusted=self.unadjusted.select_rows(rows),
        )

    def compute_expected_metrics(self) -> dict[str, float]:
        """Return `holdout_metrics` under the delivered class priors.

        The change of priors is taken to affect the held-out rows as it does the live ones.
        """
        metrics = dict(self.holdout_metrics)
        unadjusted_loss = self.unadjusted.compute_log_loss()
        if "log_loss" in metrics and unadjusted_loss:
            metrics["log_loss"] *= self.delivered.compute_log_loss() / unadjusted_loss
        # With two classes, AUC does not depend on the priors.
        if "auc" in metrics and len(self.delivered.classes) > 2:
            delivered_auc = estimate_auc(self.delivered)
            unadjusted_auc = estimate_auc(self.unadjusted)
            if delivered_auc and unadjusted_auc:
                metrics["auc"] += delivered_auc.value - unadjusted_auc.value
        return metrics


def undo_class_priors(delivered: Predictions, prior_ratios: Floats) -> Predictions:
    """Return `delivered` with the class priors of training, in its probabilities and weights.

    Args:
        prior_ratios: The delivered class priors divided by those of training, with the shape
            (class_count,) or (row_count, class_count).
    """
    if (prior_ratios == 1).all():
        return delivered
    ratios = np.broadcast_to(prior_ratios, delivered.probabilities.shape)
    probabilities = delivered.probabilities / ratios
    return replace(
        delivered,
        probabilities=probabilities / probabilities.sum(axis=1, keepdims=True),
        weights=delivered.weights / ratios[np.arange(delivered.row_count), delivered.labels],
    )


def check_degradation(versions: Sequence[LiveVersion]) -> DegradationCheck:
    """Compare the pooled live predictions of `versions` with their held-out metrics.

    Held-out metrics are averaged in proportion to the live rows. So are the held-out row counts:
    successive versions share most of those rows, so they must not be summed.
    """
    pooled = _pool_versions(versions)
    live = pooled.unadjusted
    holdout_metrics = pooled.holdout_metrics
    row_count = pooled.holdout_row_count
    is_degraded = {"log_loss": _has_log_loss_risen(live, holdout_metrics["log_loss"], row_count)}
    live_metrics = {"log_loss": pooled.delivered.compute_log_loss()}
    if "auc" in holdout_metrics and (auc := estimate_auc(pooled.delivered)):
        is_degraded["auc"] = _has_auc_fallen(live, holdout_metrics["auc"], row_count)
        live_metrics["auc"] = auc.value
    expected_metrics = pooled.compute_expected_metrics()
    metrics = {
        name: MetricComparison(
            live=value,
            promised=expected_metrics[name],
            falls_short=live.row_count >= MIN_LIVE_ROWS and is_degraded[name],
        )
        for name, value in live_metrics.items()
    }
    return DegradationCheck(rows=live.row_count, metrics=metrics)


def _pool_versions(versions: Sequence[LiveVersion]) -> LiveVersion:
    version_weights = [version.unadjusted.weights.sum() for version in versions]

    def average_over_versions(values: list[float]) -> float:
        return float(np.average(values, weights=version_weights))

    return LiveVersion(
        delivered=Predictions.concatenate([version.delivered for version in versions]),
        unadjusted=Predictions.concatenate([version.unadjusted for version in versions]),
        holdout_metrics={
            name: average_over_versions([version.holdout_metrics[name] for version in versions])
            for name in ("log_loss", "auc")
            if all(name in version.holdout_metrics for version in versions)
        },
        holdout_row_count=average_over_versions(
            [version.holdout_row_count for version in versions]
        ),
    )


def _has_log_loss_risen(live: Predictions, holdout_loss: float, holdout_row_count: float) -> bool:
    losses = live.compute_row_losses()
    live_loss = live.compute_mean(losses)
    # An evaluation does not store the variance of its losses. The live variance substitutes for
    # it, which errs towards no alarm.
    variance = live.compute_mean((losses - live_loss) ** 2)
    live_row_count = compute_effective_row_count(live.weights)
    standard_error = sqrt(variance * (1 / live_row_count + 1 / holdout_row_count))
    tolerance = max(
        MIN_STANDARD_ERRORS * standard_error, MIN_RELATIVE_LOG_LOSS_INCREASE * holdout_loss
    )
    return live_loss - holdout_loss > tolerance and not _is_calibrated(live)


def _is_calibrated(live: Predictions) -> bool:
    """Return whether the log loss and the class rates of `live` are those that it anticipates.

    Rows that are harder to predict raise the log loss of a sound model, and its entropy with it.
    """
    probabilities = live.probabilities
    is_actual = live.labels[:, None] == np.arange(len(live.classes))
    anticipated = np.column_stack([entr(probabilities).sum(axis=1), probabilities])
    errors = np.column_stack([live.compute_row_losses(), is_actual]) - anticipated
    average = partial(np.average, axis=0, weights=live.weights)
    standard_errors = np.sqrt(average(errors**2) / compute_effective_row_count(live.weights))
    tolerances = np.maximum(
        MIN_STANDARD_ERRORS * standard_errors, _MAX_CALIBRATION_ERROR * average(anticipated)
    )
    return bool((np.abs(average(errors)) <= tolerances).all())


def _has_auc_fallen(live: Predictions, holdout_auc: float, holdout_row_count: float) -> bool:
    estimate = estimate_auc(live)
    assert estimate
    live_auc = estimate.value
    class_fractions = live.compute_class_fractions()
    rarest_fraction = class_fractions[class_fractions > 0].min()
    variance = sum(
        compute_auc_variance(live_auc, count * rarest_fraction, count * (1 - rarest_fraction))
        for count in (compute_effective_row_count(live.weights), holdout_row_count)
    )
    tolerance = max(MIN_STANDARD_ERRORS * sqrt(variance), MIN_AUC_DECREASE)
    return holdout_auc - live_auc > tolerance
