"""Two models' metrics on the same rows, their paired differences, and the decisions that change."""

from collections.abc import Callable

import numpy as np

from bayes_tasks.core.arrays import Floats, Ints
from bayes_tasks.core.stored_model import StoredModel
from bayes_tasks.evaluation.confidence_intervals import Z_95, Estimate
from bayes_tasks.evaluation.model_comparison import compute_clustered_error
from bayes_tasks.evaluation.predictions import Predictions

# A metric's value and, for each row, how much the value rises with that row's log weight.
_Influences = tuple[float, Floats]


class PairedMetric(StoredModel):
    """A metric of the `old` and the `new` model, and the `difference`, new minus old."""

    old: float
    new: float
    difference: Estimate


class DecisionChange(StoredModel):
    """The `rows`, and their weighted `fraction`, whose prediction goes from `old` to `new`."""

    old: str
    new: str
    rows: int
    fraction: float


def compare_metrics(old: Predictions, new: Predictions) -> dict[str, PairedMetric]:
    """Return log loss, AUC and accuracy for two predictions of the same evaluable rows.

    The intervals are paired, and clustered by group. For AUC that is DeLong's method (1988).
    """
    measures: dict[str, Callable[[Predictions], _Influences]] = {
        "log_loss": lambda rows: _measure_mean(rows, rows.compute_row_losses()),
        "auc": _measure_auc,
        "accuracy": lambda rows: _measure_mean(rows, 1.0 * (rows.predicted_classes == rows.labels)),
    }
    if len(np.unique(new.labels)) < 2:
        del measures["auc"]
    metrics = {}
    for name, measure in measures.items():
        (old_value, old_influences), (new_value, new_influences) = measure(old), measure(new)
        difference = new_value - old_value
        margin = Z_95 * compute_clustered_error(new, new_influences - old_influences)
        estimate = Estimate(value=difference, low=difference - margin, high=difference + margin)
        metrics[name] = PairedMetric(old=old_value, new=new_value, difference=estimate)
    return metrics


def count_decision_changes(old: Predictions, new: Predictions) -> list[DecisionChange]:
    """Return each change of the predicted class from `old` to `new`, the most frequent first."""
    class_count = len(new.classes)
    is_changed = old.predicted_classes != new.predicted_classes
    pairs = (old.predicted_classes * class_count + new.predicted_classes)[is_changed]
    distinct_pairs, indices, counts = np.unique(pairs, return_inverse=True, return_counts=True)
    fractions = np.bincount(indices, new.weights[is_changed]) / new.weights.sum()
    changes = [
        DecisionChange(
            old=new.classes[pair // class_count],
            new=new.classes[pair % class_count],
            rows=count,
            fraction=fraction,
        )
        for pair, count, fraction in zip(distinct_pairs, counts, fractions, strict=True)
    ]
    return sorted(changes, key=lambda change: -change.fraction)


def _measure_mean(predictions: Predictions, values: Floats) -> _Influences:
    mean = predictions.compute_mean(values)
    return mean, predictions.weights * (values - mean) / predictions.weights.sum()


def _measure_auc(predictions: Predictions) -> _Influences:
    """Return the one-vs-rest mean AUC over the classes that occur, with its influences."""
    labels = np.unique(predictions.labels)
    total_auc = 0.0
    total_influences = np.zeros(predictions.row_count)
    for label in labels:
        _, ranks = np.unique(predictions.probabilities[:, label], return_inverse=True)
        is_positive = predictions.labels == label
        positive_weights = predictions.weights * is_positive
        negative_weights = predictions.weights - positive_weights
        positive_weights /= positive_weights.sum()
        negative_weights /= negative_weights.sum()
        outranked_negatives = _sum_weights_below(ranks, negative_weights)
        outranking_positives = 1 - _sum_weights_below(ranks, positive_weights)
        auc = positive_weights @ outranked_negatives
        total_auc += auc
        total_influences += positive_weights * (outranked_negatives - auc)
        total_influences += negative_weights * (outranking_positives - auc)
    return float(total_auc / len(labels)), total_influences / len(labels)


def _sum_weights_below(ranks: Ints, weights: Floats) -> Floats:
    """Return, for each row, the sum of `weights` at lower `ranks`, plus half of that at its own."""
    rank_weights = np.bincount(ranks, weights)
    return np.asarray((rank_weights.cumsum() - rank_weights / 2)[ranks], np.float64)
