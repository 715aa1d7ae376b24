"""Decide by a paired test of log loss whether a challenger may replace the champion."""

from typing import NamedTuple

import numpy as np
from pydantic import Field

from bayes_tasks.core.arrays import Floats
from bayes_tasks.core.settings import Settings
from bayes_tasks.core.stored_model import StoredModel
from bayes_tasks.evaluation.predictions import Predictions

_Z_ONE_SIDED_90 = 1.2816
_MIN_COVARIANCE_Z_SCORE = 3.0
# With unchanged settings, the challenger is worse only if it is worse by this part of the margin.
_NEGLIGIBLE_MARGIN_FRACTION = 0.2
_ROUNDING_TOLERANCE = 1e-9
# Keeps a relative margin meaningful when the champion's log loss is almost zero.
_MIN_MARGIN = 0.001


class PromotionRule(Settings):
    """The conditions under which a challenger replaces the current version."""

    margin: float = Field(
        0.05,
        ge=0,
        description="The challenger's log loss must be shown, at 90% confidence, to exceed the "
        "current version's by less than this fraction of it.",
    )
    min_rows: int = Field(
        50, ge=2, description="The minimum number of groups, such as customers, to compare on."
    )
    min_positives: int = Field(
        10,
        ge=0,
        description="The minimum number of those groups in `data.positive`, or outside the "
        "largest class.",
    )
    max_rate_ratio: float = Field(
        1.5,
        gt=1,
        description="The factor by which a class's rate in the new rows may differ from the "
        "expected rate. Beyond it, the labels are suspect and the challenger is not promoted.",
    )
    max_gain: float = Field(
        0.2,
        gt=0,
        le=1,
        description="A larger relative decrease in log loss, with the same settings, is treated "
        "as target leakage.",
    )


class PromotionDecision(StoredModel):
    """Whether to `promote` a challenger, and the reason (`why`) for reports and the ledger.

    Attributes:
        changed_rates: The rate of each class in the challenger's latest rows, if the champion did
            not expect them.
    """

    promote: bool
    why: str
    changed_rates: dict[str, float] = {}


class LossDifference(NamedTuple):
    """The weighted mean of the paired differences in log loss, and its standard error."""

    mean: float
    standard_error: float


def compare_predictions(
    champion: Predictions, challenger: Predictions, rule: PromotionRule, same_settings: bool = False
) -> PromotionDecision:
    """Promote a challenger that is not shown to be worse, and is shown to be within the margin.

    Args:
        champion: The current version's predictions for rows that neither model was trained on.
        challenger: The challenger's predictions for the same rows.
        same_settings: Whether both were trained with the same settings. They are then usually
            equivalent, and one in ten would be found significantly but negligibly worse. So the
            challenger counts as worse only beyond a fraction of the margin.
    """
    if shortfall := check_sample_size(challenger, rule):
        return PromotionDecision(promote=False, why=f"Too few rows to tell: {shortfall}.")
    champion_loss = champion.compute_log_loss()
    difference, standard_error = compute_loss_difference(champion, challenger)
    half_width = _Z_ONE_SIDED_90 * standard_error
    margin = max(rule.margin * champion_loss, _MIN_MARGIN)
    details = (
        f"log loss {challenger.compute_log_loss():.4f} against {champion_loss:.4f} on "
        f"{challenger.row_count:,} held-out rows "
        f"(difference {difference:+.4f} ± {half_width:.4f}, margin {margin:.4f})"
    )
    if not (_is_related_to_labels(champion) or _is_related_to_labels(challenger)):
        # On shuffled labels the less confident model wins, which is no reason to serve it.
        reason = (
            f"The new labels show no clear relation to either model's predictions: {details}. "
            "Check that they belong to their rows."
        )
        return PromotionDecision(promote=False, why=reason)
    tolerance = _NEGLIGIBLE_MARGIN_FRACTION * margin if same_settings else _ROUNDING_TOLERANCE
    if difference - half_width > tolerance:
        return PromotionDecision(promote=False, why=f"The challenger is worse: {details}.")
    if difference + half_width > margin:
        return PromotionDecision(promote=False, why=f"Too few rows to tell: {details}.")
    return PromotionDecision(promote=True, why=f"The challenger is no worse: {details}.")


def check_sample_size(predictions: Predictions, rule: PromotionRule) -> str | None:
    """Return the reason why `predictions` has too few groups for `rule`, or None."""
    groups = _get_group_keys(predictions)
    group_count = len(np.unique(groups))
    if group_count < rule.min_rows:
        return f"only {group_count} held-out records are new to both; {rule.min_rows} are needed"
    if predictions.positive_class is None:
        is_positive = predictions.labels != np.bincount(predictions.labels).argmax()
    else:
        is_positive = predictions.labels == predictions.positive_index
    positive_count = len(np.unique(groups[is_positive]))
    if positive_count < rule.min_positives:
        return f"only {positive_count} new records are positives; {rule.min_positives} are needed"
    return None


def compute_loss_difference(reference: Predictions, other: Predictions) -> LossDifference:
    """Return the log loss of `other` minus that of `reference`, which cover the same rows.

    The errors of one group's rows are correlated, so the standard error is clustered by group.
    """
    differences = other.compute_row_losses() - reference.compute_row_losses()
    mean = other.compute_mean(differences)
    influences = other.weights * (differences - mean) / other.weights.sum()
    return LossDifference(mean, compute_clustered_error(other, influences))


def compute_clustered_error(predictions: Predictions, influences: Floats) -> float:
    """Return the standard error of a statistic, from each row's `influences` summed by group."""
    _, group_indices = np.unique(_get_group_keys(predictions), return_inverse=True)
    return float(np.linalg.norm(np.bincount(group_indices, influences)))


def compute_covariance_z_score(predictions: Predictions) -> float:
    """Return the z-score of the covariance of probabilities and labels, against shuffled labels.

    This tests whether the labels belong to their rows, which does not depend on the row weights.
    """
    labels = predictions.labels
    class_fractions = np.bincount(labels, minlength=len(predictions.classes)) / len(labels)
    centered = predictions.probabilities - predictions.probabilities.mean(axis=0)
    variance = (centered**2 @ class_fractions - (centered @ class_fractions) ** 2).sum()
    covariance = centered[np.arange(len(labels)), labels].sum()
    return float(covariance / np.sqrt(variance)) if variance > 1e-12 else 0.0


def _is_related_to_labels(predictions: Predictions) -> bool:
    """Return whether `predictions` covary with their labels, on one row from each group."""
    _, first_rows = np.unique(_get_group_keys(predictions), return_index=True)
    z_score = compute_covariance_z_score(predictions.select_rows(first_rows))
    return abs(z_score) >= _MIN_COVARIANCE_Z_SCORE


def _get_group_keys(predictions: Predictions) -> np.ndarray:
    """Return `predictions.groups` or, if that is None, a distinct key for each row."""
    return np.arange(predictions.row_count) if predictions.groups is None else predictions.groups
