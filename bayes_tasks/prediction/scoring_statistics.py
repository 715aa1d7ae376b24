"""Counts and moments of scored rows: sufficient for drift detection, with no individual record."""

from functools import lru_cache
from itertools import zip_longest

import numpy as np

from bayes_tasks.core.arrays import MISSING, UNSEEN, Floats, Ints
from bayes_tasks.core.stored_model import StoredModel
from bayes_tasks.prediction.metric_estimates import ExpectedOutcomes

# A variable's value counts are indexed by code minus UNSEEN, so unseen and missing come first.
UNSEEN_INDEX = 0
MISSING_INDEX = MISSING - UNSEEN
FIRST_STATE_INDEX = -UNSEEN
MAX_MAGNITUDE = 1e100
_TIME_QUANTILE_COUNT = 140


class Moments(StoredModel):
    """The `count`, sum (`total`) and sum of `squares` of some values."""

    count: float = 0
    total: float = 0
    squares: float = 0

    @classmethod
    def from_values(cls, values: Floats) -> Moments:
        """Return the moments of `values`, omitting NaN and values too large to be squared."""
        squares = np.einsum("i,i", values, values)
        if not squares < MAX_MAGNITUDE**2:
            values = values[np.abs(values) < MAX_MAGNITUDE]
            squares = np.einsum("i,i", values, values)
        return cls(count=len(values), total=values.sum(), squares=squares)

    @classmethod
    def from_array(cls, sums: Floats) -> Moments:
        """Return the moments for which `to_array` gives `sums`."""
        return cls(count=sums[0], total=sums[1], squares=sums[2])

    def to_array(self) -> Floats:
        return np.array([self.count, self.total, self.squares])

    @property
    def mean(self) -> float:
        return self.total / self.count

    @property
    def variance(self) -> float:
        return max(self.squares / self.count - self.mean**2, 0)

    def __add__(self, other: Moments) -> Moments:
        return Moments(
            count=self.count + other.count,
            total=self.total + other.total,
            squares=self.squares + other.squares,
        )

    def __mul__(self, weight: float) -> Moments:
        """Return the moments of the same values, each counted `weight` times."""
        return Moments(
            count=self.count * weight, total=self.total * weight, squares=self.squares * weight
        )


class LogOddsParts(StoredModel):
    """Each column's contributions to the log odds of one class, summed over `row_count` rows.

    Attributes:
        totals: In the order of `Model.variables_by_column`; empty without rows.
    """

    class_index: int = 0
    row_count: float = 0
    totals: list[float] = []

    def __add__(self, other: LogOddsParts) -> LogOddsParts:
        return LogOddsParts(
            class_index=self.class_index if self.row_count else other.class_index,
            row_count=self.row_count + other.row_count,
            totals=add_counts(self.totals, other.totals),
        )

    def __mul__(self, weight: float) -> LogOddsParts:
        """Return the parts of the same rows, each counted `weight` times."""
        return LogOddsParts(
            class_index=self.class_index,
            row_count=self.row_count * weight,
            totals=[total * weight for total in self.totals],
        )


class ScoringStatistics(StoredModel):
    """A summary of rows scored by one model. Summaries merge with `+`; the default has no rows.

    Attributes:
        impossible_count: The rows that have probability zero under the model, and no prediction.
        approximate_count: The rows whose posteriors were estimated by sampling.
        value_counts: For each variable, the counts of unseen values, missing values and then each
            state. A numeric variable is counted in the drift baseline's bins, since the model's
            own bins may be few.
        prediction_counts: The rows that were assigned each class.
        probabilities: The moments of each class's probability as the drift baseline measures it:
            without the features of dates, and before any change of class priors.
        delivered_probabilities: The moments of the probabilities in the posterior table.
        log_likelihood: Its moments, as the drift baseline measures it.
        times: Quantiles that each stand for an equal fraction of the rows' times; empty
            if those are unknown.
        notes: What the reader skipped or had to assume.
    """

    row_count: int = 0
    impossible_count: int = 0
    abstained_count: int = 0
    approximate_count: int = 0
    value_counts: list[list[int]] = []
    prediction_counts: list[int] = []
    probabilities: list[Moments] = []
    delivered_probabilities: list[Moments] = []
    log_likelihood: Moments = Moments()
    times: list[float] = []
    log_odds: LogOddsParts = LogOddsParts()
    expected_outcomes: ExpectedOutcomes = ExpectedOutcomes()
    notes: list[str] = []

    def __add__(self, other: ScoringStatistics) -> ScoringStatistics:
        no_counts: list[int] = []
        count_pairs = zip_longest(self.value_counts, other.value_counts, fillvalue=no_counts)
        return ScoringStatistics(
            row_count=self.row_count + other.row_count,
            impossible_count=self.impossible_count + other.impossible_count,
            abstained_count=self.abstained_count + other.abstained_count,
            approximate_count=self.approximate_count + other.approximate_count,
            value_counts=[add_counts(first, second) for first, second in count_pairs],
            prediction_counts=add_counts(self.prediction_counts, other.prediction_counts),
            probabilities=add_moments(self.probabilities, other.probabilities),
            delivered_probabilities=add_moments(
                self.delivered_probabilities, other.delivered_probabilities
            ),
            log_likelihood=self.log_likelihood + other.log_likelihood,
            times=self._merge_times(other),
            log_odds=self.log_odds + other.log_odds,
            expected_outcomes=self.expected_outcomes + other.expected_outcomes,
            notes=self.notes + other.notes,
        )

    def _merge_times(self, other: ScoringStatistics) -> list[float]:
        if not (self.times and other.times):
            return self.times or other.times
        weights = np.repeat([self.row_count, other.row_count], _TIME_QUANTILE_COUNT)
        return compute_time_quantiles(np.array(self.times + other.times), weights)


def compute_time_quantiles(times: Floats, weights: Floats) -> list[float]:
    """Return `ScoringStatistics.times` of the rows with these `times` and `weights`."""
    if not len(times):
        return []
    order = np.argsort(times)
    cumulative_weights = weights[order].cumsum()
    # Evenly spaced levels could all fall on one weekday.
    offsets = np.random.default_rng(0).random(_TIME_QUANTILE_COUNT)
    levels = (np.arange(_TIME_QUANTILE_COUNT) + offsets) / _TIME_QUANTILE_COUNT
    ranks = np.searchsorted(cumulative_weights, levels * cumulative_weights[-1])
    return list(times[order[ranks]].tolist())


@lru_cache(maxsize=16)
def sample_row_indices(row_count: int, max_rows: int) -> Ints:
    """Return all indices below `row_count`, or a repeatable random `max_rows` of them, sorted.

    The result is shared between calls, and must not be modified.
    """
    if row_count <= max_rows:
        return np.arange(row_count)
    return np.sort(np.random.default_rng(0).choice(row_count, max_rows, replace=False))


def add_counts[Count: (int, float)](first: list[Count], second: list[Count]) -> list[Count]:
    return [left + right for left, right in zip_longest(first, second, fillvalue=0)]


def add_moments(first: list[Moments], second: list[Moments]) -> list[Moments]:
    return [left + right for left, right in zip_longest(first, second, fillvalue=Moments())]
