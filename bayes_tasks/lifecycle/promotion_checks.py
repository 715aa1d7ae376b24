"""Checks for faulty labels and target leakage, which can make a bad challenger look good.

Each `check_` function returns a message that explains the failure, or None if the check passes.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from bayes_tasks.classifiers.evaluation import Evaluation
from bayes_tasks.core.arrays import Floats
from bayes_tasks.core.errors import format_items
from bayes_tasks.data.dataset import Dataset
from bayes_tasks.data.information import compute_code_length
from bayes_tasks.evaluation.model_comparison import compute_covariance_z_score
from bayes_tasks.evaluation.mutual_information import rank_informative_columns
from bayes_tasks.evaluation.predictions import Predictions, compute_effective_row_count
from bayes_tasks.ingestion.label_changes import LabelChanges

# A one-sided false alarm rate of about 1 in 4,000.
_Z_ALARM = 3.5
_Z_ONE_SIDED_95 = 1.645
# A gain in log loss or in information counts only beyond this many standard errors.
_Z_GAIN = 2
# The variation of a rate over time is estimated from this many consecutive blocks of rows.
_TIME_BLOCK_COUNT = 16
_MIN_TIME_BLOCK_COUNT = 8
# Independent rows have a larger estimate by chance about once in 200 to 2,000 times.
_MIN_DESIGN_EFFECT = 3.5
_MIN_RELABELED_ROWS = 10
_MAX_RELABELED_FRACTION = 0.2
_MAX_RELABELED_CLASS_FRACTION = 0.5


def check_beats_baseline(
    evaluation: Evaluation, champion: Evaluation | None, is_compared: bool = False
) -> str | None:
    """Check that `evaluation` beats the baseline in log loss and has an AUC above chance.

    The AUC is needed because an uninformative model can match the baseline's log loss by chance.
    One useless model in twenty passes a test at 95%, so the required z-score rises with that of
    the `champion`.

    Args:
        is_compared: Whether its log loss is known to be no worse than the champion's. Then only
            the AUC counts: after a shift both may lose to the baseline, and the champion by more.
    """
    metrics = evaluation.metrics
    if "auc" not in metrics:
        return (
            "Its held-out rows are all of one class, so nothing shows that it beats the baseline."
        )
    baseline_loss = evaluation.baseline["log_loss"]
    champion_z_score = 0.0
    if champion and "auc" in champion.metrics:
        champion_z_score = _compute_auc_z_score(champion)
    min_z_score = np.clip(champion_z_score / 2, _Z_ONE_SIDED_95, _Z_ALARM)
    has_acceptable_loss = is_compared or metrics["log_loss"] < baseline_loss
    if has_acceptable_loss and _compute_auc_z_score(evaluation) > min_z_score:
        return None
    return (
        f"It is no better than the baseline: log loss {metrics['log_loss']:.4f} against "
        f"{baseline_loss:.4f}, and AUC {metrics['auc']:.2f}, on {evaluation.rows:,} held-out rows."
    )


def check_relabeling(changes: LabelChanges) -> str | None:
    """Check that `changes` affects neither many of the known records nor most of one class."""
    max_count = max(_MIN_RELABELED_ROWS, _MAX_RELABELED_FRACTION * changes.matched_count)
    affects_many_rows = changes.changed_count >= max_count
    affects_one_class = changes.max_changed_fraction >= _MAX_RELABELED_CLASS_FRACTION
    if not (affects_many_rows or affects_one_class):
        return None
    return (
        f"The labels of known records changed wholesale: {changes.changed_count:,} of the "
        f"{changes.matched_count:,} compared have the same values as before, and another label."
    )


def check_reversed_labels(champion: Predictions) -> str | None:
    """Check that the labels are not negatively correlated with the `champion` predictions."""
    if compute_covariance_z_score(champion) > -_Z_ALARM:
        return None
    return "Known files changed, and their labels now contradict the current model's predictions."


class RateComparison(NamedTuple):
    """The class rates of some rows, each with shape (class_count,).

    Attributes:
        predicted: The champion's mean probabilities.
        expected: The rate nearest to `observed` between the lowest and highest plausible one.
        z_scores: `observed` minus `expected`, in standard errors.
    """

    observed: Floats
    predicted: Floats
    expected: Floats
    z_scores: Floats


def compare_class_rates(
    champion: Predictions, accepted_rates: Sequence[Floats] = ()
) -> RateComparison:
    """Compare the labels' rates with those of training, of `champion` and in `accepted_rates`."""
    observed = champion.compute_class_fractions()
    predicted = np.average(champion.probabilities, axis=0, weights=champion.weights)
    plausible = np.array([champion.class_priors, predicted, *accepted_rates])
    expected = np.clip(observed, plausible.min(axis=0), plausible.max(axis=0))
    # The arcsine transform gives a proportion the variance 1 / 4n, whatever its size.
    angles = np.arcsin(np.sqrt(np.clip([observed, expected], 0, 1)))
    row_counts = compute_effective_row_count(champion.weights) / estimate_design_effects(champion)
    z_scores = 2 * np.sqrt(row_counts) * (angles[0] - angles[1])
    # A class that the champion lacks was listed in data.accept_classes.
    z_scores[champion.class_priors == 0] = 0
    return RateComparison(observed, predicted, expected, z_scores)


