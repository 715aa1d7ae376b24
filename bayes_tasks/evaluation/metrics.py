"""Sufficient statistics of predictions, which add up over partitions, and the metrics they give."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import add

import numpy as np

from bayes_tasks.core.arrays import Floats
from bayes_tasks.evaluation.predictions import Predictions
from bayes_tasks.evaluation.ranking import MAX_DISTINCT_SCORES, Ranking


@dataclass(frozen=True, eq=False)
class MetricStatistics:
    """A summary of `Predictions` in bounded memory. Summaries merge with `+`.

    Attributes:
        confusion: Row weights, indexed by (actual class, predicted class).
        rankings: For each class, its probability against whether it is the label.
        adjusted_rankings: The same for the delivered probabilities. Empty if the decision rule
            leaves the class priors unchanged, since they would equal `rankings`.
        confidence_ranking: The highest probability against whether its class is the label.
    """

    row_count: int
    confusion: Floats
    total_log_loss: float
    total_squared_error: float
    rankings: list[Ranking]
    adjusted_rankings: list[Ranking]
    confidence_ranking: Ranking

    @classmethod
    def from_predictions(cls, predictions: Predictions) -> MetricStatistics:
        """Summarize `predictions`, all of whose rows must be evaluable."""
        probabilities = predictions.probabilities
        labels = predictions.labels
        weights = predictions.weights
        row_count, class_count = probabilities.shape
        max_size = MAX_DISTINCT_SCORES // (class_count + 1)

        def rank_each_class(scores: Floats) -> list[Ranking]:
            return [
                Ranking.from_scores(scores[:, index], labels == index, weights, max_size)
                for index in range(class_count)
            ]

        adjusted_rankings = []
        if predictions.decision_rule.prior_ratios is not None:
            adjusted_rankings = rank_each_class(predictions.delivered_probabilities)
        confusion_indices = labels * class_count + predictions.fill_abstentions()
        confusion = np.bincount(confusion_indices, weights, class_count**2)
        label_probabilities = probabilities[np.arange(row_count), labels]
        squared_errors = (probabilities**2).sum(axis=1) - 2 * label_probabilities + 1
        is_top_correct = probabilities.argmax(axis=1) == labels
        return cls(
            row_count=row_count,
            confusion=np.asarray(confusion, np.float64).reshape(class_count, class_count),
            total_log_loss=float(weights @ predictions.compute_row_losses()),
            total_squared_error=float(weights @ squared_errors),
            rankings=rank_each_class(probabilities),
            adjusted_rankings=adjusted_rankings,
            confidence_ranking=Ranking.from_scores(
                probabilities.max(axis=1), is_top_correct, weights, max_size
            ),
        )

    def __add__(self, other: MetricStatistics) -> MetricStatistics:
        return MetricStatistics(
            row_count=self.row_count + other.row_count,
            confusion=self.confusion + other.confusion,
            total_log_loss=self.total_log_loss + other.total_log_loss,
            total_squared_error=self.total_squared_error + other.total_squared_error,
            rankings=list(map(add, self.rankings, other.rankings, strict=True)),
            adjusted_rankings=list(
                map(add, self.adjusted_rankings, other.adjusted_rankings, strict=True)
            ),
            confidence_ranking=self.confidence_ranking + other.confidence_ranking,
        )

    @property
    def class_weights(self) -> Floats:
        """The total row weight of each actual class."""
        return self.confusion.sum(axis=1)

    @property
    def delivered_rankings(self) -> list[Ranking]:
        """Each class's ranking by the probabilities that `classifier.threshold` applies to."""
        return self.adjusted_rankings or self.rankings

    def summarize_baseline(self, classes: Sequence[str], class_priors: Floats) -> MetricStatistics:
        """Return the statistics of predicting `class_priors` for each of the same rows."""
        # All rows of a class get the same prediction, so one weighted row stands for them.
        labels = np.flatnonzero(self.class_weights)
        baseline = Predictions.from_probabilities(
            np.tile(class_priors, (len(labels), 1)),
            labels,
            classes,
            weights=self.class_weights[labels],
        )
        return MetricStatistics.from_predictions(baseline)

    def compute_metrics(self, positive_index: int | None) -> dict[str, float]:
        """Return each metric that these rows define, by name.

        With more than two classes, AUC is the one-vs-rest mean and the Brier score is summed over
        classes. With two, the Brier score is halved, as in scikit-learn. Average precision and
        lift are for the class at `positive_index`, and are omitted if that is None.
        """
        class_weights = self.class_weights
        correct_weights = np.diag(self.confusion)
        total_weight = class_weights.sum()
        is_present = class_weights > 0
        brier_divisor = 2 if len(class_weights) == 2 else 1
        metrics: dict[str, float] = {
            "accuracy": correct_weights.sum() / total_weight,
            "balanced_accuracy": np.mean(correct_weights[is_present] / class_weights[is_present]),
            "log_loss": self.total_log_loss / total_weight,
            "brier": self.total_squared_error / total_weight / brier_divisor,
        }
        aucs = [ranking.compute_auc() for ranking in self.rankings if ranking.has_both_outcomes]
        if aucs:
            metrics["auc"] = float(np.mean(aucs))
        metrics["calibration_error"] = self.confidence_ranking.compute_calibration_error()
        if positive_index is not None and self.rankings[positive_index].has_both_outcomes:
            ranking = self.rankings[positive_index]
            metrics["average_precision"] = ranking.compute_average_precision()
            metrics["top_decile_lift"] = ranking.compute_lift(0.1)
        return {name: float(value) for name, value in metrics.items()}
