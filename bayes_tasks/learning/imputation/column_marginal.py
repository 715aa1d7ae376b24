"""One column's marginal distribution, which converts its values to bins and to standard scores."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
lazy from scipy.special import ndtr, ndtri

from bayes_tasks.core.arrays import MISSING, Codes, Floats, Ints
from bayes_tasks.preprocessing.binning import assign_bins, compute_quantile_edges

# By column index: the rows to predict, and the quantile levels, shape (rows or 1, levels). The
# prediction has shape (rows, levels) for a numeric column, and (rows, states) for a categorical.
Queries = Mapping[int, tuple[Ints, Floats]]

_BIN_COUNT = 16
# A numeric column with at most this many distinct values is imputed only with those values.
_MAX_DISCRETE_VALUES = 24
_QUANTILE_LEVELS = np.linspace(0, 1, 257)
# A column with a larger absolute skewness is standardised by its ranks.
_MAX_SKEWNESS = 1.0
_PSEUDO_COUNT = 0.01


@dataclass(frozen=True)
class ColumnMarginal:
    """The distribution of one column's observed values.

    Attributes:
        probabilities: The probability of each state or bin.
        bin_edges: The boundaries between the bins; empty for a categorical column.
        quantiles: The values at evenly spaced ranks, from the minimum to the maximum; empty for a
            categorical column.
    """

    probabilities: Floats
    bin_edges: Floats
    quantiles: Floats

    @classmethod
    def from_values(cls, values: Floats, state_count: int | None) -> Self:
        """Estimate it from `values`: codes, or numbers if `state_count` is None. NaN is missing."""
        observed = values[~np.isnan(values)]
        if state_count is None:
            observed = np.sort(observed) if len(observed) else np.zeros(1)
            bin_edges = compute_quantile_edges(observed, _BIN_COUNT)
            quantiles = observed[(_QUANTILE_LEVELS * (len(observed) - 1)).round().astype(int)]
            codes = assign_bins(observed, bin_edges).astype(np.int64)
            state_count = len(bin_edges) + 1
        else:
            bin_edges = np.empty(0)
            quantiles = np.empty(0)
            codes = observed.astype(np.int64)
        counts = np.bincount(codes, minlength=state_count) + _PSEUDO_COUNT
        return cls(counts / counts.sum(), bin_edges, quantiles)

    @property
    def state_count(self) -> int:
        """The number of states or bins."""
        return len(self.probabilities)

    @property
    def is_numeric(self) -> bool:
        return bool(len(self.quantiles))

    @cached_property
    def is_skewed(self) -> bool:
        if not self.is_numeric:
            return False
        skewness = float(np.mean(self.to_scores(self.quantiles, by_rank=False) ** 3))
        return abs(skewness) > _MAX_SKEWNESS

    def to_codes(self, values: Floats) -> Codes:
        """Return the state or bin of each of `values`, and `MISSING` for NaN."""
        if self.is_numeric:
            return assign_bins(values, self.bin_edges)
        return np.nan_to_num(values, nan=MISSING).astype(np.int16)

    def to_scores(self, values: Floats, by_rank: bool) -> Floats:
        """Return the standard scores of `values` or, if `by_rank`, the normal scores of the ranks.

        Values outside the training range are clipped to it.
        """
        if not by_rank:
            mean, deviation = self._mean_and_deviation
            return (values.clip(self.quantiles[0], self.quantiles[-1]) - mean) / deviation
        distinct_values, first_ranks, tie_counts = np.unique(
            self.quantiles, return_index=True, return_counts=True
        )
        mid_levels = (first_ranks + tie_counts / 2) / len(self.quantiles)
        scores = np.interp(values, distinct_values, ndtri(mid_levels))
        return np.where(np.isnan(values), np.nan, scores)

    def to_values(self, scores: Floats, by_rank: bool) -> Floats:
        """Return the values that `to_scores` maps to `scores`."""
        if by_rank:
            ranks = ndtr(scores) * len(self.quantiles) - 0.5
            return np.interp(ranks, range(len(self.quantiles)), self.quantiles)
        mean, deviation = self._mean_and_deviation
        return (mean + deviation * scores).clip(self.quantiles[0], self.quantiles[-1])

    def compute_quantiles(self, bin_probabilities: Floats, levels: Floats) -> Floats:
        """Return the quantiles at `levels`, shape (rows, levels), given `bin_probabilities`.

        Those have shape (rows, bins). Within a bin, values are distributed as in training.
        """
        cumulative = bin_probabilities.cumsum(axis=1)
        bins = (cumulative[:, None, :-1] < levels[..., None]).sum(axis=-1)
        rows = np.arange(len(bins))[:, None]
        upper_fractions = (cumulative[rows, bins] - levels) / bin_probabilities[rows, bins]
        upper_masses = upper_fractions.clip(0, 1) * self.probabilities[bins]
        marginal_levels = self.probabilities.cumsum()[bins] - upper_masses
        return np.interp(marginal_levels, _QUANTILE_LEVELS, self.quantiles)

    def round_to_observed(self, values: Floats) -> Floats:
        """Round `values` to the nearest training value, if the column has few, as grades do."""
        distinct_values = np.unique(self.quantiles)
        if len(distinct_values) > _MAX_DISCRETE_VALUES:
            return values
        midpoints = distinct_values[:-1] / 2 + distinct_values[1:] / 2
        return distinct_values[np.searchsorted(midpoints, values)]

    @cached_property
    def _mean_and_deviation(self) -> tuple[float, float]:
        # The values are scaled first, because their sum or their squares could overflow.
        mean = (self.quantiles / len(self.quantiles)).sum()
        value_range = (self.quantiles[-1] - self.quantiles[0]) or 1.0
        deviation = ((self.quantiles - mean) / value_range).std() * value_range
        return mean, deviation or 1.0
