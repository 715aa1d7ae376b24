"""Each fold's training and validation rows, imputed and binned for the generative candidates."""

from dataclasses import dataclass, replace

import numpy as np

from bayes_tasks.classifiers.folds import Folds, filter_labeled_rows
from bayes_tasks.core.arrays import Floats
from bayes_tasks.data.dataset import Dataset, Partition
from bayes_tasks.data.variable import Variable
from bayes_tasks.inference.exact import sample_missing_values
from bayes_tasks.learning.parameters.network_fit import fit_network
from bayes_tasks.network.dag import Parents
from bayes_tasks.preprocessing.binning import (
    assign_bins,
    compute_quantile_edges,
    find_mdl_splits,
    find_quantile_splits,
)

_FALLBACK_BIN_COUNT = 4
_FINE_BIN_COUNT = 255
# A variable's bins are attributed to MDL if MDL puts more than this fraction of the rows in them.
_MIN_BIN_AGREEMENT = 0.95


@dataclass(frozen=True, eq=False)
class FoldData:
    """One fold's rows.

    Attributes:
        imputed_train: `train` with its missing values sampled, so that no candidate needs EM.
    """

    variables: tuple[Variable, ...]
    train: Partition
    imputed_train: Partition
    validation: Partition


def build_fold_data(
    folds: Folds,
    train: Dataset,
    imputed_data: Dataset,
    imputation_parents: Parents,
    target: int,
    seed: int,
) -> list[FoldData]:
    """Return the rows of each of `folds`, which were sampled from `train`.

    Missing values are sampled from the structure `imputation_parents`, fitted to `imputed_data`.

    Supervised bin edges have seen the validation labels, which on small data biases a network's
    loss by more than the candidates differ. So each fold chooses those edges again.
    """
    partition = folds.partition
    imputed = partition
    if partition.codes.min() < 0:
        imputed_sample = Dataset(train.variables, [imputed_data.collect(partition.row_count, seed)])
        network = fit_network(imputed_sample, imputation_parents).network
        imputed = sample_missing_values(network, partition, seed)
    fold_data = [
        FoldData(
            variables=train.variables,
            train=partition.take_rows(~mask),
            imputed_train=imputed.take_rows(~mask),
            validation=partition.take_rows(mask),
        )
        for mask in folds.validation_masks
    ]
    if len(fold_data) == 1 or not partition.numeric_values:
        return fold_data
    train_sample = filter_labeled_rows(train, target).collect(partition.row_count * 2, seed)
    supervised_indices = [
        index
        for index in partition.numeric_values
        if _has_supervised_bins(train.variables[index], train_sample, index, target)
    ]
    return [_rebin_fold(fold, supervised_indices, target) for fold in fold_data]


def _has_supervised_bins(variable: Variable, partition: Partition, index: int, target: int) -> bool:
    """Return whether MDL on `partition` reproduces the bins of `variable`, which is at `index`."""
    if not variable.bin_edges:
        return False
    fine_edges, counts = _count_fine_bins(partition, index, target)
    splits = np.array(find_mdl_splits(counts, variable.state_count), np.int64)
    is_observed = partition.codes[index] >= 0
    mdl_codes = assign_bins(partition.numeric_values[index][is_observed], fine_edges[splits - 1])
    matching_count = (mdl_codes == partition.codes[index, is_observed]).sum()
    return matching_count > _MIN_BIN_AGREEMENT * is_observed.sum()


def _rebin_fold(fold: FoldData, indices: list[int], target: int) -> FoldData:
    """Return `fold` with the variables at `indices` in bins chosen from its training rows alone."""
    variables = list(fold.variables)
    train, imputed, validation = (
        replace(partition, codes=partition.codes.copy())
        for partition in (fold.train, fold.imputed_train, fold.validation)
    )
    for index in indices:
        variable = variables[index]
        fine_edges, counts = _count_fine_bins(train, index, target)
        splits = find_mdl_splits(counts, variable.state_count + 1)
        splits = splits or find_quantile_splits(counts.sum(axis=1), _FALLBACK_BIN_COUNT)
        bin_edges = fine_edges[np.array(splits, np.int64) - 1]
        for partition in train, validation:
            partition.codes[index] = assign_bins(partition.numeric_values[index], bin_edges)
        # An imputed value has a bin but no number, so the bin's midpoint stands for it.
        imputed_codes = assign_bins(_get_bin_midpoints(variable)[imputed.codes[index]], bin_edges)
        imputed.codes[index] = np.where(train.codes[index] >= 0, train.codes[index], imputed_codes)
        states = tuple(map(str, range(len(bin_edges) + 1)))
        variables[index] = Variable(variable.name, states, tuple(bin_edges))
    return FoldData(tuple(variables), train, imputed, validation)


def _count_fine_bins(partition: Partition, index: int, target: int) -> tuple[Floats, Floats]:
    """Return fine quantile edges for variable `index`, and the weights by bin and class."""
    is_observed = partition.codes[index] >= 0
    values = partition.numeric_values[index][is_observed]
    labels = partition.codes[target, is_observed]
    bin_edges = compute_quantile_edges(values, _FINE_BIN_COUNT)
    counts = np.zeros((len(bin_edges) + 1, labels.max(initial=0) + 1))
    np.add.at(counts, (assign_bins(values, bin_edges), labels), partition.row_weights[is_observed])
    return bin_edges, counts


def _get_bin_midpoints(variable: Variable) -> Floats:
    """Return the midpoint of each bin of `variable`; those of the two end bins are infinite."""
    edges = np.array([-np.inf, *(variable.bin_edges or ()), np.inf])
    return edges[:-1] / 2 + edges[1:] / 2
