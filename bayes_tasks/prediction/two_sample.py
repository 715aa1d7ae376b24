"""Two-sample tests on additive summaries: category counts, or the moments of a number.

A summary lies along the last axis of an array, and the tests broadcast over the other axes.
"""

from abc import ABC, abstractmethod
from math import inf, log
from statistics import median
from typing import NamedTuple

import numpy as np
lazy from scipy.special import chdtrc

from bayes_tasks.core.arrays import Floats

# The smallest shift that matters.
MIN_SHIFT = 0.1
# A rare class's mean probability can multiply without moving far. A change by this factor counts
# as a shift of MIN_SHIFT.
MIN_RATE_RATIO = 1.5
# The chi-squared approximation needs this expected count in each category.
_MIN_EXPECTED_COUNT = 5
_MIN_DEGREES_OF_FREEDOM = 5
# An empty category counts as this fraction, or the stability index would be infinite.
_MIN_CATEGORY_FRACTION = 1e-3
_MIN_RATE = 1e-5
_MIN_VARIANCE = 1e-12


class Difference(NamedTuple):
    """The difference between two samples.

    Attributes:
        statistic: Chi-squared with `degrees_of_freedom`, if the rows are independent draws from
            one population.
        shift: The size of the difference, on the scale of the population stability index.
    """

    statistic: Floats
    degrees_of_freedom: int
    shift: Floats

    def compute_p_value(self, design_effect: Floats | float = 1.0) -> Floats:
        """Return the p-value if sampling variances are `design_effect` times as large.

        That is the first-order correction of Rao and Scott (1981) for clustered rows.
        """
        return np.asarray(chdtrc(max(self.degrees_of_freedom, 1), self.statistic / design_effect))


class TwoSampleTest(ABC):
    """A test of one kind of summary."""

    @abstractmethod
    def count_rows(self, summaries: Floats) -> Floats:
        """Return the number of rows in each of `summaries`."""

    @abstractmethod
    def compare(self, first: Floats, second: Floats) -> Difference:
        """Return the difference between the summaries in `first` and those in `second`."""


class CountTest(TwoSampleTest):
    """Pearson's chi-squared test of category counts, with the population stability index."""

    def count_rows(self, summaries: Floats) -> Floats:
        return np.asarray(summaries.sum(axis=-1))

    def compare(self, first: Floats, second: Floats) -> Difference:
        first, second = _pool_sparse_categories(*np.broadcast_arrays(first, second))
        first_size = np.maximum(first.sum(axis=-1, keepdims=True), 1e-12)
        second_size = np.maximum(second.sum(axis=-1, keepdims=True), 1e-12)
        first_fractions, second_fractions = first / first_size, second / second_size
        pooled_fractions = np.maximum((first + second) / (first_size + second_size), 1e-12)
        variances = pooled_fractions * (1 / first_size + 1 / second_size)
        statistic = ((second_fractions - first_fractions) ** 2 / variances).sum(axis=-1)
        first_fractions = np.maximum(first_fractions, _MIN_CATEGORY_FRACTION)
        second_fractions = np.maximum(second_fractions, _MIN_CATEGORY_FRACTION)
        terms = (second_fractions - first_fractions) * np.log(second_fractions / first_fractions)
        return Difference(statistic, first.shape[-1] - 1, terms.sum(axis=-1))


class MeanTest(TwoSampleTest):
    """Student's test of summaries (count, total, squares), with the squared standardized shift.

    Means, unlike histograms, do not jump when refitting moves a value that many rows share. The
    larger variance is used for both samples, so that one outlier in a small batch raises no alarm.
    """

    def count_rows(self, summaries: Floats) -> Floats:
        return summaries[..., 0]

    def compare(self, first: Floats, second: Floats) -> Difference:
        first_count, first_mean, first_variance = _unpack_moments(first)
        second_count, second_mean, second_variance = _unpack_moments(second)
        variance = np.maximum(np.maximum(first_variance, second_variance), _MIN_VARIANCE)
        shift = (second_mean - first_mean) ** 2 / variance
        t_squared = shift / (1 / first_count + 1 / second_count)
        degrees = np.maximum(np.minimum(first_count, second_count) - 1, 1)
        # Wallace's (1959) transformation of Student's t to a squared standard normal deviate.
        statistic = (degrees - 0.5) * np.log1p(t_squared / degrees)
        return Difference(np.where(degrees < _MIN_DEGREES_OF_FREEDOM, 0.0, statistic), 1, shift)


class RateTest(MeanTest):
    """`MeanTest` for probabilities, with a larger shift if the ratio of the means is large."""

    def compare(self, first: Floats, second: Floats) -> Difference:
        difference = super().compare(first, second)
        first_rate, second_rate = (
            np.maximum(_unpack_moments(moments)[1], _MIN_RATE) for moments in (first, second)
        )
        ratio_shift = MIN_SHIFT * (np.log(second_rate / first_rate) / log(MIN_RATE_RATIO)) ** 2
        return difference._replace(shift=np.maximum(difference.shift, ratio_shift))


def _unpack_moments(moments: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the count, mean and variance of each (count, total, squares) in `moments`."""
    count = np.maximum(moments[..., 0], 1e-12)
    mean = moments[..., 1] / count
    return count, mean, moments[..., 2] / count - mean**2


def _pool_sparse_categories(first: Floats, second: Floats) -> tuple[Floats, Floats]:
    """Merge successive sparse categories of the counts `first` and `second`, of equal shape.

    Each resulting category has an expected count of `_MIN_EXPECTED_COUNT` in the smaller sample
    of a pair of median size.
    """
    category_count = first.shape[-1]
    totals = (first + second).reshape(-1, category_count).sum(axis=0).tolist()
    smaller_size = median(np.minimum(first.sum(axis=-1), second.sum(axis=-1)).ravel().tolist())
    min_total = _MIN_EXPECTED_COUNT * sum(totals) / smaller_size if smaller_size else inf
    groups = []
    remainder: list[int] = []
    remainder_total = 0.0
    for category, total in enumerate(totals):
        if total >= min_total:
            groups.append([category])
            continue
        remainder.append(category)
        remainder_total += total
        if remainder_total >= min_total:
            groups.append(remainder)
            remainder, remainder_total = [], 0.0
    if len(groups) == category_count:
        return first, second
    groups = groups or [[]]
    min(groups, key=lambda group: sum(totals[category] for category in group)).extend(remainder)
    order = np.concatenate(groups)
    starts = np.cumsum([0, *map(len, groups[:-1])])
    return (
        np.add.reduceat(first[..., order], starts, axis=-1),
        np.add.reduceat(second[..., order], starts, axis=-1),
    )
