"""Weighted score histograms that merge in bounded memory, and the ranking metrics they give."""

from dataclasses import dataclass

import numpy as np

from bayes_tasks.core.arrays import Floats, Ints, Mask

CALIBRATION_BIN_COUNT = 10
# Rankings are exact up to this many distinct scores over all classes. Beyond it, neighbours merge.
MAX_DISTINCT_SCORES = 400_000


@dataclass(frozen=True, eq=False)
class Ranking:
    """The weight of all rows, and of the positive rows, at each distinct score.

    Attributes:
        scores: The distinct scores, ascending.
        max_size: The number of scores beyond which neighbouring scores are merged.
    """

    scores: Floats
    weights: Floats
    positive_weights: Floats
    max_size: int

    @classmethod
    def from_scores(
        cls, scores: Floats, is_positive: Mask, weights: Floats, max_size: int
    ) -> Ranking:
        """Build the ranking of rows that have these `scores` and `weights`, in any order."""
        return cls._from_unsorted(scores, weights, weights * is_positive, max_size)

    @classmethod
    def _from_unsorted(
        cls, scores: Floats, weights: Floats, positive_weights: Floats, max_size: int
    ) -> Ranking:
        distinct_scores, score_indices = np.unique(scores, return_inverse=True)
        ranking = cls(
            distinct_scores,
            _sum_by_index(score_indices, weights),
            _sum_by_index(score_indices, positive_weights),
            max_size,
        )
        return ranking if len(distinct_scores) <= max_size else ranking.merge_into_bins(max_size)

    def __add__(self, other: Ranking) -> Ranking:
        return Ranking._from_unsorted(
            np.concatenate([self.scores, other.scores]),
            np.concatenate([self.weights, other.weights]),
            np.concatenate([self.positive_weights, other.positive_weights]),
            self.max_size,
        )

    @property
    def has_both_outcomes(self) -> bool:
        """Whether there are positive and negative rows, as the ranking metrics require."""
        return bool(self.positive_weights.any() and (self.weights > self.positive_weights).any())

    def compute_auc(self) -> float:
        """Return the probability that a positive row outranks a negative one; ties count half."""
        negative_weights = self.weights - self.positive_weights
        outranked_weights = np.cumsum(negative_weights) - negative_weights / 2
        pair_weight = self.positive_weights.sum() * negative_weights.sum()
        return float(self.positive_weights @ outranked_weights / pair_weight)

    def compute_average_precision(self) -> float:
        """Return the mean, over positive rows, of the precision at that row's score."""
        positive_weights = self.positive_weights[::-1]
        precisions = np.cumsum(positive_weights) / np.cumsum(self.weights[::-1])
        return float(positive_weights @ precisions / positive_weights.sum())

    def compute_lift(self, fraction: float) -> float:
        """Return the positive rate in the top `fraction` of rows over the rate in all rows.

        Rows that tie at the cutoff count pro rata.
        """
        cumulative_weights = np.append(0, np.cumsum(self.weights[::-1]))
        cumulative_positives = np.append(0, np.cumsum(self.positive_weights[::-1]))
        cutoff = fraction * cumulative_weights[-1]
        top_positives = np.interp(cutoff, cumulative_weights, cumulative_positives)
        return float(top_positives / cumulative_positives[-1] / fraction)

    def compute_calibration_error(self) -> float:
        """Return the expected calibration error over equal-width bins (Naeini et al., 2015)."""
        bin_indices = np.minimum(self.scores * CALIBRATION_BIN_COUNT, CALIBRATION_BIN_COUNT - 1)
        residuals = self.positive_weights - self.scores * self.weights
        bin_residuals = _sum_by_index(bin_indices.astype(np.int64), residuals)
        return float(np.abs(bin_residuals).sum() / self.weights.sum())

    def merge_into_bins(self, bin_count: int) -> Ranking:
        """Return at most `bin_count` bins of about equal weight, each at its mean score."""
        weight_below = np.cumsum(self.weights) - self.weights
        quantiles = np.minimum(weight_below * (bin_count / self.weights.sum()), bin_count - 1)
        _, bin_indices = np.unique(quantiles.astype(np.int64), return_inverse=True)
        weights = _sum_by_index(bin_indices, self.weights)
        scores = _sum_by_index(bin_indices, self.scores * self.weights) / weights
        positive_weights = _sum_by_index(bin_indices, self.positive_weights)
        return Ranking(scores, weights, positive_weights, self.max_size)


def _sum_by_index(indices: Ints, values: Floats) -> Floats:
    return np.asarray(np.bincount(indices, values), np.float64)
