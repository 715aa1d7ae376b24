"""The value of every basis function in every row, as an implicit matrix."""

import numpy as np

from bayes_tasks.classifiers.additive.backoff import EntryIndices, compute_entry_indices
from bayes_tasks.classifiers.additive.binned_data import Bins
from bayes_tasks.classifiers.discriminative.basis import Basis
from bayes_tasks.core.arrays import Floats
from bayes_tasks.core.jit import fastmath_kernel, kernel
from bayes_tasks.core.parallel import make_slices

_FAMILIES_PER_BATCH = 64


class ModelMatrix:
    """X, shape (row_count, coefficient_count). A product costs one lookup per row and family.

    Attributes:
        entry_indices: Each row's table entry in each family, as a row index of the basis matrix.
    """

    def __init__(self, basis: Basis, bins: Bins) -> None:
        self._basis = basis
        # Row-major, or each addition to a frequent entry would wait for the previous row's.
        self.entry_indices = np.empty((bins.shape[1], len(basis.families)), np.uint32)
        for batch in make_slices(len(basis.families), _FAMILIES_PER_BATCH):
            indices = [compute_entry_indices(family, bins) for family in basis.families[batch]]
            self.entry_indices[:, batch] = np.transpose(indices)
        self.entry_indices += basis.family_offsets[:-1].astype(np.uint32)

    def multiply(self, coefficients: Floats) -> Floats:
        """Return X @ `coefficients`."""
        return gather_entries(self._basis.matrix @ coefficients, self.entry_indices)

    def multiply_transposed(self, row_values: Floats) -> Floats:
        """Return X' @ `row_values`."""
        return self._basis.transposed @ self.sum_by_entry(row_values)

    def compute_gram_diagonal(self, weights: Floats) -> Floats:
        """Return the diagonal of X' W X for each column of `weights`."""
        return self._basis.squared_transposed @ self.sum_by_entry(weights)

    def sum_by_entry(self, row_values: Floats) -> Floats:
        """Return the sum of `row_values`, shape (rows, columns), in each table entry."""
        totals = np.zeros((self._basis.family_offsets[-1], row_values.shape[1]))
        scatter_entries(np.ascontiguousarray(row_values), self.entry_indices, totals)
        return totals


@fastmath_kernel
def gather_entries(entry_values: Floats, entry_indices: EntryIndices) -> Floats:
    """Return, for each row, the sum of `entry_values` at its `entry_indices`."""
    row_count, family_count = entry_indices.shape
    column_count = entry_values.shape[1]
    totals = np.zeros((row_count, column_count))
    flat_values = entry_values.reshape(-1)
    for row in range(row_count):
        if column_count == 1:  # An inner loop would triple the cost of the common case.
            total = 0.0
            for family in range(family_count):
                total += flat_values[entry_indices[row, family]]
            totals[row, 0] = total
        else:
            for family in range(family_count):
                entry = entry_indices[row, family]
                for column in range(column_count):
                    totals[row, column] += entry_values[entry, column]
    return totals


@kernel
def scatter_entries(row_values: Floats, entry_indices: EntryIndices, totals: Floats) -> None:
    """Add `row_values` to `totals` at their `entry_indices`: the transpose of `gather_entries`."""
    row_count, family_count = entry_indices.shape
    column_count = row_values.shape[1]
    flat_totals = totals.reshape(-1)
    for row in range(row_count):
        if column_count == 1:
            value = row_values[row, 0]
            for family in range(family_count):
                flat_totals[entry_indices[row, family]] += value
        else:
            for family in range(family_count):
                entry = entry_indices[row, family]
                for column in range(column_count):
                    totals[entry, column] += row_values[row, column]
