"""The discriminative network's own bins: at quantiles, and where the class distribution changes."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from bayes_tasks.classifiers.additive.binned_data import (
    MAX_BINS,
    BinnedData,
    FeatureBinning,
    fit_feature_binnings,
    standardize_bin_centers,
)
from bayes_tasks.classifiers.discriminative.basis import FeatureBasis
from bayes_tasks.core.arrays import Floats
from bayes_tasks.core.errors import InputError
from bayes_tasks.core.stored_model import StoredModel
from bayes_tasks.data.dataset import Partition
from bayes_tasks.data.variable import Variable
from bayes_tasks.preprocessing.binning import find_mdl_splits, find_quantile_splits, round_bin_edge
from bayes_tasks.preprocessing.discretizer import Discretizer

_MIN_QUANTILES = 8
_MAX_QUANTILES = 16
# On fewer rows, an MDL split in a smooth effect lies where the noise resembles a jump.
_MIN_CHANGE_POINT_ROWS = 2000
_MAX_OBSERVED_BINS = MAX_BINS - 1


class Binning(StoredModel):
    """The bins of every feature that is not constant.

    Attributes:
        bin_fractions: For each feature, the fraction of the observed rows in each bin but bin 0.
        bin_values: For each feature, the value of each of those bins; empty if it is not ordered.
        change_points: For each feature that has any, the indices of its MDL splits among its edges.
    """

    features: list[FeatureBinning]
    bin_fractions: list[list[float]]
    bin_values: list[list[float]]
    change_points: dict[int, list[int]]

    @classmethod
    def from_partition(
        cls,
        variables: Sequence[Variable],
        target: int,
        partition: Partition,
        max_bins: Mapping[int, int],
        ordered_variables: Collection[int] = (),
    ) -> Binning:
        """Choose bins from the labelled rows of `partition`.

        Args:
            max_bins: The bin limit of each numeric variable that may be rebinned. The others keep
                the edges that they have in `variables`.
            ordered_variables: The categorical variables whose states have a meaningful order.
        """
        features: list[FeatureBinning] = []
        bin_fractions, bin_values = [], []
        change_points = {}
        weights = partition.row_weights / partition.row_weights.mean()
        for fine_feature in fit_feature_binnings(variables, target, partition):
            index = fine_feature.variable
            variable = variables[index]
            if fine_feature.bin_edges is not None:
                bin_edges = list(variable.bin_edges or ())
                if index in max_bins:
                    bin_edges, mdl_edges = _choose_bin_edges(
                        fine_feature, partition, target, max_bins[index]
                    )
                    if mdl_edges and partition.row_count >= _MIN_CHANGE_POINT_ROWS:
                        change_points[len(features)] = list(map(bin_edges.index, mdl_edges))
                _validate_bin_count(variable.name, len(bin_edges) + 1)
                feature = FeatureBinning(variable=index, bin_edges=bin_edges)
                values = _compute_bin_means(feature, fine_feature, partition)
            elif index in ordered_variables:
                state_bins = list(range(1, variable.state_count + 1))
                feature = FeatureBinning(variable=index, state_bins=state_bins)
                values = np.arange(variable.state_count, dtype=float)
            else:
                feature = fine_feature
                values = np.empty(0)
            if feature.is_constant:
                continue
            counts = np.bincount(feature.assign_bins(partition), weights, feature.bin_count)
            smoothed_counts = counts[1:] + 1e-3
            features.append(feature)
            bin_fractions.append((smoothed_counts / smoothed_counts.sum()).tolist())
            bin_values.append(values.tolist())
        return cls(
            features=features,
            bin_fractions=bin_fractions,
            bin_values=bin_values,
            change_points=change_points,
        )

    @property
    def variables(self) -> list[int]:
        """The variable index of each feature."""
        return [feature.variable for feature in self.features]

    @property
    def discretizer(self) -> Discretizer:
        """The discretizer that gives the numeric variables these bins as their states."""
        bin_edges = {
            feature.variable: tuple(feature.bin_edges)
            for feature in self.features
            if feature.bin_edges is not None
        }
        return Discretizer(bin_edges)

    def build_feature_bases(self, directions: Mapping[int, int]) -> list[FeatureBasis]:
        """Return each feature's basis; `directions` has 1 or -1 for each monotone feature."""
        statistics = zip(self.bin_fractions, self.bin_values, strict=True)
        return [
            FeatureBasis.from_bins(
                feature,
                np.array(fractions),
                np.array(values),
                directions.get(feature),
                self.change_points.get(feature, []),
            )
            for feature, (fractions, values) in enumerate(statistics)
        ]

    def bin_partition(self, partition: Partition, target: int, class_count: int) -> BinnedData:
        """Return the labelled rows of `partition` in these bins."""
        return BinnedData.from_partition(self.features, partition, target, class_count)


def _choose_bin_edges(
    fine_feature: FeatureBinning, partition: Partition, target: int, max_bins: int
) -> tuple[list[float], list[float]]:
    """Return round numbers near the quantile and MDL splits among the edges of `fine_feature`.

    The second list has only those of the MDL splits.
    """
    fine_bins = fine_feature.assign_bins(partition).astype(np.int64)
    labels = partition.codes[target]
    class_count = int(labels.max()) + 1
    weights = partition.row_weights / partition.row_weights.mean()
    flat_counts = np.bincount(
        fine_bins * class_count + labels, weights, fine_feature.bin_count * class_count
    )
    counts = flat_counts.astype(float).reshape(-1, class_count)[1:]

    quantile_count = np.clip(1.5 * partition.row_count ** (1 / 3), _MIN_QUANTILES, _MAX_QUANTILES)
    quantile_count = min(int(quantile_count), max_bins // 2)
    if len(counts) > quantile_count:
        max_mdl_bins = min(max_bins, _MAX_OBSERVED_BINS) + 1 - quantile_count
        mdl_splits = find_mdl_splits(counts, max_mdl_bins)
        splits = {*find_quantile_splits(counts.sum(axis=1), quantile_count), *mdl_splits}
    else:
        mdl_splits = []
        splits = set(range(1, len(counts)))

    assert fine_feature.bin_edges is not None
    exact_edges = [fine_feature.bin_edges[split - 1] for split in sorted(splits)]
    values = np.unique(partition.numeric_values[fine_feature.variable][fine_bins > 0])
    upper_indices = np.searchsorted(values, exact_edges).clip(1)
    edge_by_split = {
        split: round_bin_edge(float(values[index - 1]), float(values[index]))
        for split, index in zip(sorted(splits), upper_indices, strict=True)
    }
    return sorted(set(edge_by_split.values())), [edge_by_split[split] for split in mdl_splits]


def _compute_bin_means(
    feature: FeatureBinning, fine_feature: FeatureBinning, partition: Partition
) -> Floats:
    """Return the mean standardized value in each bin of `feature` but bin 0."""
    assert fine_feature.bin_edges is not None
    fine_bins = fine_feature.assign_bins(partition)
    row_values = standardize_bin_centers(fine_feature.bin_edges, fine_bins)[fine_bins]
    bins = feature.assign_bins(partition)
    totals = np.bincount(bins, row_values, feature.bin_count)
    return (totals / np.bincount(bins, minlength=feature.bin_count).clip(1))[1:]


def _validate_bin_count(variable_name: str, bin_count: int) -> None:
    if bin_count > _MAX_OBSERVED_BINS:
        raise InputError(
            f"{variable_name!r} has {bin_count:,} bins, and a discriminative network supports at "
            f"most {_MAX_OBSERVED_BINS}. Give it fewer bins, or set another structure.method."
        )
