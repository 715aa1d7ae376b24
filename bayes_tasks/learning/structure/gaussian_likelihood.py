"""The log-likelihood of a Gaussian variable's regression on its parents, for structure scores.

Each configuration of the discrete parents has a separate linear regression with an unbiased
variance, as in bnlearn. One pass gives the log-likelihood with each possible additional Gaussian
parent. A *column* is one of the design matrix: a constant, and then every Gaussian variable.
"""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from bayes_tasks.core.arrays import Floats, Ints
from bayes_tasks.core.jit import kernel
from bayes_tasks.learning.counting.counts import DatasetCounter
from bayes_tasks.learning.counting.row_blocks import RowBlock
from bayes_tasks.learning.parameters.regression import (
    COLLINEARITY_TOLERANCE,
    ROUNDING_TOLERANCE,
    VARIANCE_FLOOR,
)
from bayes_tasks.learning.structure.constraints import ParentSet
from bayes_tasks.network.moments import unpack_moments

# Limits on the cached Gram matrices: for one set of discrete parents, and in total.
_MAX_GRAM_ENTRIES = 200_000
_MAX_CACHED_ENTRIES = 20_000_000

_design_matrices: WeakKeyDictionary[RowBlock, Floats] = WeakKeyDictionary()


class _Regression(NamedTuple):
    """One family; `columns` are those of the constant, the Gaussian parents and the child."""

    discrete_parents: ParentSet
    columns: list[int]


class GaussianLikelihood:
    """Computes the log-likelihoods of families with a Gaussian child on one dataset.

    Attributes:
        column_indices: The column of each Gaussian variable, by variable index.
    """

    def __init__(self, counter: DatasetCounter) -> None:
        self._counter = counter
        self._cardinalities = counter.data.cardinalities
        self.column_indices = np.cumsum(self._cardinalities == 0)
        self._gram_cache: dict[ParentSet, Floats] = {}

    def compute_log_likelihoods(
        self, families: Sequence[tuple[int, ParentSet]], with_additions: bool = False
    ) -> list[Floats]:
        """Return an array for each (child, parents) in `families`; entry 0 is its log-likelihood.

        If `with_additions`, entry `column_indices[v]` is the log-likelihood with the Gaussian `v`
        as an additional parent.
        """
        regressions = [self._describe_regression(*family) for family in families]
        self._cache_gram_matrices({regression.discrete_parents for regression in regressions})
        uncached = [
            regression
            for regression in regressions
            if regression.discrete_parents not in self._gram_cache
        ]
        sum_block = partial(_sum_regression_products, uncached, with_additions)
        uncached_sums = iter(self._counter.sum_over_blocks(sum_block) if uncached else [])
        results = []
        for discrete_parents, columns in regressions:
            member_columns = np.array(columns)
            gram = self._gram_cache.get(discrete_parents)
            if gram is not None:
                products = gram.take(member_columns, axis=1)
                squares = gram.diagonal(axis1=1, axis2=2)
            else:
                products = next(uncached_sums)
                squares = next(uncached_sums)[:, 0]
                if not with_additions:
                    member_columns = np.arange(len(columns))
            child_variance = self._column_variances[columns[-1]]
            results.append(
                _sweep_regressions(products, squares.copy(), member_columns, child_variance)
            )
        return results

    def _cache_gram_matrices(self, discrete_parent_sets: set[ParentSet]) -> None:
        """Cache the Gram matrices of all columns for those `discrete_parent_sets` that fit.

        One such matrix serves every child with those discrete parents.
        """
        uncached = sorted(discrete_parent_sets - self._gram_cache.keys())
        if not uncached:
            return
        capacity = _MAX_CACHED_ENTRIES - sum(gram.size for gram in self._gram_cache.values())
        column_count = self.column_indices[-1] + 1
        selected = []
        for parents in uncached:
            entry_count = self._cardinalities[list(parents)].prod() * column_count**2
            if not parents or entry_count <= min(capacity, _MAX_GRAM_ENTRIES):
                selected.append(parents)
                capacity -= entry_count
        if selected:
            grams = self._counter.sum_over_blocks(partial(_compute_gram_matrices, selected))
            self._gram_cache |= zip(selected, grams, strict=True)

    @cached_property
    def _column_variances(self) -> list[float]:
        self._cache_gram_matrices({()})
        (gram,) = self._gram_cache[()]
        return [
            _compute_variance(gram[0, 0], total, sum_of_squares)
            for total, sum_of_squares in zip(gram[0], gram.diagonal(), strict=True)
        ]

    def _describe_regression(self, child: int, parents: ParentSet) -> _Regression:
        discrete_parents = tuple(parent for parent in parents if self._cardinalities[parent])
        gaussians = [member for member in (*parents, child) if not self._cardinalities[member]]
        columns = [0, *(self.column_indices[member] for member in gaussians)]
        return _Regression(discrete_parents, columns)


