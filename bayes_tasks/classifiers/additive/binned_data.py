"""Features as 8-bit bins, which additive models coarsen by lookup."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayes_tasks.classifiers.folds import compute_group_indices
from bayes_tasks.core.arrays import Floats, Ints, Mask
from bayes_tasks.core.jit import kernel
from bayes_tasks.core.stored_model import StoredModel
from bayes_tasks.data.dataset import Partition
from bayes_tasks.data.information import compute_conditional_information
from bayes_tasks.data.variable import Variable
from bayes_tasks.preprocessing.binning import assign_bins, compute_quantile_edges

Bins = NDArray[np.uint8]

# This includes bin 0, which holds the missing values.
MAX_BINS = 256
_MAX_STANDARD_DEVIATIONS = 4.0
# Relevance is measured on this many levels for each feature, or quantiles for a numeric one.
_RELEVANCE_LEVEL_COUNT = 16
_RELEVANCE_QUANTILE_COUNT = 6


class FeatureBinning(StoredModel):
    """The mapping from one variable's values to bins.

    Attributes:
        variable: The variable's index in the dataset.
        bin_edges: The edges between the bins of a numeric variable; None for a categorical one.
        state_bins: The bin of each state of a categorical variable.
    """

    variable: int
    bin_edges: list[float] | None = None
    state_bins: list[int] = []

    @classmethod
    def from_partition(cls, index: int, variable: Variable, partition: Partition) -> FeatureBinning:
        """Bin variable `index` of `partition`: numbers at quantiles, and states by frequency rank.

        A state that does not occur in `partition` is treated as missing.
        """
        is_observed = partition.codes[index] >= 0
        if index in partition.numeric_values:
            values = partition.numeric_values[index][is_observed]
            bin_edges = compute_quantile_edges(values, MAX_BINS - 1)
            return cls(variable=index, bin_edges=bin_edges.tolist())
        counts = np.bincount(partition.codes[index, is_observed], minlength=variable.state_count)
        ranks = np.argsort(np.argsort(-counts, kind="stable"))
        state_bins = np.where(counts > 0, np.minimum(ranks + 1, MAX_BINS - 1), 0)
        return cls(variable=index, state_bins=state_bins.tolist())

    @property
    def bin_count(self) -> int:
        """The number of bins, including bin 0."""
        if self.bin_edges is None:
            return max(self.state_bins, default=0) + 1
        return len(self.bin_edges) + 2

    @property
    def is_constant(self) -> bool:
        """Whether all observed values fall in one bin."""
        return self.bin_count <= 2

    def get_state_bins(self, state_count: int) -> Ints:
        """Return the bin of each of the `state_count` states of a variable with these edges."""
        if self.bin_edges is None:
            return np.array(self.state_bins)
        return np.arange(1, state_count + 1)

    def assign_bins(self, partition: Partition) -> Bins:
        """Return the bin of each row of `partition`; 0 where the value is missing or unseen."""
        codes = partition.codes[self.variable]
        if self.bin_edges is None:
            return np.frombuffer(self._lookup_buffer, np.uint8).take(codes + 1, mode="clip")
        values = partition.numeric_values[self.variable]
        bins = assign_bins(values, np.frombuffer(self._lookup_buffer)) + 1
        return (bins * (codes >= 0)).astype(np.uint8)

    @cached_property
    def _lookup_buffer(self) -> bytes:
        # Converting a list to an array on each call would take longer than binning a few rows.
        if self.bin_edges is None:
            return bytes([0, *self.state_bins, 0])
        return np.array(self.bin_edges).tobytes()


def fit_feature_binnings(
    variables: Sequence[Variable], target: int, partition: Partition
) -> list[FeatureBinning]:
    """Return a binning for each variable but `target` that is not constant in `partition`."""
    features = (
        FeatureBinning.from_partition(index, variable, partition)
        for index, variable in enumerate(variables)
        if index != target
    )
    return [feature for feature in features if not feature.is_constant]


def bin_features(features: Sequence[FeatureBinning], partition: Partition) -> Bins:
    """Return the bins of `partition` under `features`, shape (feature_count, row_count)."""
    bins = np.empty((len(features), partition.row_count), np.uint8)
    for feature_bins, feature in zip(bins, features, strict=True):
        feature_bins[:] = feature.assign_bins(partition)
    return bins


@dataclass(frozen=True, eq=False)
class BinnedData:
    """Labelled rows as bins, with the rows of each group adjacent.

    Attributes:
        bins: Shape (feature_count, row_count).
        groups: Each row's group index.
        bin_counts: Each feature's number of bins, including bin 0.
        is_ordered: Whether each feature is numeric.
    """

    bins: Bins
    labels: Ints
    weights: Floats
    groups: Ints
    class_count: int
    bin_counts: Ints
    is_ordered: Mask

    @classmethod
    def from_partition(
        cls, features: Sequence[FeatureBinning], partition: Partition, target: int, class_count: int
    ) -> BinnedData:
        """Bin `partition` under `features`, with the labels in variable `target`.

        Weights are scaled to a mean of 1, because smoothing depends on the number of rows seen.
        """
        return cls(
            bins=bin_features(features, partition),
            labels=partition.codes[target].astype(np.int64),
            weights=partition.row_weights / partition.row_weights.mean(),
            groups=compute_group_indices(partition),
            class_count=class_count,
            bin_counts=np.array([feature.bin_count for feature in features], np.int64),
            is_ordered=np.array([feature.bin_edges is not None for feature in features], bool),
        )

    @property
    def row_count(self) -> int:
        return len(self.labels)

    @property
    def missing_rates(self) -> Floats:
        """The fraction of rows in which each feature is missing."""
        return (self.bins == 0).mean(axis=1)

    @property
    def identified_fraction(self) -> float:
        """The fraction of the logit columns that the rows determine.

        Two classes have one column. With more, softmax is invariant to a common shift.
        """
        return 1 if self.class_count == 2 else 1 - 1 / self.class_count

    @cached_property
    def log_prior(self) -> Floats:
        """The smoothed log frequency of each class."""
        counts = np.bincount(self.labels, self.weights, self.class_count) + 1 / self.class_count
        return np.log(counts / counts.sum())

    @cached_property
    def quantiles(self) -> list[Floats]:
        """For each feature, the fraction of rows below the midpoint of each bin but bin 0."""
        quantiles = []
        for feature_bins, bin_count in zip(self.bins, self.bin_counts, strict=True):
            counts = np.bincount(feature_bins, minlength=bin_count)[1:]
            # The cap keeps one very frequent value from taking all the quantiles.
            capped_counts = np.minimum(counts, self.row_count / 4) + 1e-9
            quantiles.append((capped_counts.cumsum() - capped_counts / 2) / capped_counts.sum())
        return quantiles

    @cached_property
    def relevance(self) -> Floats:
        """I(feature; class) for each feature, with numbers in quantiles and rare states merged."""
        feature_count = len(self.bins)
        counts = np.zeros((self.class_count, feature_count * _RELEVANCE_LEVEL_COUNT))
        _count_coarse_levels(self.bins, self.labels, self.is_ordered, counts)
        offsets = np.arange(feature_count + 1) * _RELEVANCE_LEVEL_COUNT
        return compute_conditional_information(counts[None], offsets)

    def compute_label_weights(self) -> Floats:
        """Return weight * one-hot label, shape (row_count, class_count)."""
        label_weights = np.zeros((self.row_count, self.class_count))
        label_weights[np.arange(self.row_count), self.labels] = self.weights
        return label_weights

    def compute_residuals(self, probabilities: Floats) -> Floats:
        """Return weight * (one-hot label - `probabilities`); of two classes, only the second's."""
        residuals = -probabilities
        residuals[np.arange(self.row_count), self.labels] += 1
        if self.class_count == 2:
            residuals = residuals[:, -1:]
        return residuals * self.weights[:, None]

    def estimate_design_effect(self, residuals: Floats) -> float:
        """Return the factor by which correlation within groups inflates the variance of a sum.

        `residuals` has shape (rows, columns), and may cover only the first rows.
        """
        groups = self.groups[: len(residuals)]
        group_residuals = [np.bincount(groups, column) for column in residuals.T]
        return max(float(np.square(group_residuals).sum() / ((residuals**2).sum() or 1)), 1.0)

    def select_most_relevant(self, features: Ints, max_count: int) -> Ints:
        """Return up to `max_count` of `features`, in descending order of relevance."""
        return features[np.argsort(-self.relevance[features], kind="stable")[:max_count]]

    def take_rows(self, rows: Mask | Ints | slice) -> BinnedData:
        """Return the data of the selected `rows`."""
        return BinnedData(
            bins=np.ascontiguousarray(self.bins[:, rows]),
            labels=self.labels[rows],
            weights=self.weights[rows],
            groups=self.groups[rows],
            class_count=self.class_count,
            bin_counts=self.bin_counts,
            is_ordered=self.is_ordered,
        )

    def split_rows(self, validation_mask: Mask) -> BinnedFold:
        """Return the rows outside `validation_mask` and those inside it."""
        return BinnedFold(self.take_rows(~validation_mask), self.take_rows(validation_mask))


