"""The sample of rows on which classifiers are tuned and compared, and its validation folds."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bayes_tasks.core.arrays import Floats, Hashes, Ints, Mask
from bayes_tasks.data.dataset import Dataset, Partition
from bayes_tasks.data.duplicates import are_equal_rows_duplicates

_FOLD_COUNT = 5
# On large data, two folds of an eighth each rank candidates as well as five folds do, and average
# out much of a single fold's noise.
_LARGE_DATA_FOLD_COUNT = 2
_LARGE_DATA_SUBSET_COUNT = 8
_LARGE_DATA_ROWS = 10_000
_LARGE_DATA_MINORITY_ROWS = 1000
_MIN_VALIDATION_ROWS = 1000
# Rarer duplicates do no harm.
_MIN_DUPLICATE_FRACTION = 0.1
# With fewer distinct rows than this, repeats are expected: those are all the possible rows.
_MIN_DISTINCT_ROWS = 200
# With fewer distinct rows than this, equal rows of one period are different records by chance.
_MIN_PERIOD_DISTINCT_FRACTION = 0.5
# Weights of at least this mean are taken to be frequencies.
_MIN_MEAN_FREQUENCY = 1.5
_MAX_SAMPLE_VALUES = 20_000_000
# The cost of comparing candidates grows with rows times variables times classes. This limit on that
# product gives way to a minimum of rows for each class.
_MAX_SELECTION_TERMS = 60_000_000
_MIN_SELECTION_ROWS_PER_CLASS = 100
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class LabeledSample(NamedTuple):
    """Labelled rows in memory.

    Attributes:
        partition: The rows, shuffled by group.
        sampled_count: The number of rows drawn, before any were merged or expanded.
        total_count: The number of labelled rows in the dataset.
    """

    partition: Partition
    sampled_count: int
    total_count: int

    def format_notes(self, action: str) -> list[str]:
        """Return a report note that starts with `action`, or none if all rows were used."""
        if self.sampled_count >= self.total_count:
            return []
        return [
            f"{action} on a random sample of {self.sampled_count:,} of the {self.total_count:,} "
            "labelled rows."
        ]


class Estimate(NamedTuple):
    """A mean and its standard error."""

    mean: float
    standard_error: float


@dataclass(frozen=True, eq=False)
class Folds:
    """Labelled rows and their validation folds.

    Attributes:
        partition: The rows, with those of each group adjacent.
        validation_masks: For each fold, the rows that it holds out.
        notes: Report notes on any sampling.
    """

    partition: Partition
    validation_masks: list[Mask]
    notes: list[str]

    @classmethod
    def from_datasets(
        cls, train: Dataset, validation: Dataset | None, target: int, max_rows: int, seed: int
    ) -> Folds:
        """Return `validation` as the only fold if it is large, or else folds over all rows.

        About `max_rows` rows of `train` are used at most, and a quarter as many of `validation`.
        """
        class_count = train.variables[target].state_count
        affordable_rows = _MAX_SELECTION_TERMS // (len(train.variables) * class_count)
        max_rows = min(max_rows, max(affordable_rows, _MIN_SELECTION_ROWS_PER_CLASS * class_count))
        train_sample = sample_labeled_rows(train, target, max_rows, seed)
        notes = train_sample.format_notes("The model was chosen")
        partition = train_sample.partition
        if validation is not None and validation.row_count:
            validation_rows = sample_labeled_rows(validation, target, max_rows // 4, seed).partition
            combined = Partition.concatenate([partition, validation_rows])
            if _is_large(combined, target) and validation_rows.row_count >= _MIN_VALIDATION_ROWS:
                return cls(combined, [np.arange(combined.row_count) >= partition.row_count], notes)
            partition = _shuffle_groups(combined, seed)
        if _is_large(partition, target):
            masks = _assign_stratified_folds(partition, target, _LARGE_DATA_SUBSET_COUNT)
            return cls(partition, masks[:_LARGE_DATA_FOLD_COUNT], notes)
        return cls(partition, _assign_stratified_folds(partition, target, _FOLD_COUNT), notes)

    @property
    def validation_indices(self) -> Ints:
        """The indices of the validation rows of all folds, concatenated."""
        return np.concatenate([np.flatnonzero(mask) for mask in self.validation_masks])

    def estimate_mean(self, values: Floats) -> Estimate:
        """Return the weighted mean of `values`, with its standard error clustered by group.

        `values` has one element for each of `validation_indices`.
        """
        indices = self.validation_indices
        weights = self.partition.row_weights[indices]
        mean = np.average(values, weights=weights)
        groups = compute_group_indices(self.partition)[indices]
        group_residuals = np.bincount(groups, weights * (values - mean))
        return Estimate(float(mean), float(np.sqrt((group_residuals**2).sum()) / weights.sum()))


def filter_labeled_rows(data: Dataset, target: int) -> Dataset:
    """Return the rows of `data` in which variable `target` is observed."""

    def filter_partition(partition: Partition) -> Partition:
        labels = partition.codes[target]
        return partition if labels.min(initial=0) >= 0 else partition.take_rows(labels >= 0)

    return data.transform_partitions(filter_partition)


def sample_labeled_rows(data: Dataset, target: int, max_rows: int, seed: int) -> LabeledSample:
    """Return about `max_rows` labelled rows of `data` at most, or as many as fit in memory."""
    labeled_data = filter_labeled_rows(data, target)
    values_per_row = len(data.variables) + data.variables[target].state_count
    max_rows = min(max_rows, _MAX_SAMPLE_VALUES // values_per_row)
    partition = labeled_data.collect(max_rows, seed)
    sampled_count = partition.row_count
    if partition.periods is not None:
        partition = replace(partition, groups=partition.periods)
    if partition.weights is not None:
        partition = _expand_frequencies(partition.take_rows(partition.weights > 0), max_rows)
    partition = _shuffle_groups(_group_duplicates(partition, target), seed)
    return LabeledSample(partition, sampled_count, labeled_data.row_count)


def compute_group_indices(partition: Partition) -> Ints:
    """Return 0, 1, ... for each run of consecutive rows of `partition` that share a group."""
    if partition.groups is None:
        return np.arange(partition.row_count)
    return np.cumsum(np.append(False, partition.groups[1:] != partition.groups[:-1]))


def _group_duplicates(partition: Partition, target: int) -> Partition:
    """Return `partition` with duplicate rows in one group, if duplicates are common.

    A duplicate in another fold would reward a model that memorizes rows.
    """
    row_count = partition.row_count
    if partition.groups is not None or not partition.numeric_values or not row_count:
        return partition
    feature_indices = [index for index in range(len(partition.codes)) if index != target]
    hashes = _hash_rows(partition.select_variables(feature_indices), np.zeros(row_count, np.uint64))
    duplicate_count = np.count_nonzero(np.diff(np.sort(hashes)) == 0)
    are_common = duplicate_count > _MIN_DUPLICATE_FRACTION * row_count
    are_diverse = row_count - duplicate_count > _MIN_DISTINCT_ROWS
    if are_common and are_diverse and are_equal_rows_duplicates(hashes, partition.codes[target]):
        return replace(partition, groups=hashes)
    return partition


def _expand_frequencies(partition: Partition, max_rows: int) -> Partition:
    """Repeat each row of a frequency table by its weight, up to `max_rows` rows in all.

    The records that one row counts can then fall in different folds.
    """
    total_weight = partition.row_weights.sum()
    is_frequency_table = total_weight >= _MIN_MEAN_FREQUENCY * partition.row_count
    if partition.groups is not None or not is_frequency_table or 2 * partition.row_count > max_rows:
        return partition
    scale = min(max_rows / total_weight, 1)
    cumulative_counts = np.rint(partition.row_weights.cumsum() * scale).astype(np.int64)
    row_indices = np.repeat(np.arange(partition.row_count), np.diff(cumulative_counts, prepend=0))
    return replace(partition, weights=None).take_rows(row_indices)


def _shuffle_groups(partition: Partition, seed: int) -> Partition:
    """Return the groups of `partition` in random order, with each group's duplicates merged."""
    rng = np.random.default_rng(seed)
    if partition.groups is None:
        return partition.take_rows(rng.permutation(partition.row_count))
    unique_groups, group_indices = np.unique(partition.groups, return_inverse=True)
    _, unique_rows, unique_index_by_row = np.unique(
        _hash_rows(partition, partition.groups), return_index=True, return_inverse=True
    )
    group_ranks = rng.permutation(len(unique_groups))
    is_mostly_repeated = len(unique_rows) < _MIN_PERIOD_DISTINCT_FRACTION * partition.row_count
    if partition.periods is not None and is_mostly_repeated:
        rows = rng.permutation(partition.row_count)
        return partition.take_rows(rows[group_ranks[group_indices[rows]].argsort(kind="stable")])
    order = np.argsort(group_ranks[group_indices[unique_rows]], kind="stable")
    shuffled = partition.take_rows(unique_rows[order])
    if partition.weights is None and len(unique_rows) == partition.row_count:
        return shuffled
    merged_weights = np.bincount(unique_index_by_row, partition.row_weights).astype(float)
    return replace(shuffled, weights=merged_weights[order])


