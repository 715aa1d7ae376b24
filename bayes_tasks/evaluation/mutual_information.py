"""Rank columns by their mutual information with the target, and detect target leakage."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from bayes_tasks.classifiers.evaluation import InformativeColumn
from bayes_tasks.core.arrays import Floats
from bayes_tasks.data.dataset import Dataset, Partition
from bayes_tasks.data.information import compute_code_length, compute_conditional_information
from bayes_tasks.learning.counting.counts import count_families
from bayes_tasks.preprocessing.binning import compute_quantile_edges

# A column that removes this fraction of the target's entropy is reported as a leak.
LEAK_FRACTION = 0.9
# With fewer rows per state, a column can match the target by chance.
_MIN_ROWS_PER_STATE = 10
_SAMPLE_ROWS = 50_000
_GAUSSIAN_BIN_COUNT = 10


def rank_informative_columns(dataset: Dataset, target: int) -> list[InformativeColumn]:
    """Return the variables of `dataset` that are informative about `target`, the best first."""
    dataset = _discretize_gaussians(dataset)
    features = [index for index in range(len(dataset.variables)) if index != target]
    families = [(target,), *((feature, target) for feature in features)]
    class_counts, *joint_counts = count_families(dataset, families)
    target_entropy = float(compute_code_length(class_counts)) / class_counts.sum()
    columns = []
    for feature, counts in zip(features, joint_counts, strict=True):
        observed_fraction = counts.sum() / class_counts.sum()
        score = _compute_adjusted_information(
            counts, target_entropy, observed_fraction, dataset.row_count
        )
        state_count = np.count_nonzero(counts.sum(axis=1))
        has_enough_rows = observed_fraction * dataset.row_count >= _MIN_ROWS_PER_STATE * state_count
        if score > 0:
            is_leak = bool(score >= LEAK_FRACTION and has_enough_rows)
            name = dataset.names[feature]
            columns.append(InformativeColumn(name=name, share=score, gives_away=is_leak))
    return sorted(columns, key=lambda column: -column.share)


def _discretize_gaussians(dataset: Dataset) -> Dataset:
    """Return `dataset` with each Gaussian variable binned at its deciles, for counting."""
    gaussians = [index for index, variable in enumerate(dataset.variables) if variable.is_gaussian]
    if not gaussians:
        return dataset
    sample = dataset.collect(_SAMPLE_ROWS)
    bin_edges = {
        index: compute_quantile_edges(sample.numeric_values[index], _GAUSSIAN_BIN_COUNT)
        for index in gaussians
    }
    variables = list(dataset.variables)
    for index, edges in bin_edges.items():
        states = tuple(map(str, range(len(edges) + 1)))
        variables[index] = replace(variables[index], states=states)
    binned = dataset.transform_partitions(partial(_assign_bins, bin_edges))
    return Dataset(tuple(variables), binned.partitions)


def _assign_bins(bin_edges: Mapping[int, Floats], partition: Partition) -> Partition:
    codes = partition.codes.copy()
    for index, edges in bin_edges.items():
        bins = np.digitize(partition.numeric_values[index], edges)
        codes[index] = np.where(codes[index] < 0, codes[index], bins)
    return replace(partition, codes=codes)


def _compute_adjusted_information(
    counts: Floats, target_entropy: float, observed_fraction: float, row_count: int
) -> float:
    """Return (I - E[I]) / (H - E[I]), where E[I] = df / 2n is the mean I under independence.

    Args:
        counts: The joint counts of the feature and the target, shape (state_count, class_count).
        target_entropy: H, in nats.
        observed_fraction: The fraction of rows in which the feature has a value.
        row_count: n.
    """
    if not counts.any():
        return 0.0
    class_offsets = np.array([0, counts.shape[1]])
    information = compute_conditional_information(counts[None], class_offsets)[0]
    state_count = np.count_nonzero(counts.sum(axis=1))
    class_count = np.count_nonzero(counts.sum(axis=0))
    bias = (state_count - 1) * (class_count - 1) / (2 * row_count)
    if target_entropy <= bias or not bias:
        return 0.0
    return min((observed_fraction * information - bias) / (target_entropy - bias), 1.0)