def estimate_design_effects(predictions: Predictions) -> Floats:
    """Return the factor by which each class's rate varies more than that of independent rows.

    Rows that are close in time share causes, such as a storm or a group booking. The variance is
    estimated from the differences between successive blocks of time (von Neumann, 1941), which a
    trend or one step hardly affects. The factor is 1 unless it is clearly larger.
    """
    class_count = len(predictions.classes)
    if predictions.times is None:
        return np.ones(class_count)
    quantiles = np.arange(1, _TIME_BLOCK_COUNT) / _TIME_BLOCK_COUNT
    edges = np.quantile(predictions.times, quantiles, method="lower")
    _, blocks = np.unique(np.searchsorted(edges, predictions.times), return_inverse=True)
    if blocks.max() + 1 < _MIN_TIME_BLOCK_COUNT:
        return np.ones(class_count)

    weights = predictions.weights
    block_weights = np.bincount(blocks, weights)
    # The variance of each block's mean, for independent rows of variance 1.
    unit_variances = np.bincount(blocks, weights**2) / block_weights**2
    difference_variances = unit_variances[1:] + unit_variances[:-1]
    design_effects = np.ones(class_count)
    for index in range(class_count):
        residuals = (predictions.labels == index) - predictions.probabilities[:, index]
        row_variance = predictions.compute_mean(
            (residuals - predictions.compute_mean(residuals)) ** 2
        )
        differences = np.diff(np.bincount(blocks, weights * residuals) / block_weights)
        observed_variance = np.mean(differences**2 / difference_variances)
        if observed_variance > _MIN_DESIGN_EFFECT * row_variance > 0:
            design_effects[index] = observed_variance / row_variance
    return design_effects


def check_class_rates(
    champion: Predictions,
    description: str,
    max_ratio: float,
    accepted_rates: Sequence[Floats] = (),
    only_if_immature: bool = False,
) -> str | None:
    """Check that no class's rate is far from its training rate, predicted rate and accepted rates.

    A rate that moves with the rows' own feature values is predicted, and is no sign of a fault.

    Args:
        champion: The champion's predictions for the rows to check.
        description: What the message calls these rows.
        max_ratio: The factor by which a rate may differ.
        accepted_rates: The class distributions of changes that are known to be real.
        only_if_immature: Whether to accept every change that immature labels could not cause.
    """
    if not champion.row_count:
        return None
    comparison = compare_class_rates(champion, accepted_rates)
    rates = np.array([comparison.observed, comparison.expected])
    exceeds_ratio = rates.max(axis=0) > max_ratio * rates.min(axis=0)
    z_scores = np.where(exceeds_ratio, np.abs(comparison.z_scores), 0)
    # A label that is not known yet is usually recorded as the most frequent class.
    may_be_immature = comparison.z_scores[champion.class_priors.argmax()] > 0
    if only_if_immature and not may_be_immature:
        return None
    worst = z_scores.argmax()
    if z_scores[worst] < _Z_ALARM + np.log10(len(champion.classes) / 2):
        return None
    remedy = " If their outcomes are not all known yet, set data.label_delay."
    return (
        f"The rate of {champion.classes[worst]!r} broke: it is {comparison.observed[worst]:.2%} of "
        f"{description}, where training had {champion.class_priors[worst]:.2%} and the current "
        f"model expects {comparison.predicted[worst]:.2%}.{remedy if may_be_immature else ''} "
        "A change that later rows confirm is accepted."
    )