class BinnedFold(NamedTuple):
    """The training and validation rows of one fold."""

    train: BinnedData
    validation: BinnedData


def standardize_bin_centers(bin_edges: list[float], bins: Bins) -> Floats:
    """Return the z-score of each bin's centre over the rows in `bins`; 0 for bin 0."""
    if len(bin_edges) > 1:
        inner_edges = np.array(bin_edges) / (np.abs(bin_edges).max() or 1)
        # Each unbounded end bin is given the width of its neighbour.
        lowest_edge = 2 * inner_edges[0] - inner_edges[1]
        highest_edge = 2 * inner_edges[-1] - inner_edges[-2]
        edges = np.concatenate([[lowest_edge], inner_edges, [highest_edge]])
    else:
        edges = np.array([0.0, 1.0, 2.0])
    centers = (edges[:-1] + edges[1:]) / 2
    fractions = np.bincount(bins, minlength=len(centers) + 1)[1:] + 1e-9
    fractions /= fractions.sum()
    for _ in range(2):  # The second pass measures the standard deviation with outliers clipped.
        centers -= centers @ fractions
        centers /= (centers**2 @ fractions) ** 0.5 or 1
        centers = centers.clip(-_MAX_STANDARD_DEVIATIONS, _MAX_STANDARD_DEVIATIONS)
    return np.concatenate([[0], centers])


@kernel
def _count_coarse_levels(bins: Bins, labels: Ints, is_ordered: Mask, counts: Floats) -> None:
    """Add the observed rows to `counts`, shape (class_count, feature_count * level_count)."""
    for feature in range(len(bins)):
        feature_bins = bins[feature]
        histogram = np.zeros(MAX_BINS, np.int64)
        for row in range(len(feature_bins)):
            histogram[feature_bins[row]] += 1
        observed_count = max(len(feature_bins) - histogram[0], 1)
        column_by_bin = np.zeros(MAX_BINS, np.int64)
        rows_below = 0
        for bin_index in range(1, MAX_BINS):
            if is_ordered[feature]:
                middle_rank = rows_below + histogram[bin_index] // 2
                level = middle_rank * _RELEVANCE_QUANTILE_COUNT // observed_count
            else:
                level = bin_index - 1
            level = min(level, _RELEVANCE_LEVEL_COUNT - 1)
            column_by_bin[bin_index] = feature * _RELEVANCE_LEVEL_COUNT + level
            rows_below += histogram[bin_index]
        for row in range(len(feature_bins)):
            if feature_bins[row]:
                counts[labels[row], column_by_bin[feature_bins[row]]] += 1