def _hash_rows(partition: Partition, initial_hashes: Hashes) -> Hashes:
    """Return a hash of each row's codes and numeric values, chained onto `initial_hashes`."""
    numeric_bits = (values.view(np.int64) for values in partition.numeric_values.values())
    hashes = initial_hashes
    for column in [*partition.codes, *numeric_bits]:
        hashes = (hashes ^ (hashes >> 29)) * _HASH_MULTIPLIER + column.astype(np.uint64)
    return hashes


def _is_large(partition: Partition, target: int) -> bool:
    """Return whether `partition` has enough rows, and minority rows, to do with fewer folds."""
    row_count = partition.row_count
    if row_count >= 10 * _LARGE_DATA_ROWS:
        return True
    majority_count = int(np.bincount(partition.codes[target], minlength=1).max())
    return row_count >= _LARGE_DATA_ROWS and row_count - majority_count >= _LARGE_DATA_MINORITY_ROWS


def _assign_stratified_folds(partition: Partition, target: int, fold_count: int) -> list[Mask]:
    """Return up to `fold_count` row masks of whole groups, stratified by each group's first label.

    If all rows are in one group, they are assigned individually.
    """
    group_indices = compute_group_indices(partition)
    if not group_indices.any():
        group_indices = np.arange(partition.row_count)
    first_rows = np.flatnonzero(np.diff(group_indices, prepend=-1))
    group_labels = partition.codes[target, first_rows]
    fold_by_group = np.argsort(np.argsort(group_labels, kind="stable")) % fold_count
    fold_by_row = fold_by_group[group_indices]
    return [fold_by_row == fold for fold in range(min(fold_count, len(fold_by_group)))]