def check_new_column_gain(
    new_columns: Sequence[str],
    champion: Predictions,
    challenger: Predictions,
    masked_challenger: Predictions,
    margin: float,
) -> str | None:
    """Check that the challenger does not owe a gain of more than `margin` to `new_columns`.

    Args:
        masked_challenger: The challenger's predictions with `new_columns` treated as missing.
    """
    gain = _compute_relative_gain(champion, challenger)
    if min(gain, _compute_relative_gain(masked_challenger, challenger)) <= margin:
        return None
    return (
        f"Its gain of {gain:.0%} in log loss rests on the new column {format_items(new_columns)}. "
        "If that is not known before the outcome, list it in data.exclude."
    )


def check_implausible_gain(
    champion: Predictions, challenger: Predictions, champion_evaluation: Evaluation, max_gain: float
) -> str | None:
    """Check that the challenger's log loss is not more than `max_gain` below the champion's.

    The check fails only if the gain also holds against `champion_evaluation`, from the champion's
    own training. Otherwise the champion has merely degraded.
    """
    gain = _compute_relative_gain(champion, challenger)
    if gain <= max_gain:
        return None
    # Losses on different rows are comparable only relative to the entropy of those rows' labels.
    entropy = _compute_entropy(challenger.compute_class_fractions())
    champion_entropy = _compute_entropy(_compute_label_fractions(champion_evaluation))
    rescaled_loss = challenger.compute_log_loss() / entropy * champion_entropy
    if rescaled_loss >= (1 - max_gain) * champion_evaluation.metrics["log_loss"]:
        return None
    return (
        f"Its gain of {gain:.0%} in log loss is too good to be true. Check whether one of the "
        "report's most informative columns is now filled in after the outcome."
    )


def check_information_increase(
    sample: Dataset,
    target: int,
    champion_evaluation: Evaluation | None,
    max_increases: Mapping[str, float],
) -> str | None:
    """Check that no variable is much more informative in `sample` than it was for the champion.

    Args:
        max_increases: By variable name, how much the fraction of the `target` entropy that it
            removes may increase. Other variables are not checked.
    """
    class_counts = np.bincount(np.maximum(sample.collect().codes[target], 0))
    total_entropy = float(compute_code_length(class_counts.astype(float)))
    if not total_entropy:
        return None
    previous_scores = {}
    previous_row_count = 1
    if champion_evaluation:
        previous_scores = {column.name: column.share for column in champion_evaluation.informative}
        previous_row_count = champion_evaluation.rows
    for column in rank_informative_columns(sample, target):
        previous_score = previous_scores.get(column.name, 0)
        # Mutual information I, estimated from n rows, has a variance of about 2 I / n.
        previous_term = previous_score * sample.row_count / previous_row_count
        standard_error = np.sqrt(2 * (column.share + previous_term) / total_entropy)
        min_increase = column.share - previous_score - _Z_GAIN * standard_error
        if min_increase > max_increases.get(column.name, np.inf):
            return (
                f"{column.name!r} has become too good to be true: alone it removes "
                f"{column.share:.0%} of the uncertainty about the new rows, against "
                f"{previous_score:.0%} before. If it is not known before the outcome, list it in "
                "data.exclude."
            )
    return None


def _compute_auc_z_score(evaluation: Evaluation) -> float:
    """Return the standard errors by which the AUC exceeds 0.5 (Hanley and McNeil, 1982)."""
    fractions = _compute_label_fractions(evaluation)
    fractions = fractions[fractions > 0]
    class_errors = np.sqrt(1 / (12 * evaluation.rows * fractions * (1 - fractions)))
    if len(fractions) == 2:
        standard_error = class_errors[0]
    else:
        standard_error = np.linalg.norm(class_errors) / len(fractions)
    return float((evaluation.metrics["auc"] - 0.5) / standard_error)


def _compute_label_fractions(evaluation: Evaluation) -> Floats:
    """Return the weighted distribution of the labels that `evaluation` was measured on."""
    return np.sum(evaluation.confusion, axis=1) / np.sum(evaluation.confusion)


def _compute_entropy(fractions: Floats) -> Floats:
    fractions = fractions[fractions > 0]
    return -fractions @ np.log(fractions)


def _compute_relative_gain(reference: Predictions, improved: Predictions) -> float:
    """Return the fraction by which `improved` lowers the log loss; 0 unless it is significant."""
    reference_losses = reference.compute_row_losses()
    decreases = reference_losses - improved.compute_row_losses()
    mean_decrease = improved.compute_mean(decreases)
    weights = improved.weights / improved.weights.sum()
    standard_error = np.linalg.norm(weights * (decreases - mean_decrease))
    if mean_decrease <= _Z_GAIN * standard_error:
        return 0.0
    return mean_decrease / reference.compute_mean(reference_losses)