def compute_moments_log_likelihood(moments: Floats) -> float:
    """Return the log-likelihood of the regression of the family whose counts are `moments`."""
    products = unpack_moments(moments.reshape(-1, moments.shape[-1]))
    # Moments list the child before its parents, and the kernel needs it last.
    member_columns = np.array([0, *range(2, products.shape[-1]), 1])
    squares = products.diagonal(axis1=1, axis2=2).copy()
    child_variance = _compute_variance(*products[:, [0, 0, 1], [0, 1, 1]].sum(axis=0))
    member_products = products[:, member_columns].copy()
    return float(_sweep_regressions(member_products, squares, member_columns, child_variance)[0])


def _compute_variance(weight: float, total: float, sum_of_squares: float) -> float:
    """Return a column's variance from its `weight`, `total` and `sum_of_squares`; 1 if constant."""
    mean = total / (weight or 1)
    variance = sum_of_squares / (weight or 1) - mean**2
    return variance if variance > ROUNDING_TOLERANCE * mean**2 else 1.0


def _get_design_matrix(block: RowBlock) -> Floats:
    if block not in _design_matrices:
        gaussians = np.flatnonzero(block.cardinalities == 0).tolist()
        _design_matrices[block] = block.build_design_matrix(gaussians)
    return _design_matrices[block]


def _compute_gram_matrices(parent_sets: Sequence[ParentSet], block: RowBlock) -> list[Floats]:
    """Return the weighted Gram matrix of `block` by configuration of each of `parent_sets`."""
    design = _get_design_matrix(block)
    if block.uniform_weight is None:
        design = design * np.sqrt(block.weights)[:, None]
    grams = []
    for parents in parent_sets:
        keys, configuration_count = block.compute_keys(parents)
        sorted_design = design
        if parents:
            # The keys fit in 16 bits, for which NumPy uses a radix sort.
            sorted_design = design.take(keys.astype(np.uint16).argsort(kind="stable"), axis=0)
        group_ends = np.bincount(keys, minlength=configuration_count).cumsum()
        groups = np.split(sorted_design, group_ends[:-1])
        grams.append(np.array([group.T @ group for group in groups]))
    if block.uniform_weight is None:
        return grams
    return [block.uniform_weight * gram for gram in grams]


def _sum_regression_products(
    regressions: Sequence[_Regression], with_additions: bool, block: RowBlock
) -> list[Floats]:
    """Return the products and then the squares that `_sweep_regressions` needs, per regression.

    They cover all columns if `with_additions`, and otherwise only the regression's own.
    """
    design = _get_design_matrix(block)
    sums = []
    for discrete_parents, columns in regressions:
        keys, configuration_count = block.compute_keys(discrete_parents)
        members = design.take(columns, axis=1)
        if with_additions:
            products = block.sum_products(keys, configuration_count, members, design)
            ones = members[:, :1].copy()
            squares = block.sum_products(keys, configuration_count, ones, design * design)
        else:
            products = block.sum_products(keys, configuration_count, members, members)
            squares = products.diagonal(axis1=1, axis2=2)[:, None].copy()
        sums += [products, squares]
    return sums


@kernel
def _sweep_regressions(
    products: Floats, squares: Floats, member_columns: Ints, child_variance: float
) -> Floats:
    """Return the log-likelihood with each column as an additional parent; column 0 adds none.

    The parents are swept out of every column, which leaves the residual sums of squares.

    Args:
        products: Shape (configurations, members, columns). The members are the constant, the
            Gaussian parents and the child.
        squares: The sums of squares, shape (configurations, columns).
        member_columns: The column of each member.
        child_variance: Used for the configurations that have too few rows for a regression.
    """
    log_likelihoods = np.zeros(squares.shape[1])
    child = len(member_columns) - 1
    for configuration in range(len(products)):
        weight = products[configuration, 0, 0]
        if weight <= 0:
            continue
        swept_products = products[configuration].copy()
        swept_squares = squares[configuration].copy()
        scatter = swept_squares - swept_products[0] ** 2 / weight
        min_pivots = np.maximum(
            COLLINEARITY_TOLERANCE * scatter, ROUNDING_TOLERANCE * swept_squares
        )
        for member in range(child):
            pivot = swept_products[member, member_columns[member]]
            if pivot > min_pivots[member_columns[member]]:
                for later in range(member + 1, child + 1):
                    slope = swept_products[later, member_columns[member]] / pivot
                    for column in range(len(log_likelihoods)):
                        swept_products[later, column] -= slope * swept_products[member, column]
                for column in range(len(log_likelihoods)):
                    swept_squares[column] -= swept_products[member, column] ** 2 / pivot
        for column in range(len(log_likelihoods)):
            residual_squares = swept_products[child, member_columns[child]]
            if swept_squares[column] > min_pivots[column]:
                residual_squares -= swept_products[child, column] ** 2 / swept_squares[column]
            residual_squares = max(residual_squares, 0.0)
            degrees_of_freedom = weight - child - (column > 0)
            if degrees_of_freedom >= 1:
                min_variance = VARIANCE_FLOOR * child_variance
                variance = max(residual_squares / degrees_of_freedom, min_variance)
            else:
                variance = child_variance
                residual_squares = weight * child_variance
            log_normalizer = weight * np.log(2 * np.pi * variance)
            log_likelihoods[column] -= (log_normalizer + residual_squares / variance) / 2
    return log_likelihoods
