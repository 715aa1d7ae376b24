"""The basis functions of the smooth effects, each with a Gaussian prior on its coefficient.

The states of a categorical feature are shrunk towards their mean. A numeric feature has a linear
term plus a random walk over its bins, so that neighbouring bins share strength. A pair has the
products of its features' leading functions. Every function has mean zero over the rows, and is zero
where the value is missing.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
lazy from scipy import sparse

from bayes_tasks.classifiers.additive.backoff import Axis, Family, count_entries
from bayes_tasks.core.arrays import Floats, Ints
from bayes_tasks.data.information import compute_state_offsets

# A dataclass evaluates its annotations, which without this alias would import SciPy eagerly.
type SparseMatrix = sparse.csr_array

# The types of basis function.
INTERCEPT, CATEGORICAL, LINEAR, RANDOM_WALK, MONOTONE, PAIR = range(6)

MAX_PAIR_FUNCTIONS = 4
MAX_PAIR_LEVELS = 10
# The factor on a step's standard deviation where the class distribution changes significantly.
_CHANGE_POINT_SCALE = 2.0


class FeatureBasis(NamedTuple):
    """One feature's basis functions.

    Attributes:
        functions_by_type: Matrices of shape (bin_count, function_count), by function type.
        pair_axis: The feature, coarsened to the few levels that it has in a pair.
        pair_functions: The leading functions, averaged over each level of `pair_axis`.
    """

    functions_by_type: dict[int, Floats]
    pair_axis: Axis
    pair_functions: Floats

    @classmethod
    def from_bins(
        cls,
        feature: int,
        bin_fractions: Floats,
        bin_values: Floats,
        direction: int | None,
        change_points: list[int],
    ) -> FeatureBasis:
        """Return the basis of `feature`.

        Args:
            bin_fractions: The fraction of the observed rows in each bin but bin 0.
            bin_values: The mean value in each of those bins; empty if the feature is not ordered.
            direction: 1 or -1 if the effect must be increasing or decreasing.
            change_points: The indices of the bin edges at which the effect may jump.
        """
        functions_by_type = _build_functions(bin_fractions, bin_values, direction, change_points)
        bin_count = len(bin_fractions)
        pair_levels = np.arange(bin_count)
        if len(bin_values):
            pair_levels = pair_levels * min(MAX_PAIR_LEVELS, bin_count) // bin_count
        pair_levels = pair_levels.clip(max=MAX_PAIR_LEVELS - 1)
        # The fraction of rows by level and bin.
        level_fractions = (np.eye(MAX_PAIR_LEVELS)[pair_levels].T * bin_fractions)[:bin_count]
        leading_functions = np.hstack(list(functions_by_type.values()))[:, :MAX_PAIR_FUNCTIONS]
        level_totals = level_fractions.sum(axis=1, keepdims=True)
        return cls(
            {key: _prepend_missing_bin(matrix) for key, matrix in functions_by_type.items()},
            Axis.from_levels(feature, np.append(0, 1 + level_fractions.argmax(axis=0))),
            _prepend_missing_bin(level_fractions @ leading_functions / level_totals),
        )


@dataclass(frozen=True, eq=False)
class Basis:
    """The basis functions of the intercept, of each feature and of some pairs, in that order.

    Attributes:
        family_offsets: Where each family's table entries start in `matrix`, and where all end.
        matrix: Each function's value in each table entry, shape (entries, coefficients).
        variance_groups: For each coefficient, the index of the prior variance that it shares.
        group_types: Each variance group's function type, such as `LINEAR`.
        group_families: Each variance group's index into `families`.
    """

    families: list[Family]
    family_offsets: Ints
    matrix: SparseMatrix
    variance_groups: Ints
    group_types: Ints
    group_families: Ints

    @classmethod
    def from_features(
        cls, feature_bases: Sequence[FeatureBasis], pairs: Sequence[tuple[int, int]] = ()
    ) -> Basis:
        """Return the basis with a main effect for each of `feature_bases`, and these `pairs`."""
        families: list[Family] = [()]
        blocks = [sparse.eye_array(1)]
        functions_by_family: list[Mapping[int, np.ndarray]] = [{INTERCEPT: np.ones((1, 1))}]
        for feature, basis in enumerate(feature_bases):
            block = np.hstack(list(basis.functions_by_type.values()))
            families.append((Axis.from_levels(feature, np.arange(len(block))),))
            blocks.append(block)
            functions_by_family.append(basis.functions_by_type)
        for first, second in pairs:
            first_basis, second_basis = feature_bases[first], feature_bases[second]
            products = np.kron(first_basis.pair_functions, second_basis.pair_functions)
            families.append((first_basis.pair_axis, second_basis.pair_axis))
            blocks.append(products)
            functions_by_family.append({PAIR: products})

        groups = [group for functions in functions_by_family for group in functions.items()]
        group_sizes = [matrix.shape[1] for _, matrix in groups]
        return cls(
            families=families,
            family_offsets=compute_state_offsets(np.array(list(map(count_entries, families)))),
            matrix=sparse.block_diag(blocks, "csr"),
            variance_groups=np.repeat(np.arange(len(groups)), group_sizes),
            group_types=np.array([function_type for function_type, _ in groups]),
            group_families=np.repeat(np.arange(len(families)), list(map(len, functions_by_family))),
        )

    @cached_property
    def transposed(self) -> SparseMatrix:
        return self.matrix.T.tocsr()

    @cached_property
    def squared_transposed(self) -> SparseMatrix:
        """The elementwise square of `transposed`."""
        return self.transposed.power(2)


def _build_functions(
    fractions: Floats, values: Floats, direction: int | None, change_points: list[int]
) -> dict[int, Floats]:
    """Return one feature's functions by type, without bin 0; see `FeatureBasis.from_bins`."""
    bin_count = len(fractions)
    if not len(values):
        return {CATEGORICAL: _decorrelate_functions(np.eye(bin_count) - fractions, fractions)}
    # A step's variance is the distance between its bins, half by rank and half by bin index.
    step_scales = np.sqrt((fractions[:-1] + fractions[1:]) / 2 + 1 / bin_count)
    step_scales[change_points] *= _CHANGE_POINT_SCALE
    steps = np.tri(bin_count, bin_count - 1, -1) * step_scales * 1.5
    steps -= fractions @ steps
    if direction:
        return {MONOTONE: direction * steps}
    linear = values - fractions @ values
    linear /= np.sqrt(fractions @ linear**2) or 1
    functions = {LINEAR: linear[:, None]}
    if bin_count > 2:
        nonlinear_steps = steps - np.outer(linear, (fractions * linear) @ steps)
        functions[RANDOM_WALK] = _decorrelate_functions(nonlinear_steps, fractions)
    return functions


def _decorrelate_functions(functions: Floats, fractions: Floats) -> Floats:
    """Rotate `functions` to be uncorrelated over the rows, in descending order of variance.

    A rotation leaves the prior unchanged. Functions of zero variance are dropped.
    """
    variances, rotation = np.linalg.eigh(functions.T @ (fractions[:, None] * functions))
    return functions @ rotation[:, variances > 1e-9 * variances[-1]][:, ::-1]


def _prepend_missing_bin(functions: Floats) -> Floats:
    return np.vstack([np.zeros(functions.shape[1]), functions])
