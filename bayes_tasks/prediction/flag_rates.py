"""The fraction of new rows that each threshold flags, from which a `flag_rate` gets its own."""

from typing import NamedTuple, Self

import numpy as np

from bayes_tasks.classifiers.base import Classifier
from bayes_tasks.core.arrays import Floats, Ints
from bayes_tasks.core.stored_model import StoredModel
from bayes_tasks.data.dataset import Dataset
from bayes_tasks.preprocessing.binning import round_bin_edge

_SAMPLE_ROWS = 50_000
# The rates whose thresholds are kept. Neighbours differ by 2%.
_RATES = np.geomspace(1e-4, 1, 460)
# A correction is averaged over the rates whose logarithms lie within this many relative standard
# errors of its own, and at most within this distance.
_SMOOTHING_STANDARD_ERRORS = 3
_MAX_SMOOTHING_DISTANCE = 0.7
# A correction that rests on few test rows is shrunk, as if this many more had needed none.
_PRIOR_ROW_COUNT = 5
# A difference of the latest rows counts only beyond this many standard errors.
_SHIFT_Z_SCORE = 2


class Scores(NamedTuple):
    """One class's probability in each of some rows, and the rows' weights."""

    probabilities: Floats
    weights: Floats

    @classmethod
    def from_dataset(cls, classifier: Classifier, dataset: Dataset, class_index: int) -> Scores:
        """Score a sample of `dataset`, with weights that add up to those of all its rows."""
        sample = dataset.collect(_SAMPLE_ROWS)
        probabilities = np.nan_to_num(classifier.predict_proba(sample)[:, class_index])
        return cls(probabilities, sample.row_weights * dataset.row_count / sample.row_count)

    @property
    def effective_row_count(self) -> float:
        return float(self.weights.sum() ** 2 / (self.weights @ self.weights))

    def compute_rates(self, thresholds: Floats) -> Floats:
        """Return the weighted fraction of the rows that reach each of `thresholds`."""
        order = np.argsort(self.probabilities)
        weight_below = np.append(0, self.weights[order].cumsum())
        counts_below = np.searchsorted(self.probabilities[order], thresholds)
        return 1 - weight_below[counts_below] / weight_below[-1]

    def find_thresholds(self) -> Floats:
        """Return descending thresholds that flag, as nearly as ties allow, each of `_RATES`."""
        distinct = np.unique(self.probabilities)[::-1]
        rates = np.maximum.accumulate(self.compute_rates(distinct))
        indices = np.unique(find_nearest_indices(rates, _RATES))
        return np.array([round_threshold(distinct, index) for index in indices])

    def compute_excess(self, other: Scores) -> Floats:
        """Return how far the rate of `other` exceeds that of these rows, at each of `_RATES`."""
        thresholds = self.find_thresholds()
        rates = np.maximum.accumulate(self.compute_rates(thresholds))
        excess = other.compute_rates(thresholds) - rates
        return np.interp(_RATES, np.append(0, rates), np.append(0, excess))

    def add_rows(self, probabilities: Floats, weights: Floats) -> Scores:
        """Return these scores with more rows. Negative `weights` remove rows."""
        return Scores(
            np.append(self.probabilities, probabilities), np.append(self.weights, weights)
        )


class ModelScores(NamedTuple):
    """One model's scores of the rows that it was `trained` on, and of the `test` rows."""

    trained: Scores
    test: Scores


class FlagRates(StoredModel):
    """The `rates` at which new rows reach descending `thresholds` of one class's probability.

    Attributes:
        weight: The total weight of the rows from which they were estimated.
    """

    class_index: int
    thresholds: list[float]
    rates: list[float]
    weight: float

    @classmethod
    def from_scores(cls, class_index: int, scores: Scores) -> Self:
        """Return the rates of `scores` as they are."""
        thresholds = scores.find_thresholds()
        return cls(
            class_index=class_index,
            thresholds=thresholds.tolist(),
            rates=scores.compute_rates(thresholds).tolist(),
            weight=scores.weights.sum(),
        )

    @classmethod
    def from_holdout(
        cls, class_index: int, final: ModelScores, holdout: ModelScores, has_time: bool
    ) -> Self:
        """Estimate the rates of a final model, which was trained on the test rows too.

        The holdout model's thresholds would be those of another model, and of few rows. So the
        rates are the final model's on all rows, corrected by how much more often the test rows are
        flagged when they are new, under `holdout`, than when they are not, under `final`.

        Args:
            has_time: Whether the test rows are the latest, so that new rows resemble them most.
        """
        result = cls.from_scores(class_index, final.trained)
        rates = np.array(result.rates)
        test_row_count = final.test.effective_row_count
        # `final.test` may be a sample.
        scale = holdout.test.weights.sum() / final.test.weights.sum()
        other_rows = final.trained.add_rows(final.test.probabilities, -scale * final.test.weights)
        excess = holdout.trained.compute_excess(holdout.test) - other_rows.compute_excess(
            final.test
        )
        corrections = rates * np.interp(rates, _RATES, _smooth_excess(excess, test_row_count))
        if has_time:
            shifts = final.test.compute_rates(np.array(result.thresholds)) - rates
            noise = _SHIFT_Z_SCORE**2 * rates * (1 - rates) / test_row_count
            corrections += shifts * np.clip(1 - noise / (shifts**2 + 1e-300), 0, 1)
        result.rates = np.maximum.accumulate((rates + corrections).clip(0, 1)).tolist()
        return result

    def find_threshold(self, flag_rate: float) -> tuple[float, float]:
        """Return the threshold whose rate is nearest to `flag_rate`, and that rate."""
        [index] = find_nearest_indices(np.array(self.rates), np.array([flag_rate]))
        return self.thresholds[index], self.rates[index]

    def add_scores(self, scores: Scores, fading: float) -> FlagRates:
        """Return the rates of these rows, weighted by `fading`, and the rows of `scores`."""
        earlier_weights = np.diff(self.rates, prepend=0) * self.weight * fading
        pooled = scores.add_rows(np.array(self.thresholds), earlier_weights)
        return FlagRates.from_scores(self.class_index, pooled)


def _smooth_excess(excess: Floats, row_count: float) -> Floats:
    """Return `excess`, measured on `row_count` rows, as a smoothed fraction of each of `_RATES`."""
    distances = np.abs(np.subtract.outer(np.log(_RATES), np.log(_RATES)))
    limits = _SMOOTHING_STANDARD_ERRORS / np.sqrt(_RATES * row_count)
    is_near = distances <= np.minimum(limits, _MAX_SMOOTHING_DISTANCE)[:, None]
    return is_near @ (excess / (_RATES + _PRIOR_ROW_COUNT / row_count)) / is_near.sum(axis=1)


def select_flagged_class(class_priors: Floats, positive_index: int | None) -> int | None:
    """Return the index of the positive class, or else of the rarer of two; otherwise None."""
    if positive_index is None and len(class_priors) == 2:
        return int(class_priors.argmin())
    return positive_index


def find_nearest_indices(ascending: Floats, targets: Floats) -> Ints:
    """Return the index of the entry of `ascending` that is nearest to each of `targets`."""
    return np.searchsorted((ascending[:-1] + ascending[1:]) / 2, targets)


def round_threshold(descending_scores: Floats, index: int) -> float:
    """Return a number with few digits that the scores up to `index` reach, and no others."""
    upper = float(descending_scores[index])
    lower = float(descending_scores[index + 1]) if index + 1 < len(descending_scores) else 0.0
    return round_bin_edge(lower, upper) if upper > lower else upper
