"""`Predictions`, the input of every metric, threshold table, segment and model comparison."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from bayes_tasks.classifiers.probabilities import compute_log_losses, fill_impossible_rows
from bayes_tasks.core.arrays import Floats, Hashes, Ints, Mask
from bayes_tasks.data.dataset import Partition
from bayes_tasks.prediction.decision_rule import DecisionRule
from bayes_tasks.prediction.model import Model

_ROW_FIELDS = ("probabilities", "predicted_classes", "labels", "weights", "groups", "times")


@dataclass(frozen=True, eq=False)
class Predictions:
    """One model's predictions for some rows, with everything needed to evaluate them.

    Attributes:
        classes: The class names, in the order of the columns of `probabilities`.
        positive_class: The value of `data.positive`, or None if it is not set.
        class_priors: The class distribution in training, which the baseline predicts.
        probabilities: Shape (row_count, class_count), before `decision_rule` changes the class
            priors. A row that is impossible under the model holds `class_priors`.
        predicted_classes: The class index that each row was assigned; -1 for an abstention.
        labels: The true class index of each row; negative if it is unknown.
        weights: The weight of each row.
        decision_rule: The rule that turns `probabilities` into delivered probabilities.
        groups: The hash of each row's group, within which errors are correlated. None means that
            the rows are independent.
        times: The time of each row, if it is known.
    """

    classes: tuple[str, ...]
    positive_class: str | None
    class_priors: Floats
    probabilities: Floats
    predicted_classes: Ints
    labels: Ints
    weights: Floats
    decision_rule: DecisionRule = field(default_factory=DecisionRule)
    groups: Hashes | None = None
    times: np.ndarray | None = None

    @classmethod
    def from_model(
        cls, model: Model, partition: Partition, decision_rule: DecisionRule
    ) -> Predictions:
        """Score `partition` with `model`, and take the labels and weights from `partition`."""
        probabilities = model.classifier.predict_proba(partition)
        probabilities = fill_impossible_rows(probabilities, model.class_priors)
        delivered_probabilities = decision_rule.adjust_probabilities(probabilities)
        return cls(
            classes=model.classes,
            positive_class=model.schema.positive,
            class_priors=model.class_priors,
            probabilities=probabilities,
            predicted_classes=decision_rule.predict_classes(delivered_probabilities),
            labels=partition.codes[model.classifier.target].astype(np.int64),
            weights=partition.row_weights,
            decision_rule=decision_rule,
        )

    @classmethod
    def from_probabilities(
        cls,
        probabilities: Floats,
        labels: Ints,
        classes: Sequence[str],
        *,
        positive_class: str | None = None,
        class_priors: Floats | None = None,
        predicted_classes: Ints | None = None,
        weights: Floats | None = None,
        groups: Hashes | None = None,
        times: np.ndarray | None = None,
    ) -> Predictions:
        """Wrap `probabilities` that were delivered as they are, with NaN in impossible rows.

        By default `class_priors` is the weighted distribution of `labels`, `predicted_classes`
        holds the most probable classes, and all `weights` are 1.
        """
        labels = np.asarray(labels, np.int64)
        if weights is None:
            weights = np.ones(len(labels))
        if class_priors is None:
            class_priors = _compute_class_fractions(labels, weights, len(classes))
        probabilities = fill_impossible_rows(np.asarray(probabilities, np.float64), class_priors)
        if predicted_classes is None:
            predicted_classes = probabilities.argmax(axis=1)
        return cls(
            classes=tuple(classes),
            positive_class=positive_class,
            class_priors=class_priors,
            probabilities=probabilities,
            predicted_classes=predicted_classes,
            labels=labels,
            weights=weights,
            groups=groups,
            times=times,
        )

    @classmethod
    def concatenate(cls, batches: Sequence[Predictions]) -> Predictions:
        """Join the rows of `batches`, which must have the same classes.

        The last batch supplies the positive class, the class priors and the decision rule.
        """
        arrays = {
            name: np.concatenate([getattr(batch, name) for batch in batches])
            for name in batches[-1]._get_row_arrays()
        }
        return replace(batches[-1], **arrays)  # type: ignore[arg-type]

    @property
    def row_count(self) -> int:
        return len(self.labels)

    @property
    def positive_index(self) -> int:
        """The index of the class whose rates are reported."""
        return select_positive_index(self.classes, self.class_priors, self.positive_class)

    @property
    def is_evaluable(self) -> Mask:
        """The mask of the rows that have a label and a positive weight, as metrics require."""
        return (self.labels >= 0) & (self.weights > 0)

    @property
    def delivered_probabilities(self) -> Floats:
        """`probabilities` as the posterior table holds them, under `classifier.class_priors`."""
        return self.decision_rule.adjust_probabilities(self.probabilities)

    def select_rows(self, rows: Mask | Ints) -> Predictions:
        """Return the predictions of `rows`, a mask or an array of indices."""
        arrays = {name: array[rows] for name, array in self._get_row_arrays().items()}
        return replace(self, **arrays)  # type: ignore[arg-type]

    def fill_abstentions(self) -> Ints:
        """Return `predicted_classes` with the most probable class in place of each -1."""
        has_abstained = self.predicted_classes < 0
        if not has_abstained.any():
            return self.predicted_classes
        most_probable = self.delivered_probabilities.argmax(axis=1)
        return np.where(has_abstained, most_probable, self.predicted_classes)

    def compute_mean(self, values: Floats | Mask) -> float:
        """Return the mean of `values`, shape (row_count,), weighted by `weights`."""
        return float(np.average(values, weights=self.weights))

    def compute_row_losses(self) -> Floats:
        """Return the log loss of each row, shape (row_count,)."""
        return compute_log_losses(self.probabilities[np.arange(self.row_count), self.labels])

    def compute_log_loss(self) -> float:
        """Return the weighted mean of the rows' log losses."""
        return self.compute_mean(self.compute_row_losses())

    def compute_expected_rate(self) -> float:
        """Return the weighted mean probability of the class at `positive_index`."""
        return self.compute_mean(self.probabilities[:, self.positive_index])

    def compute_class_fractions(self) -> Floats:
        """Return the weighted distribution of `labels`, shape (class_count,)."""
        return _compute_class_fractions(self.labels, self.weights, len(self.classes))

    def _get_row_arrays(self) -> dict[str, np.ndarray]:
        arrays = {name: getattr(self, name) for name in _ROW_FIELDS}
        return {name: array for name, array in arrays.items() if array is not None}


def select_positive_index(
    classes: Sequence[str], class_priors: Floats, positive_class: str | None
) -> int:
    """Return the index of `positive_class` or, if that is None, of the rarest class in training."""
    if positive_class is None:
        return int(np.argmin(class_priors))
    return classes.index(positive_class)


def compute_effective_row_count(weights: Floats) -> float:
    """Return Kish's effective sample size: the unweighted rows that are as precise as `weights`."""
    return float(weights.sum() ** 2 / (weights @ weights))


def _compute_class_fractions(labels: Ints, weights: Floats, class_count: int) -> Floats:
    """Return the weighted distribution of the known `labels`; uniform if there are none."""
    is_labeled = labels >= 0
    totals = np.bincount(labels[is_labeled], weights[is_labeled], class_count)
    if not totals.any():
        return np.full(class_count, 1 / class_count)
    return totals / totals.sum()
